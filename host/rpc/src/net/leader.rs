//! Finds the ResourceManager that leads, and notices when another has taken over.
//!
//! A connection is never dropped for mere silence, which a busy leader can cause. Silence starts a
//! search, and only a leader of a later term ends the connection.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use futures::future::select_ok;
use nmhost_scheduler::Time;
use parking_lot::Mutex;
use quinn::Connection;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::pool::{Slot, reuse};
use super::{Endpoint, TrafficClass, ask};
use crate::auth::Role;
use crate::messages::{LeaderStatus, RmRequest};

/// A command that finds only standbys waits this long for one of them to lead.
const ELECTION_WAIT: Duration = Duration::from_secs(15);
const RETRY: Duration = Duration::from_millis(200);
/// How much silence starts a search for a new leader. It is longer than two keep-alive intervals.
const SILENCE: Duration = Duration::from_millis(1200);
const SILENCE_CHECK_INTERVAL: Duration = Duration::from_millis(400);

/// Keeps connections to whichever ResourceManager leads.
pub struct LeaderTracker {
    endpoint: Endpoint,
    known: watch::Sender<KnownLeaders>,
    slots: [Slot; 2],
    /// How long to wait for a new leader after losing one.
    pub max_wait: Mutex<Duration>,
    /// How long to wait for a ResourceManager that says that it cannot write.
    pub unwritable_timeout: Mutex<Duration>,
    /// When a ResourceManager first and last said that it cannot write.
    unwritable: Mutex<Option<(Instant, Instant)>>,
    problem: Mutex<String>,
}

struct KnownLeaders {
    addresses: Vec<String>,
    /// The latest known term. Leaders of earlier terms are refused.
    term: Option<Time>,
    /// Whether any ResourceManager has answered. Until one has, an address that fails is not tried again.
    any_has_answered: bool,
}

/// The inner error is a ResourceManager's own refusal, which no other would decide differently.
type Found = Result<Result<(Connection, Time)>>;

impl LeaderTracker {
    pub(super) fn new(endpoint: Endpoint, addresses: &[String], max_wait: Duration) -> Arc<Self> {
        let known = watch::Sender::new(KnownLeaders {
            addresses: addresses.into(),
            term: None,
            any_has_answered: false,
        });
        Arc::new(Self {
            endpoint,
            known,
            slots: Default::default(),
            max_wait: max_wait.into(),
            unwritable_timeout: max_wait.into(),
            unwritable: Mutex::default(),
            problem: Mutex::default(),
        })
    }

    pub fn learn(&self, addresses: &[String], term: Option<Time>) {
        self.known.send_if_modified(|known| {
            let new = Vec::from_iter(addresses.iter().filter(|it| !known.addresses.contains(it)).cloned());
            let is_news = !new.is_empty() || term > known.term || !known.any_has_answered;
            known.addresses.extend(new);
            (known.term, known.any_has_answered) = (known.term.max(term), true);
            is_news
        });
    }

    pub(super) async fn connection(self: &Arc<Self>, class: TrafficClass) -> Result<Connection> {
        let connect = async {
            let (connection, term) = self.find(class, 0).await??;
            tokio::spawn(self.clone().watch(connection.clone(), term));
            Ok(connection)
        };
        let max_wait = if self.known.borrow().term.is_some() { *self.max_wait.lock() } else { ELECTION_WAIT };
        timeout(max_wait, reuse(&self.slots[class as usize], connect)).await.unwrap_or_else(|_| {
            Err(anyhow!("no ResourceManager has led for {max_wait:?} ({})", self.problem.lock()))
        })
    }

    /// Finds a leader whose term is not before `earliest`.
    async fn find(&self, class: TrafficClass, earliest: Time) -> Found {
        let mut known = self.known.subscribe();
        loop {
            let addresses = known.borrow_and_update().addresses.clone();
            let tries =
                select_ok(addresses.iter().map(|address| Box::pin(self.wait_at(address, class, earliest))));
            tokio::select! {
                biased;
                found = tries => return found.map(|(found, _)| found),
                _ = known.changed() => {}
            }
        }
    }

    async fn wait_at(&self, address: &str, class: TrafficClass, earliest: Time) -> Found {
        loop {
            let error = match self.ask_status(address, class, earliest).await {
                Ok(found) => return Ok(found),
                Err(error) => error.context(format!("cannot reach the ResourceManager at {address}")),
            };
            if !self.known.borrow().any_has_answered {
                return Err(error);
            }
            *self.problem.lock() = format!("{error:#}");
            sleep(RETRY).await;
        }
    }

    /// Asks one ResourceManager for its status, again and again while it answers that it does not lead.
    async fn ask_status(&self, address: &str, class: TrafficClass, earliest: Time) -> Found {
        let connection = self.endpoint.connect(address, Role::ResourceManager, class).await?;
        loop {
            let LeaderStatus { term, addresses, cannot_write } =
                match ask(&connection, &RmRequest::Hello).await {
                    Ok(hello) => hello,
                    Err(refusal) if connection.close_reason().is_none() => return Ok(Err(refusal)),
                    Err(error) => return Err(error),
                };
            self.learn(&addresses, term.clone().ok());
            let latest = self.known.borrow().term;
            match term {
                Ok(term) if term >= earliest && Some(term) == latest => return Ok(Ok((connection, term))),
                Ok(_) => sleep(RETRY).await,
                Err(why) if cannot_write && self.has_been_unwritable_too_long() => {
                    return Ok(Err(anyhow!("the ResourceManager at {address} says that {why}")));
                }
                Err(why) => *self.problem.lock() = format!("the one at {address} says that {why}"),
            }
        }
    }

    /// A ResourceManager may lead for a moment between failed writes, so only a longer gap between them ends an outage.
    fn has_been_unwritable_too_long(&self) -> bool {
        let (mut unwritable, now) = (self.unwritable.lock(), Instant::now());
        let first =
            unwritable.filter(|(_, last)| now - *last < ELECTION_WAIT).map_or(now, |(first, _)| first);
        *unwritable = Some((first, now));
        now - first >= *self.unwritable_timeout.lock()
    }

    async fn watch(self: Arc<Self>, connection: Connection, term: Time) {
        let heard = || connection.stats().udp_rx.datagrams;
        let search = async {
            loop {
                let (mut before, mut quiet) = (heard(), Duration::ZERO);
                while quiet < SILENCE {
                    sleep(SILENCE_CHECK_INTERVAL).await;
                    let now = heard();
                    quiet = if std::mem::replace(&mut before, now) == now {
                        quiet + SILENCE_CHECK_INTERVAL
                    } else {
                        Duration::ZERO
                    };
                }
                let speaks_again = async {
                    while heard() == before {
                        sleep(RETRY).await;
                    }
                };
                // `find` records a later term in `known`, which ends this watch.
                tokio::select! {
                    biased;
                    () = speaks_again => {}
                    _ = self.find(TrafficClass::Control, term + 1) => {}
                }
            }
        };
        let mut known = self.known.subscribe();
        tokio::select! {
            _ = connection.closed() => {}
            () = async { drop(known.wait_for(|known| known.term > Some(term)).await) } => {
                connection.close(2u32.into(), b"another ResourceManager leads");
            }
            never = search => never,
        }
    }
}
