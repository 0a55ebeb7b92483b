//! One action, from its snapshot to its result.

mod plan;
pub mod registry;
mod result_budget;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use nmhost_master::connection::{SubmittedJob, free_results};
use nmhost_protocol::abi::{ErrorKind, Operation};

use self::plan::{Plan, plan};
use self::registry::Snapshot;
use self::result_budget::ResultBudget;
use crate::blocks::{FRAME_HEADER, FrameReader};
use crate::driver::with;
use crate::error::{Error, Result};
use crate::messages::{JobPlan, Records};
use crate::rdd::RddNode;
use crate::sys::GuestHost;
use crate::{Data, codec};

/// How often a partition is computed again because its result was lost on the way to the driver.
const MAX_REFETCHES: u32 = 3;

pub struct Action<'a> {
    /// A new node, whose id names the job.
    pub last: Arc<RddNode<'a>>,
    pub partitions: Range<u32>,
    pub output: Option<Operation>,
    /// See [`JobPlan::save_ordinal`].
    pub save_ordinal: Option<u32>,
    pub max_result_bytes: u64,
    /// See [`JobPlan::only_prepares`].
    pub only_prepares: bool,
}

/// A job that was submitted to the master. Dropping it cancels it. It must not be leaked: see [`Snapshot`].
pub struct RunningJob<'a> {
    snapshot: Snapshot<'a>,
}

/// What a job's tasks returned, by partition. Dropping it frees their blocks.
pub struct Results(pub BTreeMap<u32, Records>);

impl Drop for Results {
    fn drop(&mut self) {
        free_results(&GuestHost, std::mem::take(&mut self.0).into_values());
    }
}

fn failed(last: &RddNode, why: impl std::fmt::Display) -> Error {
    Error::new(format_args!("{} failed: {why}", last.name()))
}

impl<'a> Action<'a> {
    pub fn new(last: Arc<RddNode<'a>>, partitions: Range<u32>) -> Self {
        Self {
            last,
            partitions,
            output: None,
            save_ordinal: None,
            max_result_bytes: u64::MAX,
            only_prepares: false,
        }
    }

    pub fn max_result_bytes() -> u64 {
        with(|driver| Ok(driver.defaults.max_result_bytes)).unwrap_or(u64::MAX)
    }

    pub fn submit(self) -> Result<RunningJob<'a>> {
        let last = self.last.clone();
        self.try_submit().map_err(|why| failed(&last, why))
    }

    fn try_submit(self) -> Result<RunningJob<'a>> {
        let Self { last, partitions, output, save_ordinal, max_result_bytes, only_prepares } = self;
        last.error.clone().map_or(Ok(()), Err)?;
        let Plan { last: stage, earlier, stages } =
            with(|driver| plan(&last, partitions.clone(), &driver.connection.defined).map_err(Error::new))?;
        let snapshot = Snapshot::take(last.id, stages)?;
        with(|driver| {
            let output = output.map(|operation| driver.allow_for_earlier_run(operation));
            let (snapshot, snapshot_size) = (snapshot.id, snapshot.size);
            let plan = JobPlan {
                stage,
                partitions,
                snapshot,
                snapshot_size,
                output,
                save_ordinal,
                max_result_bytes,
                only_prepares,
            };
            driver.connection.submit(plan, earlier).map_err(Error::host)
        })?;
        Ok(RunningJob { snapshot })
    }
}

