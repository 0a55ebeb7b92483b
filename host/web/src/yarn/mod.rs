//! YARN's `/ws/v1/cluster`, with its shapes and its errors.

mod applications;
mod attempts;
mod cluster;
mod control;
mod queues;
mod submission;

use axum::routing::{get, post, put};
use axum::{Json, Router};
use nmhost_protocol::Resources;
use nmhost_protocol::units::MIB;
use serde_json::{Value, json};

use super::{ApiError, Shared};

type Answer = Result<Json<Value>, ApiError>;

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/", get(cluster::info))
        .route("/info", get(cluster::info))
        .route("/metrics", get(cluster::metrics))
        .route("/nodes", get(cluster::nodes))
        .route("/nodes/{node}", get(cluster::node))
        .route("/scheduler", get(queues::scheduler))
        .route("/appstatistics", get(applications::statistics))
        .route("/apps", get(applications::all).post(submission::submit))
        .route("/apps/new-application", post(submission::new_application))
        .route("/apps/{id}", get(applications::one))
        .route("/apps/{id}/state", get(control::state).put(control::kill))
        .route("/apps/{id}/queue", get(control::queue).put(control::move_to))
        .route("/apps/{id}/priority", get(control::priority).put(control::set_priority))
        .route("/apps/{id}/timeouts", get(control::timeouts))
        .route("/apps/{id}/timeouts/{type}", get(control::timeout))
        .route("/apps/{id}/timeout", put(control::set_timeout))
        .route("/apps/{id}/appattempts", get(attempts::all))
        .route("/apps/{id}/appattempts/{attempt}", get(attempts::one))
        .route("/apps/{id}/appattempts/{attempt}/containers", get(attempts::containers))
        .route("/apps/{id}/appattempts/{attempt}/containers/{container}", get(attempts::container))
}

/// Wraps a list as YARN does, which leaves the inner key out of an empty list.
fn list(outer: &str, inner: &str, items: impl IntoIterator<Item = Value>) -> Json<Value> {
    let items = Vec::from_iter(items);
    Json(if items.is_empty() { json!({ outer: {} }) } else { json!({ outer: { inner: items } }) })
}

fn resource(amount: Resources) -> Value {
    json!({ "memory": amount.memory / MIB, "vCores": amount.cores })
}

fn queue_path(name: &str) -> String {
    if name == "root" { name.into() } else { format!("root.{name}") }
}

/// Returns the dominant share in percent: the larger of the memory share and the core share.
fn percent(part: Resources, whole: Resources) -> f64 {
    percent_of(part.memory as f64, whole.memory as f64).max(percent_of(part.cores.into(), whole.cores.into()))
}

fn percent_of(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { 100.0 * part / whole } else { 0.0 }
}
