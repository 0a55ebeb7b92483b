//! A queue whose writers never block, but can wait until little is left in it.

use std::sync::Arc;

use tokio::sync::{mpsc, watch};

const ENOUGH: usize = 1 << 20;
const PER_ITEM: usize = 128;

pub struct Backlog<T> {
    items: mpsc::UnboundedSender<(T, usize)>,
    bytes: Arc<watch::Sender<usize>>,
}

/// Once this is dropped, what is pushed is thrown away and nobody waits.
pub struct Drain<T> {
    items: mpsc::UnboundedReceiver<(T, usize)>,
    bytes: Arc<watch::Sender<usize>>,
    taken: usize,
}

impl<T> Backlog<T> {
    pub fn new() -> (Self, Drain<T>) {
        let (sender, items) = mpsc::unbounded_channel();
        let bytes = Arc::new(watch::Sender::new(0));
        (Self { items: sender, bytes: bytes.clone() }, Drain { items, bytes, taken: 0 })
    }

    pub fn push(&self, item: T, bytes: usize) {
        self.bytes.send_if_modified(|total| {
            *total += bytes + PER_ITEM;
            false
        });
        let _ = self.items.send((item, bytes + PER_ITEM));
    }

    pub async fn has_room(&self) {
        self.below(ENOUGH).await
    }

    pub fn is_short(&self) -> bool {
        *self.bytes.borrow() < ENOUGH
    }

    /// Waits until every item has been dealt with.
    pub async fn drained(&self) {
        self.below(1).await
    }

    async fn below(&self, most: usize) {
        if *self.bytes.borrow() < most {
            return;
        }
        let mut bytes = self.bytes.subscribe();
        tokio::select! {
            _ = bytes.wait_for(|bytes| *bytes < most) => {}
            () = self.items.closed() => {}
        }
    }
}

impl<T> Drain<T> {
    /// Gives all that waits, which counts as dealt with at the next call.
    pub async fn next(&mut self) -> Option<Vec<T>> {
        self.bytes.send_modify(|total| *total -= std::mem::take(&mut self.taken));
        let mut batch = Vec::new();
        self.items.recv_many(&mut batch, usize::MAX).await;
        self.taken = batch.iter().map(|(_, bytes)| bytes).sum();
        (!batch.is_empty()).then(|| batch.into_iter().map(|(item, _)| item).collect())
    }
}
