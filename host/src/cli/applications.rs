//! `nmhost app`

use anyhow::Result;
use clap::Subcommand;
use nmhost_protocol::ApplicationId;
use nmhost_protocol::units::Size;
use nmhost_scheduler::{ApplicationReport, AttemptReport, RequestReport};

use super::connection::ClusterOption;
use super::listing::{Listing, facts, moment, span, table};
use super::outcome::{of_application, say};
use crate::client::Console;
use crate::messages::{ApplicationStatus, RmRequest};
use crate::storage::shell_word;

const JOBS_SHOWN: usize = 10;
const CONTAINERS_SHOWN: usize = 20;

#[derive(Subcommand)]
pub enum Command {
    /// List the applications that run, and the latest that have ended
    List(Listing),
    /// Show an application's state, containers, executors and jobs
    Status {
        id: ApplicationId,
        #[command(flatten)]
        listing: Listing,
    },
    /// Print an application's output, and exit as its submit would have
    Wait {
        id: ApplicationId,
        #[command(flatten)]
        cluster: ClusterOption,
    },
    /// End an application, and wait until nothing of it runs
    Kill {
        id: ApplicationId,
        #[command(flatten)]
        cluster: ClusterOption,
    },
}

impl Command {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::List(listing) => {
                let reports: Vec<ApplicationReport> = listing.source.ask(RmRequest::Applications).await?;
                listing.print(&reports, |reports| list(reports))
            }
            Self::Status { id, listing } => {
                listing.print(&listing.source.ask(RmRequest::Status(id)).await?, describe)
            }
            Self::Wait { id, cluster } => wait(id, &cluster).await,
            Self::Kill { id, cluster } => {
                match cluster.ask::<(ApplicationReport, bool)>(RmRequest::Kill(id)).await? {
                    (_, true) => say(&format!("{id} is killed")),
                    (report, false) => say(&format!("{id} had already ended: {}", report.final_status)),
                }
                Ok(())
            }
        }
    }
}

async fn wait(id: ApplicationId, cluster: &ClusterOption) -> Result<()> {
    let (client, console) = (cluster.connect().await?, Console::new());
    let exit = client.wait(id, &console).await;
    client.close().await;
    console.flush().await?;
    of_application(id, exit?)
}

fn list(reports: &[ApplicationReport]) -> String {
    let row = |report: &ApplicationReport| {
        let ApplicationReport { id, name, kind, user, queue, state, final_status, progress, .. } = report;
        let (state, status, progress) = (state.to_string(), final_status.to_string(), percent(*progress));
        let holds = shown((report.running_containers > 0).then_some(report.allocated));
        [
            id.to_string(),
            name.clone(),
            kind.clone(),
            user.clone(),
            queue.clone(),
            state,
            status,
            progress,
            holds,
        ]
    };
    table(
        ["ID", "NAME", "TYPE", "USER", "QUEUE", "STATE", "FINAL STATUS", "PROGRESS", "HOLDS"],
        reports.iter().map(row),
    )
}

fn percent(part: f32) -> String {
    format!("{:.0}%", 100.0 * part)
}

