//! `nmhost sql`: reads statements, and has a driver run them. The driver prints their results and errors.

mod completion;
mod editor;
mod input;
mod prompt;
mod script;
mod session;
pub mod time_zone;

use std::ffi::OsString;
use std::io::{self, Cursor, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use nmhost_client::Module;
use nmhost_client::request::{Placement, RunOptions};

pub use self::input::Input;
use self::script::Script;
use super::outcome::{CommandFailed, bad_options};
use super::run::{LocalOptions, run_plan};

/// Names a module to run in place of the built-in driver.
const MODULE_VARIABLE: &str = "NMHOST_SQL_MODULE";
pub const NOT_BUILT: &str =
    "this nmhost was built without SQL; build it with `make release`, or install a package";

#[derive(Args)]
pub struct Options {
    /// Statements to run [default: those on stdin, with a prompt on a terminal]
    #[arg(short = 'e', value_name = "SQL", allow_hyphen_values = true, conflicts_with = "script")]
    statements: Option<String>,
    /// A file of statements to run
    #[arg(short = 'f', value_name = "FILE")]
    script: Option<PathBuf>,
    /// How to print results: csv has a header, and json is JSON Lines
    #[arg(long, default_value = "table", value_parser = ["table", "csv", "json"])]
    format: String,
    #[command(flatten)]
    options: RunOptions,
    #[command(flatten)]
    local: LocalOptions,
}

impl Options {
    pub async fn run(self) -> Result<()> {
        let (began, driver) = (Instant::now(), driver(&self.options)?);
        let script = self.script().await.map_err(bad_options)?;
        let stdout = if io::stdout().is_terminal() { "terminal" } else { "pipe" };
        let command = ["sql", &self.format, stdout].map(OsString::from);
        let mut plan = self.local.plan(&command, |inputs| {
            self.options.sql_plan(inputs, "nmhost sql", driver, time_zone::of_this_machine())
        })?;
        let input = match (script, plan.placement == Placement::Cluster { driver_on_node: true }) {
            (Some(script), false) => Input::Script(script),
            (None, false) => Input::Prompt,
            (Some(script), true) => {
                plan.args.push(script.whole().await?);
                Input::Submitted
            }
            (None, true) => {
                return Err(bad_options(anyhow!(
                    "a driver in cluster mode has no prompt; give -e or -f, or use --master yarn in client mode"
                )));
            }
        };
        run_plan(&self.options, &self.local, &command, plan, began, Some(input)).await
    }

    /// Gives `None` for a prompt.
    async fn script(&self) -> Result<Option<Script>> {
        Ok(Some(match (&self.statements, &self.script) {
            (Some(text), _) => Script::new("-e", Cursor::new(text.clone())),
            (_, Some(path)) => {
                let name = path.display().to_string();
                let file =
                    tokio::fs::File::open(path).await.with_context(|| format!("cannot read {name}"))?;
                ensure!(!file.metadata().await?.is_dir(), "{name} is a folder; give -f a file of statements");
                Script::new(&name, file)
            }
            _ if io::stdin().is_terminal() => return Ok(None),
            _ => Script::new("stdin", tokio::io::stdin()),
        }))
    }
}

pub fn driver(options: &RunOptions) -> Result<Module> {
    let module = match std::env::var_os(MODULE_VARIABLE).filter(|path| !path.is_empty()) {
        Some(path) => Module::read(Path::new(&path), options.visibility()),
        None => Module::builtin(*crate::builtins::SQL.get().ok_or_else(|| bad_options(anyhow!(NOT_BUILT)))?),
    };
    Ok(module.map_err(CommandFailed)?)
}
