//! What the ResourceManager answers, and to whom.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use nmhost_protocol::{ApplicationId, Cause, Exit, NodeId};
use nmhost_scheduler::{ApplicationReport, Event, QueueReport, Refusal, Scheduler};
use tokio::io::BufReader;

use super::ResourceManager;
use super::access::{Denied, Right, outside};
use super::application::Application;
use super::summary::summarize;
use crate::messages::{ApplicationStatus, ContentHash, NodeRequest, NodeStatistics, NodeStatus, RmRequest};
use crate::net::{Caller, Reader, Service, Writer, ask};
use crate::trust::{Gate, Identity, Role};

impl Service for ResourceManager {
    type Request = RmRequest;

    fn gate(&self) -> &Gate {
        &self.gate
    }

    fn turned_away(&self, who: &Identity, reason: &str) {
        self.audit.refused(who, "connect", reason);
    }

    async fn handle(
        self: Arc<Self>,
        caller: &Caller,
        request: RmRequest,
        writer: &mut Writer,
        reader: &mut Reader,
    ) -> Result<()> {
        let act = act_of(&request);
        let served = self.serve(&caller.identity, request, writer, reader).await;
        if let Some(refusal) =
            served.as_ref().err().filter(|error| error.is::<Denied>() || error.is::<Refusal>())
        {
            self.audit.refused(&caller.identity, act, &format!("{refusal:#}"));
        }
        served
    }
}

/// For the audit log. A refusal names what it was about.
fn act_of(request: &RmRequest) -> &'static str {
    match request {
        RmRequest::Room { .. } | RmRequest::Submit { .. } => "submit",
        RmRequest::Status(_) | RmRequest::Logs { .. } => "view",
        RmRequest::Kill(_) => "kill",
        RmRequest::Add(_) => "add",
        RmRequest::Revoke(..) => "revoke",
        RmRequest::RefreshQueues => "refresh the queues",
        RmRequest::Join { .. } | RmRequest::Download { .. } | RmRequest::Output(_) => "act as a node",
        _ => "list",
    }
}

impl ResourceManager {
    async fn serve(
        &self,
        who: &Identity,
        request: RmRequest,
        writer: &mut Writer,
        reader: &mut Reader,
    ) -> Result<()> {
        use Role::{Admin, Node, User};
        self.throttle.count_request(who)?;
        match (request, who.role) {
            (RmRequest::HasNode(node), _) => {
                let running = self.state.lock().links.contains_key(&node);
                writer.reply(&running).await
            }

            (RmRequest::Room { queue, label }, User | Admin) => {
                writer.reply(&self.room_for(who, &queue, label.as_deref())?).await
            }
            (RmRequest::Submit { spec, shares_folders }, User | Admin) => {
                self.serve_submitter(who, *spec, shares_folders, writer, reader).await
            }
            (RmRequest::Applications, User | Admin) => {
                writer.reply(&self.throttle.in_turn(who, async { self.applications_for(who) }).await).await
            }
            (RmRequest::Nodes, User | Admin) => {
                writer
                    .reply(
                        &self.throttle.in_turn(who, async { self.read(|s| Vec::from_iter(s.nodes())) }).await,
                    )
                    .await
            }
            (RmRequest::NodeStatus(node), User | Admin) => {
                writer.reply(&self.node_status(&node).await?).await
            }
            (RmRequest::Queues, User | Admin) => {
                writer.reply(&self.throttle.in_turn(who, async { self.read(Scheduler::queues) }).await).await
            }
            (RmRequest::Queue(name), User | Admin) => {
                writer.reply(&self.throttle.in_turn(who, async { self.queue(&name) }).await?).await
            }
            (RmRequest::Status(id), User | Admin) => {
                writer.reply(&self.throttle.in_turn(who, self.status(who, id)).await?).await
            }
            (RmRequest::Kill(id), User | Admin) => writer.reply(&self.kill(who, id).await?).await,
            (RmRequest::Logs { application, follow, foreground_only }, User | Admin) => {
                let application = self.open_to(who, application, Right::View)?;
                application.logs.send(application.reports(), follow, foreground_only, writer).await
            }

            (RmRequest::Add(addition), Admin) => writer.reply(&self.add(who, addition)?).await,
            (RmRequest::Members(role), Admin) => {
                let members = Vec::from_iter(self.register.lock().members(role).cloned());
                writer.reply(&members).await
            }
            (RmRequest::Revoke(role, name), Admin) => writer.reply(&self.revoke(who, role, &name)?).await,
            (RmRequest::RefreshQueues, Admin) => writer.reply(&self.refresh_queues(who)?).await,

            (RmRequest::Join { node, offer, incarnation }, Node) => {
                self.serve_node(who, node, offer, incarnation, writer, reader).await
            }
            (RmRequest::Download { application, hash }, Node) => {
                self.send_file(application, hash, writer).await
            }
            (RmRequest::Output(application), Node) => {
                self.application(application)?.take_output(reader).await?;
                writer.reply(&()).await
            }

            (
                RmRequest::Add(_) | RmRequest::Members(_) | RmRequest::Revoke(..) | RmRequest::RefreshQueues,
                _,
            ) => {
                bail!(Denied(format!(
                    "only the administrator may do that, and this is {who}; use admin.toml"
                )))
            }
            (RmRequest::Join { .. } | RmRequest::Download { .. } | RmRequest::Output(_), _) => {
                bail!(Denied(format!(
                    "only a node may do that, and this is {who}; use a file from `nmhost node add`"
                )))
            }
            _ => bail!(Denied(format!(
                "only people may do that, and this is {who}; use a file from `nmhost user add`"
            ))),
        }
    }