fn shown(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn lines(lines: impl Iterator<Item = String>) -> String {
    Vec::from_iter(lines).join("\n")
}

fn waiting(request: &RequestReport) -> String {
    if request.is_master {
        request.reason.clone()
    } else {
        format!("for {} more: {}", request.count, request.reason)
    }
}

fn attempt(AttemptReport { id, node, exit, .. }: &AttemptReport) -> String {
    let end = exit.as_ref().map_or("runs".into(), ToString::to_string);
    format!("attempt {} on {node}: {end}", id.number)
}

fn describe(ApplicationStatus { report, containers, work, submitted }: &ApplicationStatus) -> String {
    let totals = work.totals;
    let amount = |bytes| shown((bytes > 0).then_some(Size(bytes)));
    let shuffle = format!(
        "{} written, {} read locally, {} fetched from other nodes",
        Size(totals.shuffle_written_bytes),
        Size(totals.shuffle_local_bytes),
        Size(totals.shuffle_remote_bytes)
    );
    let mut sections = vec![facts([
        ("Application", report.id.to_string()),
        ("Name", report.name.clone()),
        ("Type", report.kind.clone()),
        ("User", report.user.clone()),
        ("Queue", report.queue.clone()),
        ("Node label", report.label.clone()),
        ("Priority", shown((report.priority != 0).then_some(report.priority))),
        ("Tags", report.tags.join(", ")),
        ("Key", shown(report.key.as_ref())),
        ("State", report.state.to_string()),
        ("Final status", report.final_status.to_string()),
        ("Progress", percent(report.progress)),
        ("Waiting", lines(report.requests.iter().map(waiting))),
        ("Submitted", moment(report.submitted_at)),
        ("Ends by", shown(report.deadline.filter(|_| report.exit.is_none()).map(moment))),
        ("Took", shown(report.finished_at.map(|end| span(end.saturating_sub(report.submitted_at))))),
        ("Attempt", format!("{} ({})", report.attempt, report.attempt_state)),
        ("Attempts", lines(report.attempts.iter().filter(|_| report.attempts.len() > 1).map(attempt))),
        ("Master's node", shown(report.master_node.as_ref())),
        ("Holds", shown((report.running_containers > 0).then_some(report.allocated))),
        (
            "Preempted",
            shown(
                (report.preempted_containers > 0)
                    .then(|| format!("{} containers", report.preempted_containers)),
            ),
        ),
        (
            "Jobs",
            shown(
                (work.job_count > 0).then(|| format!("{}, in {} stages", work.job_count, work.stage_count)),
            ),
        ),
        ("Input", amount(totals.input_bytes)),
        ("Output", amount(totals.output_bytes)),
        ("Shuffle", shown((totals.shuffle_written_bytes > 0).then_some(shuffle))),
        ("Spilled", amount(totals.spilled_bytes)),
        ("Failure", shown(report.exit.as_ref().filter(|exit| !exit.is_success()))),
    ])];
    if !work.executors.is_empty() {
        let rows = work.executors.iter().map(|executor| {
            let (tasks, failed) = (executor.tasks.to_string(), executor.failed_tasks.to_string());
            let fetched = Size(executor.totals.shuffle_remote_bytes).to_string();
            [
                executor.id.to_string(),
                executor.node.to_string(),
                executor.resources.to_string(),
                tasks,
                failed,
                fetched,
            ]
        });
        sections.push(table(["EXECUTOR", "NODE", "SIZE", "TASKS", "FAILED", "FETCHED"], rows));
    }
    if !work.jobs.is_empty() {
        let rows = last(&work.jobs, JOBS_SHOWN).map(|job| {
            let took = shown(job.ended_micros.map(|end| span(end.saturating_sub(job.started_micros) / 1000)));
            let (bytes, changed) =
                (Size(job.snapshot.bytes).to_string(), Size(job.snapshot.changed_bytes).to_string());
            [job.id.to_string(), job.name.clone(), took, bytes, changed, shown(job.failure.as_ref())]
        });
        sections.push(table(["JOB", "ACTION", "TOOK", "SNAPSHOT", "SHIPPED", "FAILURE"], rows));
    }
    if !containers.is_empty() {
        let rows = last(containers, CONTAINERS_SHOWN).map(|container| {
            let (size, state) = (container.resources.to_string(), container.state.to_string());
            [
                container.id.to_string(),
                container.node.to_string(),
                size,
                state,
                shown(container.exit.as_ref()),
            ]
        });
        sections.push(table(["CONTAINER", "NODE", "SIZE", "STATE", "END"], rows));
    }
    let pair = |(name, value)| format!("{name}={value}");
    sections.push(facts([
        ("Module", submitted.module.clone()),
        ("Arguments", Vec::from_iter(submitted.args.iter().map(|arg| shell_word(arg))).join(" ")),
        ("Folders", submitted.folders.join("\n")),
        ("Environment", lines(submitted.env.iter().map(pair))),
        ("Settings", lines(submitted.settings.iter().map(pair))),
    ]));
    sections.join("\n")
}

fn last<T>(items: &[T], count: usize) -> impl Iterator<Item = &T> {
    items.iter().skip(items.len().saturating_sub(count))
}
