//! The driver's connection to its master, with all the state that it must resend if it reconnects.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use nmhost_protocol::abi::{Address, ErrorKind, Event, Handle, HostError, Operation};
use nmhost_protocol::wire;

use crate::Host;
use crate::messages::{
    AccumulatorUpdate, Checksums, FromDriver, JobPlan, RddId, Records, StagePartitions, StagePlan, TaskId,
    ToDriver,
};

type Result<T, E = HostError> = std::result::Result<T, E>;

/// The delay before reconnecting, if the last channel never opened.
const RECONNECT_DELAY: Duration = Duration::from_millis(100);

pub struct MasterConnection<H> {
    host: H,
    master: Handle,
    /// Whether any message has arrived on this channel.
    has_received: bool,
    pub ready: bool,
    /// Why no master can be reached, once none can.
    lost: Option<HostError>,
    /// The stages that the master knows.
    pub defined: BTreeMap<RddId, StagePlan>,
    delivered: BTreeMap<RddId, Checksums>,
    pins_nodes: bool,
    /// How many events this master has been sent, and has not written yet.
    pub unrecorded: u32,
    /// How often this driver has saved to each folder.
    published: BTreeMap<String, u32>,
    pub jobs: BTreeMap<RddId, SubmittedJob>,
    /// What has arrived on the driver's only other channel, that of a session.
    pub session_events: VecDeque<Event>,
}

/// A job that the driver has submitted, and the results that have arrived for it.
pub struct SubmittedJob {
    plan: Box<JobPlan>,
    cancelled: bool,
    pub results: BTreeMap<u32, Records>,
    pub end: Option<Result<(), String>>,
}

/// Takes what tasks have added to accumulators.
pub trait AccumulatorSink {
    fn add_update(&mut self, task: TaskId, update: AccumulatorUpdate);
    fn invalidate(&mut self, tasks: &[StagePartitions]);
}

impl<H: Host> MasterConnection<H> {
    pub fn open(host: H) -> Result<Self> {
        let master = host.connect(Address::Master)?;
        let (defined, delivered, jobs) = Default::default();
        let connection = Self {
            host,
            master,
            has_received: false,
            ready: false,
            lost: None,
            defined,
            delivered,
            pins_nodes: false,
            unrecorded: 0,
            published: BTreeMap::new(),
            jobs,
            session_events: VecDeque::new(),
        };
        connection.send(&FromDriver::Start)?;
        Ok(connection)
    }

    pub fn host(&self) -> &H {
        &self.host
    }

    /// Submits a job. `earlier` are the stages that no job has needed before.
    pub fn submit(&mut self, plan: JobPlan, earlier: Vec<StagePlan>) -> Result<()> {
        self.define(&earlier)?;
        self.defined.extend(earlier.into_iter().map(|stage| (stage.id, stage)));
        let plan = Box::new(plan);
        self.send(&FromDriver::Submit(plan.clone()))?;
        self.jobs.insert(
            plan.stage.id,
            SubmittedJob { plan, cancelled: false, results: BTreeMap::new(), end: None },
        );
        Ok(())
    }

    /// Gives whether the caller must still collect the job's outcome.
    pub fn cancel(&mut self, job: RddId) -> Result<bool> {
        let Some(submitted) = self.jobs.get_mut(&job) else { return Ok(false) };
        submitted.cancelled = true;
        self.send(&FromDriver::Cancel(job)).map(|()| true)
    }

    pub fn is_running(&self, job: RddId) -> bool {
        self.jobs.get(&job).is_some_and(|submitted| submitted.end.is_none())
    }

    /// Whether this driver has already saved to the same folder. If not, anything that its application published there
    /// came from this same save, whose outcome never reached the driver.
    pub fn has_published(&self, output: &Operation) -> bool {
        writes_to_any(output, &self.published)
    }

    /// How many saves to a folder this driver has completed.
    pub fn saves_to(&self, path: &str) -> u32 {
        self.published.get(path).copied().unwrap_or(0)
    }

    pub fn forget(&mut self, mut stages: Vec<RddId>) -> Result<()> {
        stages.retain(|stage| self.defined.remove(stage).is_some());
        stages.iter().for_each(|stage| drop(self.delivered.remove(stage)));
        stages.chunks(1 << 16).try_for_each(|stages| self.send(&FromDriver::Forget(stages.into())))
    }

    pub fn unpersist(&mut self, stage: RddId) -> Result<()> {
        self.delivered.remove(&stage);
        self.send(&FromDriver::Unpersist(stage))
    }

    pub fn pin_nodes(&mut self) -> Result<()> {
        self.pins_nodes = true;
        self.send(&FromDriver::PinNodes)
    }

    pub fn record(&mut self, event: nmhost_protocol::events::Event) -> Result<()> {
        self.unrecorded += 1;
        self.send(&FromDriver::Record(event))
    }

    fn define(&self, stages: &[StagePlan]) -> Result<()> {
        stages.chunks(1024).try_for_each(|stages| self.send(&FromDriver::Define(stages.into())))
    }

