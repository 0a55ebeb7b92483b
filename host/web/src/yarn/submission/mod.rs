//! Submitting over HTTP. A node fetches the files, and the `client` library submits them as the user. So every check
//! and default is the command line's own.

mod command;
mod context;
mod fetched;

use std::time::Duration;

use anyhow::anyhow;
use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use nmhost_client::Client;
use nmhost_client::request::SubmissionPlan;
use nmhost_common::temp_dir::TempDir;
use nmhost_protocol::ApplicationId;
use nmhost_resource_manager::Denied;
use nmhost_rpc::auth::Identity;
use nmhost_rpc::messages::MAX_FILE_BYTES;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use self::command::Command;
use self::context::Context;
use self::fetched::FetchedFiles;
use super::resource;
use crate::access::TokenUser;
use crate::request::Body;
use crate::{ApiError, Shared, WebState};

const SUBMISSION_TIMEOUT: Duration = Duration::from_secs(600);
/// Allows only two submissions to be planned at once, since a module is in memory while it is inspected.
static PLANNING: Semaphore = Semaphore::const_new(2);

pub async fn new_application(TokenUser(who): TokenUser, State(web): State<Shared>) -> Json<Value> {
    let largest = web.cluster.read(|it| it.nodes().map(|node| node.capacity).max_by_key(|size| size.memory));
    Json(json!({
        "application-id": web.cluster.submissions.reserve_id(&who),
        "maximum-resource-capability": resource(largest.unwrap_or_default()),
    }))
}

pub async fn submit(
    TokenUser(who): TokenUser,
    State(web): State<Shared>,
    Body(context): Body<Context>,
) -> Result<impl IntoResponse, ApiError> {
    let command = Command::parse(&context).map_err(refusal)?;
    let _turn = web.submissions.take(&who).await?;
    let id = context.application_id.unwrap_or_else(|| web.cluster.submissions.reserve_id(&who));
    // A client that missed the answer may send its submission again.
    if web.report(&who, id).ok().is_none_or(|report| report.user != who.name) {
        let run = tokio::time::timeout(SUBMISSION_TIMEOUT, run(&web, &who, id, command));
        run.await.map_err(|_| anyhow!("the submission took longer than {SUBMISSION_TIMEOUT:?}"))??;
    }
    Ok((
        StatusCode::ACCEPTED,
        [(header::LOCATION, format!("{}/ws/v1/cluster/apps/{id}", web.cluster.addresses.web))],
    ))
}

async fn run(web: &WebState, who: &Identity, id: ApplicationId, command: Command) -> Result<(), ApiError> {
    web.cluster.read(|scheduler| scheduler.check_reserved(&who.name, id)).map_err(ApiError::bad)?;
    let temporary = TempDir::new()?;
    // The files go in a subfolder, since the temporary folder has marker files of its own.
    let dir = temporary.path().join("files");
    nmhost_common::files::create_private_dir(&dir)?;
    let variables =
        command.variables(&FetchedFiles { dir: dir.clone(), files: &command.files }).map_err(refusal)?;
    let mut room = MAX_FILE_BYTES;
    for (name, file) in &command.files {
        let fetched =
            web.cluster.submissions.fetch(who, &file.place, &variables, &dir.join(name), room).await;
        let fetched = fetched.map_err(|error| Denied(format!("{error:#}")).into());
        room -= web.cluster.access.audited(who, "submit", fetched).map_err(ApiError::bad)?;
    }
    let (permit, builtins) = (PLANNING.acquire().await.map_err(anyhow::Error::from)?, web.builtins);
    let plan = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        command.plan(id, &FetchedFiles { dir, files: &command.files }, builtins)
    });
    let plan = plan.await.map_err(anyhow::Error::from)?.map_err(refusal)?;
    let client = Client::new(&web.cluster.addresses.cluster_file(who)?).await?;
    let submitted = submit_plan(&client, plan).await;
    client.close().await;
    submitted.map_err(refusal)
}

async fn submit_plan(client: &Client, plan: SubmissionPlan) -> anyhow::Result<()> {
    let headroom = client.ask(&plan.headroom_request()).await?;
    let (package, _warnings) = plan.package(Some(headroom))?;
    client
        .submit(&package, || Err(anyhow!("a submission over HTTP has no client-mode driver")))
        .await
        .map(drop)
}

fn refusal(error: anyhow::Error) -> ApiError {
    ApiError::bad(format!("{error:#}"))
}
