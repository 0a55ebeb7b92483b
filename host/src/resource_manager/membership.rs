//! A node's session: it joins, is sent commands, and sends news until it leaves or is lost.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::future::join_all;
use nmhost_protocol::{ApplicationId, NodeId, wire};
use nmhost_scheduler::{Event, Ledger, NodeOffer};
use quinn::Connection;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::ResourceManager;
use super::leadership::Term;
use crate::messages::{Joined, NodeCommand, NodeNews, NodeRequest};
use crate::net::{Lane, NothingListens, Reader, Writer, ask, has_ended};
use crate::trust::{Identity, Role};

const MAX_LEDGER: usize = 1 << 30;
/// Once a node has missed a heartbeat, its machine is asked whether the process is still there.
const OVERDUE: Duration = Duration::from_millis(1500);

/// Dropping it ends the session.
pub struct Link {
    pub commands: UnboundedSender<NodeCommand>,
    /// For the ResourceManager's own questions.
    pub connection: Connection,
    pub identity: Identity,
    pub label: String,
    incarnation: u64,
}

impl Drop for Link {
    fn drop(&mut self) {
        self.connection.close(0u32.into(), b"the session is over");
    }
}

impl ResourceManager {
    pub(super) async fn serve_node(
        &self,
        identity: &Identity,
        node: NodeId,
        offer: NodeOffer,
        writer: &mut Writer,
        reader: &mut Reader,
    ) -> Result<()> {
        let length = reader.length(MAX_LEDGER).await?.context("it sent no ledger")?;
        let (ledger, incarnation): (Ledger, _) =
            (wire::decode(&reader.body(length).await?)?, offer.incarnation);
        let connection = self.reach(&node, incarnation).await.with_context(|| {
            format!("it cannot be reached at {node}; give it --listen and --advertise with an address that others can use")
        })?;
        let (session, (commands, outgoing)) = (connection.stable_id(), unbounded_channel());
        let taken = {
            let (register, mut state) = (self.register.lock(), self.state.lock());
            // What is decided about a node's earlier life must not reach this one.
            state.links.remove(&node);
            let returns = state.scheduler.awaits(&node, incarnation);
            if !returns {
                self.apply(&mut state, Event::NodeLeft { node: node.clone(), cleanly: false });
            }
            let taken = returns || ledger.is_empty();
            if taken {
                tracing::info!(
                    "node {node} {} with {}",
                    if returns { "returned" } else { "joined" },
                    offer.capacity
                );
                let (identity, label) = (identity.clone(), offer.label.clone());
                state.links.insert(
                    node.clone(),
                    Link { commands, connection: connection.clone(), identity, label, incarnation },
                );
                state.command(&node, NodeCommand::Revocations(register.revocations()));
                let event = match returns {
                    true => Event::NodeReturned(node.clone(), offer, ledger),
                    false => Event::NodeJoined(node.clone(), offer),
                };
                self.apply(&mut state, event);
            }
            taken
        };
        self.durable().await?;
        if !taken {
            return writer.reply(&Joined::GivenUp).await;
        }
        let end = tokio::select! {
            end = send_commands(outgoing, writer) => end,
            end = self.hear(&node, &connection, reader) => end,
        };
        let mut state = self.state.lock();
        if state.links.get(&node).is_some_and(|link| link.connection.stable_id() == session) {
            match &end {
                Ok(()) => tracing::info!("node {node} left"),
                Err(error) => tracing::warn!("node {node} is lost: {error:#}"),
            }
            state.links.remove(&node);
            self.apply(&mut state, Event::NodeLeft { node, cleanly: end.is_ok() });
        }
        end
    }

