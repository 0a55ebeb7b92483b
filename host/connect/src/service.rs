//! Checks each call's token, finds its session, and answers it.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use hyper::body::Incoming;
use nmhost_protocol::connect::{Failure, Method};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tonic::{Status, Streaming};

use crate::errors::{failure, status};
use crate::grpc::{self, Replies};
use crate::messages::*;
use crate::operation::Operation;
use crate::session::{InUse, Session};

const PATH: &str = "/spark.connect.SparkConnectService/";
const MAX_SESSIONS: usize = 32;
/// So many ended sessions can still tell their clients why they ended.
const MAX_ENDED: usize = 1000;
const MAX_ID_BYTES: usize = 128;

pub struct Service {
    /// Hashes are compared in constant time.
    authorization: blake3::Hash,
    sessions: Mutex<Sessions>,
    starts: mpsc::UnboundedSender<Arc<Session>>,
    idle_timeout: Duration,
}

#[derive(Default)]
struct Sessions {
    all: HashMap<String, Arc<Session>>,
    ended: VecDeque<String>,
}

fn decode<M: Message + Default>(message: &Bytes) -> Result<M, Failure> {
    M::decode(message.clone())
        .map_err(|why| failure("CONNECT_INVALID_PLAN", format!("the request is not valid: {why}")))
}

fn checked_id(id: String) -> Result<String, Failure> {
    let is_valid = (1..=MAX_ID_BYTES).contains(&id.len());
    is_valid
        .then_some(id)
        .ok_or_else(|| failure("INVALID_HANDLE.FORMAT", format!("an id has 1 to {MAX_ID_BYTES} bytes")))
}

/// A response with the session's two ids, whose fields have other numbers in each message.
fn with_ids(session: &Session, [own, server_side]: [u32; 2], mut response: Vec<u8>) -> Replies {
    prost::encoding::string::encode(own, &session.id, &mut response);
    prost::encoding::string::encode(server_side, &session.server_side_id, &mut response);
    grpc::one(response)
}

impl Service {
    pub fn new(token: &str, starts: mpsc::UnboundedSender<Arc<Session>>, idle_timeout: Duration) -> Self {
        Self {
            authorization: blake3::hash(format!("Bearer {token}").as_bytes()),
            sessions: Mutex::default(),
            starts,
            idle_timeout,
        }
    }

    pub async fn answer(
        self: Arc<Self>,
        request: hyper::Request<Incoming>,
        has_token: CancellationToken,
    ) -> Result<hyper::Response<tonic::body::Body>, Infallible> {
        if request
            .headers()
            .get("authorization")
            .is_none_or(|given| blake3::hash(given.as_bytes()) != self.authorization)
        {
            return Ok(Status::unauthenticated(
                "the token is missing or wrong; use the whole URL that nmhost connect printed",
            )
            .into_http());
        }
        has_token.cancel();
        let name = request.uri().path().strip_prefix(PATH).unwrap_or_default().to_owned();
        let answer = |mut messages: Streaming<Bytes>| async move {
            let first = messages
                .message()
                .await?
                .ok_or_else(|| Status::invalid_argument("the call has no request"))?;
            let session = self.session_of(&name, &first).map_err(|failure| status(&failure, None))?;
            let own = session.0.clone();
            call(session, &name, first, messages)
                .await
                .map_err(|failure| own.long_failures.lock().status(&failure))
        };
        Ok(grpc::call(request, answer).await)
    }

    /// The first call of a session starts it.
    fn session_of(self: &Arc<Self>, call: &str, request: &Bytes) -> Result<InUse, Failure> {
        let id = checked_id(decode::<AnyRequest>(request)?.session_id)?;
        let mut sessions = self.sessions.lock();
        if let Some(session) = sessions.all.get(&id) {
            return Ok(session.clone().use_now());
        }
        let session = Arc::new(Session::new(id.clone()));
        if !["ExecutePlan", "AnalyzePlan", "Config", "AddArtifacts", "ArtifactStatus"].contains(&call) {
            return Ok(session.use_now());
        } else if sessions.all.len() - sessions.ended.len() >= MAX_SESSIONS {
            return Err(failure(
                "TOO_MANY_SESSIONS",
                format!("a server has up to {MAX_SESSIONS} sessions; stop one"),
            ));
        }
        sessions.all.insert(id, session.clone());
        let _ = self.starts.send(session.clone());
        tokio::spawn(self.clone().watch(session.clone()));
        Ok(session.use_now())
    }

    async fn watch(self: Arc<Self>, session: Arc<Session>) {
        session.released.run_until_cancelled(session.until_idle_for(self.idle_timeout)).await;
        session.end(format!(
            "the session ended after {} seconds without a call",
            self.idle_timeout.as_secs_f64()
        ));
        let sessions = &mut *self.sessions.lock();
        sessions.ended.push_back(session.id.clone());
        if sessions.ended.len() > MAX_ENDED {
            sessions.ended.pop_front().and_then(|oldest| sessions.all.remove(&oldest));
        }
    }
}

