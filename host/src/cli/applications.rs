//! `nmhost app`

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Subcommand};
use nmhost_client::{Client, Console};
use nmhost_common::paths::shell_word;
use nmhost_protocol::ApplicationId;
use nmhost_protocol::units::{GIB, Size};
use nmhost_rpc::messages::{
    ApplicationChange, ApplicationStatus, RmRequest, SubmissionSummary, WorkSummary, YARN_APPLICATION_STATES,
};
use nmhost_scheduler::{
    ApplicationReport, AttemptReport, ContainerReport, QueueReport, RequestReport, ResourceSeconds, Time,
};
use nmhost_web::page_url;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::connection::ClusterOption;
use super::containers;
use super::filter::{WordFilter, past_time};
use super::help::example;
use super::listing::{ListOptions, counted, facts, moment, shown, span, table};
use super::outcome::{of_application, say};

const JOBS_SHOWN: usize = 10;
const CONTAINERS_SHOWN: usize = 20;

#[derive(Subcommand)]
pub enum Command {
    /// List the applications that run, and the latest that have ended
    #[command(after_help = example("nmhost app list --states accepted,running --user ann"))]
    List {
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        listing: ListOptions,
    },
    /// Show an application's state, containers, executors and jobs
    #[command(after_help = example("nmhost app status application_1700000000000_0001"))]
    Status {
        id: ApplicationId,
        #[command(flatten)]
        listing: ListOptions,
    },
    /// Print an application's output, and exit as its submit would have
    #[command(after_help = example("nmhost app wait application_1700000000000_0001"))]
    Wait {
        id: ApplicationId,
        #[command(flatten)]
        cluster: ClusterOption,
    },
    /// Move an application to another queue, or change its priority or its time limit
    #[command(after_help = example("nmhost app update application_1700000000000_0001 --queue urgent --timeout 2h"))]
    Update {
        id: ApplicationId,
        #[command(flatten)]
        changes: Changes,
        #[command(flatten)]
        cluster: ClusterOption,
    },
    /// End applications, and wait until nothing of them runs
    #[command(after_help = example("nmhost app kill application_1700000000000_0001\nnmhost app kill --tags pipeline-812"))]
    Kill {
        #[arg(value_name = "ID", required_unless_present = "tags")]
        ids: Vec<ApplicationId>,
        /// Your unfinished applications with any of these tags, separated by commas
        #[arg(long, alias = "tag", value_delimiter = ',', value_parser = NonEmptyStringValueParser::new())]
        tags: Vec<String>,
        /// With --tags: this user's, in place of yours
        #[arg(long, value_name = "NAME", requires = "tags")]
        user: Option<String>,
        #[command(flatten)]
        cluster: ClusterOption,
    },
    /// Remove applications that have ended, with their logs and staged files
    #[command(after_help = example("nmhost app purge application_1700000000000_0001"))]
    Purge {
        #[arg(value_name = "ID", required = true)]
        ids: Vec<ApplicationId>,
        #[command(flatten)]
        cluster: ClusterOption,
    },
}

#[derive(Args)]
pub struct Filter {
    /// Only those with such a state or final status, separated by commas: accepted, running, finished,
    /// succeeded, failed, killed
    #[arg(long, value_parser = WordFilter::among(&["ACCEPTED", "RUNNING", "FINISHED", "SUCCEEDED", "FAILED", "KILLED"]))]
    states: Option<WordFilter>,
    /// For `-appStates`, to which a program that ended with an error is FINISHED, and not FAILED
    #[arg(long, hide = true, value_name = "STATES", value_parser = WordFilter::among(&YARN_APPLICATION_STATES))]
    yarn_states: Option<WordFilter>,
    /// Only those of these types, such as spark or shell
    #[arg(long, value_parser = WordFilter::of_any)]
    types: Option<WordFilter>,
    /// Only those with any of these tags
    #[arg(long, value_parser = WordFilter::of_any)]
    tags: Option<WordFilter>,
    /// Only this user's
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Only those in this queue, or beneath it
    #[arg(long, value_name = "NAME")]
    queue: Option<String>,
    /// Only those that still ran at this time or later: a duration ago, such as 2h, or a date or time in UTC
    #[arg(long, value_name = "WHEN", value_parser = past_time)]
    since: Option<Time>,
}

#[derive(Args)]
#[group(required = true)]
pub struct Changes {
    /// Its containers keep running, and count there from now on
    #[arg(long, value_name = "NAME")]
    queue: Option<String>,
    /// The higher goes first
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// How long it may still run. Its queue's limit holds too
    #[arg(long, value_name = "DURATION", value_parser = super::values::time_limit)]
    timeout: Option<Duration>,
}