    /// Tells the nodes of the term before where the leader is, and gives up those whose process has ended.
    pub(super) async fn recall_nodes(&self, term: &Term) {
        let awaited =
            self.read(|scheduler| Vec::from_iter(scheduler.awaited().map(|(node, _)| node.clone())));
        let request = &NodeRequest::Follow { address: self.address.clone(), term: term.started_at };
        let recall = |node: NodeId| async move {
            match self.endpoint.connect(node.as_str(), Role::Node, Lane::Control).await {
                // It looks for the leader by itself too.
                Ok(connection) => drop(ask::<()>(&connection, request).await),
                Err(error) if error.is::<NothingListens>() => {
                    let mut state = self.state.lock();
                    if !state.links.contains_key(&node) {
                        tracing::warn!("node {node} is lost: {error}");
                        self.apply(&mut state, Event::NodeLeft { node, cleanly: false });
                    }
                }
                Err(_) => {}
            }
        };
        join_all(awaited.into_iter().map(recall)).await;
    }

    /// A node that was given up is not heard, since what it ran may have been run again.
    pub(super) async fn take_output(
        &self,
        application: ApplicationId,
        (node, incarnation): (NodeId, u64),
        writer: &mut Writer,
        reader: &mut Reader,
    ) -> Result<()> {
        let application = self.application(application)?;
        let check_sender = || {
            let state = self.state.lock();
            let is_linked = state.links.get(&node).is_some_and(|link| link.incarnation == incarnation);
            ensure!(is_linked || state.scheduler.awaits(&node, incarnation), "node {node} was given up");
            Ok(())
        };
        loop {
            let Some(secured) = application.take_output(reader, check_sender).await? else { return Ok(()) };
            ensure!(self.is_in_office(), "this ResourceManager no longer leads");
            writer.reply(&secured).await?;
        }
    }

    async fn reach(&self, node: &NodeId, incarnation: u64) -> Result<Connection> {
        let connection = self.endpoint.connect(node.as_str(), Role::Node, Lane::Control).await?;
        ensure!(
            ask::<u64>(&connection, &NodeRequest::Ping).await? == incarnation,
            "another node answers there"
        );
        Ok(connection)
    }

    /// Gives `Ok` when the node says that it leaves.
    async fn hear(&self, node: &NodeId, session: &Connection, reader: &mut Reader) -> Result<()> {
        let address = session.remote_address();
        loop {
            let news = tokio::select! {
                biased;
                news = reader.expect() => news?,
                () = has_ended(address, OVERDUE) => bail!("its process has ended"),
            };
            let mut state = self.state.lock();
            let is_current =
                state.links.get(node).is_some_and(|link| link.connection.stable_id() == session.stable_id());
            ensure!(is_current, "it was given up");
            let event = match news {
                NodeNews::Leaving => return Ok(()),
                NodeNews::Heartbeat => None,
                NodeNews::CatchUp => {
                    state.catching_up.push(node.clone());
                    None
                }
                NodeNews::Health(problem) => {
                    match &problem {
                        Some(problem) => tracing::warn!("node {node} is unhealthy, since {problem}"),
                        None => tracing::info!("node {node} is healthy again"),
                    }
                    Some(Event::NodeHealth(node.clone(), problem))
                }
                NodeNews::Delivered(containers) => Some(Event::Delivered(containers)),
                NodeNews::Master(attempt, message) => Some(Event::Master(attempt, message)),
                NodeNews::ContainerEnded(container, exit) => Some(Event::ContainerEnded(container, exit)),
                NodeNews::AttemptClosed(attempt) => Some(Event::AttemptClosed(node.clone(), attempt)),
            };
            for event in [Event::NodeHeard(node.clone())].into_iter().chain(event) {
                self.apply(&mut state, event);
            }
        }
    }
}

async fn send_commands(mut commands: UnboundedReceiver<NodeCommand>, writer: &mut Writer) -> Result<()> {
    writer.reply(&Joined::Taken).await?;
    let mut batch = Vec::new();
    while commands.recv_many(&mut batch, 1024).await > 0 {
        let mut frames = Vec::new();
        batch.drain(..).for_each(|command| wire::encode_frame(&Ok::<_, ()>(command), &mut frames));
        writer.send_bytes(frames).await?;
    }
    bail!("it was given up")
}
