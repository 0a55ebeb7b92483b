//! The command line. Each command has a file, with its options beside what it does.

mod applications;
mod attempts;
mod connect;
mod connection;
mod containers;
mod daemon;
mod drain;
mod filter;
mod help;
mod identities;
mod listing;
mod logging;
mod logs;
mod new;
mod nodes;
mod outcome;
mod queues;
mod run;
mod signals;
mod sql;
mod subject;
mod ui;
mod usage;
mod yarn;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};
use nmhost_client::BuiltinModule;
use nmhost_client::request::{hide_if_for_jobs, values};
use nmhost_common::machine;
use nmhost_node_manager::guest::COMPILER_COMMAND;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::daemon::{DaemonOptions, NodeOptions, RmOptions, StandbyOptions};
use self::help::example;
use crate::builtins;

const EXAMPLES: &str = "\
Examples:
  nmhost example pi                        # runs a job on this machine
  nmhost sql -e \"SELECT * FROM 'a.csv'\"    # queries a file
  nmhost new job                           # starts one of your own
  nmhost --sandbox --nodes 3 --export .    # runs a test cluster
  nmhost submit --deploy-mode cluster --dir . job.wasm input.txt
  nmhost application -list                 # yarn's spellings work too";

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
    /// Make a crate for a job, or bring its SDK up to date
    #[command(after_help = example("nmhost new wordcount\nnmhost new --sql report\nnmhost new --update"))]
    New(new::Options),
    /// Run SQL, at a prompt or from a script
    #[command(after_help = example(
        "nmhost sql\n\
         nmhost sql -e \"SELECT town, sum(price) FROM 'sales.csv' GROUP BY town\" --format csv\n\
         nmhost sql --deploy-mode cluster --dir-rw /data -f nightly.sql"
    ))]
    #[command(mut_arg("class", |option| option.hide(true)))]
    Sql(sql::Options),
    /// Serve Spark Connect, so that PySpark can drive the cluster
    #[command(after_help = example("nmhost connect\nnmhost connect --master yarn --dir-rw /lake --port 15002"))]
    #[command(mut_arg("class", |option| option.hide(true)))]
    Connect(connect::Connect),
    /// Open a Python shell with a SparkSession. Python runs on this machine, outside the sandbox
    #[command(after_help = example("nmhost pyspark\nPYSPARK_DRIVER_PYTHON=ipython nmhost pyspark --master yarn --dir /lake"))]
    #[command(mut_arg("class", |option| option.hide(true)))]
    Pyspark(connect::PySpark),
    /// Run a job
    #[command(after_help = example("nmhost submit --deploy-mode cluster --dir data job.wasm data/input.txt"))]
    Submit(run::Submit),
    /// Run a built-in example job
    #[command(after_help = run::EXAMPLES_HELP)]
    Example(run::Example),
    /// Run any WASI program in many containers
    #[command(after_help = example(
        "nmhost shell --num-containers 100 --files model.bin program.wasm --fast\n\
         nmhost shell --each list.txt --transfer --fetch out --joblog log.jsonl tool.wasm {} out/{/.}.json"
    ))]
    #[command(mut_args(hide_if_for_jobs))]
    Shell(run::Shell),
    /// List, inspect, wait for, kill and purge applications
    #[command(subcommand, alias = "application")]
    #[command(after_help = example("nmhost app list\nnmhost application -list -appStates ALL"))]
    App(applications::Command),
    /// List, inspect and fail an application's attempts
    #[command(subcommand, alias = "applicationattempt")]
    #[command(after_help = example("nmhost attempt list application_1700000000000_0001"))]
    Attempt(attempts::Command),
    /// List, inspect and kill an application's containers
    #[command(subcommand, after_help = example("nmhost container list application_1700000000000_0001"))]
    Container(containers::Command),
    /// Print what an application's containers wrote, while it runs or afterwards
    #[command(after_help = example(
        "nmhost logs --follow application_1700000000000_0001\n\
         nmhost logs --streams stderr --bytes -2000 container_1700000000000_0001_01_000002"
    ))]
    Logs(logs::Options),
    /// Print a link that signs you in to the web UI
    #[command(after_help = example("nmhost ui application_1700000000000_0001"))]
    Ui(ui::Options),
    /// Add up core-hours and memory-hours: yours, or for the administrator everyone's
    #[command(after_help = example("nmhost usage --by tag --since 7d"))]
    Usage(usage::Options),
    /// List, inspect and reload queues
    #[command(subcommand, after_help = example("nmhost queue list\nnmhost queue -status default"))]
    Queue(queues::Command),
    /// List, inspect, admit and revoke nodes
    #[command(subcommand, after_help = example("nmhost node list\nnmhost node -list -all"))]
    Node(nodes::Command),
    /// Admit, list and revoke users
    #[command(subcommand, after_help = example("nmhost user add ann --out ann.toml"))]
    User(identities::UserCommand),
    /// Print a script that completes nmhost's commands in a shell
    #[command(after_help = example(
        "nmhost completions bash > ~/.local/share/bash-completion/completions/nmhost\n\
         nmhost completions fish > ~/.config/fish/completions/nmhost.fish"
    ))]
    Completions { shell: clap_complete::Shell },
    /// Run a ResourceManager alone, for nodes to join
    #[command(after_help = example("nmhost rm --listen 10.0.0.1:8032 --queues queues.toml"))]
    Rm {
        #[command(flatten)]
        daemon: DaemonOptions,
        #[command(flatten)]
        rm: RmOptions,
        #[command(flatten)]
        standby: Box<StandbyOptions>,
    },
}

