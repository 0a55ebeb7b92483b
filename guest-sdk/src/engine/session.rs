//! The driver's channel to the command that runs it, and its own records in the event log.

use std::time::Duration;

use nmhost_protocol::abi::{Address, Event, Handle};
use nmhost_protocol::{events, wire};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};
use crate::{driver, sys};

/// A message that arrives during an action cancels the action, and then waits to be received.
pub struct Session(Handle);

impl Session {
    pub fn open() -> Result<Self> {
        sys::connect(Address::Submitter).map(Self).map_err(Error::host)
    }

    /// Gives `None` once the command has closed the channel.
    pub fn receive<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        driver::with(|driver| {
            loop {
                match driver.connection.session_events.pop_front() {
                    Some(Event::Message { message, .. }) => {
                        return wire::decode(&message).map(Some).map_err(Error::new);
                    }
                    Some(_) => return Ok(None),
                    None => driver.poll(None)?,
                }
            }
        })
    }

    pub fn send(&self, message: &impl Serialize) -> Result<()> {
        sys::send(self.0, message).map_err(Error::host)
    }
}

/// Whether a message of the session waits to be received.
pub fn is_interrupted() -> Result<bool> {
    driver::with(|driver| {
        driver.poll(Some(Duration::ZERO))?;
        Ok(!driver.connection.session_events.is_empty())
    })
}

/// Has the master write an event, in order with those of the jobs.
pub fn record(event: events::Event) -> Result<()> {
    driver::with(|driver| driver.connection.record(event).map_err(Error::host))
}

/// Waits until the master has written the events, which would be lost if the driver ended first.
pub fn await_records() -> Result<()> {
    driver::with(|driver| {
        while driver.connection.unrecorded > 0 {
            driver.poll(None)?;
        }
        Ok(())
    })
}
