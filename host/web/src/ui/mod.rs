//! The web UI: the files of `host/web/ui`, and the JSON that they ask for. That JSON is private to the two.

mod data;
mod log;
mod search;

use axum::Router;
use axum::extract::Path;
use axum::http::header;
use axum::response::{Html, IntoResponse, Redirect};
use axum::routing::{get, post};

use super::{ApiError, Shared};

/// The one HTML page that every route serves. It holds no data until its script fetches some.
const PAGE: &str = include_str!("../../ui/index.html");

macro_rules! assets {
    ($($path:literal,)*) => { &[$(($path, include_str!(concat!("../../ui/", $path)))),*] };
}

const ASSETS: &[(&str, &str)] = assets![
    "icon.svg",
    "style.css",
    "main.js",
    "theme.js",
    "lib/api.js",
    "lib/dom.js",
    "lib/patch.js",
    "lib/format.js",
    "lib/tasks.js",
    "lib/widgets.js",
    "charts/flame.js",
    "charts/graph.js",
    "charts/skew.js",
    "charts/timeline.js",
    "charts/usage.js",
    "pages/applications.js",
    "pages/cluster.js",
    "pages/nodes.js",
    "pages/queues.js",
    "pages/sign-in.js",
    "pages/application/containers.js",
    "pages/application/columns.js",
    "pages/application/frame.js",
    "pages/application/logs.js",
    "pages/application/overview.js",
    "pages/application/profile.js",
    "pages/application/queries.js",
    "pages/application/query.js",
    "pages/application/settings.js",
    "pages/application/stage.js",
];

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/", get(async || Redirect::temporary("/cluster")))
        .route("/cluster", get(Html(PAGE)))
        .route("/cluster/", get(Html(PAGE)))
        .route("/cluster/{*page}", get(Html(PAGE)))
        .route("/static/{*path}", get(asset))
        .route("/ui/session", post(data::session).delete(data::sign_out))
        .route("/ui/cluster", get(data::cluster))
        .route("/ui/nodes", get(data::nodes))
        .route("/ui/queues", get(data::queues))
        .route("/ui/applications", get(data::applications))
        .route("/ui/applications/{id}", get(data::application))
        .route("/ui/applications/{id}/tasks", get(data::tasks))
        .route("/ui/applications/{id}/queries/{number}", get(data::query))
        .route("/ui/applications/{id}/log", get(log::output))
        .route("/ui/applications/{id}/profile", get(log::profile))
}

async fn asset(Path(path): Path<String>) -> Result<impl IntoResponse, ApiError> {
    let found = ASSETS.iter().find(|(name, _)| *name == path);
    let (_, content) = found.ok_or_else(|| ApiError::not_found("there is no such file"))?;
    let kind = match path.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        _ => "image/svg+xml",
    };
    Ok(([(header::CONTENT_TYPE, kind)], *content))
}