/// `sql_module` is the driver of `nmhost sql`, if the binary embeds it.
pub fn main(sql_module: Option<BuiltinModule>) -> ExitCode {
    sql_module.into_iter().for_each(|module| _ = builtins::SQL.set(module));
    if std::env::args_os().nth(1).is_some_and(|command| command == COMPILER_COMMAND) {
        nmhost_runtime::compiler_main();
    }
    if let [_, command, dir] = &Vec::from_iter(std::env::args_os())[..]
        && command == builtins::PACKAGE_COMMAND
    {
        return outcome::exit_code(builtins::compile_for_package(dir.as_ref()));
    }
    let arguments = match yarn::translate(std::env::args_os().collect()) {
        Ok(words) => Arguments::parse_from(words),
        Err(problem) => return outcome::exit_code(Err(outcome::bad_options(problem))),
    };
    logging::start(match &arguments.command {
        None => Some(&arguments.sandbox.daemon.logging),
        Some(Command::Rm { daemon, .. }) => Some(&daemon.logging),
        Some(_) => None,
    });
    let files = getrlimit(Resource::Nofile);
    // If the limit cannot be raised, guests can just open fewer files.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    outcome::exit_code(block_on(arguments))
}

fn block_on(arguments: Arguments) -> Result<()> {
    // Guests have their own threads, one for each core. Tokio's threads only move bytes, so fewer are enough.
    let workers = (machine::cores() as usize).div_ceil(2);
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
        Some(Command::New(options)) => options.run(),
        Some(Command::Sql(options)) => options.run().await,
        Some(Command::Connect(options)) => options.run().await,
        Some(Command::Pyspark(options)) => options.run().await,
        Some(Command::Submit(submit)) => submit.run().await,
        Some(Command::Example(example)) => example.run().await,
        Some(Command::Shell(shell)) => shell.run().await,
        Some(Command::App(command)) => command.run().await,
        Some(Command::Attempt(command)) => command.run().await,
        Some(Command::Container(command)) => command.run().await,
        Some(Command::Completions { shell }) => help::print_completions(shell),
        Some(Command::Logs(options)) => options.run().await,
        Some(Command::Ui(options)) => options.run(),
        Some(Command::Usage(options)) => options.run().await,
        Some(Command::Queue(command)) => command.run().await,
        Some(Command::Node(command)) => command.run().await,
        Some(Command::User(command)) => command.run().await,
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_options_are_consistent() {
        super::Arguments::command().debug_assert();
    }
}
