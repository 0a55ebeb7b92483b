//! Builds the message for a guest's exit: which guest ended, why, and what the user can change.

use nmhost_common::call_error::FatalError;
use nmhost_common::exit_text::truncate_exit;
use nmhost_common::limits::Limit;
use nmhost_common::paths::not_granted;
use nmhost_protocol::units::{GIB, Size};
use nmhost_protocol::{Cause, Exit};
use nmhost_rpc::messages::MasterKind;
use nmhost_runtime::{Outcome, SandboxLimitExceeded, Termination};

use super::{Instance, InstanceKind};

/// A guest's own explanation of why it is about to trap.
pub struct CrashReport {
    pub text: String,
    pub out_of_memory: bool,
}

impl Instance {
    pub(super) fn name(&self) -> String {
        match (&self.part, self.container) {
            (InstanceKind::Worker, Some(container)) => container.to_string(),
            (InstanceKind::Master(_), Some(container)) => format!("the ApplicationMaster in {container}"),
            (InstanceKind::Driver, Some(container)) => format!("the driver in {container}"),
            (_, None) => "the driver".into(),
        }
    }

    pub(super) fn exit_of(
        &self,
        who: impl Fn() -> String,
        ending: Termination,
        words: Option<CrashReport>,
    ) -> Exit {
        let mut exit = match ending.outcome {
            Outcome::Returned => Exit::with_code(0),
            Outcome::Exited(code) => Exit::with_code(code),
            Outcome::Trapped { message, backtrace } => {
                let exit = match words {
                    // No limit refused the memory, so raising one would not help.
                    Some(CrashReport { text, out_of_memory: true }) => Exit::new(
                        Cause::Limit,
                        format!("{} ran out of memory: {text}; {}", who(), self.less_memory()),
                    ),
                    Some(CrashReport { text, .. }) => Exit::new(Cause::Crashed, format!("{} {text}", who())),
                    None => Exit::new(Cause::Crashed, format!("{} crashed: {message}", who())),
                };
                Exit { backtrace, ..exit }
            }
            Outcome::Limit(exceeded) => {
                let mut exit = self.exceeded(&who(), exceeded);
                if let Some(words) = words.filter(|words| words.out_of_memory && !words.text.is_empty()) {
                    exit.message += &format!(" ({})", words.text);
                }
                exit
            }
            Outcome::Stopped(stop) => match stop.downcast() {
                Ok(fatal) => self.explain(&who(), *fatal),
                Err(other) => Exit::new(Cause::Crashed, format!("{} was stopped: {other}", who())),
            },
            Outcome::Superseded => {
                Exit::new(Cause::Lost, format!("{} was ended to run on optimised code", who()))
            }
            Outcome::Failed(problem) => {
                Exit::new(Cause::Refused, format!("{} could not run: {problem}", who()))
            }
        };
        if let Some(path) = ending.denied_path.filter(|_| !exit.is_success()) {
            let before = if exit.message.is_empty() { format!("{} {exit}", who()) } else { exit.message };
            let to_write = self.attempt.storage.namespace().resolve(&path).is_some();
            exit.message = format!("{before}\nnote: {}", not_granted(&path, to_write));
        }
        truncate_exit(&mut exit);
        exit
    }

    pub(super) fn explain(&self, who: &str, fatal: FatalError) -> Exit {
        match fatal {
            FatalError::LimitExceeded(exceeded) => {
                self.attempt.limits.exceeded(who, exceeded.limit, exceeded.wanted)
            }
            FatalError::Sandbox(exceeded) => self.exceeded(who, exceeded),
            FatalError::Excess(what) => Exit::new(Cause::Limit, format!("{who} {what}")),
            FatalError::Abandoned => Exit::with_code(0),
        }
    }

    fn exceeded(
        &self,
        who: &str,
        SandboxLimitExceeded { limit, allowed, wanted }: SandboxLimitExceeded,
    ) -> Exit {
        let exceeded = |limit| self.attempt.limits.exceeded(who, limit, Some(wanted));
        let (allowed, wanted) = (Size(allowed), Size(wanted));
        let message = match limit {
            nmhost_runtime::SandboxLimit::ScratchBytes => return exceeded(Limit::Scratch),
            nmhost_runtime::SandboxLimit::Files => return exceeded(Limit::Files),
            nmhost_runtime::SandboxLimit::Handles => return exceeded(Limit::Handles),
            nmhost_runtime::SandboxLimit::Memory => {
                format!(
                    "{who} ran out of memory: its limit is {allowed}, and it wanted {wanted}; {}",
                    self.more_memory()
                )
            }
            nmhost_runtime::SandboxLimit::AddressSpace => format!(
                "{who} ran out of address space: a wasm32 instance has {allowed}, and it wanted {wanted}; {}",
                self.less_memory()
            ),
        };
        Exit::new(Cause::Limit, message)
    }

    fn runs_tasks(&self) -> bool {
        matches!(self.part, InstanceKind::Worker) && self.attempt.context.spec.kind != MasterKind::Framework
    }

    /// The advice to give when no setting can provide more memory.
    fn less_memory(&self) -> &'static str {
        match self.runs_tasks() {
            true => {
                "a task shares its 4 GiB with the driver's heap, so keep less in the driver, or use more partitions"
            }
            false => "no setting gives it more than 4 GiB, so keep less in memory at once",
        }
    }

    fn more_memory(&self) -> &'static str {
        let spec = &self.attempt.context.spec;
        match &self.part {
            _ if self.runs_tasks()
                && self.resources.memory != spec.submission.worker.unwrap_or_default().memory =>
            {
                "raise the executor memory of the RDD's ResourceProfile"
            }
            _ if self.runs_tasks() => "raise it with --executor-memory",
            _ if self.resources.memory >= 4 * GIB => self.less_memory(),
            InstanceKind::Driver => "raise it with --driver-memory",
            InstanceKind::Master(_) => "raise it with --conf spark.yarn.am.memory=SIZE",
            InstanceKind::Worker if spec.submission.worker.is_some() => {
                "raise it with --container-memory, or for `nmhost submit` with --driver-memory"
            }
            InstanceKind::Worker => "its ApplicationMaster must ask for a larger container",
        }
    }
}
