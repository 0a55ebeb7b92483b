//! Guests' message channels. Each is a QUIC stream, except that a master's channel to the ResourceManager shares its
//! node's stream, and that a [session](super::session_channel) stays in the process.
//!
//! A send never blocks, and incoming messages are read at once. A queued message is charged to the container that holds
//! it, so a flood ends its own application and stalls no other.

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use nmhost_common::call_error::{CallError, FatalError};
use nmhost_common::exit_text::truncate_exit;
use nmhost_common::limits::{Limit, LimitExceeded};
use nmhost_protocol::abi::{Address, Event, Handle, MAX_MESSAGE, Sender};
use nmhost_protocol::master::{FromResourceManager, ToResourceManager};
use nmhost_protocol::{ByteBuf, wire};
use nmhost_rpc::messages::AttemptRequest;
use nmhost_rpc::net::{FrameReader, FrameWriter, TrafficClass};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::event_queue::{HandleTarget, Outgoing};
use super::{Instance, InstanceKind, MasterConnector};

/// The memory that a channel is charged for its tasks and its QUIC state.
pub(super) const CHANNEL_BYTES: usize = 8 << 10;
const MAX_TO_RESOURCE_MANAGER: usize = 2 << 20;
const MAX_NODE_NAME: usize = 300;

impl Instance {
    pub(super) fn connect(self: &Arc<Self>, address: Address) -> Result<Handle, CallError> {
        let from = match (&self.part, self.container) {
            (InstanceKind::Driver, _) | (_, None) => Sender::Driver,
            (_, Some(container)) => Sender::Container(container),
        };
        let (context, is_master) = (&self.attempt.context, matches!(self.part, InstanceKind::Master(_)));
        let masters = self.attempt.masters.clone().filter(|_| address == Address::Master);
        if masters.as_ref().is_some_and(|masters| masters.is_given_up()) {
            return Err(CallError::io("the ApplicationMaster is out of reach"));
        }
        let (node, request) = match address {
            Address::ResourceManager | Address::Node(_) if !is_master => {
                return Err(CallError::denied("only an ApplicationMaster may talk to the cluster's daemons"));
            }
            Address::Container { container, .. } if container.attempt != context.attempt => {
                return Err(CallError::denied(format!("{container} belongs to another application")));
            }
            Address::ResourceManager => {
                return Ok(self.event_queue.link(HandleTarget::ResourceManager, self.channels.take(1)?)?);
            }
            Address::Submitter => return self.open_session(),
            Address::Node(node) => (node, AttemptRequest::Launches),
            Address::Master => (context.master_node.clone(), AttemptRequest::Channel { to: None, from }),
            Address::Container { container, node } => {
                (node, AttemptRequest::Channel { to: Some(container), from })
            }
        };
        if node.as_str().len() > MAX_NODE_NAME {
            return Err(CallError::invalid("no node has so long a name"));
        }
        self.count_message()?;
        let (sender, outgoing) = unbounded_channel();
        let held = self.buffers.hold(CHANNEL_BYTES)?;
        let (channel, this) =
            (self.event_queue.link(HandleTarget::Channel(sender), self.channels.take(1)?)?, self.clone());
        self.attempt.spawn(async move {
            let _held = held;
            if let Some(masters) = masters {
                return this.follow(&masters, channel, outgoing).await;
            }
            match this.attempt.request(&node, TrafficClass::Control, request).await {
                Ok((mut writer, mut reader)) => {
                    this.pump(channel, outgoing, &mut writer, &mut reader, true).await
                }
                Err(error) => this.post_closed(channel, Err(error)),
            }
        });
        Ok(channel)
    }

    /// Serves a submitter's channel to the application's current master, or else to its next one.
    async fn follow(
        &self,
        masters: &MasterConnector,
        channel: Handle,
        outgoing: UnboundedReceiver<Outgoing>,
    ) {
        match masters.connect().await {
            Ok((session, mut writer, mut reader)) => tokio::select! {
                () = self.pump(channel, outgoing, &mut writer, &mut reader, false) => {}
                () = masters.until_over(&session) => self.post_closed(channel, Err(anyhow::anyhow!("it was lost"))),
            },
            Err(error) => self.post_closed(channel, Err(error)),
        }
    }

