//! The driver's channel to its master, and all that it must say again if that breaks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use nmhost_protocol::abi::{Address, Event, Handle, Operation};
use nmhost_protocol::wire;

use crate::error::{Error, Result};
use crate::messages::{
    Checksums, FromDriver, JobPlan, RddId, Records, Source, StagePlan, TaskId, ToDriver, Update,
};
use crate::sys;

/// Between two channels, if the first never opened.
const RETRY: Duration = Duration::from_millis(100);

pub struct Link {
    master: Handle,
    /// Whether anything has come down this channel.
    has_heard: bool,
    pub ready: bool,
    /// Why no master can be reached, once none can.
    lost: Option<Error>,
    /// The stages that the master knows.
    pub defined: BTreeMap<RddId, StagePlan>,
    delivered: BTreeMap<RddId, Checksums>,
    stays: bool,
    /// The folders that this driver has saved to.
    published: BTreeSet<String>,
    pub jobs: BTreeMap<RddId, Inbox>,
}

pub struct Inbox {
    plan: Box<JobPlan>,
    cancelled: bool,
    pub results: BTreeMap<u32, Records>,
    pub end: Option<Result<(), String>>,
}

/// Takes what tasks have added to accumulators.
pub trait Accounts {
    fn enter(&mut self, task: TaskId, update: Update);
    fn void(&mut self, tasks: &[Source]);
}

impl Link {
    pub fn open() -> Result<Self> {
        let master = sys::connect(Address::Master).map_err(Error::host)?;
        let (defined, delivered, jobs) = Default::default();
        let link = Self {
            master,
            has_heard: false,
            ready: false,
            lost: None,
            defined,
            delivered,
            stays: false,
            published: BTreeSet::new(),
            jobs,
        };
        link.send(&FromDriver::Start)?;
        Ok(link)
    }

    /// `earlier` are the stages that it is the first to need.
    pub fn submit(&mut self, plan: JobPlan, earlier: Vec<StagePlan>) -> Result<()> {
        self.define(&earlier)?;
        self.defined.extend(earlier.into_iter().map(|stage| (stage.id, stage)));
        let plan = Box::new(plan);
        self.send(&FromDriver::Submit(plan.clone()))?;
        self.jobs
            .insert(plan.stage.id, Inbox { plan, cancelled: false, results: BTreeMap::new(), end: None });
        Ok(())
    }

    /// Gives whether the job's end is still to be taken.
    pub fn cancel(&mut self, job: RddId) -> Result<bool> {
        let Some(inbox) = self.jobs.get_mut(&job) else { return Ok(false) };
        inbox.cancelled = true;
        self.send(&FromDriver::Cancel(job)).map(|()| true)
    }

    pub fn is_running(&self, job: RddId) -> bool {
        self.jobs.get(&job).is_some_and(|inbox| inbox.end.is_none())
    }

