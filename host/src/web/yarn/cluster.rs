//! The cluster as a whole, and its nodes.

use axum::Json;
use axum::extract::{Path, State};
use nmhost_protocol::Resources;
use nmhost_protocol::units::MIB;
use nmhost_scheduler::NodeReport;
use serde_json::{Value, json};

use super::{Answer, list, resource};
use crate::RELEASE;
use crate::web::access::Bearer;
use crate::web::request::{Parameters, passes};
use crate::web::shape::joined;
use crate::web::{Problem, Shared};

const NODE_STATES: [&str; 8] =
    ["NEW", "RUNNING", "UNHEALTHY", "DECOMMISSIONING", "DECOMMISSIONED", "LOST", "REBOOTED", "SHUTDOWN"];

pub async fn info(_: Bearer, State(web): State<Shared>) -> Json<Value> {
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

pub async fn metrics(Bearer(who): Bearer, State(web): State<Shared>) -> Json<Value> {
    let (applications, ended) = (web.applications(&who).await, web.cluster.tally(|tally| tally.ended));
    let ((used, total), nodes) = web.cluster.read(|it| (it.usage(), Vec::from_iter(it.nodes())));
    let unfinished = || applications.iter().filter(|report| report.finished_at.is_none());
    let running = unfinished().filter(|report| report.running_containers > 0).count() as u64;
    let waiting = unfinished().count() as u64 - running;
    let (mut pending, mut pending_containers) = (Resources::default(), 0u64);
    for request in unfinished().flat_map(|report| &report.requests) {
        let Resources { memory, cores } = request.resources;
        let cores = cores.saturating_mul(request.count.try_into().unwrap_or(u32::MAX));
        pending += Resources { memory: memory.saturating_mul(request.count), cores };
        pending_containers = pending_containers.saturating_add(request.count);
    }
    let count = |state: &str| nodes.iter().filter(|node| node.state.to_string() == state).count();
    let active = count("RUNNING") + count("DECOMMISSIONING");
    let of_applications = json!({
        "appsSubmitted": running + waiting + ended.succeeded + ended.failed + ended.killed,
        "appsCompleted": ended.succeeded,
        "appsFailed": ended.failed,
        "appsKilled": ended.killed,
        "appsPending": waiting,
        "appsRunning": running,
        "containersAllocated": nodes.iter().map(|node| node.containers).sum::<usize>(),
        "containersPending": pending_containers,
        "containersReserved": 0,
    });
    let of_nodes = json!({
        "totalNodes": nodes.len(),
        "activeNodes": active,
        "lostNodes": count("LOST"),
        "unhealthyNodes": count("UNHEALTHY"),
        "decommissioningNodes": count("DECOMMISSIONING"),
        "decommissionedNodes": count("DECOMMISSIONED"),
        "rebootedNodes": count("REBOOTED"),
        "shutdownNodes": count("SHUTDOWN"),
    });
    let mut metrics = joined([of_applications, of_nodes]);
    let reserved = Resources::default();
    for (name, amount) in [
        ("allocated", used),
        ("available", total - used),
        ("total", total),
        ("pending", pending),
        ("reserved", reserved),
    ] {
        metrics[format!("{name}MB")] = json!(amount.memory / MIB);
        metrics[format!("{name}VirtualCores")] = json!(amount.cores);
    }
    Json(json!({ "clusterMetrics": metrics }))
}

pub async fn nodes(Bearer(who): Bearer, State(web): State<Shared>, query: Parameters) -> Answer {
    let states = query.choices("states", &NODE_STATES)?;
    let all = web.cluster.in_turn(&who, async { web.cluster.read(|it| Vec::from_iter(it.nodes())) }).await;
    Ok(list("nodes", "node", all.iter().filter(|node| passes(&states, node.state)).map(shape)))
}

pub async fn node(_: Bearer, State(web): State<Shared>, Path(id): Path<String>) -> Answer {
    if !id.contains(':') {
        return Err(Problem::bad(format!("{id:?} is not a node's id, which is HOST:PORT")));
    }
    let found = web.cluster.read(|scheduler| scheduler.nodes().find(|node| node.id.as_str() == id));
    let report = found.ok_or_else(|| Problem::not_found(format!("this cluster has no node {id}")))?;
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
