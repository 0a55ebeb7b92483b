//! A client's session: the calls that wait for its driver, and the results that the client has not released.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use nmhost_node_manager::guest::SessionChannel;
use nmhost_protocol::connect::{Failure, MAX_MESSAGE_BYTES, Method, PIECE_BYTES, Request, Response};
use nmhost_protocol::wire;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::errors::{LongFailures, failure};
use crate::messages::{ExecutePlanResponse, ExecutionProgress, StageProgress};
use crate::operation::Operation;

/// The most calls that wait, and the most results that are not released.
const MAX_OPERATIONS: usize = 1000;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

pub struct Session {
    pub(crate) id: String,
    pub(crate) server_side_id: String,
    /// Asks for its application to end.
    pub released: CancellationToken,
    queue: watch::Sender<Queue>,
    pub(crate) operations: Mutex<HashMap<String, Arc<Operation>>>,
    pub(crate) long_failures: Mutex<LongFailures>,
    /// How many of the client's calls are open, and when the last one ended.
    activity: Mutex<(usize, Instant)>,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<(Arc<Operation>, Bytes)>,
    running: Option<Arc<Operation>>,
    /// What every call gets once the session has ended.
    end: Option<Failure>,
}

/// An open call, during which its session is not idle.
pub(crate) struct InUse(pub Arc<Session>);

impl Drop for InUse {
    fn drop(&mut self) {
        let mut activity = self.0.activity.lock();
        *activity = (activity.0 - 1, Instant::now());
    }
}

impl Session {
    pub(crate) fn new(id: String) -> Self {
        Self {
            id,
            server_side_id: format!("{:032x}", rand::random::<u128>()),
            released: CancellationToken::new(),
            queue: watch::Sender::default(),
            operations: Mutex::default(),
            long_failures: Mutex::default(),
            activity: Mutex::new((0, Instant::now())),
        }
    }

    pub(crate) fn use_now(self: Arc<Self>) -> InUse {
        self.activity.lock().0 += 1;
        InUse(self)
    }

    pub(crate) async fn until_idle_for(&self, timeout: Duration) {
        loop {
            let (calls, since) = *self.activity.lock();
            match timeout.checked_sub(if calls > 0 { Duration::ZERO } else { since.elapsed() }) {
                Some(left) => tokio::time::sleep(left).await,
                None => return,
            }
        }
    }

    pub(crate) fn check_open(&self) -> Result<(), Failure> {
        self.queue.borrow().end.clone().map_or(Ok(()), Err)
    }

    /// Fails its calls, now and later, with this reason. Only the first reason counts.
    pub fn end(&self, why: impl std::fmt::Display) {
        self.queue.send_modify(|queue| {
            let end = queue.end.get_or_insert(failure(
                "INVALID_HANDLE.SESSION_CLOSED",
                format!("{why}; call spark.stop(), and make a new session"),
            ));
            queue
                .waiting
                .drain(..)
                .map(|it| it.0)
                .chain(queue.running.take())
                .for_each(|it| it.abort(end.clone()));
        });
        self.operations.lock().clear();
        self.released.cancel();
    }

    pub(crate) fn submit(
        &self,
        method: Method,
        message: Bytes,
        tags: Vec<String>,
    ) -> Result<Arc<Operation>, Failure> {
        if self.queue.borrow().waiting.len().max(self.operations.lock().len()) >= MAX_OPERATIONS {
            return Err(failure(
                "TOO_MANY_OPERATIONS",
                format!("a session may have {MAX_OPERATIONS} open calls; wait for some"),
            ));
        }
        let operation = Arc::new(Operation::new(method, tags));
        self.queue.send_modify(|queue| match &queue.end {
            Some(end) => operation.abort(end.clone()),
            None => queue.waiting.push_back((operation.clone(), message)),
        });
        Ok(operation)
    }

    /// Gives the calls to the driver, one at a time, until the driver or the session has ended. `progress` gives the
    /// stages that are running.
    pub async fn serve(
        &self,
        mut driver: SessionChannel,
        mut progress: impl AsyncFnMut() -> Vec<StageProgress>,
    ) -> Result<()> {
        loop {
            let _ = self
                .queue
                .subscribe()
                .wait_for(|queue| !queue.waiting.is_empty() || queue.end.is_some())
                .await;
            let mut next = None;
            self.queue.send_modify(|queue| {
                next = queue.waiting.pop_front();
                queue.running = next.as_ref().map(|it| it.0.clone());
            });
            let Some((operation, message)) = next else { return Ok(()) };
            let report = async {
                loop {
                    tokio::time::sleep(PROGRESS_INTERVAL).await;
                    operation.until_room().await;
                    let execution_progress = Some(ExecutionProgress { stages: progress().await })
                        .filter(|it| !it.stages.is_empty());
                    if operation.method == Method::ExecutePlan && execution_progress.is_some() {
                        operation.push(
                            ExecutePlanResponse { execution_progress, ..Default::default() }
                                .encode_to_vec()
                                .into(),
                        );
                    }
                }
            };
            let lives_on = tokio::select! {
                ran = self.run(&mut driver, &operation, message) => ran?,
                never = report => never,
            };
            if !lives_on {
                return Ok(());
            }
        }
    }

    /// Gives whether the driver is still there.
    async fn run(&self, driver: &mut SessionChannel, operation: &Operation, message: Bytes) -> Result<bool> {
        if operation.cancel.is_cancelled() {
            operation.end(Err(failure("OPERATION_CANCELED", "it was cancelled")));
            return Ok(true);
        }
        for piece in message.chunks(PIECE_BYTES) {
            driver.send(wire::encode(&Request::Piece(piece.to_vec().into()))).await?;
        }
        driver.send(wire::encode(&Request::Call(operation.method))).await?;
        let (mut reply, mut is_cancelled) = (Vec::new(), false);
        loop {
            let response = tokio::select! {
                response = driver.receive() => response,
                () = operation.cancel.cancelled(), if !is_cancelled => {
                    is_cancelled = true;
                    driver.send(wire::encode(&Request::Cancel)).await?;
                    continue;
                }
            };
            let Some(response) = response else { return Ok(false) };
            match wire::decode(&response).context("the SQL module does not fit this nmhost")? {
                Response::Piece(piece) | Response::Reply(piece)
                    if reply.len() + piece.len() > MAX_MESSAGE_BYTES =>
                {
                    operation.abort(failure(
                        "RESULT_TOO_LARGE",
                        "a row of the result is over 128 MiB; write it to a file",
                    ))
                }
                Response::Piece(piece) => reply.extend_from_slice(&piece),
                Response::Reply(piece) => {
                    reply.extend_from_slice(&piece);
                    operation.push(std::mem::take(&mut reply).into());
                }
                Response::Finished(failure) => {
                    if operation.method == Method::ExecutePlan && failure.is_none() {
                        operation.push(
                            ExecutePlanResponse { result_complete: Some(()), ..Default::default() }
                                .encode_to_vec()
                                .into(),
                        );
                    }
                    operation.end(failure.map_or(Ok(()), Err));
                    return Ok(true);
                }
            }
            let mut queue = self.queue.subscribe();
            tokio::select! {
                biased;
                () = operation.cancel.cancelled() => continue,
                () = operation.until_room() => {}
                _ = queue.wait_for(|queue| !queue.waiting.is_empty()) => {}
            }
            driver.send(wire::encode(&Request::More)).await?;
        }
    }
}