    /// Whether this driver knows that it has saved to the same folder. If not, what its application has put
    /// there came from this same save, whose end it never heard of.
    pub fn has_published(&self, output: &Operation) -> bool {
        is_among(output, &self.published)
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

    pub fn stay(&mut self) -> Result<()> {
        self.stays = true;
        self.send(&FromDriver::Stay)
    }

    fn define(&self, stages: &[StagePlan]) -> Result<()> {
        stages.chunks(1024).try_for_each(|stages| self.send(&FromDriver::Define(stages.into())))
    }

    fn send(&self, message: &FromDriver) -> Result<()> {
        self.lost.clone().map_or(Ok(()), Err)?;
        sys::send(self.master, message).map_err(Error::host)
    }

    /// Waits for the master's next news, and files it.
    pub fn listen(&mut self, timeout: Option<Duration>, accounts: &mut impl Accounts) -> Result<()> {
        self.lost.clone().map_or(Ok(()), Err)?;
        for event in sys::wait(timeout).map_err(Error::host)? {
            match event {
                Event::Message { channel, message } if channel == self.master => {
                    self.has_heard = true;
                    let message: ToDriver = wire::decode(&message).map_err(Error::new)?;
                    if message.must_arrive() {
                        self.send(&FromDriver::Heard)?;
                    }
                    self.file(message, accounts);
                }
                Event::Closed { channel, error } if channel == self.master => self.handle_closed(error),
                _ => {}
            }
        }
        Ok(())
    }

    fn handle_closed(&mut self, error: Option<String>) {
        if self.reconnect().is_err() {
            let why = error.unwrap_or_else(|| "it has ended".into());
            self.lost = Some(Error::new(format_args!("the driver lost its ApplicationMaster: {why}")));
        }
    }

    /// The host waits for a master, the same or the next, and refuses once it has given up.
    fn reconnect(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.has_heard) {
            sys::wait(Some(RETRY)).map_err(Error::host)?;
        }
        self.master = sys::connect(Address::Master).map_err(Error::host)?;
        self.send(&FromDriver::Start)?;
        self.send(&FromDriver::Back)?;
        if self.stays {
            self.stay()?;
        }
        self.define(&Vec::from_iter(self.defined.values().cloned()))?;
        for (stage, checksums) in &self.delivered {
            self.send(&FromDriver::Delivered(*stage, checksums.clone()))?;
        }
        let mut unfinished = Vec::new();
        for inbox in self.jobs.values_mut().filter(|inbox| inbox.end.is_none()) {
            free(std::mem::take(&mut inbox.results).into_values());
            // It may have been published, and only the news of that lost.
            if inbox.plan.output.as_ref().is_some_and(|output| !is_among(output, &self.published)) {
                inbox.plan.output = inbox.plan.output.take().map(redo);
            }
            match inbox.cancelled {
                true => inbox.end = Some(Err("it was cancelled".into())),
                false => unfinished.push(FromDriver::Submit(inbox.plan.clone())),
            }
        }
        unfinished.iter().try_for_each(|job| self.send(job))
    }

    fn file(&mut self, message: ToDriver, accounts: &mut impl Accounts) {
        match message {
            ToDriver::Ready => self.ready = true,
            ToDriver::Delivered(stage, checksums) if self.defined.contains_key(&stage) => {
                self.delivered.insert(stage, checksums);
            }
            ToDriver::Delivered(..) => {}
            ToDriver::Void(tasks) => accounts.void(&tasks),
            ToDriver::Updates(updates) => updates.into_iter().for_each(|(task, it)| accounts.enter(task, it)),
            ToDriver::Results { job, results, end } => {
                if let Some(inbox) = self.jobs.get_mut(&job) {
                    let results = results.into_iter();
                    free(results.filter_map(|(partition, records)| inbox.results.insert(partition, records)));
                    let saved = inbox.plan.output.as_ref().filter(|_| matches!(end, Some(Ok(()))));
                    self.published.extend(saved.and_then(folder_of).cloned());
                    inbox.end = end;
                }
            }
        }
    }
}

fn folder_of(output: &Operation) -> Option<&String> {
    match output {
        Operation::CreateOutput { path }
        | Operation::RedoOutput { path }
        | Operation::ReplaceOutput { path, .. } => Some(path),
        _ => None,
    }
}

fn is_among(output: &Operation, folders: &BTreeSet<String>) -> bool {
    folder_of(output).is_some_and(|folder| folders.contains(folder))
}

/// Lets an output replace what this application has already published there.
pub fn redo(operation: Operation) -> Operation {
    match operation {
        Operation::CreateOutput { path } => Operation::RedoOutput { path },
        other => other,
    }
}

pub fn free(results: impl IntoIterator<Item = Records>) {
    let blocks = Vec::from_iter(results.into_iter().filter_map(|records| Some(records.block?.id)));
    if !blocks.is_empty() {
        // They go with the application at the latest.
        let _ = sys::drop_blocks(blocks);
    }
}
