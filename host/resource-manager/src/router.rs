//! Checks each request against the caller's role, and routes it to a service.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use nmhost_rpc::auth::{Identity, RevocationFilter, Role};
use nmhost_rpc::messages::{LeaderStatus, ResourceKind, RmRequest};
use nmhost_rpc::net::{Caller, FrameReader, FrameWriter, Service};
use nmhost_scheduler::{AdmissionError, Scheduler};
use tokio::time::timeout;

use crate::ResourceManager;
use crate::application::Permission;
use crate::denied::Denied;
use crate::services::SubmitRequest;
use crate::state::{HaState, LeaderTerm};

/// How long a `Hello` waits for this ResourceManager to become the leader, before the reply says that it is not.
const HELLO_WAIT: Duration = Duration::from_millis(500);

impl Service for ResourceManager {
    type Request = RmRequest;

    fn revocation_filter(&self) -> &RevocationFilter {
        &self.identities.revocation_filter
    }

    fn on_refused(&self, who: &Identity, reason: &str) {
        self.access.audit.refused(who, "connect", reason);
    }

    async fn handle(
        self: Arc<Self>,
        caller: &Caller,
        request: RmRequest,
        writer: &mut FrameWriter,
        reader: &mut FrameReader,
    ) -> Result<()> {
        let act = audit_action(&request);
        if let RmRequest::Hello = request {
            return writer.reply(&self.hello().await).await;
        }
        let term = self.dispatcher.leadership.term();
        let served = match &term {
            Some(term) => tokio::select! {
                biased;
                () = term.ended.cancelled() => Ok(()),
                served = self.serve(&caller.identity, request, term, writer, reader) => served,
            },
            None => Ok(()),
        };
        if term.is_none_or(|term| term.ended.is_cancelled()) || !self.dispatcher.leadership.is_leader() {
            // A closed connection, unlike a refusal, makes the peer look for the leader and ask again.
            caller.connection.close(2u32.into(), b"it does not lead");
            return Ok(());
        }
        if let Some(refusal) =
            served.as_ref().err().filter(|error| error.is::<Denied>() || error.is::<AdmissionError>())
        {
            self.access.audit.refused(&caller.identity, act, &format!("{refusal:#}"));
        }
        served
    }
}

/// Returns the action under which the audit log records a refusal of this request.
fn audit_action(request: &RmRequest) -> &'static str {
    match request {
        RmRequest::Room { .. } | RmRequest::Submit { .. } | RmRequest::Attend { .. } => "submit",
        RmRequest::Status(_)
        | RmRequest::Logs { .. }
        | RmRequest::Wait { .. }
        | RmRequest::Progress { .. } => "view",
        RmRequest::Kill(_) | RmRequest::StopContainer(_) => "kill",
        RmRequest::Amend(_) => "adjust",
        RmRequest::Purge(_) => "purge",
        RmRequest::Add(_) => "add",
        RmRequest::Revoke(..) => "revoke",
        RmRequest::Drain { .. } | RmRequest::Resume(_) => "drain or resume",
        RmRequest::RefreshQueues => "refresh the queues",
        RmRequest::Join { .. }
        | RmRequest::Download { .. }
        | RmRequest::DownloadPart { .. }
        | RmRequest::Output { .. } => "act as a node",
        _ => "list",
    }
}

/// Whether the request's answer could be wrong before the nodes have returned to a new leader.
fn needs_the_nodes(request: &RmRequest) -> bool {
    use RmRequest::*;
    !matches!(
        request,
        Join { .. }
            | Download { .. }
            | DownloadPart { .. }
            | Output { .. }
            | Attend { .. }
            | Wait { .. }
            | Logs { .. }
            | Applications
            | Nodes
            | Queues
            | Status(_)
            | Kill(_)
    )
}

