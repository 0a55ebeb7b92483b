//! The scheduler's reports, in YARN's JSON.

use nmhost_protocol::units::MIB;
use nmhost_scheduler::{ApplicationReport, NodeReport, Time};
use serde_json::{Value, json};

/// YARN leaves the inner key out of an empty list.
pub fn list(outer: &str, inner: &str, items: Vec<Value>) -> Value {
    if items.is_empty() { json!({ outer: {} }) } else { json!({ outer: { inner: items } }) }
}

pub fn info(started: Time) -> Value {
    json!({ "clusterInfo": {
        "id": started,
        "startedOn": started,
        "state": "STARTED",
        "haState": "ACTIVE",
        "resourceManagerVersion": crate::RELEASE,
    }})
}

pub fn application(report: &ApplicationReport) -> Value {
    json!({
        "id": report.id,
        "clusterId": report.id.cluster,
        "user": report.user,
        "name": report.name,
        "applicationType": report.kind,
        "queue": format!("root.{}", report.queue.trim_start_matches("root.")),
        "priority": report.priority,
        "applicationTags": report.tags.join(","),
        "appNodeLabelExpression": report.label,
        "numNonAMContainerPreempted": report.preempted_containers,
        "state": report.state,
        "finalStatus": report.final_status,
        "progress": 100.0 * report.progress,
        "diagnostics": report.exit.as_ref().map(|exit| &exit.message).or(report.waiting.as_ref()).map_or("", |text| text),
        "startedTime": report.submitted_at,
        "finishedTime": report.finished_at.unwrap_or(0),
        "allocatedMB": report.allocated.memory / MIB,
        "allocatedVCores": report.allocated.cores,
        "runningContainers": report.running_containers,
    })
}

pub fn node(report: NodeReport) -> Value {
    let free = report.capacity - report.used;
    json!({
        "id": report.id,
        "nodeHostName": report.id.host(),
        "rack": report.rack,
        "nodeLabels": Vec::from_iter(Some(&report.label).filter(|label| !label.is_empty())),
        "state": report.state,
        "version": report.version,
        "lastHealthUpdate": report.last_heard,
        "numContainers": report.containers,
        "usedMemoryMB": report.used.memory / MIB,
        "availMemoryMB": free.memory / MIB,
        "usedVirtualCores": report.used.cores,
        "availableVirtualCores": free.cores,
    })
}