/// An item of `app list --json`.
#[derive(Serialize)]
struct Listed {
    #[serde(flatten)]
    report: ApplicationReport,
    tracking_url: String,
}

/// What `app status --json` prints.
#[derive(Serialize)]
struct Status {
    report: Listed,
    containers: Vec<ContainerReport>,
    work: WorkSummary,
    submitted: Arc<SubmissionSummary>,
}

impl Listed {
    fn new(report: ApplicationReport, client: &Client) -> Self {
        Self { tracking_url: page_url(&client.file, Some(report.id)), report }
    }
}

impl Command {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::List { filter, listing } => {
                let client = listing.source.connect().await?;
                let found = filter.applications(&client).await;
                client.close().await;
                listing.print(&found?, |found| list(found))
            }
            Self::Status { id, listing } => {
                let client = listing.source.connect().await?;
                let status = client.ask(&RmRequest::Status(id)).await;
                let status = status.map(|ApplicationStatus { report, containers, work, submitted }| Status {
                    report: Listed::new(report, &client),
                    containers,
                    work,
                    submitted,
                });
                client.close().await;
                listing.print(&status?, describe)
            }
            Self::Wait { id, cluster } => wait(id, &cluster).await,
            Self::Update { id, changes, cluster } => changes.apply(id, &cluster).await,
            Self::Kill { mut ids, tags, user, cluster } => {
                let client = cluster.connect().await?;
                if !tags.is_empty() {
                    ids.extend(tagged(&client, &tags, user).await?);
                }
                for_each(client, ids, kill).await
            }
            Self::Purge { ids, cluster } => for_each(cluster.connect().await?, ids, purge).await,
        }
    }
}

impl Filter {
    async fn applications(&self, client: &Client) -> Result<Vec<Listed>> {
        let mut reports: Vec<ApplicationReport> = client.ask(&RmRequest::Applications).await?;
        if let Some(name) = self.queue.clone().filter(|name| name != "root") {
            let QueueReport { queue, .. } = client.ask(&RmRequest::Queue(name)).await?;
            reports.retain(|report| format!("{}.", report.queue).starts_with(&format!("{}.", queue.name)));
        }
        reports.retain(|report| {
            self.states.as_ref().is_none_or(|it| it.admits(report.state) || it.admits(report.final_status))
                && self.yarn_states.as_ref().is_none_or(|states| states.admits(report.state))
                && self.types.as_ref().is_none_or(|types| types.admits(&report.kind))
                && self.tags.as_ref().is_none_or(|tags| tags.admits_any(&report.tags))
                && self.user.as_ref().is_none_or(|user| *user == report.user)
                && self.since.zip(report.finished_at).is_none_or(|(since, end)| end >= since)
        });
        Ok(reports.into_iter().map(|report| Listed::new(report, client)).collect())
    }
}

impl Changes {
    async fn apply(self, application: ApplicationId, cluster: &ClusterOption) -> Result<()> {
        let Self { queue, priority, timeout } = self;
        let lifetime = timeout.map(|time| time.as_millis() as u64);
        let ApplicationReport { queue, priority, deadline, .. } = cluster
            .ask(RmRequest::Amend(ApplicationChange { application, queue, priority, lifetime }))
            .await?;
        let end = shown(deadline.map(|time| format!(", until {}", moment(time))));
        say(&format!("{application} is in queue {queue}, with priority {priority}{end}"));
        Ok(())
    }
}

async fn tagged(client: &Client, tags: &[String], user: Option<String>) -> Result<Vec<ApplicationId>> {
    let user = user.map_or_else(|| client.file.credentials.identity().map(|it| it.name), Ok)?;
    let is_wanted =
        |tag: &String| tags.iter().any(|wanted| wanted.trim().to_uppercase() == tag.to_uppercase());
    let mut reports: Vec<ApplicationReport> = client.ask(&RmRequest::Applications).await?;
    reports.retain(|it| it.user == user && it.finished_at.is_none() && it.tags.iter().any(is_wanted));
    if reports.is_empty() {
        say(&format!("{user} has no unfinished application with such a tag"));
    }
    Ok(reports.iter().map(|report| report.id).collect())
}

/// A failure with one application does not stop the others.
async fn for_each(
    client: Client,
    ids: Vec<ApplicationId>,
    act: impl AsyncFn(&Client, ApplicationId) -> Result<String>,
) -> Result<()> {
    let mut failure = None;
    for id in ids {
        match act(&client, id).await {
            Ok(outcome) => say(&format!("{id} {outcome}")),
            Err(error) => failure.replace(error).into_iter().for_each(|earlier| say(&format!("{earlier:#}"))),
        }
    }
    client.close().await;
    failure.map_or(Ok(()), Err)
}

