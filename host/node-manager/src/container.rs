//! A container's life: granted, started once, and ended once.

use std::sync::Arc;
use std::time::Instant;

use futures::future::OptionFuture;
use nmhost_common::limits::{BufferCharge, Limits};
use nmhost_protocol::abi::MASTER_EXPORT;
use nmhost_protocol::master::{FromResourceManager, Launch, ToResourceManager};
use nmhost_protocol::settings::MASTER_ENV;
use nmhost_protocol::units::{MIB, Size};
use nmhost_protocol::{Cause, ContainerId, Exit, Resources};
use nmhost_rpc::messages::{AT_APPLICATIONS_END, BY_ITS_MASTER, MasterKind, NodeEvent};
use nmhost_runtime::Program;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::AttemptOnNode;
use super::log_shipper::EventLog;
use super::output::{ContainerOutput, OutputMode};
use super::status_updater::StatusUpdater;
use super::stdin::connect_stdin;
use crate::guest::{EntryPoint, GuestServices, Instance, InstanceKind, MasterLink};
use crate::localization::transfer;

const MAX_LAUNCH_BYTES: u64 = 8 * MIB;

pub enum ContainerState {
    Granted(Resources),
    Started {
        stop: CancellationToken,
        stopped_by: Option<String>,
        guest: watch::Receiver<Option<Arc<Instance>>>,
    },
}

/// Publishes a started container's guest to those who wait for it, for as long as it runs.
type InstanceSender = watch::Sender<Option<Arc<Instance>>>;

enum ContainerKind {
    Master,
    Worker { launch: Launch, asked: Instant },
}

struct NodeMasterLink {
    updater: StatusUpdater,
    container: ContainerId,
    events: EventLog,
}

#[async_trait::async_trait]
impl MasterLink for NodeMasterLink {
    fn tell_resource_manager(&self, message: ToResourceManager, held: BufferCharge) {
        self.updater.tell_for_guest(NodeEvent::Master(self.container.attempt, message), held);
    }

    async fn record(&self, events: &[u8]) {
        self.events.append(events).await;
    }
}

impl AttemptOnNode {
    pub fn grant(&self, container: ContainerId, resources: Resources) {
        self.container_states.lock().insert(container, ContainerState::Granted(resources));
    }

    pub fn start_master(self: &Arc<Self>, container: ContainerId, resources: Resources) {
        self.grant(container, resources);
        // This cannot be refused, because the container has just been granted.
        let _ = self.begin(container, ContainerKind::Master);
    }

