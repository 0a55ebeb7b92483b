//! One call to a driver, and its replies. They are kept after they are sent, so that a client can reattach.

use std::collections::VecDeque;

use bytes::Bytes;
use nmhost_protocol::connect::{Failure, Method};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::errors::failure;

/// The driver waits while so much has not been sent.
const MAX_UNSENT_BYTES: usize = 8 << 20;
/// Older replies are dropped even if the client has not released them.
const MAX_SENT_BYTES: usize = 32 << 20;
/// A client may make other calls while it reads a result slowly. The driver then finishes that result into memory.
const MAX_HELD_BYTES: usize = 1 << 30;

pub struct Operation {
    pub method: Method,
    pub tags: Vec<String>,
    pub cancel: CancellationToken,
    replies: watch::Sender<Replies>,
}

#[derive(Default)]
struct Replies {
    /// The number of the first that is kept, from 0.
    first: u64,
    /// Each with the size of it and of all before it.
    kept: VecDeque<(Bytes, u64)>,
    dropped_bytes: u64,
    total_bytes: u64,
    sent_bytes: u64,
    end: Option<Result<(), Failure>>,
}

impl Replies {
    fn unsent_bytes(&self) -> u64 {
        self.total_bytes - self.sent_bytes
    }

    fn drop_first(&mut self) {
        if let Some((_, bytes)) = self.kept.pop_front() {
            (self.first, self.dropped_bytes, self.sent_bytes) =
                (self.first + 1, bytes, self.sent_bytes.max(bytes));
        }
    }
}

impl Operation {
    pub fn new(method: Method, tags: Vec<String>) -> Self {
        Self { method, tags, cancel: CancellationToken::new(), replies: watch::Sender::default() }
    }

    pub fn push(&self, reply: Bytes) {
        self.replies.send_modify(|replies| {
            if replies.end.is_none() {
                replies.total_bytes += reply.len() as u64;
                replies.kept.push_back((reply, replies.total_bytes));
            }
        });
        if self.replies.borrow().unsent_bytes() > MAX_HELD_BYTES as u64 {
            let why = "over 1 GiB of this result was unread when the session got another call; read it to its end first, or use a second session";
            self.abort(failure("OPERATION_CANCELED", why));
        }
    }

    /// Only the first end counts.
    pub fn end(&self, end: Result<(), Failure>) {
        self.replies.send_modify(|replies| _ = replies.end.get_or_insert(end));
    }

    /// Fails it at once, and has the driver stop.
    pub fn abort(&self, failure: Failure) {
        self.end(Err(failure));
        self.cancel.cancel();
    }

    pub fn has_ended(&self) -> bool {
        self.replies.borrow().end.is_some()
    }

    pub async fn until_room(&self) {
        let _ = self
            .replies
            .subscribe()
            .wait_for(|replies| replies.unsent_bytes() < MAX_UNSENT_BYTES as u64)
            .await;
    }

    /// Waits for the reply of this number. It gives `None` after the last.
    pub async fn reply(&self, number: u64) -> Result<Option<Bytes>, Failure> {
        let is_ready = |it: &Replies| it.end.is_some() || number < it.first + it.kept.len() as u64;
        let _ = self.replies.subscribe().wait_for(is_ready).await;
        let mut found = Ok(None);
        self.replies.send_modify(|replies| {
            let kept = number
                .checked_sub(replies.first)
                .map(|place| replies.kept.get(usize::try_from(place).ok()?).cloned());
            found = match (kept, &replies.end) {
                (_, Some(Err(failure))) => Err(failure.clone()),
                (None, _) => Err(failure(
                    "INVALID_CURSOR.POSITION_NOT_AVAILABLE",
                    "that part of the result is gone; run the query again",
                )),
                (Some(None), _) => Ok(None),
                (Some(Some((reply, bytes))), _) => {
                    replies.sent_bytes = replies.sent_bytes.max(bytes);
                    Ok(Some(reply))
                }
            };
            while replies.sent_bytes - replies.dropped_bytes > MAX_SENT_BYTES as u64 && replies.first < number
            {
                replies.drop_first();
            }
        });
        found
    }

    /// The client will not ask again for this reply, or any before it.
    pub fn release(&self, number: u64) {
        self.replies.send_modify(|replies| {
            while replies.first <= number && !replies.kept.is_empty() {
                replies.drop_first();
            }
        });
    }
}