async fn kill(client: &Client, id: ApplicationId) -> Result<String> {
    let (report, was_running): (ApplicationReport, bool) = client.ask(&RmRequest::Kill(id)).await?;
    Ok(if was_running { "is killed".into() } else { format!("had already ended: {}", report.final_status) })
}

async fn purge(client: &Client, id: ApplicationId) -> Result<String> {
    client.ask(&RmRequest::Purge(id)).await.map(|()| "is purged".into())
}

async fn wait(id: ApplicationId, cluster: &ClusterOption) -> Result<()> {
    let (client, console) = (cluster.connect().await?, Console::for_any_author());
    // Ctrl-C ends this command at once, so nothing cancels the token.
    let exit =
        client.showing_progress(id, &console, &CancellationToken::new(), client.wait(id, &console)).await;
    client.close().await;
    console.flush().await?;
    of_application(id, exit?)
}

fn list(found: &[Listed]) -> String {
    let row = |Listed { report, tracking_url }: &Listed| {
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
            tracking_url.clone(),
        ]
    };
    table(
        ["ID", "NAME", "TYPE", "USER", "QUEUE", "STATE", "FINAL STATUS", "PROGRESS", "HOLDS", "TRACKING URL"],
        found.iter().map(row),
    )
}

fn percent(part: f32) -> String {
    format!("{:.0}%", 100.0 * part)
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

fn consumed(ResourceSeconds { core_seconds, memory_byte_seconds }: ResourceSeconds) -> String {
    format!("{core_seconds:.1} core-seconds and {:.1} GiB-seconds", memory_byte_seconds / GIB as f64)
}

/// Zero rows are left out, since a module built with an earlier SDK counts none.
fn amount(bytes: u64, rows: u64) -> String {
    match rows {
        0 => shown((bytes > 0).then_some(Size(bytes))),
        _ => format!("{}, {}", Size(bytes), counted(rows, "row")),
    }
}

fn describe(
    Status { report: Listed { report, tracking_url }, containers, work, submitted }: &Status,
) -> String {
    let totals = work.totals;
    let mut shuffle = format!(
        "{} written, {} read locally, {} fetched from other nodes",
        Size(totals.shuffle_written_bytes),
        Size(totals.shuffle_local_bytes),
        Size(totals.shuffle_remote_bytes)
    );
    if totals.shuffle_written_records > 0 {
        let [written, read] =
            [totals.shuffle_written_records, totals.shuffle_read_records].map(|rows| counted(rows, "row"));
        shuffle += &format!("\n{written} written, {read} read");
    }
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
        ("Tracking URL", tracking_url.clone()),
        ("Waiting", lines(report.requests.iter().map(waiting))),
        ("Submitted", moment(report.submitted_at)),
        ("Ends by", shown(report.deadline.filter(|_| report.exit.is_none()).map(moment))),
        ("Took", shown(report.finished_at.map(|end| span(end.saturating_sub(report.submitted_at))))),
        ("Attempt", format!("{} ({})", report.attempt, report.attempt_state)),
        ("Attempts", lines(report.attempts.iter().filter(|_| report.attempts.len() > 1).map(attempt))),
        ("Master's node", shown(report.master_node.as_ref())),
        ("Holds", shown((report.running_containers > 0).then_some(report.allocated))),
        ("Consumed", consumed(report.consumed)),
        (
            "Preempted",
            shown(
                (report.preempted_containers > 0).then(|| counted(report.preempted_containers, "container")),
            ),
        ),
        (
            "Jobs",
            shown(
                (work.job_count > 0)
                    .then(|| format!("{}, in {}", work.job_count, counted(work.stage_count, "stage"))),
            ),
        ),
        ("Input", amount(totals.input_bytes, totals.input_records)),
        ("Output", amount(totals.output_bytes, totals.output_records)),
        ("Shuffle", shown((totals.shuffle_written_bytes > 0).then_some(shuffle))),
        ("Spilled", amount(totals.spilled_bytes, 0)),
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
        let rows = last(&work.jobs, JOBS_SHOWN).iter().map(|job| {
            let took = shown(job.ended_micros.map(|end| span(end.saturating_sub(job.started_micros) / 1000)));
            let (bytes, changed) =
                (Size(job.snapshot.bytes).to_string(), Size(job.snapshot.changed_bytes).to_string());
            [job.id.to_string(), job.name.clone(), took, bytes, changed, shown(job.failure.as_ref())]
        });
        sections.push(table(["JOB", "ACTION", "TOOK", "SNAPSHOT", "SHIPPED", "FAILURE"], rows));
    }
    if !containers.is_empty() {
        sections.push(containers::list(last(containers, CONTAINERS_SHOWN)));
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

fn last<T>(items: &[T], count: usize) -> &[T] {
    &items[items.len().saturating_sub(count)..]
}
