//! The prompt: reads an entry, runs its statements, and starts again.

use std::pin::pin;

use anyhow::Result;
use nmhost_client::Console;
use nmhost_protocol::session::{MAX_STATEMENT_BYTES, statements};

use super::editor::{Editor, Typed};
use super::script::{is_exit, is_help, too_long};
use super::session::Session;
use crate::cli::signals::CtrlC;

const HELP: &str = "type Spark SQL, and end each statement with a semicolon:
  SELECT * FROM 'sales.csv' LIMIT 10;    reads a file, a folder or a glob
  DESCRIBE SELECT * FROM 'sales.csv';    lists its columns
  SHOW TABLES; SHOW FUNCTIONS;           list what there is
Tab completes a name, Ctrl-C cancels a statement, and `exit` or Ctrl-D ends the session";

pub async fn run(mut session: Session<'_>, console: &Console, ctrl_c: &CtrlC) -> Result<()> {
    let mut editor = Editor::start(console)?;
    // The first prompt waits for the driver, so that what is said about its start comes before.
    session.execute("", 1).await?;
    'entries: while let Some(entry) = read_entry(&mut editor, &mut session, ctrl_c).await? {
        for (statement, line) in statements(&entry) {
            if is_exit(statement) {
                break 'entries;
            }
            if is_help(statement) {
                console.say(HELP);
                console.flush().await?;
                continue;
            }
            if statement.len() > MAX_STATEMENT_BYTES {
                console.complain(&format!("the statement {}", too_long()));
                console.flush().await?;
                continue;
            }
            // Only the first Ctrl-C is caught, so a second ends the command.
            let (mut caught, mut is_cancelled) = (ctrl_c.catch(), false);
            let cancel = async {
                let _ = (&mut caught).await;
                is_cancelled = true;
                console.say("cancelling; a second Ctrl-C ends the session");
            };
            session.execute_until(statement, line, cancel).await?;
            if is_cancelled || caught.try_recv().is_ok() {
                break;
            }
        }
    }
    // The driver exits with the outcome of its last statement, and a blank one succeeds.
    session.execute("", 1).await.map(drop)
}

/// Gives `None` after Ctrl-D.
async fn read_entry(
    editor: &mut Editor,
    session: &mut Session<'_>,
    ctrl_c: &CtrlC,
) -> Result<Option<String>> {
    let mut read = pin!(async {
        let mut reading = editor.read();
        loop {
            match reading.next().await? {
                Typed::Entry(entry) => return Ok(Some(entry)),
                Typed::End => return Ok(None),
                Typed::Tab(completer) => drop(completer.send(session.names().await?)),
            }
        }
    });
    // The editor reads Ctrl-C as a key, but it is a signal before the editor starts, and on a dumb terminal.
    loop {
        tokio::select! {
            entry = &mut read => return entry,
            _ = ctrl_c.catch() => {}
        }
    }
}
