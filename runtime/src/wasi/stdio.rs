//! The standard streams.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::io::{AsyncBufRead, AsyncRead, BufReader};

/// The longest [`Output::write`].
pub(super) const MAX_PIECE: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// Takes what a sandbox's instances print. It is called on the guest threads, and must not block.
#[async_trait]
pub trait Output: Send + Sync + 'static {
    /// Resolves when there is room for a write. The guest waits until then.
    async fn ready(&self);
    /// Takes from 1 byte to 64 KiB.
    fn write(&self, stream: Stream, bytes: &[u8]);
}

type Reader = Box<dyn AsyncRead + Send + Unpin>;

/// A guest's stdin. With no reader it is at its end.
#[derive(Clone, Default)]
pub(crate) struct Input(Option<Arc<Mutex<BufReader<Reader>>>>);

impl Input {
    pub fn new(reader: Option<Reader>) -> Self {
        Self(reader.map(|reader| Arc::new(Mutex::new(BufReader::with_capacity(MAX_PIECE, reader)))))
    }

    /// Shows `take` the waiting bytes, none at the end, and consumes as many as it returns.
    pub(super) fn poll_take(
        &self,
        cx: &mut Context<'_>,
        take: impl FnOnce(&[u8]) -> usize,
    ) -> Poll<io::Result<usize>> {
        let Some(reader) = &self.0 else { return Poll::Ready(Ok(take(&[]))) };
        let mut reader = reader.lock();
        let taken = take(ready!(Pin::new(&mut *reader).poll_fill_buf(cx))?);
        Pin::new(&mut *reader).consume(taken);
        Poll::Ready(Ok(taken))
    }

    /// Resolves when a read would not wait.
    pub(super) async fn ready(&self) {
        let _ = std::future::poll_fn(|cx| self.poll_take(cx, |_| 0)).await;
    }
}
