//! The node's one long stream to the ResourceManager: commands come down it, and news goes up.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nmhost_protocol::wire;
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{Node, Tenancy};
use crate::limits::Held;
use crate::messages::{NodeCommand, NodeNews, RmRequest};
use crate::net::{Lane, Reader, Writer, request};

const HEARTBEAT: Duration = Duration::from_secs(1);
const LONGEST_GOODBYE: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(1);

type News = (NodeNews, Option<Held>);

/// Leads to the ResourceManager for one session. What is told after that is dropped.
#[derive(Clone)]
pub struct Uplink {
    news: UnboundedSender<News>,
    catching_up: Arc<Mutex<VecDeque<oneshot::Sender<()>>>>,
}

pub struct Session {
    uplink: Uplink,
    news: UnboundedReceiver<News>,
    writer: Writer,
    reader: Reader,
}

impl Uplink {
    pub fn new() -> (Self, UnboundedReceiver<News>) {
        let (news, receiver) = unbounded_channel();
        (Self { news, catching_up: Arc::default() }, receiver)
    }

    pub fn tell(&self, news: NodeNews) {
        let _ = self.news.send((news, None));
    }

    /// A guest's message stays charged to it until it has gone.
    pub fn tell_for_guest(&self, news: NodeNews, held: Held) {
        let _ = self.news.send((news, Some(held)));
    }

    /// Waits for every command that has been decided so far. A peer may know of one before this node does.
    pub async fn catch_up(&self) {
        let (done, caught_up) = oneshot::channel();
        {
            let mut waiting = self.catching_up.lock();
            if self.news.send((NodeNews::CatchUp, None)).is_err() {
                return;
            }
            waiting.push_back(done);
        }
        tokio::select! {
            _ = caught_up => {}
            () = self.news.closed() => {}
        }
    }
}

impl Node {
    pub(super) async fn join(&self) -> Result<Session> {
        let join = RmRequest::Join {
            node: self.id.clone(),
            offer: self.offer.clone(),
            incarnation: self.incarnation,
        };
        let connection = self.peers.resource_manager(Lane::Control).await?;
        let (uplink, news) = Uplink::new();
        *self.uplink.lock() = uplink.clone();
        let (writer, mut reader) = request(&connection, &join).await?;
        reader.reply::<()>().await.context("the ResourceManager did not take this node")?;
        Ok(Session { uplink, news, writer, reader })
    }

    pub(super) async fn stay_joined(self: Arc<Self>, mut session: Session, leave: CancellationToken) {
        loop {
            let end = self.serve(session, &leave).await;
            self.close_all_attempts();
            let Err(error) = end else { return };
            tracing::warn!("node {} lost the ResourceManager, and ended its containers: {error:#}", self.id);
            let Some(next) = leave.run_until_cancelled(self.rejoin()).await else { return };
            tracing::info!("node {} joined again", self.id);
            session = next;
        }
    }

    async fn rejoin(&self) -> Session {
        let mut pause = FIRST_RETRY;
        loop {
            match self.join().await {
                Ok(session) => return session,
                Err(error) if pause == FIRST_RETRY => tracing::warn!("{error:#}; trying until it works"),
                Err(error) => tracing::debug!("{error:#}"),
            }
            sleep(pause).await;
            pause = LONGEST_RETRY.min(2 * pause);
        }
    }

    /// Gives `Ok` only if the node has left of its own accord.
    async fn serve(self: &Arc<Self>, session: Session, leave: &CancellationToken) -> Result<()> {
        let Session { uplink, mut news, mut writer, mut reader } = session;
        let obey = async {
            while let Some(command) = reader.next_reply().await? {
                self.obey(command, &uplink);
            }
            bail!("it ended the session")
        };
        let goodbye = async {
            leave.cancelled().await;
            uplink.tell(NodeNews::Leaving);
            sleep(LONGEST_GOODBYE).await;
            Ok(())
        };
        let end = tokio::select! {
            end = obey => end,
            end = report(&mut news, &mut writer) => end,
            end = goodbye => end,
        };
        if leave.is_cancelled() { Ok(()) } else { end }
    }

    fn obey(self: &Arc<Self>, command: NodeCommand, uplink: &Uplink) {
        let with = |attempt, act: &dyn Fn(&Arc<Tenancy>)| self.tenancy(attempt).iter().for_each(act);
        match command {
            NodeCommand::OpenAttempt(context) => {
                let attempt = context.attempt;
                let tenancy = Tenancy::open(self.clone(), uplink.clone(), context);
                self.tenancies.lock().insert(attempt, tenancy);
            }
            NodeCommand::StartMaster { container, resources } => {
                with(container.attempt, &|tenancy| tenancy.start_master(container, resources));
            }
            NodeCommand::Grant { container, resources } => {
                with(container.attempt, &|tenancy| tenancy.grant(container, resources));
            }
            NodeCommand::Stop(container) => with(container.attempt, &|tenancy| tenancy.stop(container)),
            NodeCommand::TellMaster(attempt, message) => {
                with(attempt, &|tenancy| tenancy.tell_master(&message))
            }
            NodeCommand::CloseAttempt(attempt) => self.close_attempt(attempt),
            NodeCommand::Revocations(revocations) => self.gate.set(revocations),
            NodeCommand::CaughtUp => drop(uplink.catching_up.lock().pop_front()),
        }
    }
}

async fn report(news: &mut UnboundedReceiver<News>, writer: &mut Writer) -> Result<()> {
    let mut batch = Vec::new();
    loop {
        // Any news proves life.
        if timeout(HEARTBEAT, news.recv_many(&mut batch, 256)).await.is_err() {
            batch.push((NodeNews::Heartbeat, None));
        }
        let mut frames = Vec::new();
        batch.iter().for_each(|(news, _)| wire::encode_frame(news, &mut frames));
        writer.send_bytes(frames).await?;
        batch.clear();
    }
}
