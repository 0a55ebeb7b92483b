//! `nmhost new`: creates a job's crate, which needs neither a checkout of nmhost nor a published crate.

mod libraries;
mod overflow_checks;
mod template;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use nmhost_common::RELEASE;
use nmhost_common::paths::shell_word;

use self::libraries::Libraries;
use self::template::Template;
use super::outcome::{bad_options, say};
use super::sql::NOT_BUILT;

/// Names that a job cannot have: Cargo's own folders, Rust's test library, and the crates that a job comes with.
const TAKEN: [&str; 10] = [
    "build",
    "deps",
    "examples",
    "incremental",
    "test",
    "anyhow",
    "serde",
    "nmhost-cluster",
    "nmhost-protocol",
    "nmhost-sdk",
];

#[derive(Args)]
pub struct Options {
    /// A folder that is new or empty. With --update, a job's crate [default: the one that you are in]
    #[arg(required_unless_present = "update")]
    dir: Option<PathBuf>,
    /// The crate's name, and its module's [default: the folder's]
    #[arg(long, conflicts_with = "update")]
    name: Option<String>,
    /// Make a job that uses SQL and DataFrames. Its first build takes much longer
    #[arg(long, conflicts_with = "update")]
    sql: bool,
    /// Replace the crate's copy of the SDK with this nmhost's, and turn on overflow checks unless the crate sets them
    #[arg(long)]
    update: bool,
    /// Update even the files of the copy that were edited
    #[arg(long, requires = "update")]
    force: bool,
}

impl Options {
    pub fn run(self) -> Result<()> {
        let dir = self.dir.unwrap_or(".".into());
        if self.update { update(&dir, self.force) } else { create(&dir, self.name, self.sql) }
            .map_err(bad_options)
    }
}

fn create(dir: &Path, name: Option<String>, has_sql: bool) -> Result<()> {
    ensure!(!has_sql || cfg!(feature = "sql"), NOT_BUILT);
    let files = if has_sql { template::SQL } else { template::RDD };
    let (shown, whole) = (shell_word(&dir.to_string_lossy()), dir.canonicalize().unwrap_or(dir.into()));
    let name = name.unwrap_or_else(|| whole.file_name().unwrap_or_default().to_string_lossy().into());
    check_name(&name, has_sql)?;
    check_unused(dir, files).with_context(|| format!("cannot make a crate in {shown}"))?;
    let nmhost = own_command()?;
    for (path, text) in files {
        let (path, text) = (dir.join(path), template::fill(text, &name, &nmhost));
        let written = fs::create_dir_all(path.parent().unwrap_or(dir)).and_then(|()| fs::write(&path, text));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    Libraries::of(dir)?.replace(has_sql, false)?;
    let commands = if has_sql {
        "cargo run --release      runs it in the sandbox, on this machine; the first build takes about 20 minutes
  cargo test --release     runs its unit test in the sandbox"
    } else {
        "cargo run                runs it in the sandbox, on this machine
  cargo test               runs its unit test in the sandbox
  cargo test-cluster       runs it on a test cluster of three nodes"
    };
    say(&format!(
        "made the job {name} in {shown}. After `rustup target add wasm32-wasip1`, try these there:
  {commands}
  cargo build --release    gives target/wasm32-wasip1/release/{name}.wasm, for `nmhost submit`"
    ));
    Ok(())
}

fn update(dir: &Path, force: bool) -> Result<()> {
    let start = dir.canonicalize().with_context(|| format!("cannot open {}", dir.display()))?;
    let root = start.ancestors().find(|dir| Libraries::are_in(dir)).with_context(|| {
        format!("{} is not in a crate from `nmhost new`; go to one, or name it", start.display())
    })?;
    let (libraries, checks) = (Libraries::of(root)?, overflow_checks::Change::needed_by(root)?);
    let has_sql = libraries.has_sql();
    ensure!(
        !has_sql || cfg!(feature = "sql"),
        "nothing is updated, since the crate uses SQL, and {NOT_BUILT}"
    );
    match (libraries.release().to_owned(), libraries.replace(has_sql, force)?) {
        (_, 0) => say(&format!("the SDK in {} is already that of nmhost {RELEASE}", root.display())),
        (before, changed) => say(&format!(
            "the SDK in {} was that of nmhost {before}, and is now that of {RELEASE}; files changed: {changed}",
            root.display()
        )),
    }
    if let Some(change) = checks {
        change.write()?;
        say(&format!(
            "added `overflow-checks = true` to {}, so an integer that overflows now fails the job; \
             where one is meant to wrap, use `wrapping_add` and its like",
            change.path.display()
        ));
    }
    Ok(())
}

fn check_name(name: &str, has_sql: bool) -> Result<()> {
    let plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
    ensure!(
        name.starts_with(|c: char| c.is_ascii_alphabetic()) && name.chars().all(plain) && name.len() <= 64,
        "{name:?} cannot be a crate's name, which is a letter and then up to 63 letters, digits, - and _; \
         give one with --name"
    );
    let is_taken = TAKEN.contains(&name) || has_sql && template::is_sql_package(name);
    ensure!(!is_taken, "cargo or the SDK uses the name {name}; give another with --name");
    Ok(())
}

/// Refuses a folder that is not empty. Hidden files, such as a fresh `.git`, are allowed.
fn check_unused(dir: &Path, files: Template) -> Result<()> {
    let entries = match fs::read_dir(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        entries => entries?,
    };
    ensure!(!Libraries::are_in(dir), "it holds a job already; --update brings that one's SDK up to date");
    for entry in entries {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if !name.starts_with('.') || files.iter().any(|(path, _)| Path::new(path).starts_with(&name)) {
            bail!("it holds {name}; choose a folder that is new or empty");
        }
    }
    Ok(())
}

/// Returns how the crate should call nmhost. The bare name works on every machine that the crate is copied to, but is
/// used only if it resolves to this executable.
fn own_command() -> Result<String> {
    let own = env::current_exe()?;
    let folders = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&folders).find_map(|dir| dir.join("nmhost").canonicalize().ok());
    if found.as_ref() == Some(&own) {
        return Ok("nmhost".into());
    }
    say("this nmhost is not the one on your PATH, so .cargo/config.toml names it by its whole path");
    Ok(own.to_string_lossy().into())
}
