//! The cluster as a whole, and its nodes.

use axum::Json;
use axum::extract::{Path, State};
use nmhost_common::RELEASE;
use nmhost_protocol::Resources;
use nmhost_protocol::units::MIB;
use nmhost_rpc::messages::YARN_NODE_STATES;
use nmhost_scheduler::{NodeReport, NodeState};
use serde_json::{Value, json};

use super::{Answer, list, resource};
use crate::access::User;
use crate::json_fields::joined;
use crate::request::{Parameters, passes};
use crate::{ApiError, Shared};

pub async fn info(_: User, State(web): State<Shared>) -> Json<Value> {
    let started = web.cluster.read(|scheduler| scheduler.started_at());
    Json(json!({ "clusterInfo": {
        "id": started,
        "startedOn": started,
        "state": "STARTED",
        "haState": "ACTIVE",
        "resourceManagerVersion": RELEASE,
        "resourceManagerBuildVersion": format!("nmhost {RELEASE}"),
        "hadoopVersion": RELEASE,
        "hadoopBuildVersion": format!("nmhost {RELEASE}"),
    }}))
}

/// As in YARN, an application is completed if it ran to its end, well or badly, and only nodes that take work have
/// anything available.
pub async fn metrics(User(who): User, State(web): State<Shared>) -> Json<Value> {
    let (applications, ended) =
        (web.applications(&who).await, web.cluster.dispatcher.metrics(|metrics| metrics.ended));
    let (nodes, reservations, (pending_containers, pending)) =
        web.cluster.read(|it| (Vec::from_iter(it.nodes()), Vec::from_iter(it.reservations()), it.pending()));
    let unfinished = || applications.iter().filter(|report| report.finished_at.is_none());
    let waiting = unfinished().filter(|report| report.running_containers == 0).count() as u64;
    let running = unfinished().count() as u64 - waiting;
    let count = |state: &str| nodes.iter().filter(|node| node.state.to_string() == state).count();
    let of_applications = json!({
        "appsSubmitted": running + waiting + ended.succeeded + ended.failed + ended.killed,
        "appsCompleted": (ended.succeeded + ended.failed).saturating_sub(ended.given_up),
        "appsFailed": ended.given_up,
        "appsKilled": ended.killed,
        "appsPending": waiting,
        "appsRunning": running,
        "containersAllocated": nodes.iter().map(|node| node.containers).sum::<usize>(),
        "containersPending": pending_containers,
        "containersReserved": reservations.len(),
    });
    let of_nodes = json!({
        "totalNodes": nodes.len(),
        "activeNodes": count("RUNNING"),
        "lostNodes": count("LOST"),
        "unhealthyNodes": count("UNHEALTHY"),
        "decommissioningNodes": count("DECOMMISSIONING"),
        "decommissionedNodes": count("DECOMMISSIONED"),
        "rebootedNodes": count("REBOOTED"),
        "shutdownNodes": count("SHUTDOWN"),
    });
    let mut metrics = joined([of_applications, of_nodes]);
    let usable = |node: &NodeReport| if node.state == NodeState::Running { node.capacity } else { node.used };
    let (allocated, total) = (sum(nodes.iter().map(|node| node.used)), sum(nodes.iter().map(usable)));
    let reserved = sum(reservations);
    for (name, amount) in [
        ("allocated", allocated),
        ("available", total - allocated - reserved),
        ("total", total),
        ("pending", pending),
        ("reserved", reserved),
    ] {
        metrics[format!("{name}MB")] = json!(amount.memory / MIB);
        metrics[format!("{name}VirtualCores")] = json!(amount.cores);
    }
    Json(json!({ "clusterMetrics": metrics }))
}

fn sum(amounts: impl IntoIterator<Item = Resources>) -> Resources {
    amounts.into_iter().fold(Resources::default(), |sum, amount| sum + amount)
}

pub async fn nodes(User(who): User, State(web): State<Shared>, query: Parameters) -> Answer {
    let states = query.choices("states", &YARN_NODE_STATES)?;
    let all = web.read_in_turn(&who, |it| Vec::from_iter(it.nodes())).await;
    Ok(list("nodes", "node", all.iter().filter(|node| passes(&states, node.state)).map(shape)))
}

pub async fn node(_: User, State(web): State<Shared>, Path(id): Path<String>) -> Answer {
    if !id.contains(':') {
        return Err(ApiError::bad(format!("{id:?} is not a node's id, which is HOST:PORT")));
    }
    let found = web.cluster.read(|scheduler| scheduler.nodes().find(|node| node.id.as_str() == id));
    let report = found.ok_or_else(|| ApiError::not_found(format!("this cluster has no node {id}")))?;
    Ok(Json(json!({ "node": shape(&report) })))
}

fn shape(report: &NodeReport) -> Value {
    let free = report.capacity - report.used;
    json!({
        "id": report.id,
        "nodeHostName": report.id.host(),
        "nodeHTTPAddress": "",
        "rack": report.rack,
        "nodeLabels": Vec::from_iter(Some(&report.label).filter(|label| !label.is_empty())),
        "state": report.state,
        "version": report.version,
        "healthReport": report.problem.as_deref().unwrap_or(""),
        "lastHealthUpdate": report.last_heard,
        "numContainers": report.containers,
        "usedMemoryMB": report.used.memory / MIB,
        "availMemoryMB": free.memory / MIB,
        "usedVirtualCores": report.used.cores,
        "availableVirtualCores": free.cores,
        "usedResource": resource(report.used),
        "availableResource": resource(free),
        "totalResource": resource(report.capacity),
    })
}
