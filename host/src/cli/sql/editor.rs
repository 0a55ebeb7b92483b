//! Line editing and history. The editor blocks, so it has a thread of its own.

use std::cell::OnceCell;
use std::fs::File;
use std::io::stdin;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result};
use nmhost_client::Console;
use nmhost_common::files::create_hidden_dir;
use nmhost_protocol::session::{end_of_statement, is_blank};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};
use rustyline::completion::{Completer, Pair};
use rustyline::error::ReadlineError;
use rustyline::highlight::Highlighter;
use rustyline::hint::{Hint, Hinter};
use rustyline::history::FileHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Behavior, CompletionType, Config};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::completion;
use super::script::{is_exit, is_help};
use crate::cli::connection::default_state_dir;
use crate::cli::outcome::say;

const PROMPT: &str = "sql> ";
const HISTORY_FILE: &str = "sql-history";
const HISTORY_ENTRIES: usize = 1000;
/// After this, Tab completes only keywords, since no key is read while it waits.
const NAMES_TIMEOUT: Duration = Duration::from_secs(5);
const BRACKETED_PASTE_OFF: &str = "\x1b[?2004l";

pub struct Editor {
    /// Each message has the thread read one entry.
    prompts: mpsc::Sender<()>,
    typed: UnboundedReceiver<Result<Typed>>,
    mode_before: Termios,
}

pub enum Typed {
    /// One or more whole statements.
    Entry(String),
    End,
    /// The editor waits for the names that it may complete.
    Tab(mpsc::Sender<Vec<String>>),
}

/// An entry that is being typed. Dropping it early restores the terminal, since the thread cannot be stopped.
pub struct Reading<'a> {
    editor: &'a mut Editor,
    has_ended: bool,
}

impl Editor {
    pub fn start(console: &Console) -> Result<Self> {
        let config = Config::builder()
            // The prompt is no part of the results, so it stays on the terminal when stdout does not.
            .behavior(Behavior::PreferTerm)
            .completion_type(CompletionType::List)
            .history_ignore_space(true)
            .max_history_size(HISTORY_ENTRIES)?;
        let mut editor = rustyline::Editor::<Helper, FileHistory>::with_config(config.build())?;
        let history = history_file()
            .and_then(|path| Ok(editor.load_history(&path).map(|()| path)?))
            .inspect_err(|error| {
                console.say(&format!("warning: this session's history is not saved: {error:#}"))
            })
            .ok();
        let ((prompts, asked), (sender, typed)) = (mpsc::channel(), unbounded_channel());
        std::thread::spawn(move || {
            for () in asked {
                // A new helper asks for the names again, which the last statement may have changed.
                editor.set_helper(Some(Helper { typed: sender.clone(), names: OnceCell::new() }));
                let entry = match editor.readline(PROMPT) {
                    Ok(entry) => {
                        // A full disk is no reason to end the session.
                        let _ = editor.add_history_entry(entry.trim_end());
                        let _ = history.as_ref().map(|path| editor.append_history(path));
                        Ok(Typed::Entry(entry))
                    }
                    Err(ReadlineError::Interrupted) => Ok(Typed::Entry(String::new())),
                    // Bytes that are not UTF-8 cost the entry, as Ctrl-C does, and not the session.
                    Err(ReadlineError::Io(error)) if error.kind() == std::io::ErrorKind::InvalidData => {
                        say("that input is not UTF-8, and is dropped; set the terminal to UTF-8");
                        Ok(Typed::Entry(String::new()))
                    }
                    Err(ReadlineError::Eof) => Ok(Typed::End),
                    Err(error) => Err(error).context("cannot read the terminal"),
                };
                let _ = sender.send(entry);
            }
        });
        Ok(Self { prompts, typed, mode_before: tcgetattr(stdin())? })
    }

    /// Shows the prompt.
    pub fn read(&mut self) -> Reading<'_> {
        let _ = self.prompts.send(());
        Reading { editor: self, has_ended: false }
    }
}

impl Reading<'_> {
    pub async fn next(&mut self) -> Result<Typed> {
        let typed = self.editor.typed.recv().await.context("the line editor has crashed")?;
        self.has_ended = !matches!(typed, Ok(Typed::Tab(_)));
        typed
    }
}

impl Drop for Reading<'_> {
    fn drop(&mut self) {
        if !self.has_ended {
            // These fail if the terminal has closed.
            let _ = tcsetattr(stdin(), OptionalActions::Now, &self.editor.mode_before);
            let _ = rustix::io::write(stdin(), format!("{BRACKETED_PASTE_OFF}\n").as_bytes());
        }
    }
}

/// Statements may hold secrets, so neither other users nor guests can read the file.
fn history_file() -> Result<PathBuf> {
    let dir = default_state_dir().ok().context("there is no home folder")?;
    let path = dir.join(HISTORY_FILE);
    create_hidden_dir(&dir)
        .and_then(|()| File::options().append(true).create(true).mode(0o600).open(&path))
        .with_context(|| format!("cannot write {}", path.display()))?;
    Ok(path)
}

struct Helper {
    typed: UnboundedSender<Result<Typed>>,
    names: OnceCell<Vec<String>>,
}

impl Helper {
    fn names(&self) -> &[String] {
        self.names.get_or_init(|| {
            let (sender, names) = mpsc::channel();
            let _ = self.typed.send(Ok(Typed::Tab(sender)));
            names.recv_timeout(NAMES_TIMEOUT).unwrap_or_default()
        })
    }
}

impl Completer for Helper {
    type Candidate = Pair;

    fn complete(
        &self,
        entry: &str,
        cursor: usize,
        _: &rustyline::Context,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        Ok(completion::complete(&entry[..cursor], || self.names()))
    }
}

impl Validator for Helper {
    /// Enter starts a new line until the last statement has its semicolon.
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let mut rest = context.input();
        while let Some(end) = end_of_statement(rest) {
            rest = &rest[end..];
        }
        Ok(if is_blank(rest) || is_exit(rest) || is_help(rest) {
            ValidationResult::Valid(None)
        } else {
            ValidationResult::Incomplete
        })
    }
}

impl Hinter for Helper {
    type Hint = Unfinished;

    /// A further line has no prompt, so this says why nothing has run.
    fn hint(&self, entry: &str, cursor: usize, _: &rustyline::Context) -> Option<Unfinished> {
        (cursor == entry.len() && entry.ends_with('\n')).then_some(Unfinished)
    }
}

struct Unfinished;

impl Hint for Unfinished {
    fn display(&self) -> &str {
        "  -- a semicolon ends the statement"
    }

    fn completion(&self) -> Option<&str> {
        None
    }
}

impl Highlighter for Helper {}

impl rustyline::Helper for Helper {}
