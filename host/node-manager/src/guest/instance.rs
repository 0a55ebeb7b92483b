//! Creates and runs one guest instance.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nmhost_common::limits::{
    BufferCharge, BufferMeter, Limit, LimitExceeded, Limits, MessageRateLimiter, Quota,
};
use nmhost_protocol::abi::{Event, InstanceInfo};
use nmhost_protocol::master::ToResourceManager;
use nmhost_protocol::settings::{CLASS, Settings};
use nmhost_protocol::{Cause, ContainerId, Exit, Resources};
use nmhost_rpc::messages::{Fetched, MasterKind};
use nmhost_runtime::{Namespace, Output, Profiler, Program, Sandbox, SandboxConfig, StartOptions};
use parking_lot::Mutex;
use tokio::io::AsyncRead;

use super::GuestServices;
use super::calls::Calls;
use super::event_queue::EventQueue;
use super::forks::Forks;

/// The node services that only an ApplicationMaster may use.
#[async_trait::async_trait]
pub trait MasterLink: Send + Sync {
    fn tell_resource_manager(&self, message: ToResourceManager, held: BufferCharge);
    async fn record(&self, events: &[u8]);
}

/// The role of an instance, which decides the calls that it may make.
pub enum InstanceKind {
    Master(Box<dyn MasterLink>),
    Driver,
    Worker,
}

pub struct EntryPoint {
    function: String,
    args: Vec<String>,
    pub stdin: Option<Box<dyn AsyncRead + Send + Unpin>>,
}

impl EntryPoint {
    /// If `function` is `None`, the entry point is the program's `main`.
    pub fn new(function: Option<&str>, program_name: &str, mut args: Vec<String>) -> Self {
        args.insert(0, program_name.into());
        Self { function: function.unwrap_or("_start").into(), args, stdin: None }
    }
}

/// One guest and its forks, in a sandbox of their own.
pub struct Instance {
    pub(super) attempt: Arc<GuestServices>,
    pub(super) part: InstanceKind,
    /// `None` for a driver in client mode.
    pub(super) container: Option<ContainerId>,
    pub(super) resources: Resources,
    pub(super) sandbox: Sandbox,
    pub(super) buffers: Arc<BufferMeter>,
    pub(super) event_queue: EventQueue,
    pub(super) forks: Forks,
    pub(super) channels: Arc<Quota>,
    pub(super) handles: Arc<Quota>,
    rate: Mutex<MessageRateLimiter>,
    /// If it can write beneath `--fetch`: its `/tmp`, and its name as a writer.
    fetched: Option<(PathBuf, String)>,
}

impl Instance {
    /// The instance's environment is the application's variables, followed by `own_env`.
    pub fn new(
        attempt: Arc<GuestServices>,
        part: InstanceKind,
        container: Option<ContainerId>,
        resources: Resources,
        own_env: Vec<(String, String)>,
        mut namespace: Namespace,
        output: Arc<dyn Output>,
    ) -> Arc<Self> {
        let limits = &attempt.limits;
        let mut env: std::collections::BTreeMap<_, _> =
            attempt.context.spec.env.iter().cloned().chain(own_env).collect();
        env.extend(container.map(|container| ("CONTAINER_ID".into(), container.to_string())));
        let scratch: String = match (&part, container) {
            (InstanceKind::Driver, _) | (_, None) => "tmp-driver".into(),
            (_, Some(container)) => format!("tmp-{}-{}", container.epoch, container.number),
        };
        let scratch = attempt.dir.path().join(scratch);
        // An executor's tasks share its files, so a failed one's could not be told from the others'.
        let writer = match (&part, attempt.context.spec.kind, env.get("YARN_SHELL_ID")) {
            (InstanceKind::Driver, ..) => Some("the driver".into()),
            (InstanceKind::Worker, MasterKind::Framework, Some(id)) => {
                Some(Fetched::shell_writer(&id[..id.floor_char_boundary(64)]))
            }
            (InstanceKind::Worker, MasterKind::Framework, None) => container.map(|it| it.to_string()),
            _ => None,
        };
        let fetched = attempt.fetch.as_ref().zip(writer).map(|(fetch, writer)| {
            namespace.fetched_folder(&fetch.path);
            (scratch.clone(), writer)
        });
        let config = SandboxConfig {
            limits: nmhost_runtime::SandboxLimits {
                memory: resources.memory,
                scratch_bytes: limits.get(Limit::Scratch),
                files: limits.get(Limit::Files),
                handles: limits.get(Limit::Handles),
            },
            cores: resources.cores.max(1),
            namespace,
            scratch,
            env: env.into_iter().collect(),
            output,
        };
        let sandbox = Sandbox::new(&attempt.runtime, config);
        Arc::new(Self {
            buffers: BufferMeter::new(sandbox.charge(0).expect("nothing always fits")),
            event_queue: EventQueue::default(),
            forks: Forks::default(),
            channels: Quota::new(limits, Limit::Channels),
            handles: Quota::new(limits, Limit::Handles),
            rate: Mutex::new(MessageRateLimiter::new(limits, Instant::now())),
            fetched,
            attempt,
            part,
            container,
            resources,
            sandbox,
        })
    }

