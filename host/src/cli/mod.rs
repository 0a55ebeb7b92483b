//! The command line. Each command has a file, with its options beside what it does.

mod applications;
mod connection;
mod daemon;
mod drain;
mod identities;
mod listing;
mod logging;
mod logs;
mod nodes;
mod outcome;
mod queues;
mod run;
mod signals;
mod ui;

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::daemon::{DaemonOptions, NodeOptions, RmOptions, StandbyOptions};
use crate::guest::COMPILER_COMMAND;
use crate::web::{SUBMIT_COMMAND, submit_arguments};

const EXAMPLES: &str = "\
Examples:
  nmhost example pi                          run a job on this machine
  nmhost --sandbox --nodes 3 --export .      start a test cluster
  nmhost submit --deploy-mode cluster --dir . job.wasm input.txt";

/// A YARN-style cluster whose containers are Wasmtime instances
#[derive(Parser)]
#[command(name = "nmhost", version, after_help = EXAMPLES)]
#[command(
    args_override_self = true,
    propagate_version = true,
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    arg_required_else_help = true
)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    sandbox: Sandbox,
}

#[derive(Args)]
struct Sandbox {
    /// Run a NodeManager, with a ResourceManager of its own unless it joins one
    #[arg(long, required = true)]
    sandbox: bool,
    #[command(flatten)]
    daemon: DaemonOptions,
    #[command(flatten)]
    node: NodeOptions,
    #[command(flatten)]
    rm: RmOptions,
}

#[derive(Subcommand)]
enum Command {
    /// Run a job
    #[command(
        after_help = "Example:\n  nmhost submit --deploy-mode cluster --dir data job.wasm data/input.txt"
    )]
    Submit(run::Submit),
    /// Run a built-in example job
    #[command(after_help = run::EXAMPLES_HELP)]
    Example(run::Example),
    /// Run any WASI program in many containers
    #[command(
        after_help = "Example:\n  nmhost shell --num-containers 100 --files model.bin program.wasm --fast"
    )]
    Shell(run::Shell),
    /// List, inspect, wait for and kill applications
    #[command(subcommand, alias = "application")]
    App(applications::Command),
    /// Print what an application's containers wrote
    Logs(logs::Options),
    /// Print a link that signs you in to the web UI
    #[command(after_help = "Example:\n  nmhost ui application_1700000000000_0001")]
    Ui(ui::Options),
    /// List, inspect and reload queues
    #[command(subcommand)]
    Queue(queues::Command),
    /// List, inspect, admit and revoke nodes
    #[command(subcommand)]
    Node(nodes::Command),
    /// Admit, list and revoke users
    #[command(subcommand)]
    User(identities::UserCommand),
    /// Run a ResourceManager alone, for nodes to join
    Rm {
        #[command(flatten)]
        daemon: DaemonOptions,
        #[command(flatten)]
        rm: RmOptions,
        #[command(flatten)]
        standby: Box<StandbyOptions>,
    },
}

pub fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|command| command == COMPILER_COMMAND) {
        nmhost_runtime::compiler_main();
    }
    let is_for_http = std::env::args_os().nth(1).is_some_and(|command| command == SUBMIT_COMMAND);
    let arguments = if is_for_http { Arguments::parse_from(submit_arguments()) } else { Arguments::parse() };
    logging::start(match &arguments.command {
        None => Some(&arguments.sandbox.daemon.logging),
        Some(Command::Rm { daemon, .. }) => Some(&daemon.logging),
        Some(_) => None,
    });
    let files = getrlimit(Resource::Nofile);
    // With fewer, guests just get fewer.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    outcome::exit_code(block_on(arguments))
}

fn block_on(arguments: Arguments) -> Result<()> {
    // Guests have threads of their own, one for each core. These only move bytes.
    let workers = (machine_cores() as usize).div_ceil(2);
    let tokio = tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    let result = tokio.block_on(execute(arguments));
    // A read of stdin may never return.
    tokio.shutdown_background();
    result
}

async fn execute(Arguments { command, sandbox }: Arguments) -> Result<()> {
    match command {
        None => daemon::serve(sandbox.daemon, Some(sandbox.node), sandbox.rm, None).await,
        Some(Command::Rm { daemon, rm, standby }) => daemon::serve(daemon, None, rm, Some(*standby)).await,
        Some(Command::Submit(submit)) => submit.run().await,
        Some(Command::Example(example)) => example.run().await,
        Some(Command::Shell(shell)) => shell.run().await,
        Some(Command::App(command)) => command.run().await,
        Some(Command::Logs(options)) => options.run().await,
        Some(Command::Ui(options)) => options.run(),
        Some(Command::Queue(command)) => command.run().await,
        Some(Command::Node(command)) => command.run().await,
        Some(Command::User(command)) => command.run().await,
    }
}

fn machine_cores() -> u32 {
    std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32)
}

fn stdout_is_terminal() -> bool {
    std::io::stdout().is_terminal()
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_options_are_consistent() {
        super::Arguments::command().debug_assert();
    }
}
