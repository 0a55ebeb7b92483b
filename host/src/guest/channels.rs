//! Guests' channels. Each is a QUIC stream, except a master's to the ResourceManager, which shares its node's.
//!
//! A send never blocks, and what arrives is read at once. Until it is taken, a message is charged to the
//! container that has it, so a flood ends its own application and stalls no other.

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use nmhost_protocol::abi::{Address, Event, Handle, MAX_MESSAGE, Sender};
use nmhost_protocol::master::{FromResourceManager, ToResourceManager};
use nmhost_protocol::{ByteBuf, wire};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::mailbox::{Link, Outgoing};
use super::{Instance, Masters, Part, shorten};
use crate::failure::{Failure, Fatal};
use crate::limits::{Limit, Passed};
use crate::messages::AttemptRequest;
use crate::net::{Lane, Reader, Writer};

/// A stream's tasks and its state in QUIC.
const CHANNEL_BYTES: usize = 8 << 10;
const MAX_TO_RESOURCE_MANAGER: usize = 2 << 20;
const MAX_NODE_NAME: usize = 300;

impl Instance {
    pub(super) fn connect(self: &Arc<Self>, address: Address) -> Result<Handle, Failure> {
        let from = match (&self.part, self.container) {
            (Part::Driver, _) | (_, None) => Sender::Driver,
            (_, Some(container)) => Sender::Container(container),
        };
        let (context, is_master) = (&self.attempt.context, matches!(self.part, Part::Master(_)));
        let masters = self.attempt.masters.clone().filter(|_| address == Address::Master);
        if masters.as_ref().is_some_and(|masters| masters.is_given_up()) {
            return Err(Failure::io("the ApplicationMaster is out of reach"));
        }
        let (node, request) = match address {
            Address::ResourceManager | Address::Node(_) if !is_master => {
                return Err(Failure::denied("only an ApplicationMaster may talk to the cluster's daemons"));
            }
            Address::Container { container, .. } if container.attempt != context.attempt => {
                return Err(Failure::denied(format!("{container} belongs to another application")));
            }
            Address::ResourceManager => {
                return Ok(self.mailbox.link(Link::ResourceManager, self.channels.take(1)?)?);
            }
            Address::Node(node) => (node, AttemptRequest::Launches),
            Address::Master => (context.master_node.clone(), AttemptRequest::Channel { to: None, from }),
            Address::Container { container, node } => {
                (node, AttemptRequest::Channel { to: Some(container), from })
            }
        };
        if node.as_str().len() > MAX_NODE_NAME {
            return Err(Failure::invalid("no node has so long a name"));
        }
        self.count_message()?;
        let (sender, outgoing) = unbounded_channel();
        let held = self.buffers.hold(CHANNEL_BYTES)?;
        let (channel, this) =
            (self.mailbox.link(Link::Channel(sender), self.channels.take(1)?)?, self.clone());
        self.attempt.spawn(async move {
            let _held = held;
            if let Some(masters) = masters {
                return this.follow(&masters, channel, outgoing).await;
            }
            match this.attempt.request(&node, Lane::Control, request).await {
                Ok((mut writer, mut reader)) => {
                    this.pump(channel, outgoing, &mut writer, &mut reader, true).await
                }
                Err(error) => this.post_closed(channel, Err(error)),
            }
        });
        Ok(channel)
    }

    /// Serves a submitter's channel to whichever master the application has, or gets next.
    async fn follow(&self, masters: &Masters, channel: Handle, outgoing: UnboundedReceiver<Outgoing>) {
        match masters.connect().await {
            Ok((visit, mut writer, mut reader)) => tokio::select! {
                () = self.pump(channel, outgoing, &mut writer, &mut reader, false) => {}
                () = masters.until_over(&visit) => self.post_closed(channel, Err(anyhow::anyhow!("it was lost"))),
            },
            Err(error) => self.post_closed(channel, Err(error)),
        }
    }

    /// Serves a channel that another guest of the attempt opened, for as long as it lasts.
    pub async fn accept(&self, from: Sender, writer: &mut Writer, reader: &mut Reader) -> Result<()> {
        let (sender, outgoing) = unbounded_channel();
        let open = || {
            let held = self.buffers.hold(CHANNEL_BYTES)?;
            Ok((self.mailbox.link(Link::Channel(sender), self.channels.take(1)?)?, held))
        };
        let (channel, _held) =
            open().map_err(|fatal| anyhow::anyhow!(self.explain(&self.name(), fatal).message))?;
        writer.reply(&()).await?;
        self.post(Event::Accepted { channel, from }, 0);
        self.attempt.closed.run_until_cancelled(self.pump(channel, outgoing, writer, reader, false)).await;
        Ok(())
    }

    pub(super) fn send(&self, channel: Handle, message: ByteBuf) -> Result<(), Failure> {
        self.check_size(message.len())?;
        self.count_message()?;
        let held = self.buffers.hold(message.len())?;
        let sender = self.mailbox.with_link(channel, |link| match link {
            Link::Channel(sender) => Ok(Some(sender.clone())),
            Link::ResourceManager => Ok(None),
            Link::Operation => Err(Failure::invalid(format!("handle {} is not a channel", channel.0))),
        });
        match (sender.transpose()?, &self.part) {
            (Some(Some(sender)), _) => drop(sender.send((message.into_vec(), held))),
            (Some(None), Part::Master(link)) => {
                link.tell_resource_manager(for_resource_manager(&message)?, held)
            }
            // The peer has closed it.
            _ => {}
        }
        Ok(())
    }

    pub fn hear_resource_manager(&self, message: &FromResourceManager) {
        if let Some(channel) = self.mailbox.resource_manager() {
            let message = wire::encode(message);
            let bytes = message.len();
            self.post(Event::Message { channel, message: message.into() }, bytes);
        }
    }

    pub(super) fn check_size(&self, bytes: usize) -> Result<(), Passed> {
        let (limit, wanted) = (Limit::MessageSize, bytes as u64);
        if wanted > self.attempt.limits.get(limit) {
            Err(Passed { limit, wanted: Some(wanted) })
        } else {
            Ok(())
        }
    }

    /// Moves messages both ways until either end closes.
    async fn pump(
        &self,
        channel: Handle,
        outgoing: UnboundedReceiver<Outgoing>,
        writer: &mut Writer,
        reader: &mut Reader,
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

    async fn receive(&self, channel: Handle, reader: &mut Reader) -> Result<()> {
        while let Some(length) = reader.length(MAX_MESSAGE).await? {
            match self.buffers.hold(length) {
                Ok(held) => {
                    let message = reader.body(length).await?.into();
                    self.mailbox.post(Event::Message { channel, message }, length, held);
                }
                Err(exceeded) => {
                    self.mailbox.doom(exceeded.into());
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

async fn transmit(mut outgoing: UnboundedReceiver<Outgoing>, writer: &mut Writer) -> Result<()> {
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

/// The node's own stream carries it on, so it must be well formed and small.
fn for_resource_manager(message: &[u8]) -> Result<ToResourceManager, Failure> {
    if message.len() > MAX_TO_RESOURCE_MANAGER {
        return Err(Fatal::Excess("sent the ResourceManager more than 2 MiB in one message".into()).into());
    }
    let mut message = wire::decode(message).map_err(|error| Failure::invalid(error.to_string()))?;
    match &mut message {
        ToResourceManager::Unregister(exit) => shorten(exit),
        ToResourceManager::Release(containers) => {
            containers.sort_unstable();
            containers.dedup();
        }
        _ => {}
    }
    Ok(message)
}