impl RunningJob<'_> {
    pub fn is_finished(&self) -> bool {
        let job = self.snapshot.last_stage().id;
        let running = with(|driver| {
            driver.poll(Some(Duration::ZERO))?;
            Ok(driver.connection.is_running(job))
        });
        !running.unwrap_or(false)
    }

    /// Gives the records of all the partitions, in order.
    pub fn wait<T: Data>(self) -> Result<Vec<T>> {
        let last = self.snapshot.last_stage().clone();
        let mut results = self.finish()?;
        drop(self);
        let count = results.0.values().map(|records| records.count).sum::<u64>();
        let budget = ResultBudget::new(
            with(|driver| Ok(driver.instance_info.resources.memory))?,
            count,
            size_of::<T>(),
        );
        budget.check_items(results.0.values().map(Records::bytes).sum()).map_err(|why| failed(&last, why))?;
        let mut all = Vec::with_capacity(count as usize);
        for (&partition, records) in &mut results.0 {
            let start = all.len();
            for refetches in 0.. {
                match fetch_records(records, &mut all, &budget) {
                    Ok(()) => break,
                    Err(FetchError::Lost(_)) if refetches < MAX_REFETCHES => all.truncate(start),
                    Err(FetchError::Lost(why) | FetchError::Other(why)) => return Err(failed(&last, why)),
                }
                compute_again(&last, partition, records)?;
            }
        }
        Ok(all)
    }

    /// Gives the frames of all the partitions to `take`, in order, until it returns false.
    pub fn stream(self, take: &mut dyn FnMut(&[u8]) -> bool) -> Result<bool> {
        let last = self.snapshot.last_stage().clone();
        let mut results = self.finish()?;
        drop(self);
        for (&partition, records) in &mut results.0 {
            let mut taken = 0;
            for refetches in 0.. {
                let mut seen = 0;
                let fetched = fetch_frames(records, |frame| {
                    seen += 1;
                    let is_repeated = seen <= taken;
                    taken = taken.max(seen);
                    Ok(is_repeated || take(frame))
                });
                match fetched {
                    Ok(true) => break,
                    Ok(false) => return Ok(false),
                    Err(FetchError::Lost(_)) if refetches < MAX_REFETCHES => {}
                    Err(FetchError::Lost(why) | FetchError::Other(why)) => return Err(failed(&last, why)),
                }
                let checksum = |records: &Records| records.block.as_ref().map(|block| block.checksum);
                let before = checksum(records);
                compute_again(&last, partition, records)?;
                if taken > 0 && checksum(records) != before {
                    let why = "part of its result was lost after some rows were given, and came out differently \
                               when computed again; run it again";
                    return Err(failed(&last, why));
                }
            }
        }
        Ok(true)
    }

    /// Leaves the records where the tasks put them.
    pub fn finish(&self) -> Result<Results> {
        let last = self.snapshot.last_stage();
        let submitted = with(|driver| {
            let mut is_cancelled = false;
            while driver.connection.is_running(last.id) {
                if !is_cancelled && !driver.connection.session_events.is_empty() {
                    is_cancelled = driver.connection.cancel(last.id).map_err(Error::host)?;
                }
                driver.poll(None)?;
            }
            driver.connection.jobs.remove(&last.id).ok_or_else(|| Error::new("its cluster has ended"))
        });
        let SubmittedJob { results, end, .. } = submitted.map_err(|why| failed(last, why))?;
        let results = Results(results);
        end.transpose().map_err(|why| failed(last, why))?;
        Ok(results)
    }
}

impl Drop for RunningJob<'_> {
    fn drop(&mut self) {
        let job = self.snapshot.last_stage().id;
        if let Ok(true) = with(|driver| driver.connection.cancel(job).map_err(Error::host)) {
            let _ = self.finish();
        }
    }
}

enum FetchError {
    Lost(String),
    Other(String),
}

/// Replaces the lost records of one partition.
fn compute_again(last: &RddNode, partition: u32, records: &mut Records) -> Result<()> {
    let again = Action::new(last.again(), partition..partition + 1).submit()?.finish()?.0.remove(&partition);
    free_results(&GuestHost, again.map(|again| std::mem::replace(records, again)));
    Ok(())
}

fn fetch_records<T: Data>(
    records: &Records,
    into: &mut Vec<T>,
    budget: &ResultBudget,
) -> Result<(), FetchError> {
    let decode = |mut bytes: &[u8]| {
        budget.check(into.len(), bytes.len()).map_err(FetchError::Other)?;
        let decoded = codec::decode_many(&mut bytes, into, usize::MAX, usize::MAX);
        decoded.map(|()| true).map_err(|error| FetchError::Other(error.to_string()))
    };
    fetch_frames(records, decode).map(drop)
}

/// Gives each frame to `take` until it returns false, and returns whether it took all.
fn fetch_frames(
    records: &Records,
    mut take: impl FnMut(&[u8]) -> Result<bool, FetchError>,
) -> Result<bool, FetchError> {
    let Some(block) = &records.block else {
        return records.inline.get(FRAME_HEADER..).map_or(Ok(true), take);
    };
    let fetch_error = |error: nmhost_protocol::abi::HostError| match error.kind {
        ErrorKind::BlockLost | ErrorKind::NodeLost => FetchError::Lost(error.message),
        _ => FetchError::Other(error.message),
    };
    let mut frames = FrameReader::open(vec![block.id.clone()], 0).map_err(fetch_error)?;
    while frames.advance().map_err(fetch_error)?.is_some() {
        if !take(frames.records())? {
            return Ok(false);
        }
    }
    Ok(true)
}