    /// Serves a channel that another guest of the attempt opened, for as long as it lasts.
    pub async fn accept(
        &self,
        from: Sender,
        writer: &mut FrameWriter,
        reader: &mut FrameReader,
    ) -> Result<()> {
        let (sender, outgoing) = unbounded_channel();
        let open = || {
            let held = self.buffers.hold(CHANNEL_BYTES)?;
            Ok((self.event_queue.link(HandleTarget::Channel(sender), self.channels.take(1)?)?, held))
        };
        let (channel, _held) =
            open().map_err(|fatal| anyhow::anyhow!(self.explain(&self.name(), fatal).message))?;
        writer.reply(&()).await?;
        self.post(Event::Accepted { channel, from }, 0);
        self.attempt.closed.run_until_cancelled(self.pump(channel, outgoing, writer, reader, false)).await;
        Ok(())
    }

    pub(super) fn send(&self, channel: Handle, message: ByteBuf) -> Result<(), CallError> {
        self.check_size(message.len())?;
        self.count_message()?;
        let held = self.buffers.hold(message.len())?;
        let sender = self.event_queue.with_link(channel, |link| match link {
            HandleTarget::Channel(sender) => Ok(Some(sender.clone())),
            HandleTarget::ResourceManager => Ok(None),
            HandleTarget::Operation => {
                Err(CallError::invalid(format!("handle {} is not a channel", channel.0)))
            }
        });
        match (sender.transpose()?, &self.part) {
            (Some(Some(sender)), _) => drop(sender.send((message.into_vec(), held))),
            (Some(None), InstanceKind::Master(link)) => {
                link.tell_resource_manager(for_resource_manager(&message)?, held)
            }
            // The peer has closed it.
            _ => {}
        }
        Ok(())
    }

    pub fn hear_resource_manager(&self, message: &FromResourceManager) {
        if let Some(channel) = self.event_queue.resource_manager() {
            let message = wire::encode(message);
            let bytes = message.len();
            self.post(Event::Message { channel, message: message.into() }, bytes);
        }
    }

    pub(super) fn check_size(&self, bytes: usize) -> Result<(), LimitExceeded> {
        let (limit, wanted) = (Limit::MessageSize, bytes as u64);
        if wanted > self.attempt.limits.get(limit) {
            Err(LimitExceeded { limit, wanted: Some(wanted) })
        } else {
            Ok(())
        }
    }

    /// Moves messages both ways until either end closes.
    async fn pump(
        &self,
        channel: Handle,
        outgoing: UnboundedReceiver<Outgoing>,
        writer: &mut FrameWriter,
        reader: &mut FrameReader,
        await_acceptance: bool,
    ) {
        let receive = async {
            if await_acceptance {
                reader.reply::<()>().await?;
            }
            self.receive(channel, reader).await
        };
        tokio::select! {
            // After a failed write, what the peer sent before it left is still to be read.
            Ok(()) = transmit(outgoing, writer) => {}
            end = receive => self.post_closed(channel, end),
        }
    }

    async fn receive(&self, channel: Handle, reader: &mut FrameReader) -> Result<()> {
        while let Some(length) = reader.length(MAX_MESSAGE).await? {
            match self.buffers.hold(length) {
                Ok(held) => {
                    let message = reader.body(length).await?.into();
                    self.event_queue.post(Event::Message { channel, message }, length, held);
                }
                Err(exceeded) => {
                    self.event_queue.abort(exceeded.into());
                    break;
                }
            }
        }
        Ok(())
    }

    fn post_closed(&self, channel: Handle, end: Result<()>) {
        let error = end.err().map(|error| format!("{error:#}"));
        let bytes = error.as_ref().map_or(0, String::len);
        self.post(Event::Closed { channel, error }, bytes);
    }
}

async fn transmit(mut outgoing: UnboundedReceiver<Outgoing>, writer: &mut FrameWriter) -> Result<()> {
    let mut batch = Vec::new();
    while outgoing.recv_many(&mut batch, 256).await > 0 {
        let framed = batch.iter_mut().flat_map(|(message, _)| {
            [Bytes::copy_from_slice(&(message.len() as u32).to_le_bytes()), std::mem::take(message).into()]
        });
        writer.0.write_all_chunks(&mut framed.collect::<Vec<_>>()).await?;
        batch.clear();
    }
    Ok(())
}

/// Decodes a master's message. It travels on the node's own stream, so it must be well formed and small.
fn for_resource_manager(message: &[u8]) -> Result<ToResourceManager, CallError> {
    if message.len() > MAX_TO_RESOURCE_MANAGER {
        return Err(
            FatalError::Excess("sent the ResourceManager more than 2 MiB in one message".into()).into()
        );
    }
    let mut message = wire::decode(message).map_err(|error| CallError::invalid(error.to_string()))?;
    match &mut message {
        ToResourceManager::Unregister(exit) => truncate_exit(exit),
        ToResourceManager::Release(containers) => {
            containers.sort_unstable();
            containers.dedup();
        }
        _ => {}
    }
    Ok(message)
}
