//! What the ResourceManager answers, and to whom.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use nmhost_protocol::{ApplicationId, Cause, Exit, NodeId};
use nmhost_scheduler::{ApplicationReport, Event, Scheduler};
use tokio::io::BufReader;

use super::ResourceManager;
use super::application::Application;
use super::summary::summarize;
use crate::messages::{ApplicationStatus, ContentHash, NodeRequest, NodeStatistics, NodeStatus, RmRequest};
use crate::net::{Caller, Reader, Service, Writer, ask};
use crate::trust::{Identity, Role};

impl Service for ResourceManager {
    type Request = RmRequest;

    async fn handle(
        self: Arc<Self>,
        caller: &Caller,
        request: RmRequest,
        writer: &mut Writer,
        reader: &mut Reader,
    ) -> Result<()> {
        use Role::{Admin, Node, User};
        let who = &caller.identity;
        match (request, who.role) {
            (RmRequest::HasNode(node), _) => {
                let running = self.state.lock().links.contains_key(&node);
                writer.reply(&running).await
            }

            (RmRequest::LargestNode, User | Admin) => writer.reply(&self.read(Scheduler::largest_node)).await,
            (RmRequest::Submit { spec, shares_folders }, User | Admin) => {
                self.serve_submitter(&who.name, *spec, shares_folders, writer, reader).await
            }
            (RmRequest::Applications, User | Admin) => writer.reply(&self.applications_for(who)).await,
            (RmRequest::Nodes, User | Admin) => writer.reply(&self.read(|s| Vec::from_iter(s.nodes()))).await,
            (RmRequest::NodeStatus(node), User | Admin) => {
                writer.reply(&self.node_status(&node).await?).await
            }
            (RmRequest::Status(id), User | Admin) => writer.reply(&self.status(who, id).await?).await,
            (RmRequest::Kill(id), User | Admin) => writer.reply(&self.kill(who, id).await?).await,
            (RmRequest::Logs { application, follow, foreground_only }, User | Admin) => {
                let application = self.owned(who, application)?;
                application.logs.send(application.reports(), follow, foreground_only, writer).await
            }

            (RmRequest::AddUser(name), Admin) => {
                writer.reply(&self.cluster_file(&Identity::user(&name)?)?).await
            }
            (RmRequest::AddNode, Admin) => writer.reply(&self.cluster_file(&Identity::of(Node))?).await,

            (RmRequest::Join { node, offer, incarnation }, Node) => {
                self.serve_node(node, offer, incarnation, writer, reader).await
            }
            (RmRequest::Download { application, hash }, Node) => {
                self.send_file(application, hash, writer).await
            }
            (RmRequest::Output(application), Node) => {
                self.application(application)?.take_output(reader).await?;
                writer.reply(&()).await
            }

            (RmRequest::AddUser(_) | RmRequest::AddNode, _) => Err(anyhow!(
                "only the administrator may add users and nodes, and this is {who}; use admin.toml"
            )),
            (RmRequest::Join { .. } | RmRequest::Download { .. } | RmRequest::Output(_), _) => {
                Err(anyhow!("only a node may do that, and this is {who}; use a file from `nmhost node add`"))
            }
            _ => {
                Err(anyhow!("only people may do that, and this is {who}; use a file from `nmhost user add`"))
            }
        }
    }
}

impl ResourceManager {
    /// How another's application ended may hold their data, and is left out.
    pub fn applications_for(&self, who: &Identity) -> Vec<ApplicationReport> {
        let visible = |report: ApplicationReport| match who.acts_for(&report.user) {
            true => report,
            false => ApplicationReport { exit: None, ..report },
        };
        self.read(|scheduler| scheduler.applications().map(visible).collect())
    }

    fn application(&self, id: ApplicationId) -> Result<Arc<Application>> {
        let found = self.state.lock().applications.get(&id).cloned();
        found.with_context(|| {
            format!("this cluster knows no {id}; `nmhost app list` shows those that it does")
        })
    }

    fn owned(&self, who: &Identity, id: ApplicationId) -> Result<Arc<Application>> {
        let application = self.application(id)?;
        ensure!(who.acts_for(&application.user), "{id} belongs to {}, and this is {who}", application.user);
        Ok(application)
    }

    async fn status(&self, who: &Identity, id: ApplicationId) -> Result<ApplicationStatus> {
        let application = self.owned(who, id)?;
        let (report, containers) =
            self.read(|scheduler| (scheduler.application(id), scheduler.containers(id)));
        let work =
            tokio::task::spawn_blocking(move || application.logs.read_events().map(|log| summarize(&log)));
        Ok(ApplicationStatus {
            report: report.context("it has been forgotten")?,
            containers,
            work: work.await??,
        })
    }

    async fn kill(&self, who: &Identity, id: ApplicationId) -> Result<(ApplicationReport, bool)> {
        let application = self.owned(who, id)?;
        let exit = Exit::new(Cause::Killed, format!("it was killed by {who}"));
        let undecided = application.reports().borrow().exit.is_none();
        self.handle_event(Event::End(id, exit));
        application.hurry();
        Ok((application.finished().await?, undecided))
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