async fn call(
    in_use: InUse,
    name: &str,
    request: Bytes,
    mut rest: Streaming<Bytes>,
) -> Result<Replies, Failure> {
    let session = &*in_use.0.clone();
    let find = |id: &str| session.operations.lock().get(id).cloned();
    let number = |response_id: &str| {
        response_id
            .parse::<u64>()
            .map_err(|_| failure("INVALID_CURSOR.POSITION_NOT_FOUND", "no response has that id"))
    };
    Ok(match name {
        "AnalyzePlan" => with_ids(session, [1, 15], ask(session, Method::AnalyzePlan, request).await?),
        "Config" => with_ids(session, [1, 4], ask(session, Method::Config, request).await?),
        "ArtifactStatus" => with_ids(session, [2, 3], ask(session, Method::ArtifactStatus, request).await?),
        "AddArtifacts" => {
            let mut summaries = ask(session, Method::AddArtifacts, request).await?;
            while let Some(request) =
                rest.message().await.map_err(|why| failure("CONNECT_INVALID_PLAN", why.message()))?
            {
                summaries.extend(ask(session, Method::AddArtifacts, request).await?);
            }
            with_ids(session, [2, 3], summaries)
        }
        "ExecutePlan" => {
            let ExecutePlanRequest { operation_id, tags } = decode(&request)?;
            let id = checked_id(operation_id.unwrap_or_else(|| format!("{:032x}", rand::random::<u128>())))?;
            if find(&id).is_some() {
                return Err(failure(
                    "INVALID_HANDLE.OPERATION_ALREADY_EXISTS",
                    "the operation has begun; reattach to it",
                ));
            }
            let operation = session.submit(Method::ExecutePlan, request, tags)?;
            session.operations.lock().insert(id.clone(), operation.clone());
            results(in_use, operation, id, 0)
        }
        "ReattachExecute" => {
            let ReattachExecuteRequest { operation_id, last_response_id } = decode(&request)?;
            session.check_open()?;
            let operation = find(&operation_id).ok_or_else(|| {
                failure("INVALID_HANDLE.OPERATION_NOT_FOUND", "the session has no such operation")
            })?;
            let next =
                last_response_id.map_or(Ok(0), |last| number(&last).map(|last| last.saturating_add(1)))?;
            results(in_use, operation, operation_id, next)
        }
        "ReleaseExecute" => {
            let ReleaseExecuteRequest { operation_id, release_until } = decode(&request)?;
            match (find(&operation_id), release_until) {
                (Some(operation), Some(until)) => operation.release(number(&until.response_id)?),
                (Some(operation), None) => {
                    operation.abort(failure("OPERATION_CANCELED", "the client has released it"));
                    session.operations.lock().remove(&operation_id);
                }
                (None, _) => {}
            }
            with_ids(session, [1, 3], Vec::new())
        }
        "Interrupt" => {
            let InterruptRequest { operation_tag, operation_id } = decode(&request)?;
            let (operations, mut response) =
                (session.operations.lock().clone(), InterruptResponse::default());
            for (id, operation) in operations.into_iter().filter(|(_, operation)| !operation.has_ended()) {
                if operation_id.iter().all(|meant| *meant == id)
                    && operation_tag.iter().all(|tag| operation.tags.contains(tag))
                {
                    operation.cancel.cancel();
                    response.interrupted_ids.push(id);
                }
            }
            with_ids(session, [1, 3], response.encode_to_vec())
        }
        "FetchErrorDetails" => {
            let details =
                session.long_failures.lock().details(&decode::<FetchErrorDetailsRequest>(&request)?.error_id);
            with_ids(session, [4, 3], details.encode_to_vec())
        }
        "ReleaseSession" => {
            session.end("the session was stopped");
            with_ids(session, [1, 2], Vec::new())
        }
        other => {
            return Err(failure("UNSUPPORTED_FEATURE", format!("the call {other:.100} is not supported")));
        }
    })
}

/// A call that has one reply.
async fn ask(session: &Session, method: Method, request: Bytes) -> Result<Vec<u8>, Failure> {
    let operation = session.submit(method, request, Vec::new())?;
    let _cancels_if_the_client_leaves = operation.cancel.clone().drop_guard();
    let reply = operation.reply(0).await?;
    operation.reply(1).await.map(|_| reply.unwrap_or_default().into())
}

/// An operation's responses, from one of them on. Each has its number as its id.
fn results(in_use: InUse, operation: Arc<Operation>, id: String, first: u64) -> Replies {
    let next = async |(in_use, operation, id, number): (InUse, Arc<Operation>, String, u64)| {
        let session = &in_use.0;
        let reply =
            operation.reply(number).await.map_err(|failure| session.long_failures.lock().status(&failure))?;
        let ids = ExecutePlanResponse {
            session_id: session.id.clone(),
            server_side_session_id: session.server_side_id.clone(),
            operation_id: id.clone(),
            response_id: number.to_string(),
            ..Default::default()
        };
        Ok(reply.map(|reply| {
            ([&reply[..], &ids.encode_to_vec()].concat().into(), (in_use, operation, id, number + 1))
        }))
    };
    Replies(futures::stream::try_unfold((in_use, operation, id, first), next).boxed())
}