    fn queue(&self, name: &str) -> Result<Option<QueueReport>> {
        self.read(|scheduler| {
            let queue = scheduler.policy().queue(name)?;
            Ok(scheduler.queues().into_iter().find(|report| report.queue.name == queue.name))
        })
    }

    pub(super) fn application(&self, id: ApplicationId) -> Result<Arc<Application>> {
        let found = self.state.lock().applications.get(&id).cloned();
        found.with_context(|| {
            format!("this cluster knows no {id}; `nmhost app list` shows those that it does")
        })
    }

    async fn status(&self, who: &Identity, id: ApplicationId) -> Result<ApplicationStatus> {
        let application = self.open_to(who, id, Right::View)?;
        let submitted = application.description.clone();
        let (report, containers) =
            self.read(|scheduler| (scheduler.application(id), scheduler.containers(id)));
        let work =
            tokio::task::spawn_blocking(move || application.logs.read_events().map(|log| summarize(&log)));
        Ok(ApplicationStatus {
            report: report.context("it has been forgotten")?,
            containers,
            submitted,
            work: work.await??,
        })
    }

    async fn kill(&self, who: &Identity, id: ApplicationId) -> Result<(ApplicationReport, bool)> {
        let application = self.open_to(who, id, Right::Modify)?;
        if application.user != who.name {
            self.audit.done(who, &format!("kill {id} of {}", application.user));
        }
        let exit = Exit::new(Cause::Killed, format!("it was killed by {who}"));
        let undecided = application.reports().borrow().exit.is_none();
        self.handle_event(Event::End(id, exit));
        application.hurry();
        // One may be allowed to kill what one may not read.
        Ok((outside(application.finished().await?), undecided))
    }

    async fn node_status(&self, node: &NodeId) -> Result<NodeStatus> {
        let report = self.read(|scheduler| scheduler.nodes().find(|report| report.id == *node));
        let report =
            report.with_context(|| format!("this cluster has no node {node}; see `nmhost node list`"))?;
        let connection = self.state.lock().links.get(node).map(|link| link.connection.clone());
        let statistics = match connection {
            Some(connection) => ask(&connection, &NodeRequest::Statistics).await?,
            None => NodeStatistics::default(),
        };
        Ok(NodeStatus { report, statistics })
    }

    async fn send_file(&self, application: ApplicationId, hash: ContentHash, to: &mut Writer) -> Result<()> {
        let lease = self.state.lock().belongings.get(&application).and_then(|belongings| {
            let index = belongings.spec.all_resources().position(|resource| resource.hash == hash)?;
            Some(belongings.staged[index].clone())
        });
        let lease = lease.with_context(|| format!("{application} has ended, or has no such file"))?;
        let file = tokio::fs::File::open(&lease.path).await?;
        to.reply(&()).await?;
        tokio::io::copy_buf(&mut BufReader::with_capacity(1 << 20, file), &mut to.0).await?;
        Ok(())
    }
}
