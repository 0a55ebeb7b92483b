//! A ResourceManager serves in terms. Each begins from the store, as if the process had just started.
//!
//! A term ends when a write fails or its lease expires. Nothing is carried out after that, so a leader that was paused,
//! and wakes to find every node silent, does no harm.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use nmhost_rpc::auth::{Identity, IdentityRegistry, Role};
use nmhost_scheduler::{Scheduler, Time};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::application::Application;
use crate::security::{IDENTITIES_FILE, IdentityService};
use crate::services::{AttachService, NodeService, QueueFile, QueueService};
use crate::staging::Staging;
use crate::state::records::Records;
use crate::state::{Dispatcher, HaState, Journal, LeaderTerm, State, records};
use crate::state_dir::StateDir;
use crate::store::{LeaderLease, Store, Unwritable, is_out_of_space};

const CAMPAIGN_INTERVAL: Duration = Duration::from_millis(100);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// A term may begin and then fail at its next large write. This longer pause lets clients learn why in between.
const UNWRITABLE_RETRY_INTERVAL: Duration = Duration::from_millis(1500);
const RENEWAL_INTERVAL: Duration = Duration::from_millis(500);

impl HaState {
    /// Returns the state for this error, and how long to wait before the next try.
    fn cannot_lead(error: anyhow::Error) -> (Self, Duration) {
        let is_full = |cause: &(dyn Error + 'static)| cause.downcast_ref().is_some_and(is_out_of_space);
        let cannot_write = error.is::<Unwritable>() || error.chain().any(is_full);
        let pause = if cannot_write { UNWRITABLE_RETRY_INTERVAL } else { RETRY_INTERVAL };
        (Self::CannotLead { reason: format!("{error:#}"), cannot_write }, pause)
    }
}

/// Campaigns for leadership, and begins and ends each term.
pub struct Election {
    pub stopping: CancellationToken,
    pub dispatcher: Arc<Dispatcher>,
    pub dir: Arc<StateDir>,
    pub identities: Arc<IdentityService>,
    pub nodes: Arc<NodeService>,
    pub queues: Arc<QueueService>,
    pub attached: AttachService,
}

impl Election {
    /// Campaigns, and leads whenever it wins, until the ResourceManager is shut down.
    pub async fn election_loop(self, store: Box<dyn Store>) {
        loop {
            let (ha_state, pause) = match self.stopping.run_until_cancelled(store.campaign()).await {
                None => return,
                Some(Ok(None)) => (HaState::Standby, CAMPAIGN_INTERVAL),
                Some(Ok(Some(lease))) => {
                    let end = self.stopping.run_until_cancelled(self.lead(&*lease)).await;
                    self.step_down();
                    lease.resign().await;
                    let Some(error) = end else { return };
                    HaState::cannot_lead(error)
                }
                Some(Err(error)) => HaState::cannot_lead(error),
            };
            match (self.dispatcher.leadership.ha_state.send_replace(ha_state.clone()), ha_state) {
                // A failure at startup ends the daemon.
                (HaState::Starting, HaState::CannotLead { .. }) => return,
                (HaState::CannotLead { reason: before, .. }, HaState::CannotLead { reason, .. })
                    if before == reason => {}
                (_, HaState::CannotLead { reason, .. }) => {
                    tracing::warn!("this ResourceManager cannot lead, and keeps trying: {reason}")
                }
                (HaState::Standby, _) => {}
                _ => tracing::info!("this ResourceManager stands by, since another leads"),
            }
            self.stopping.run_until_cancelled(sleep(pause)).await;
        }
    }

    /// Serves one term, and returns the reason why it ended.
    async fn lead(&self, lease: &dyn LeaderLease) -> anyhow::Error {
        let began = self.dispatcher.now();
        if let Err(error) = lease.renew().await {
            return error;
        }
        self.dispatcher.leadership.set_lease(began + lease.length().as_millis() as Time);
        let serve = async {
            let term = self.begin_term(Records::read(lease.load().await?)?)?;
            let background = async {
                tokio::join!(
                    self.dispatcher.run_timers(),
                    self.nodes.notify_previous_nodes(&term),
                    self.dir.remove_expired(&term.staging)
                )
            };
            tokio::select! {
                ended = self.dispatcher.write_journal(lease) => ended,
                _ = background => Ok(()),
                () = term.ended.cancelled() => Err(anyhow!("it stood still for {:?}", lease.length())),
            }
        };
        tokio::select! {
            error = self.renew_lease(lease) => error,
            ended = serve => ended.err().unwrap_or_else(|| anyhow!("its term has ended")),
        }
    }

