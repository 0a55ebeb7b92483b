//! The ResourceManager over HTTP: the read-only core of YARN's REST API, for bearers of a token.

mod shapes;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::resource_manager::ResourceManager;
use crate::trust::Identity;

type Cluster = Arc<ResourceManager>;

/// A person who has shown their token.
struct Bearer(Identity);

pub fn listen(address: SocketAddr) -> Result<TcpListener> {
    ensure!(
        address.ip().is_loopback(),
        "--web {address} would carry tokens in the clear; use a loopback address"
    );
    let bind = || {
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        TcpListener::from_std(listener)
    };
    bind().with_context(|| format!("cannot listen on {address}; choose another address with --web"))
}

pub async fn serve(listener: TcpListener, cluster: Cluster) {
    let routes = Router::new()
        .route("/info", get(info))
        .route("/apps", get(applications))
        .route("/nodes", get(nodes))
        .with_state(cluster);
    if let Err(error) = axum::serve(listener, Router::new().nest("/ws/v1/cluster", routes)).await {
        tracing::error!("the web server has stopped: {error}");
    }
}

async fn info(_: Bearer, State(cluster): State<Cluster>) -> Json<Value> {
    Json(shapes::info(cluster.read(|scheduler| scheduler.started_at())))
}

async fn applications(Bearer(who): Bearer, State(cluster): State<Cluster>) -> Json<Value> {
    Json(shapes::list(
        "apps",
        "app",
        cluster.applications_for(&who).iter().map(shapes::application).collect(),
    ))
}

async fn nodes(_: Bearer, State(cluster): State<Cluster>) -> Json<Value> {
    Json(shapes::list(
        "nodes",
        "node",
        cluster.read(|scheduler| scheduler.nodes().map(shapes::node).collect()),
    ))
}

impl FromRequestParts<Cluster> for Bearer {
    type Rejection = (StatusCode, Json<Value>);

    async fn from_request_parts(request: &mut Parts, cluster: &Cluster) -> Result<Self, Self::Rejection> {
        let header = request.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        let identity = header.and_then(|value| cluster.bearer_of(value.strip_prefix("Bearer ")?.trim()));
        let missing = || Err("send the token of your cluster file, as `Authorization: Bearer TOKEN`".into());
        identity.unwrap_or_else(missing).map(Self).map_err(|message| {
            let body =
                json!({ "RemoteException": { "exception": "AuthorizationException", "message": message } });
            (StatusCode::UNAUTHORIZED, Json(body))
        })
    }
}
