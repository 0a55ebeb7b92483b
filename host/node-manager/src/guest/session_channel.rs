//! The channel between a client-mode driver and the command that runs it. It carries whole messages, whatever they mean.

use std::sync::Arc;

use anyhow::{Result, ensure};
use nmhost_common::call_error::CallError;
use nmhost_protocol::abi::{Event, Handle, MAX_MESSAGE};
use nmhost_protocol::units::Size;
use tokio::sync::mpsc;

use super::Instance;
use super::channels::CHANNEL_BYTES;
use super::event_queue::{HandleTarget, Outgoing};

/// The command's end. Dropping it closes the channel, after the messages that were sent.
pub struct SessionChannel {
    to_driver: mpsc::Sender<Vec<u8>>,
    /// The driver is charged for these until they are received.
    from_driver: mpsc::UnboundedReceiver<Outgoing>,
}

/// The driver's end, until it connects to `Address::Submitter`.
pub struct SessionOffer {
    from_command: mpsc::Receiver<Vec<u8>>,
    to_command: mpsc::UnboundedSender<Outgoing>,
}

impl SessionChannel {
    pub fn new() -> (Self, SessionOffer) {
        let ((to_driver, from_command), (to_command, from_driver)) =
            (mpsc::channel(1), mpsc::unbounded_channel());
        (Self { to_driver, from_driver }, SessionOffer { from_command, to_command })
    }

    /// Waits while the driver is two messages behind. A message for a driver that has gone is dropped.
    pub async fn send(&self, message: Vec<u8>) -> Result<()> {
        let (size, most) = (Size(message.len() as u64), Size(MAX_MESSAGE as u64));
        ensure!(
            message.len() <= MAX_MESSAGE,
            "a message of {size} is over the limit of {most}; send less at once"
        );
        let _ = self.to_driver.send(message).await;
        Ok(())
    }

    /// Gives `None` once the driver has closed the channel, or has ended.
    pub async fn receive(&mut self) -> Option<Vec<u8>> {
        self.from_driver.recv().await.map(|(message, _)| message)
    }
}

impl Instance {
    pub(super) fn open_session(self: &Arc<Self>) -> Result<Handle, CallError> {
        self.count_message()?;
        let Some(SessionOffer { mut from_command, to_command }) = self.attempt.session.lock().take() else {
            return Err(CallError::denied(
                "there is no session to connect to; only a client-mode driver of `nmhost sql` has one, once",
            ));
        };
        let held = self.buffers.hold(CHANNEL_BYTES)?;
        let channel = self.event_queue.link(HandleTarget::Channel(to_command), self.channels.take(1)?)?;
        let this = self.clone();
        self.attempt.spawn(async move {
            let _held = held;
            while let Some(message) = from_command.recv().await {
                let bytes = message.len();
                this.post(Event::Message { channel, message: message.into() }, bytes);
                this.event_queue.until_taken(channel).await;
            }
            this.post(Event::Closed { channel, error: None }, 0);
        });
        Ok(channel)
    }
}
