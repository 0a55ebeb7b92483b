//! The ResourceManager over HTTP: `yarn`'s REST API, `spark`'s, the `ui`, and `monitoring`. A `node` serves only its
//! health.
//!
//! Every route that shows cluster data takes an [`access::User`], and asks the ResourceManager in that user's name. No
//! cookie is ever read, so a browser sends nothing that a page did not ask it to.

mod access;
mod error;
mod histories;
mod json_fields;
mod metrics;
mod monitoring;
mod node;
mod per_user_lock;
mod request;
mod server;
mod sign_in;
mod spark;
mod standby;
mod ui;
mod yarn;

use std::sync::Arc;

use axum::http::{HeaderValue, header};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use nmhost_client::BuiltinModules;
use nmhost_protocol::ApplicationId;
use nmhost_resource_manager::{ApplicationView, ResourceManager};
use nmhost_rpc::auth::Identity;
use nmhost_scheduler::{ApplicationReport, Scheduler};
use serde_json::Value;

use self::error::ApiError;
use self::histories::Histories;
pub use self::node::serve_health;
use self::per_user_lock::PerUserLock;
pub use self::server::{Certificate, HttpServer};
pub use self::sign_in::{page_url, sign_in_link};

/// Pages run our own scripts only, cannot be framed, and cannot turn text into markup.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

type Shared = Arc<WebState>;
type Reply = Result<Response, ApiError>;

struct WebState {
    cluster: Arc<ResourceManager>,
    builtins: &'static BuiltinModules,
    histories: Histories,
    computations: PerUserLock,
    submissions: PerUserLock,
}

pub async fn serve(site: HttpServer, cluster: Arc<ResourceManager>, builtins: &'static BuiltinModules) {
    let web = Arc::new(WebState {
        cluster,
        builtins,
        histories: Histories::default(),
        computations: PerUserLock::default(),
        submissions: PerUserLock::default(),
    });
    let routes = Router::new()
        .nest("/ws/v1/cluster", yarn::routes())
        .nest("/api/v1", spark::routes())
        .merge(ui::routes())
        .merge(monitoring::routes())
        .fallback(async || ApiError::not_found("there is no such route; the web UI is at /cluster"))
        .layer(from_fn_with_state(web.clone(), standby::unless_standing_by))
        .with_state(web);
    site.serve(routes.layer(map_response(guard))).await;
}

async fn guard(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

impl WebState {
    /// Returns the application's report, as a listing would show it to this user.
    fn report(&self, who: &Identity, id: ApplicationId) -> Result<ApplicationReport, ApiError> {
        let unknown = || ApiError::not_found(format!("this cluster knows no {id}"));
        self.cluster.access.application_for(who, id).ok_or_else(unknown)
    }

    /// Returns the application's details, if this user may view it.
    async fn view(&self, who: &Identity, id: ApplicationId) -> Result<ApplicationView, ApiError> {
        self.report(who, id)?;
        Ok(self.cluster.access.audited(who, "view", self.cluster.applications.view(who, id).await)?)
    }

    /// Returns all applications as this user may see them, the oldest first.
    async fn applications(&self, who: &Identity) -> Vec<ApplicationReport> {
        self.cluster.access.one_at_a_time(who, async { self.cluster.access.applications_for(who) }).await
    }

    /// Reads the scheduler, one request of this user's at a time.
    async fn read_in_turn<T>(&self, who: &Identity, read: impl FnOnce(&Scheduler) -> T) -> T {
        self.cluster.access.one_at_a_time(who, async { self.cluster.read(read) }).await
    }

    /// Does work that blocks or takes long, without holding up the ResourceManager or other users.
    async fn compute<T: Send + 'static>(
        &self,
        who: &Identity,
        work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        // The user's lock is held until the work ends, even if the client has disconnected.
        let turn = self.computations.take(who).await?;
        let done = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            work()
        })
        .await;
        done.map_err(anyhow::Error::from)?
    }

    /// Like [`Self::compute`], for a JSON reply, which is also serialized on the blocking thread.
    async fn answer(
        &self,
        who: &Identity,
        work: impl FnOnce() -> Result<Value, ApiError> + Send + 'static,
    ) -> Reply {
        self.compute(who, || Ok(Json(work()?).into_response())).await
    }
}
