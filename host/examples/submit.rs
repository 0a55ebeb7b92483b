//! Runs a WASI program on the cluster of `NMHOST_CLUSTER`, through the client library. It takes the options of
//! `nmhost shell`.

use std::ffi::OsString;

use anyhow::{Context, Result};
use clap::Parser;
use nmhost::BUILTINS;
use nmhost_client::request::{PlanInputs, ShellOptions};
use nmhost_client::{Client, Console, FileOptions, LocalEnvironment};
use nmhost_rpc::auth::ClusterFile;
use tokio_util::sync::CancellationToken;

#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    options: ShellOptions,
    #[command(flatten)]
    files: FileOptions,
    /// The program, and then its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { options, files, command } = Arguments::parse();
    let machine = &LocalEnvironment { options: &files, names_a_cluster: true };
    let plan = options.plan(&PlanInputs {
        machine,
        builtins: &BUILTINS,
        command: &command,
        settings: Vec::new(),
    })?;

    let file = std::env::var_os("NMHOST_CLUSTER").context("name a cluster file in NMHOST_CLUSTER")?;
    let client = Client::new(&ClusterFile::read(file.as_ref())?).await?;
    // Containers are sized to fit the cluster's nodes.
    let room = client.ask(&plan.headroom_request()).await?;
    let (package, _warnings) = plan.package(Some(room))?;
    let submitted = client.submit(&package, || unreachable!("only a job has a driver to run here")).await?;
    eprintln!("submitted {}", submitted.id);

    let console = Console::new(true);
    let exit = submitted.wait(&console, &CancellationToken::new()).await?;
    console.flush().await?;
    client.close().await;
    if !exit.is_success() {
        eprintln!("{exit}");
    }
    std::process::exit(exit.code)
}
