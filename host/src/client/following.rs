//! Streams of output and reports that go on across a change of ResourceManager, with nothing twice.

use std::sync::Arc;

use anyhow::{Context, Result};
use nmhost_protocol::{ApplicationId, Exit};
use quinn::Connection;

use super::news::News;
use super::{Client, Console};
use crate::messages::{RmRequest, Seen, Update};
use crate::net::{Lane, Peers, Reader, Writer, request};

pub(super) struct Stream {
    pub connection: Connection,
    pub writer: Writer,
    pub reader: Reader,
}

/// The answer to a request that starts from the beginning when it is made again.
pub struct Updates {
    peers: Arc<Peers>,
    request: RmRequest,
    stream: Stream,
    seen: Seen,
}

impl Stream {
    pub async fn open(peers: &Peers, first: &RmRequest) -> Result<Self> {
        let open = |connection: Connection| async move {
            let (writer, reader) = request(&connection, first).await?;
            Ok(Self { connection, writer, reader })
        };
        peers.with_resource_manager(Lane::Control, open).await
    }

    /// After an error, tells a ResourceManager that has gone from one that has refused.
    pub fn is_cut(&self) -> bool {
        self.connection.close_reason().is_some()
    }
}

impl Updates {
    pub(super) async fn open(peers: Arc<Peers>, request: RmRequest) -> Result<Self> {
        Ok(Self { stream: Stream::open(&peers, &request).await?, peers, request, seen: Seen::default() })
    }

    pub async fn reply(&mut self) -> Result<Update> {
        loop {
            match self.stream.reader.reply().await {
                Ok(Update::Output(chunk)) if !self.seen.is_new(&chunk) => {}
                Err(_) if self.stream.is_cut() => {
                    self.stream = Stream::open(&self.peers, &self.request).await?
                }
                update => return update,
            }
        }
    }
}

impl Client {
    /// Shows an application's output from its start, and its news, until it has finished.
    pub async fn wait(&self, id: ApplicationId, console: &Console) -> Result<Exit> {
        wait(self.peers.clone(), id, false, console).await
    }
}

pub(super) async fn wait(
    peers: Arc<Peers>,
    id: ApplicationId,
    holds: bool,
    console: &Console,
) -> Result<Exit> {
    let mut updates = Updates::open(peers, RmRequest::Wait { application: id, holds }).await?;
    let mut news = News::default();
    loop {
        match updates.reply().await? {
            Update::Output(chunk) => console.show(chunk).await,
            Update::Checkpoint => {}
            Update::Report(report) => {
                news.of(&report).iter().for_each(|line| console.say(line));
                if report.finished_at.is_some() {
                    return report.exit.with_context(|| format!("{id} has no outcome"));
                }
            }
        }
    }
}