    fn send(&self, message: &FromDriver) -> Result<()> {
        self.lost.clone().map_or(Ok(()), Err)?;
        self.host.send(self.master, message)
    }

    /// Waits for the master's next messages, and applies them.
    pub fn poll(&mut self, timeout: Option<Duration>, accumulators: &mut impl AccumulatorSink) -> Result<()> {
        self.lost.clone().map_or(Ok(()), Err)?;
        for event in self.host.wait(timeout)? {
            match event {
                Event::Message { channel, message } if channel == self.master => {
                    self.has_received = true;
                    let message: ToDriver = wire::decode(&message)
                        .map_err(|error| HostError::new(ErrorKind::Invalid, error.to_string()))?;
                    if message.needs_ack() {
                        self.send(&FromDriver::Ack)?;
                    }
                    self.handle_message(message, accumulators);
                }
                Event::Closed { channel, error } if channel == self.master => self.handle_closed(error),
                event => self.keep_for_session(event),
            }
        }
        Ok(())
    }

    fn keep_for_session(&mut self, event: Event) {
        if let Event::Message { .. } | Event::Closed { .. } = event {
            self.session_events.push_back(event);
        }
    }

    fn handle_closed(&mut self, error: Option<String>) {
        if self.reconnect().is_err() {
            let why = error.unwrap_or_else(|| "it has ended".into());
            self.lost =
                Some(HostError::new(ErrorKind::Io, format!("the driver lost its ApplicationMaster: {why}")));
        }
    }

    /// The host waits for a master, the same one or its successor, and refuses the connection once it has given up.
    fn reconnect(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.has_received) {
            self.host.wait(Some(RECONNECT_DELAY))?.into_iter().for_each(|event| self.keep_for_session(event));
        }
        self.master = self.host.connect(Address::Master)?;
        self.unrecorded = 0;
        self.send(&FromDriver::Start)?;
        self.send(&FromDriver::Reconnected)?;
        if self.pins_nodes {
            self.pin_nodes()?;
        }
        self.define(&Vec::from_iter(self.defined.values().cloned()))?;
        for (stage, checksums) in &self.delivered {
            self.send(&FromDriver::Delivered(*stage, checksums.clone()))?;
        }
        let mut unfinished = Vec::new();
        for submitted in self.jobs.values_mut().filter(|submitted| submitted.end.is_none()) {
            free_results(&self.host, std::mem::take(&mut submitted.results).into_values());
            // The output may have been published, and only the reply lost.
            if submitted.plan.output.as_ref().is_some_and(|output| !writes_to_any(output, &self.published)) {
                submitted.plan.output = submitted.plan.output.take().map(redo);
            }
            match submitted.cancelled {
                true => submitted.end = Some(Err("it was cancelled".into())),
                false => unfinished.push(FromDriver::Submit(submitted.plan.clone())),
            }
        }
        unfinished.iter().try_for_each(|job| self.send(job))
    }

    fn handle_message(&mut self, message: ToDriver, accumulators: &mut impl AccumulatorSink) {
        match message {
            ToDriver::Ready => self.ready = true,
            ToDriver::Recorded => self.unrecorded = self.unrecorded.saturating_sub(1),
            ToDriver::Delivered(stage, checksums) if self.defined.contains_key(&stage) => {
                self.delivered.insert(stage, checksums);
            }
            ToDriver::Delivered(..) => {}
            ToDriver::InvalidateUpdates(tasks) => accumulators.invalidate(&tasks),
            ToDriver::Updates(updates) => {
                updates.into_iter().for_each(|(task, it)| accumulators.add_update(task, it))
            }
            ToDriver::Results { job, results, end } => {
                if let Some(submitted) = self.jobs.get_mut(&job) {
                    let results = results.into_iter();
                    free_results(
                        &self.host,
                        results
                            .filter_map(|(partition, records)| submitted.results.insert(partition, records)),
                    );
                    let saved = submitted.plan.output.as_ref().filter(|_| matches!(end, Some(Ok(()))));
                    if let Some(path) = saved.and_then(Operation::new_output_path) {
                        *self.published.entry(path.clone()).or_default() += 1;
                    }
                    submitted.end = end;
                }
            }
        }
    }
}

fn writes_to_any(output: &Operation, folders: &BTreeMap<String, u32>) -> bool {
    output.new_output_path().is_some_and(|folder| folders.contains_key(folder))
}

/// Lets an output replace what this application has already published there.
pub fn redo(operation: Operation) -> Operation {
    match operation {
        Operation::CreateOutput { path } => Operation::RedoOutput { path },
        other => other,
    }
}

pub fn free_results(host: &impl Host, results: impl IntoIterator<Item = Records>) {
    let blocks = Vec::from_iter(results.into_iter().filter_map(|records| Some(records.block?.id)));
    if !blocks.is_empty() {
        // A failure is harmless: the blocks are freed when the application ends.
        let _ = host.drop_blocks(blocks);
    }
}
