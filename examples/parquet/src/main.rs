//! The built-in example jobs that use Parquet, in one module. `--class` picks one.

mod etl;
mod sessions;

use std::process::ExitCode;

use nmhost_sdk::SparkContext;

fn main() -> ExitCode {
    let mut args = std::env::args().skip(1);
    // A native build has no `--class`, so there the name comes first.
    let class = SparkContext::class().or_else(|| args.next()).unwrap_or_default();
    let result = match (&*class, &Vec::from_iter(args)[..]) {
        ("sessions", [logs, users, output]) => sessions::run(logs, users, output),
        ("etl", [raw, table, day]) => etl::run(raw, table, day),
        _ => {
            eprintln!(
                "usage: nmhost example [OPTIONS] {}",
                if class == "etl" { etl::USAGE } else { sessions::USAGE }
            );
            return ExitCode::from(2);
        }
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