impl ResourceManager {
    async fn serve(
        &self,
        who: &Identity,
        request: RmRequest,
        term: &LeaderTerm,
        writer: &mut FrameWriter,
        reader: &mut FrameReader,
    ) -> Result<()> {
        use Role::{Admin, Node, User};
        self.identities.refusal(who).await.map_or(Ok(()), |refusal| Err(Denied(refusal)))?;
        self.access.rate_limiter.count_request(who)?;
        if needs_the_nodes(&request) {
            term.recovered.cancelled().await;
        }
        match (request, who.role) {
            (RmRequest::IsCurrent(attempt), Role::Node) => {
                let current = self.dispatcher.lock().scheduler.is_current(attempt);
                writer.reply(&current).await
            }
            (RmRequest::HasNode(node), _) => {
                let running = self.dispatcher.lock().node_connections.contains_key(&node);
                writer.reply(&running).await
            }

            (RmRequest::Room { queue, label }, User | Admin) => {
                writer.reply(&self.submissions.room_for(who, &queue, label.as_deref())?).await
            }
            (RmRequest::Submit { spec, shares_folders, token }, User | Admin) => {
                self.submissions
                    .serve_submitter(
                        who,
                        SubmitRequest { spec: *spec, shares_folders, token },
                        term,
                        writer,
                        reader,
                    )
                    .await
            }
            (RmRequest::Attend { application, token }, User | Admin) => {
                let application = self.dispatcher.application(application)?;
                let is_own = application.user == who.name && application.token == token;
                ensure!(is_own, Denied(format!("this command did not submit {}", application.id)));
                self.attached.serve_attached(&application, writer, reader).await
            }
            (RmRequest::Wait { application, holds }, User | Admin) => {
                let application = self.access.authorize(who, application, Permission::View)?;
                self.attached.serve_waiter(&application, holds && application.user == who.name, writer).await
            }
            (RmRequest::Applications, User | Admin) => {
                writer
                    .reply(
                        &self
                            .access
                            .rate_limiter
                            .one_at_a_time(who, async { self.access.applications_for(who) })
                            .await,
                    )
                    .await
            }
            (RmRequest::Nodes, User | Admin) => {
                writer
                    .reply(
                        &self
                            .access
                            .rate_limiter
                            .one_at_a_time(who, async { self.dispatcher.read(|s| Vec::from_iter(s.nodes())) })
                            .await,
                    )
                    .await
            }
            (RmRequest::NodeStatus(node), User | Admin) => {
                writer.reply(&self.nodes.node_status(&node).await?).await
            }
            (RmRequest::Queues, User | Admin) => {
                writer
                    .reply(
                        &self
                            .access
                            .rate_limiter
                            .one_at_a_time(who, async { self.dispatcher.read(Scheduler::queues) })
                            .await,
                    )
                    .await
            }
            (RmRequest::Queue(name), User | Admin) => {
                writer
                    .reply(
                        &self
                            .access
                            .rate_limiter
                            .one_at_a_time(who, async { self.queues.queue(&name) })
                            .await?,
                    )
                    .await
            }
            (RmRequest::Status(id), User | Admin) => {
                writer
                    .reply(
                        &self
                            .access
                            .rate_limiter
                            .one_at_a_time(who, self.applications.status(who, id))
                            .await?,
                    )
                    .await
            }
            (RmRequest::Kill(id), User | Admin) => {
                writer.reply(&self.applications.kill(who, id).await?).await
            }
            (RmRequest::Purge(id), User | Admin) => {
                writer.reply(&self.applications.purge(who, id, term).await?).await
            }
            (RmRequest::Usage { since, until, by }, User | Admin) => {
                let usage = async { self.applications.usage(who, (since, until), by) };
                writer.reply(&self.access.one_at_a_time(who, usage).await).await
            }
            (RmRequest::Amend(amendment), User | Admin) => {
                writer.reply(&self.applications.amend(who, amendment).await?).await
            }
            (RmRequest::StopContainer(id), User | Admin) => {
                writer.reply(&self.applications.stop_container(who, id)?).await
            }
            (RmRequest::Progress { application, events_from }, User | Admin) => {
                writer
                    .reply(
                        &self
                            .access
                            .rate_limiter
                            .one_at_a_time(who, self.applications.progress(who, application, events_from))
                            .await?,
                    )
                    .await
            }
            (RmRequest::Logs { application, follow, foreground_only }, User | Admin) => {
                let application = self.access.authorize(who, application, Permission::View)?;
                application.logs.send(application.reports(), follow, foreground_only, writer).await
            }

            (RmRequest::Add(addition), Admin) => {
                // The new cluster file must also name a standby that has only just started.
                self.addresses.learn_addresses().await;
                let added = self.identities.add(who, addition)?;
                self.dispatcher.durable().await?;
                writer.reply(&added).await
            }
            (RmRequest::Members(role), Admin) => {
                let members = Vec::from_iter(self.identities.registry.lock().members(role).cloned());
                writer.reply(&members).await
            }
            (RmRequest::Revoke(role, name), Admin) => {
                let revoked = self.identities.revoke(who, role, &name)?;
                self.dispatcher.durable().await?;
                writer.reply(&revoked).await
            }
            (RmRequest::Drain { node, within }, Admin) => {
                writer.reply(&self.nodes.drain(who, node, within).await?).await
            }
            (RmRequest::Resume(node), Admin) => writer.reply(&self.nodes.resume(who, node).await?).await,
            (RmRequest::RefreshQueues, Admin) => writer.reply(&self.queues.refresh_queues(who)?).await,

            (RmRequest::Join { node, offer, revocations }, Node) => {
                self.identities.revoke_again(
                    &mut self.identities.registry.lock(),
                    &mut self.dispatcher.lock(),
                    &revocations,
                    who,
                )?;
                term.revocations_known.cancel();
                self.nodes.serve_node(who, node, offer, writer, reader).await
            }
            (RmRequest::Download { application, hash }, Node) => {
                self.nodes.send_file(application, |file| file.hash == hash, (0, u64::MAX), writer).await
            }
            (RmRequest::DownloadPart { application, offset, bytes }, Node) => {
                self.nodes
                    .send_file(application, |file| file.kind == ResourceKind::Pack, (offset, bytes), writer)
                    .await
            }
            (RmRequest::Output { application, node, incarnation }, Node) => {
                self.nodes.take_output(application, (node, incarnation), writer, reader).await
            }

            (
                RmRequest::Add(_)
                | RmRequest::Members(_)
                | RmRequest::Revoke(..)
                | RmRequest::RefreshQueues
                | RmRequest::Drain { .. }
                | RmRequest::Resume(_),
                _,
            ) => {
                bail!(Denied(format!(
                    "only the administrator may do that, and this is {who}; use admin.toml"
                )))
            }
            (
                RmRequest::Join { .. }
                | RmRequest::Download { .. }
                | RmRequest::DownloadPart { .. }
                | RmRequest::Output { .. },
                _,
            ) => {
                bail!(Denied(format!(
                    "only a node may do that, and this is {who}; use a file from `nmhost node add`"
                )))
            }
            _ => bail!(Denied(format!(
                "only users may do that, and this is {who}; use a file from `nmhost user add`"
            ))),
        }
    }

    async fn hello(&self) -> LeaderStatus {
        let mut ha_state = self.dispatcher.leadership.ha_state.subscribe();
        let leads = ha_state.wait_for(|ha_state| {
            matches!(ha_state, HaState::Leading(_)) && self.dispatcher.leadership.is_leader()
        });
        drop(timeout(HELLO_WAIT, leads).await);
        let term = self
            .dispatcher
            .leadership
            .term()
            .map(|term| term.started_at)
            .ok_or_else(|| self.dispatcher.leadership.standby().unwrap_or_default());
        let cannot_write = matches!(*ha_state.borrow(), HaState::CannotLead { cannot_write: true, .. });
        LeaderStatus { term, addresses: self.addresses.all.lock().clone(), cannot_write }
    }
}
