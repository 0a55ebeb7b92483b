//! The module that `nmhost sql` runs.

fn main() -> std::process::ExitCode {
    nmhost_sql::driver::main()
}