    /// Starts a granted container, or returns the reason why this attempt may not start it on this node.
    pub async fn start(self: &Arc<Self>, container: ContainerId, launch: Launch) -> Result<(), &'static str> {
        let asked = Instant::now();
        if !self.container_states.lock().contains_key(&container) {
            self.updater.catch_up().await;
        }
        self.begin(container, ContainerKind::Worker { launch, asked })
    }

    /// Stops a container. `by` is the user who asked, if one did.
    pub fn stop(&self, container: ContainerId, by: Option<String>) {
        let mut container_states = self.container_states.lock();
        match container_states.get_mut(&container) {
            Some(ContainerState::Started { stop, stopped_by, .. }) => {
                *stopped_by = stopped_by.take().or(by);
                stop.cancel();
            }
            Some(ContainerState::Granted(_)) => {
                container_states.remove(&container);
                self.updater.tell(NodeEvent::ContainerEnded(container, self.stopped(container, by)));
            }
            None => {}
        }
    }

    pub(super) fn end_grants(&self) {
        let containers: Vec<_> = self.container_states.lock().keys().copied().collect();
        containers.into_iter().for_each(|container| self.stop(container, None));
    }

    /// Waits for a started container's guest to run. A `container` of `None` means the master.
    pub async fn guest(&self, container: Option<ContainerId>) -> Option<Arc<Instance>> {
        let container = container.unwrap_or(self.master());
        if !self.container_states.lock().contains_key(&container) {
            self.updater.catch_up().await;
        }
        let mut guest = self.instance_slot(container)?;
        guest.wait_for(Option::is_some).await.ok()?.clone()
    }

    pub fn tell_master(&self, message: &FromResourceManager) {
        if let Some(master) = self.instance_slot(self.master()).and_then(|guest| guest.borrow().clone()) {
            master.hear_resource_manager(message);
        }
    }

    fn master(&self) -> ContainerId {
        ContainerId { attempt: self.context.attempt, epoch: 0, number: 1 }
    }

    fn instance_slot(&self, container: ContainerId) -> Option<watch::Receiver<Option<Arc<Instance>>>> {
        match self.container_states.lock().get(&container)? {
            ContainerState::Started { guest, .. } => Some(guest.clone()),
            ContainerState::Granted(_) => None,
        }
    }

    fn stopped(&self, container: ContainerId, by: Option<String>) -> Exit {
        let why = match by {
            Some(person) => format!("by {person}"),
            None if self.stopping.is_cancelled() => AT_APPLICATIONS_END.into(),
            None => BY_ITS_MASTER.into(),
        };
        Exit::new(Cause::Killed, format!("{container} was stopped {why}"))
    }

    fn begin(self: &Arc<Self>, container: ContainerId, work: ContainerKind) -> Result<(), &'static str> {
        let mut container_states = self.container_states.lock();
        let slot = container_states
            .get_mut(&container)
            .ok_or("it is not granted to this application on this node")?;
        let ContainerState::Granted(resources) = *slot else { return Err("it has been started before") };
        let (stop, (instance_slot, guest)) = (CancellationToken::new(), watch::channel(None));
        *slot = ContainerState::Started { stop: stop.clone(), stopped_by: None, guest };
        let this = self.clone();
        self.containers.spawn(async move {
            let ran = match work {
                ContainerKind::Master => {
                    stop.run_until_cancelled(Box::pin(this.run_master(container, resources, instance_slot)))
                        .await
                }
                ContainerKind::Worker { launch, asked } => {
                    stop.run_until_cancelled(this.run_worker(
                        container,
                        resources,
                        launch,
                        asked,
                        instance_slot,
                    ))
                    .await
                }
            };
            let by = match this.container_states.lock().remove(&container) {
                Some(ContainerState::Started { stopped_by, .. }) => stopped_by,
                _ => None,
            };
            let (Ok(exit) | Err(exit)) = ran.unwrap_or_else(|| Ok(this.stopped(container, by)));
            this.updater.tell(NodeEvent::ContainerEnded(container, exit));
        });
        Ok(())
    }

    async fn run_worker(
        &self,
        container: ContainerId,
        resources: Resources,
        launch: Launch,
        asked: Instant,
        instance_slot: InstanceSender,
    ) -> Result<Exit, Exit> {
        check_size(container, &launch, resources)?;
        let attempt = self.attempt().await?;
        let (module, program) = self.program(launch.module.as_deref(), container).await?;
        let mode = if launch.foreground { OutputMode::Lines } else { OutputMode::Background };
        let output =
            ContainerOutput::new(self, &attempt.limits, container, resources, mode, launch.tag.as_deref());
        let (namespace, _transferred) = match &launch.transfer {
            Some(file) => {
                let (namespace, dir) = Box::pin(transfer(attempt, container, file)).await?;
                (namespace, Some(dir))
            }
            None => (attempt.storage.namespace().clone(), None),
        };
        let worker = Instance::new(
            attempt.clone(),
            InstanceKind::Worker,
            Some(container),
            resources,
            launch.env,
            namespace,
            output.sink(),
        );
        instance_slot.send_replace(Some(worker.clone()));
        let entry = EntryPoint::new(launch.entry.as_deref(), &module.name, launch.args);
        if let Some(profiler) = self.profiler(program, container) {
            worker.sample_into(profiler);
        }
        let stdin = launch.foreground.then_some((attempt, container));
        let (exit, started) = run(&worker, program, entry, stdin, &attempt.limits).await;
        started.inspect(|started| self.node.start_times.add(started.duration_since(asked)));
        Ok(exit)
    }

    async fn run_master(
        &self,
        container: ContainerId,
        resources: Resources,
        instance_slot: InstanceSender,
    ) -> Result<Exit, Exit> {
        let spec = &self.context.spec;
        let attempt = self.attempt().await?;
        let (module, program) = self.program(None, container).await?;
        let main = || EntryPoint::new(None, &module.name, spec.args.clone());
        let (entry, driver_memory) = match spec.kind {
            MasterKind::Framework => (main(), None),
            MasterKind::ClientJob => (EntryPoint::new(Some(MASTER_EXPORT), &module.name, Vec::new()), None),
            MasterKind::ClusterJob { driver_memory } => {
                (EntryPoint::new(Some(MASTER_EXPORT), &module.name, Vec::new()), Some(driver_memory))
            }
        };
        let output =
            ContainerOutput::new(self, &attempt.limits, container, resources, OutputMode::Stream, None);
        let instance = |part, memory| {
            let resources = Resources { memory, ..resources };
            let env = spec.settings.family(MASTER_ENV);
            Instance::new(
                attempt.clone(),
                part,
                Some(container),
                resources,
                env,
                attempt.storage.namespace().clone(),
                output.sink(),
            )
        };
        let events = EventLog::new(self.log_shipper.clone(), container);
        let link = Box::new(NodeMasterLink { updater: self.updater.clone(), container, events });
        let master = instance(InstanceKind::Master(link), resources.memory - driver_memory.unwrap_or(0));
        instance_slot.send_replace(Some(master.clone()));

        let drive = async {
            if let Some(memory) = driver_memory {
                let (driver, stdin) = (instance(InstanceKind::Driver, memory), Some((attempt, container)));
                let (exit, _) = run(&driver, program, main(), stdin, &attempt.limits).await;
                master.tell_driver_exited(exit);
            }
            std::future::pending().await
        };
        // An application's own time limit applies to its workers only, since the master outlives many waves of them.
        let limits = if spec.local { Limits::of_node(&[]) } else { self.node.limits.clone() };
        let stdin = (spec.kind == MasterKind::Framework).then_some((attempt, container));
        tokio::select! {
            (exit, _) = run(&master, program, entry, stdin, &limits) => Ok(exit),
            never = drive => never,
        }
    }
}

