//! Follows the application of `nmhost sql` while it is given its statements, and decides how the command ends.

use std::io::{self, ErrorKind};
use std::pin::pin;
use std::sync::Arc;

use anyhow::Result;
use nmhost_client::{Client, Console, Submitted};
use nmhost_protocol::session::is_blank;
use nmhost_protocol::{Cause, Exit};
use tokio_util::sync::CancellationToken;

use super::prompt;
use super::script::Script;
use super::session::{DriverEnded, Session};
use crate::cli::connect;
use crate::cli::signals::CtrlC;

/// Where the driver's statements come from.
pub enum Input {
    Prompt,
    Script(Script),
    /// A driver in cluster mode has the script among its arguments.
    Submitted,
    /// A client of Spark Connect sends plans in their place.
    Connect(Arc<nmhost_connect::Session>),
}

impl Input {
    pub async fn run(
        self,
        client: &Client,
        mut submitted: Submitted,
        console: &Arc<Console>,
        interrupt: &CancellationToken,
        ctrl_c: &CtrlC,
    ) -> Result<Exit> {
        let (id, channel) = (submitted.id, submitted.offer_session());
        // The driver exits once its session is dropped.
        let statements = async {
            match (self, channel) {
                (Self::Script(script), Some(channel)) => {
                    run_script(script, Session::new(channel, console)).await
                }
                (Self::Prompt, Some(channel)) => {
                    prompt::run(Session::new(channel, console), console, ctrl_c).await.map(|()| None)
                }
                (Self::Connect(session), Some(channel)) => {
                    // The terminal is Python's, or other sessions' too.
                    console.pause_progress();
                    connect::serve_session(&session, channel, client, id).await.map(|()| None)
                }
                _ => std::future::pending().await,
            }
        };
        let mut end = pin!(submitted.wait(console, interrupt));
        let ran = tokio::select! {
            biased;
            exit = &mut end => return exit,
            () = interrupt.cancelled() => Ok(None),
            // A broken pipe ends a command quietly, and any other failure of stdout does not.
            () = console.stdout_closed().cancelled() => {
                console.flush().await.and(Err(io::Error::from(ErrorKind::BrokenPipe).into()))
            }
            ran = statements => ran,
        };
        match ran {
            Ok(Some(line)) => {
                let why = format!("the script stopped at the statement that ends on line {line}");
                let exit = end.await?;
                Ok(if exit.cause == Cause::Exited { Exit::with_code(1).with_message(why) } else { exit })
            }
            Err(error) if !error.is::<DriverEnded>() => {
                interrupt.cancel();
                let _ = end.await;
                Err(error)
            }
            _ => end.await,
        }
    }
}

/// Gives the last line of the statement that stopped the script, if one did.
async fn run_script(mut script: Script, mut session: Session<'_>) -> Result<Option<u32>> {
    while let Some(statement) = script.next().await? {
        let stops = match statement.is_too_long {
            true => session.refuse_too_long(statement.line).await?,
            false => !is_blank(&statement.text) && session.execute(&statement.text, statement.line).await?,
        };
        if stops {
            return Ok(Some(statement.last_line()));
        }
    }
    Ok(None)
}
