//! How an instance ended.

use std::any::Any;
use std::time::Instant;

use wasmtime::component::ResourceTableError;
use wasmtime::{ThrownException, Trap, WasmBacktrace};

use super::imports::Stopped;
use crate::module::printable;
use crate::wasi::Exit;
use crate::{Program, SandboxLimitExceeded, StopReason};

#[derive(Debug)]
pub struct Termination {
    pub outcome: Outcome,
    /// The last path that the guest asked for and was not granted, or not for writing. It may explain a failure.
    pub denied_path: Option<String>,
    /// When its first instruction ran.
    pub started: Option<Instant>,
}

#[derive(Debug)]
pub enum Outcome {
    Returned,
    /// With the code that the guest gave, which may be any.
    Exited(i32),
    /// Both texts are bounded, and safe to print.
    Trapped {
        message: String,
        backtrace: String,
    },
    /// The guest exceeded a limit, or failed after it was refused memory.
    Limit(SandboxLimitExceeded),
    /// Its [`Host`](crate::Host) ended it.
    Stopped(StopReason),
    /// It could not be started, or the host failed it.
    Failed(String),
    /// A fork on quick code was ended, so that it can start again on optimised code. It had printed nothing, changed no
    /// file through WASI, and had no side effect that its [`Host`](crate::Host) reported.
    Superseded,
}

/// How an instance ended, before the error is classified as an [`Outcome`]. It outlives the store.
pub(super) struct RawTermination {
    pub result: wasmtime::Result<()>,
    /// The growth that was last refused.
    pub refused: Option<SandboxLimitExceeded>,
    pub denied_path: Option<String>,
    pub started: Option<Instant>,
}

/// A failure of the host during a guest's call.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct HostFailure(pub String);

#[derive(Debug, thiserror::Error)]
#[error("optimised code is ready")]
pub(super) struct Superseded;

impl RawTermination {
    pub fn failed(why: impl std::fmt::Display) -> Self {
        Self::early(HostFailure(why.to_string()).into())
    }

    /// The instance never began.
    pub fn early(error: wasmtime::Error) -> Self {
        Self { result: Err(error), refused: None, denied_path: None, started: None }
    }

    pub fn panicked(panic: &(dyn Any + Send)) -> Self {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Self::failed(format!(
            "the host panicked while it served this guest: {}",
            text.unwrap_or("no message")
        ))
    }

    pub async fn explain(self, program: &Program) -> Termination {
        let outcome = match self.result {
            Ok(()) => Outcome::Returned,
            Err(error) if error.is::<Superseded>() => Outcome::Superseded,
            Err(error) => classify(error, self.refused, program).await,
        };
        Termination { outcome, denied_path: self.denied_path, started: self.started }
    }
}

async fn classify(
    error: wasmtime::Error,
    refused: Option<SandboxLimitExceeded>,
    program: &Program,
) -> Outcome {
    let error = match error.downcast::<Stopped>() {
        Ok(Stopped(stop)) => return Outcome::Stopped(stop),
        Err(error) => error,
    };
    let code = error.downcast_ref::<Exit>().map(|exit| exit.0);
    if let Some(exceeded) = error.downcast_ref().cloned().or(refused.filter(|_| code != Some(0))) {
        return Outcome::Limit(exceeded);
    }
    if let Some(code) = code {
        return Outcome::Exited(code);
    }
    let (trap, trace) = (error.downcast_ref::<Trap>(), error.downcast_ref::<WasmBacktrace>());
    let thrown = error.is::<ThrownException>();
    if error.is::<HostFailure>() || (trap.is_none() && trace.is_none() && !thrown) {
        return Outcome::Failed(printable(&error.root_cause().to_string(), 500));
    }
    let message = match trap {
        Some(Trap::StackOverflow) => "the guest's stack overflowed; it recursed too deeply".into(),
        Some(trap) => trap.to_string(),
        None if thrown => "the guest threw an exception, and did not catch it".into(),
        None => printable(&error.root_cause().to_string(), 500),
    };
    let backtrace = match trace {
        Some(trace) => Box::pin(program.describe(trace)).await,
        None => String::new(),
    };
    Outcome::Trapped { message, backtrace }
}

/// Whether a component ran out of room for its streams, pollables and other resources.
pub(super) fn is_table_full(error: &wasmtime::Error) -> bool {
    matches!(error.downcast_ref(), Some(ResourceTableError::Full))
}