/// Runs a guest to its end. If `stdin` is set, the guest may read the application's stdin.
async fn run(
    guest: &Arc<Instance>,
    program: &Program,
    mut entry: EntryPoint,
    stdin: Option<(&Arc<GuestServices>, ContainerId)>,
    limits: &Limits,
) -> (Exit, Option<Instant>) {
    let unreadable =
        OptionFuture::from(stdin.map(|(attempt, container)| connect_stdin(&mut entry, attempt, container)));
    tokio::select! {
        ended = guest.run(program, entry, limits) => ended,
        Some(exit) = unreadable => (exit, None),
    }
}

/// Refuses an oversized launch request, because the node keeps it in memory for as long as the container runs.
fn check_size(container: ContainerId, launch: &Launch, resources: Resources) -> Result<(), Exit> {
    let texts = launch.args.iter().chain(launch.env.iter().flat_map(|(name, value)| [name, value]));
    let texts = texts.chain(&launch.entry).chain(&launch.module).chain(&launch.tag);
    let texts = texts.chain(launch.transfer.iter().map(|file| &file.path));
    let bytes = texts.map(|text| (size_of::<String>() + text.len()) as u64).sum();
    let most = MAX_LAUNCH_BYTES.min(resources.memory / 4);
    if bytes <= most {
        return Ok(());
    }
    let (bytes, most) = (Size(bytes), Size(most));
    let message =
        format!("{container} has {bytes} of arguments and variables, over its limit of {most}; use --files");
    Err(Exit::new(Cause::Refused, message))
}
