//! Says which shell container it is, and sleeps for an hour.

fn main() -> Result<(), std::env::VarError> {
    println!("{}", std::env::var("YARN_SHELL_ID")?);
    std::thread::sleep(std::time::Duration::from_secs(3600));
    Ok(())
}
