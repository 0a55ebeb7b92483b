//! A node's session: it joins, is sent commands, and sends news until it leaves or is lost.

use anyhow::{Context, Result, ensure};
use nmhost_protocol::{NodeId, wire};
use nmhost_scheduler::{Event, NodeOffer};
use quinn::Connection;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::ResourceManager;
use crate::messages::{NodeCommand, NodeNews, NodeRequest};
use crate::net::{Lane, Reader, Writer, ask};
use crate::trust::{Identity, Role};

/// Dropping it ends the session.
pub struct Link {
    commands: UnboundedSender<NodeCommand>,
    /// For the ResourceManager's own questions.
    pub connection: Connection,
    pub identity: Identity,
    pub label: String,
}

impl Link {
    pub fn command(&self, command: NodeCommand) {
        // A session that has just ended is about to be reported.
        let _ = self.commands.send(command);
    }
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
        incarnation: u64,
        writer: &mut Writer,
        reader: &mut Reader,
    ) -> Result<()> {
        let connection = self.reach(&node, incarnation).await.with_context(|| {
            format!("it cannot be reached at {node}; give it --listen and --advertise with an address that others can use")
        })?;
        let (session, (commands, outgoing)) = (connection.stable_id(), unbounded_channel());
        tracing::info!("node {node} joined with {}", offer.capacity);
        {
            let (register, mut state) = (self.register.lock(), self.state.lock());
            // What is decided about a node's earlier life must not reach this one.
            state.links.remove(&node);
            self.apply(&mut state, Event::NodeLeft { node: node.clone(), cleanly: false });
            let (identity, label) = (identity.clone(), offer.label.clone());
            let link = Link { commands, connection: connection.clone(), identity, label };
            link.command(NodeCommand::Revocations(register.revocations()));
            state.links.insert(node.clone(), link);
            self.apply(&mut state, Event::NodeJoined(node.clone(), offer));
        }
        let end = tokio::select! {
            end = send_commands(outgoing, writer) => end,
            end = self.hear(&node, session, reader) => end,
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

    async fn reach(&self, node: &NodeId, incarnation: u64) -> Result<Connection> {
        let connection = self.endpoint.connect(node.as_str(), Role::Node, Lane::Control).await?;
        ensure!(
            ask::<u64>(&connection, &NodeRequest::Ping).await? == incarnation,
            "another node answers there"
        );
        Ok(connection)
    }

    /// Gives `Ok` when the node says that it leaves.
    async fn hear(&self, node: &NodeId, session: usize, reader: &mut Reader) -> Result<()> {
        loop {
            let news = reader.expect().await?;
            let mut state = self.state.lock();
            let link = state.links.get(node).filter(|link| link.connection.stable_id() == session);
            let link = link.context("it was given up")?;
            let event = match news {
                NodeNews::Leaving => return Ok(()),
                NodeNews::Heartbeat => None,
                NodeNews::CatchUp => {
                    link.command(NodeCommand::CaughtUp);
                    None
                }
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
    writer.reply(&()).await?;
    let mut batch = Vec::new();
    while commands.recv_many(&mut batch, 1024).await > 0 {
        let mut frames = Vec::new();
        batch.drain(..).for_each(|command| wire::encode_frame(&Ok::<_, ()>(command), &mut frames));
        writer.send_bytes(frames).await?;
    }
    anyhow::bail!("it was given up")
}
