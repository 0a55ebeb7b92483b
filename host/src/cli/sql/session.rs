//! The command's side of [`nmhost_protocol::session`].

use std::{fmt, future};

use anyhow::{Context, Result, bail};
use nmhost_client::Console;
use nmhost_node_manager::guest::SessionChannel;
use nmhost_protocol::session::{Request, Response};
use nmhost_protocol::wire;

const MISMATCH: &str = "the SQL module does not fit this nmhost; unset NMHOST_SQL_MODULE, or build it again";

/// One request is open at a time, since any message that arrives during an action cancels it.
pub struct Session<'a> {
    channel: SessionChannel,
    console: &'a Console,
}

/// The driver has closed the channel. The application's outcome says why.
#[derive(Debug)]
pub struct DriverEnded;

impl fmt::Display for DriverEnded {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the driver has ended")
    }
}

impl std::error::Error for DriverEnded {}

impl<'a> Session<'a> {
    pub fn new(channel: SessionChannel, console: &'a Console) -> Self {
        Self { channel, console }
    }

    /// Runs a statement until its output has been written, and gives whether it stops a script.
    pub async fn execute(&mut self, statement: &str, line: u32) -> Result<bool> {
        self.execute_until(statement, line, future::pending()).await
    }

    /// As [`Self::execute`], and cancels the statement if `cancel` ends first.
    pub async fn execute_until(
        &mut self,
        statement: &str,
        line: u32,
        cancel: impl Future<Output = ()>,
    ) -> Result<bool> {
        self.run(&Request::Execute { statement: statement.into(), line }, cancel).await
    }

    /// The driver reports it, since only the driver knows whether an error stops the script.
    pub async fn refuse_too_long(&mut self, line: u32) -> Result<bool> {
        self.run(&Request::TooLong { line }, future::pending()).await
    }

    async fn run(&mut self, request: &Request, cancel: impl Future<Output = ()>) -> Result<bool> {
        self.console.restart_progress();
        self.send(request).await?;
        let response = tokio::select! {
            response = self.receive() => response?,
            () = cancel => {
                self.send(&Request::Cancel).await?;
                self.receive().await?
            }
        };
        let Response::Finished { stops_script } = response else { bail!(MISMATCH) };
        self.console.pause_progress();
        self.console.flush().await?;
        Ok(stops_script)
    }

    pub async fn names(&mut self) -> Result<Vec<String>> {
        self.send(&Request::Names).await?;
        let Response::Names(names) = self.receive().await? else { bail!(MISMATCH) };
        Ok(names)
    }

    async fn send(&self, request: &Request) -> Result<()> {
        // The application is about to be ended for that, and must start nothing more.
        if self.console.stdout_closed().is_cancelled() {
            return future::pending().await;
        }
        self.channel.send(wire::encode(request)).await
    }

    async fn receive(&mut self) -> Result<Response> {
        wire::decode(&self.channel.receive().await.ok_or(DriverEnded)?).context(MISMATCH)
    }
}
