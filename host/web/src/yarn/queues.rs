//! The queues, as YARN's CapacityScheduler shows them.

use axum::Json;
use axum::extract::State;
use nmhost_protocol::Resources;
use nmhost_scheduler::QueueReport;
use serde_json::{Value, json};

use super::{percent, percent_of, queue_path, resource};
use crate::Shared;
use crate::access::User;
use crate::json_fields::joined;

pub async fn scheduler(User(who): User, State(web): State<Shared>) -> Json<Value> {
    let (all, total) = web.read_in_turn(&who, |it| (it.queues(), it.usage().1)).await;
    let root = joined([shape(&all[0], &all[0], &all, total), json!({ "type": "capacityScheduler" })]);
    Json(json!({ "scheduler": { "schedulerInfo": root } }))
}

fn shape(report: &QueueReport, parent: &QueueReport, all: &[QueueReport], total: Resources) -> Value {
    let queue = &report.queue;
    let shares = json!({
        "capacity": percent_of(queue.capacity, parent.queue.capacity),
        "maxCapacity": percent_of(queue.maximum_capacity, parent.queue.maximum_capacity),
        "usedCapacity": percent(report.used, report.guaranteed),
        "absoluteCapacity": 100.0 * queue.capacity,
        "absoluteMaxCapacity": 100.0 * queue.maximum_capacity,
        "absoluteUsedCapacity": percent(report.used, total),
    });
    let by_partition = [joined([shares.clone(), json!({ "partitionName": "" })])];
    let common = json!({
        "queueName": queue.name.rsplit('.').next(),
        "queuePath": queue_path(&queue.name),
        "state": queue.state,
        "numApplications": report.running_applications + report.waiting_applications,
        "pendingContainers": report.pending_containers,
        "resourcesUsed": resource(report.used),
        "nodeLabels": queue.labels,
        "capacities": { "queueCapacitiesByPartition": by_partition },
    });
    if queue.is_leaf {
        return joined([shares, common, of_leaf(report)]);
    }
    let is_child = |other: &&QueueReport| {
        other.queue.name.rsplit_once('.').map_or("root", |(parent, _)| parent) == queue.name
    };
    let children = all[1..].iter().filter(is_child).map(|child| shape(child, report, all, total));
    joined([shares, common, json!({ "queues": { "queue": Vec::from_iter(children) } })])
}

fn of_leaf(report: &QueueReport) -> Value {
    let users = report.users.iter().map(|user| {
        json!({ "username": user.name, "resourcesUsed": resource(user.used), "numActiveApplications": user.applications })
    });
    let queue = &report.queue;
    json!({
        "type": "capacitySchedulerLeafQueueInfo",
        "numActiveApplications": report.running_applications,
        "numPendingApplications": report.waiting_applications,
        "maxApplications": queue.maximum_applications,
        "maxApplicationsPerUser": queue.maximum_applications_per_user,
        "userLimit": (100.0 * queue.minimum_user_share).round() as u32,
        "userLimitFactor": queue.user_limit_factor.unwrap_or(-1.0),
        "users": { "user": Vec::from_iter(users) },
        "usedAMResource": resource(report.used_by_masters),
        "preemptionDisabled": !queue.preemptable,
        "orderingPolicyInfo": if queue.fifo { "fifo" } else { "fair" },
    })
}
