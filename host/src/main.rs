fn main() -> std::process::ExitCode {
    nmhost::main()
}
