//! For machines that watch the cluster: `/metrics`, and the health routes, which need no token.

use axum::Router;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::get;

use super::access::Bearer;
use super::{Reply, Shared};
use crate::metrics::Reading;

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/metrics", get(metrics))
        .route("/health/live", get(health))
        .route("/health/ready", get(health))
}

/// It answers only if the scheduler does.
async fn health(State(web): State<Shared>) -> &'static str {
    web.cluster.read(|_| "ok\n")
}

async fn metrics(Bearer(who): Bearer, State(web): State<Shared>) -> Reply {
    let cluster = &web.cluster;
    let statistics = cluster.in_turn(&who, cluster.node_statistics()).await;
    let mut applications = web.applications(&who).await;
    applications.retain(|report| report.finished_at.is_none());
    let allocators = web.allocators(&who, &applications).await?;
    let (started_at, queues, nodes) = cluster.read(|it| (it.started_at(), it.queues(), it.nodes().collect()));
    let ended = cluster.tally(|tally| tally.ended);
    let reading = Reading { started_at, ended, queues, nodes, statistics, applications, allocators };
    let kind = [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
    web.compute(&who, move || Ok((kind, reading.exposition()).into_response())).await
}