    async fn renew_lease(&self, lease: &dyn LeaderLease) -> anyhow::Error {
        let mut problem = None;
        loop {
            let left = self.dispatcher.leadership.lease_until().saturating_sub(self.dispatcher.now());
            let renew = async {
                sleep(RENEWAL_INTERVAL).await;
                let sent = self.dispatcher.now();
                lease.renew().await.map(|()| sent + lease.length().as_millis() as Time)
            };
            match timeout(Duration::from_millis(left), renew).await {
                Ok(Ok(until)) if self.dispatcher.leadership.is_leader() => {
                    self.dispatcher.leadership.set_lease(until);
                    problem = None;
                }
                Ok(Err(error)) if self.dispatcher.leadership.is_leader() => problem = Some(error),
                _ => {
                    return problem
                        .unwrap_or_else(|| anyhow!("it or its store stood still for {:?}", lease.length()));
                }
            }
        }
    }

    fn begin_term(&self, records: Records) -> Result<LeaderTerm> {
        let Records { scheduler, mut metadata, mut contexts, mut log_sizes, mut members, .. } = records;
        // The queue file may have been edited while another ResourceManager led.
        let file = self.queues.queue_file.as_deref().map(QueueFile::read).transpose();
        let file = file
            .inspect_err(|error| tracing::warn!("{error:#}; the queues stay as they were"))
            .ok()
            .flatten();
        let policy = file
            .map_or_else(|| self.dispatcher.read(|scheduler| scheduler.policy().clone()), |file| file.policy);
        let scheduler = Scheduler::recover(self.dispatcher.now(), policy, scheduler);
        let started_at = scheduler.started_at();
        let unusable = || format!("cannot use the state folder {}", self.dir.path.display());
        let staging = Arc::new(
            Staging::new(&self.dir.path, started_at, self.dir.blob_store.clone()).with_context(unusable)?,
        );
        let (ended, recovered) = (CancellationToken::new(), CancellationToken::new());
        let term =
            LeaderTerm { started_at, ended, revocations_known: recovered.child_token(), recovered, staging };

        let mut state = State::new(scheduler, Journal::new(!self.dir.is_local()), Some(term.clone()));
        state.journal.write(records::version);
        (state.forgotten, state.metrics.ended) = (records.forgotten, records.forgotten);
        (state.signed_out, state.past_usage) = (records.signed_out, records.past_usage);
        for report in Vec::from_iter(state.scheduler.applications()) {
            let id = report.id;
            state.metrics.ended.add(&report);
            let own = metadata.remove(&id).ok_or_else(|| anyhow!("the store has only a part of {id}"))?;
            if report.finished_at.is_none() {
                state.contexts.extend(contexts.remove_entry(&id));
            }
            let logs = self.dir.logs_of(id, &term);
            logs.expect_bytes(log_sizes.remove(&id).unwrap_or(0));
            state.applications.insert(id, Arc::new(Application::new(report, own, logs)));
        }
        // The remaining records are of applications that were being added or removed when the previous term ended.
        metadata.into_keys().for_each(|id| state.journal.write(|| records::metadata(id, None)));
        contexts.into_keys().for_each(|id| state.journal.write(|| records::context(id, None)));
        log_sizes.into_keys().for_each(|id| state.journal.write(|| records::log_size(id, None)));
        self.dir.remove_logs_except(|id| state.applications.contains_key(&id)).with_context(unusable)?;

        let mut registry = self.identities.registry.lock();
        if self.identities.is_in_etcd {
            if members.is_empty() {
                // This ResourceManager may have run without etcd before, with its identities in a file.
                members = IdentityRegistry::open(Some(self.dir.path.join(IDENTITIES_FILE)))?.into_members();
                members.iter().for_each(|member| state.journal.write(|| records::member(member)));
            }
            *registry = IdentityRegistry::of(members);
        }
        self.identities.revocation_filter.set(registry.revocations());
        let (count, nodes) = (state.contexts.len(), state.scheduler.awaited().count());

        let mut current = self.dispatcher.lock();
        *current = state;
        self.dispatcher.run_actions(&mut current);
        if let Some(file) = &self.identities.revocation_file {
            self.identities.revoke_again(
                &mut registry,
                &mut current,
                &file.read()?,
                &Identity::of(Role::ResourceManager),
            )?;
        }
        let (ha_state, leading) =
            (self.dispatcher.leadership.ha_state.clone(), HaState::Leading(term.clone()));
        current.journal.then(move || {
            tracing::info!(
                "this ResourceManager leads; unfinished applications: {count}, nodes to return: {nodes}"
            );
            ha_state.send_replace(leading);
        });
        self.dispatcher.run_actions(&mut current);
        current
            .applications
            .values()
            .for_each(|application| self.attached.await_submitter(application, &term));
        Ok(term)
    }

    fn step_down(&self) {
        self.dispatcher.leadership.set_lease(0);
        let mut state = self.dispatcher.lock();
        state.term.iter().for_each(|term| term.ended.cancel());
        *state = State::idle(self.dispatcher.now(), state.scheduler.policy().clone());
    }
}