    /// Runs the guest to its end, and also returns when its first instruction ran. Dropping the future kills it.
    pub async fn run(
        self: &Arc<Self>,
        program: &Program,
        entry: EntryPoint,
        time: &Limits,
    ) -> (Exit, Option<Instant>) {
        struct CloseEventQueue<'a>(&'a EventQueue);
        impl Drop for CloseEventQueue<'_> {
            fn drop(&mut self) {
                self.0.close();
            }
        }
        let _close = CloseEventQueue(&self.event_queue);
        let (calls, guest_result) = Calls::of_instance(self.clone(), program.clone());
        let start = StartOptions {
            entry: entry.function,
            args: entry.args,
            stdin: entry.stdin,
            host: Box::new(calls),
        };
        let (exit, started) = tokio::select! {
            ending = self.sandbox.run(program, start) => {
                let started = ending.started;
                (self.exit_of(|| self.name(), ending, guest_result.lock().crash_report.take()), started)
            }
            fatal = self.event_queue.aborted() => (self.explain(&self.name(), fatal), None),
            () = tokio::time::sleep(Duration::from_millis(time.get(Limit::Time))) => {
                (time.exceeded(self.name(), Limit::Time, None), None)
            }
        };
        if let (true, Some(fetch), Some((scratch, writer))) =
            (exit.is_success(), &self.attempt.fetch, self.fetched.clone())
            && let Err(error) = Box::pin(fetch.send_written(self.container, scratch, writer)).await
        {
            let message = format!("the files of {} cannot be fetched: {error:#}", self.name());
            return (Exit::new(Cause::Refused, message), started);
        }
        (exit, started)
    }

    pub fn sample_into(&self, profiler: Profiler) {
        self.sandbox.sample_into(profiler);
    }

    pub fn tell_driver_exited(&self, exit: Exit) {
        let bytes = exit.message.len() + exit.backtrace.len();
        self.post(Event::DriverExited(exit), bytes);
    }

    pub(super) fn post(&self, event: Event, bytes: usize) {
        match self.buffers.hold(bytes) {
            Ok(held) => self.event_queue.post(event, bytes, held),
            Err(exceeded) => self.event_queue.abort(exceeded.into()),
        }
    }

    pub(super) fn count_message(&self) -> Result<(), LimitExceeded> {
        self.rate.lock().count(Instant::now())
    }

    pub(super) fn instance_info(&self) -> InstanceInfo {
        let context = &self.attempt.context;
        InstanceInfo {
            attempt: context.attempt,
            container: self.container,
            node: self.attempt.node.clone(),
            resources: self.resources,
            settings: match self.part {
                InstanceKind::Worker => {
                    let class = context.spec.settings.get(CLASS).map(|class| (CLASS.into(), class.into()));
                    Settings(class.into_iter().collect())
                }
                _ => context.spec.settings.clone(),
            },
        }
    }
}
