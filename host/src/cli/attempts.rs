//! `nmhost attempt`

use anyhow::{Context, Result};
use clap::Subcommand;
use nmhost_protocol::{ApplicationId, AttemptId, ContainerId, Exit, NodeId};
use nmhost_rpc::messages::{ApplicationStatus, RmRequest};
use nmhost_scheduler::{AttemptState, Time};
use serde::Serialize;

use super::connection::ClusterOption;
use super::help::example;
use super::listing::{ListOptions, facts, moment, shown, table};
use super::outcome::say;
use super::subject::is_master;

#[derive(Subcommand)]
pub enum Command {
    /// List an application's attempts
    #[command(after_help = example("nmhost attempt list application_1700000000000_0001"))]
    List {
        id: ApplicationId,
        #[command(flatten)]
        listing: ListOptions,
    },
    /// Show one attempt's master, and how it ended
    #[command(after_help = example("nmhost attempt status appattempt_1700000000000_0001_000001"))]
    Status {
        id: AttemptId,
        #[command(flatten)]
        listing: ListOptions,
    },
    /// Stop an attempt's master. Another attempt follows if the application has one left
    #[command(after_help = example("nmhost attempt fail appattempt_1700000000000_0001_000001"))]
    Fail {
        id: AttemptId,
        #[command(flatten)]
        cluster: ClusterOption,
    },
}

#[derive(Serialize)]
struct Attempt {
    id: AttemptId,
    state: AttemptState,
    /// The master's node, once it has one.
    node: Option<NodeId>,
    /// The master's container, unless the cluster has forgotten it.
    master: Option<ContainerId>,
    started_at: Option<Time>,
    finished_at: Option<Time>,
    exit: Option<Exit>,
}

impl Command {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::List { id, listing } => listing.print(&all(id, &listing.source).await?, |all| list(all)),
            Self::Status { id, listing } => listing.print(&one(id, &listing.source).await?, describe),
            Self::Fail { id, cluster } => {
                let attempt = one(id, &cluster).await?;
                if attempt.exit.is_some() {
                    say(&format!("{id} had already ended: {}", attempt.state));
                    return Ok(());
                }
                let master = attempt.master.with_context(|| {
                    format!("{id} has no master yet; `nmhost app kill` ends an application that waits")
                })?;
                super::containers::stop(master, &cluster).await
            }
        }
    }
}

async fn all(id: ApplicationId, cluster: &ClusterOption) -> Result<Vec<Attempt>> {
    let ApplicationStatus { report, containers, .. } = cluster.ask(RmRequest::Status(id)).await?;
    let attempt = |number: u32| {
        let id = id.attempt(number);
        let (is_latest, launched) = (id == report.attempt, report.attempts.iter().find(|it| it.id == id));
        Attempt {
            id,
            state: if is_latest { report.attempt_state } else { AttemptState::Failed },
            node: launched.map(|it| it.node.clone()),
            master: containers.iter().map(|it| it.id).find(|it| it.attempt == id && is_master(*it)),
            started_at: launched.map(|it| it.started_at),
            finished_at: launched.and_then(|it| it.finished_at),
            exit: launched.map_or(&report.exit, |it| &it.exit).clone(),
        }
    };
    Ok((1..=report.attempt.number).map(attempt).collect())
}

async fn one(id: AttemptId, cluster: &ClusterOption) -> Result<Attempt> {
    let found = all(id.application, cluster).await?.into_iter().find(|attempt| attempt.id == id);
    found.with_context(|| format!("there is no {id}; see `nmhost attempt list {}`", id.application))
}

impl Attempt {
    fn failure(&self) -> Option<&Exit> {
        self.exit.as_ref().filter(|exit| !exit.is_success())
    }
}

fn list(attempts: &[Attempt]) -> String {
    let row = |attempt: &Attempt| {
        [
            attempt.id.to_string(),
            attempt.state.to_string(),
            shown(attempt.master),
            shown(attempt.node.as_ref()),
            shown(attempt.failure().map(Exit::summary)),
        ]
    };
    table(["ATTEMPT", "STATE", "MASTER", "NODE", "FAILURE"], attempts.iter().map(row))
}

fn describe(attempt: &Attempt) -> String {
    facts([
        ("Attempt", attempt.id.to_string()),
        ("State", attempt.state.to_string()),
        ("Master", shown(attempt.master)),
        ("Master's node", shown(attempt.node.as_ref())),
        ("Started", shown(attempt.started_at.map(moment))),
        ("Ended", shown(attempt.finished_at.map(moment))),
        ("Logs", format!("nmhost logs {}", attempt.id)),
        ("Failure", shown(attempt.failure())),
    ])
}
