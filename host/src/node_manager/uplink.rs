//! How the node's parts tell the ResourceManager things, whether or not there is one just now.

use std::collections::VecDeque;
use std::sync::Arc;

use nmhost_scheduler::Ledger;
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::limits::Held;
use crate::messages::{NodeCommand, NodeNews};

pub type News = (NodeNews, Option<Held>);

/// Lasts for one incarnation of the node. What no session carries is still in the ledger for the next.
#[derive(Clone)]
pub struct Uplink(Arc<Shared>);

struct Shared {
    incarnation: u64,
    ended: CancellationToken,
    books: Mutex<Books>,
}

struct Books {
    ledger: Ledger,
    news: UnboundedSender<News>,
    catching_up: VecDeque<oneshot::Sender<()>>,
}

impl Uplink {
    pub fn new() -> Self {
        let books =
            Books { ledger: Ledger::default(), news: unbounded_channel().0, catching_up: VecDeque::new() };
        Self(Arc::new(Shared {
            incarnation: rand::random(),
            ended: CancellationToken::new(),
            books: books.into(),
        }))
    }

    pub fn incarnation(&self) -> u64 {
        self.0.incarnation
    }

    /// Cancelled when the node gives up all that it runs.
    pub fn ended(&self) -> &CancellationToken {
        &self.0.ended
    }

    /// Gives the encoded ledger, and all news after it.
    pub fn begin_session(&self) -> (Vec<u8>, UnboundedReceiver<News>) {
        let (mut books, (news, receiver)) = (self.0.books.lock(), unbounded_channel());
        books
            .catching_up
            .retain(|waiter| !waiter.is_closed() && news.send((NodeNews::CatchUp, None)).is_ok());
        books.news = news;
        (nmhost_protocol::wire::encode(&books.ledger), receiver)
    }

    pub fn tell(&self, news: NodeNews) {
        self.send(news, None);
    }

    /// A guest's message stays charged to it until it has gone.
    pub fn tell_for_guest(&self, news: NodeNews, held: Held) {
        self.send(news, Some(held));
    }

    fn send(&self, news: NodeNews, held: Option<Held>) {
        let mut books = self.0.books.lock();
        match &news {
            NodeNews::Master(attempt, message) => books.ledger.master_said(*attempt, message),
            NodeNews::ContainerEnded(container, exit) => books.ledger.container_ended(*container, exit),
            NodeNews::AttemptClosed(attempt) => books.ledger.close(*attempt),
            _ => {}
        }
        let _ = books.news.send((news, held));
    }

    pub fn beat(&self) {
        let delivered = self.0.books.lock().ledger.take_delivered();
        delivered.chunks(10_000).for_each(|containers| self.tell(NodeNews::Delivered(containers.into())));
        self.tell(NodeNews::Heartbeat);
    }

    /// Comes before the command is obeyed.
    pub fn enter(&self, command: &NodeCommand) {
        let mut books = self.0.books.lock();
        match command {
            NodeCommand::OpenAttempt(context) => books.ledger.open(context.attempt),
            NodeCommand::StartMaster { container, resources }
            | NodeCommand::Grant { container, resources } => books.ledger.grant(*container, *resources),
            NodeCommand::TellMaster(attempt, message) => books.ledger.tell_master(*attempt, message),
            NodeCommand::ForgetExits(containers) => books.ledger.forget_exits(containers),
            NodeCommand::CaughtUp => drop(books.catching_up.pop_front()),
            _ => {}
        }
    }

    /// Waits for every command that has been decided so far. A peer may know of one before this node does.
    pub async fn catch_up(&self) {
        let (done, caught_up) = oneshot::channel();
        {
            let mut books = self.0.books.lock();
            let _ = books.news.send((NodeNews::CatchUp, None));
            books.catching_up.push_back(done);
        }
        self.0.ended.run_until_cancelled(caught_up).await;
    }
}
