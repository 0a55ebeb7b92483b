//! What the pages show. `host/web/ui/types.d.ts` has the same shapes.

use axum::Json;
use axum::extract::{Path, State};
use axum::response::IntoResponse;
use nmhost_resource_manager::ApplicationView;
use nmhost_resource_manager::history::{History, Status, Task};
use nmhost_rpc::auth::wall_clock;
use nmhost_rpc::messages::AT_APPLICATIONS_END;
use nmhost_scheduler::{ApplicationReport, ContainerReport, FinalStatus, NodeReport, QueueReport, Scheduler};
use serde_json::{Value, json};

use crate::access::{LinkUser, SessionUser, User};
use crate::request::{Parameters, parse};
use crate::sign_in::TicketKind;
use crate::{ApiError, Reply, Shared};

const LATEST_APPLICATIONS: usize = 10;
const TASKS_AT_ONCE: usize = 20_000;

pub async fn session(LinkUser(who): LinkUser, State(web): State<Shared>) -> Json<Value> {
    Json(
        json!({ "user": who.name, "pass": TicketKind::Session.issue(&web.cluster.identities.token_of(&who)) }),
    )
}

pub async fn sign_out(
    SessionUser(who, session): SessionUser,
    State(web): State<Shared>,
) -> Result<Json<()>, ApiError> {
    Ok(Json(web.cluster.identities.sign_out(&who, session).await?))
}

pub async fn cluster(User(who): User, State(web): State<Shared>) -> Json<Value> {
    let mut applications = web.applications(&who).await;
    applications.sort_by_key(|report| (report.finished_at.is_none(), report.id));
    let latest = Vec::from_iter(applications.iter().rev().take(LATEST_APPLICATIONS).map(row));
    let (queues, nodes) =
        web.cluster.read(|it| (it.queues(), Vec::from_iter(it.nodes().map(|node| node.state))));
    let metrics = web.cluster.dispatcher.metrics(Clone::clone);
    Json(json!({
        "now": wall_clock(),
        "release": nmhost_common::RELEASE,
        "started_at": web.cluster.read(Scheduler::started_at),
        "usage": metrics.seconds,
        "ended": metrics.ended,
        "node_states": nodes,
        "queues": queues,
        "applications": latest,
    }))
}

pub async fn nodes(User(who): User, State(web): State<Shared>) -> Json<Vec<NodeReport>> {
    Json(web.read_in_turn(&who, |it| Vec::from_iter(it.nodes())).await)
}

pub async fn queues(User(who): User, State(web): State<Shared>) -> Json<Vec<QueueReport>> {
    Json(web.read_in_turn(&who, Scheduler::queues).await)
}

pub async fn applications(User(who): User, State(web): State<Shared>) -> Reply {
    let all = web.applications(&who).await;
    let ended = web.cluster.dispatcher.metrics(|metrics| metrics.ended);
    let list = move || {
        let finished = all.iter().filter(|report| report.finished_at.is_some()).count() as u64;
        let forgotten = (ended.succeeded + ended.failed + ended.killed).saturating_sub(finished);
        Ok(json!({ "rows": Vec::from_iter(all.iter().rev().map(row)), "forgotten": forgotten }))
    };
    web.answer(&who, list).await
}

fn row(report: &ApplicationReport) -> Value {
    json!({
        "id": report.id,
        "name": report.name,
        "kind": report.kind,
        "user": report.user,
        "queue": report.queue,
        "state": report.state,
        "final_status": report.final_status,
        "progress": report.progress,
        "submitted_at": report.submitted_at,
        "finished_at": report.finished_at,
        "allocated": report.allocated,
        "waiting": report.waiting,
    })
}

/// Returns an application's details. A user who may not view it gets only what a listing shows.
pub async fn application(User(who): User, State(web): State<Shared>, Path(id): Path<String>) -> Reply {
    let (id, term) = (parse(&id)?, web.cluster.read(Scheduler::started_at));
    if !web.cluster.access.may_view(&who, id) {
        let (report, may_kill) = (web.report(&who, id)?, web.cluster.access.may_modify(&who, id));
        let outline = json!({ "now": wall_clock(), "term": term, "report": report, "may_kill": may_kill });
        return Ok(Json(outline).into_response());
    }
    let shape = move |view: &ApplicationView, history: &History| {
        Ok(json!({
            "now": wall_clock(),
            "term": term,
            "report": view.report,
            "containers": Vec::from_iter(view.containers.iter().map(|it| container(it, &view.report))),
            "has_unlisted_containers": view.has_unlisted_containers,
            "submitted": view.submitted,
            "may_kill": view.may_modify,
            "work": history,
            "is_history_cut": history.is_cut || view.events_are_cut,
            "running_tasks": Vec::from_iter(history.running_tasks()),
            "recorded_tasks": history.tasks.len(),
        }))
    };
    web.answer_from_history(&who, id, shape).await
}

fn container(report: &ContainerReport, application: &ApplicationReport) -> Value {
    let mut shaped = json!(report);
    shaped["status"] = json!(match &report.exit {
        None => Status::Running,
        Some(exit)
            if application.final_status == FinalStatus::Killed
                && exit.message.ends_with(AT_APPLICATIONS_END) =>
        {
            Status::Killed
        }
        Some(exit) => Status::of_container(exit.cause, &exit.message, exit.is_success()),
    });
    shaped
}

/// Returns the tasks after the first `from`. Each is an array and not an object, since there are many.
pub async fn tasks(
    User(who): User,
    State(web): State<Shared>,
    Path(id): Path<String>,
    query: Parameters,
) -> Reply {
    let from = query.get("from")?.unwrap_or(0);
    let shape = |Task { stage, partition, attempt, executor, ended, status, failure, metrics }: &Task| {
        json!([stage, partition, attempt, executor, ended, status, failure, metrics])
    };
    let page = move |_: &ApplicationView, history: &History| {
        Ok(history.tasks.iter().skip(from).take(TASKS_AT_ONCE).map(shape).collect())
    };
    web.answer_from_history(&who, parse(&id)?, page).await
}

/// Returns a query's text and plan, or null if it is not kept.
pub async fn query(
    User(who): User,
    State(web): State<Shared>,
    Path((id, number)): Path<(String, String)>,
) -> Reply {
    let number = number.parse::<u32>().ok();
    let details = move |_: &ApplicationView, history: &History| {
        Ok(json!(number.and_then(|number| history.queries.latest.get(&number)).map(|query| &query.details)))
    };
    web.answer_from_history(&who, parse(&id)?, details).await
}
