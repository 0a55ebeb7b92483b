//! The driver's link to its master. Actions are planned, sent and awaited here.

mod defaults;
mod job;
mod plan;
pub mod registry;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use nmhost_protocol::abi::{Address, Event, Handle, Surroundings};
use nmhost_protocol::wire;

use self::defaults::Defaults;
pub use self::job::{Action, Results, Running};
use crate::accumulator::Ledger;
use crate::error::{Error, Result};
use crate::messages::{FromDriver, RddId, Records, ToDriver};
use crate::{sys, task};

thread_local! {
    /// A guest has one driver, which all its contexts share. Natively each thread may have its own.
    static DRIVER: RefCell<Option<Driver>> = const { RefCell::new(None) };
}

pub struct Driver {
    master: Handle,
    pub surroundings: Surroundings,
    pub defaults: Defaults,
    pub checkpoint_dir: Option<std::path::PathBuf>,
    ready: bool,
    /// Why the master cannot be reached, once it cannot.
    lost: Option<Error>,
    /// The stages that the master knows.
    defined: BTreeSet<RddId>,
    jobs: BTreeMap<RddId, Inbox>,
    pub ledger: Ledger,
    #[cfg(not(target_family = "wasm"))]
    _cluster: sys::native::Guard,
}

#[derive(Default)]
struct Inbox {
    results: BTreeMap<u32, Records>,
    end: Option<Result<(), String>>,
}

/// Wakes the master unless that was done before, and waits for executors.
pub fn connect() -> Result<()> {
    refuse_in_task()?;
    if DRIVER.with_borrow(Option::is_none) {
        #[cfg(target_family = "wasm")]
        DRIVER.set(Some(Driver::start()?));
        #[cfg(not(target_family = "wasm"))]
        start_in_process(Default::default())?;
    }
    with(|driver| {
        while !driver.ready {
            driver.listen(None)?;
        }
        Ok(())
    })
}

/// Replaces this thread's cluster.
#[cfg(not(target_family = "wasm"))]
pub fn start_in_process(settings: nmhost_protocol::settings::Settings) -> Result<()> {
    refuse_in_task()?;
    drop(DRIVER.take());
    let entries =
        sys::native::Entries { master: crate::master::run, executor: crate::executor::run, task: task::run };
    DRIVER.set(Some(Driver::start(sys::native::start(entries, settings))?));
    Ok(())
}

fn refuse_in_task() -> Result<()> {
    if task::is_running() {
        return Err(Error::new(
            "only the driver can make contexts, run actions and read accumulators, and this is a task; \
             collect the inner RDD first and use the result, or join the two",
        ));
    }
    Ok(())
}

/// `action` must not run the user's code, or drop an RDD.
pub fn with<R>(action: impl FnOnce(&mut Driver) -> Result<R>) -> Result<R> {
    refuse_in_task()?;
    let result = DRIVER.try_with(|driver| driver.borrow_mut().as_mut().map(action));
    result.ok().flatten().unwrap_or_else(|| Err(Error::new("this thread has no SparkContext")))
}

/// Frees the blocks of stages whose RDDs are gone.
pub fn forget(mut stages: Vec<RddId>) {
    let _ = with(|driver| {
        stages.retain(|stage| driver.defined.remove(stage));
        stages.chunks(1 << 16).try_for_each(|stages| driver.send(&FromDriver::Forget(stages.into())))
    });
}

pub fn unpersist(stage: RddId) {
    let _ = with(|driver| driver.send(&FromDriver::Unpersist(stage)));
}

impl Driver {
    fn start(#[cfg(not(target_family = "wasm"))] _cluster: sys::native::Guard) -> Result<Self> {
        crate::fork::report_panics();
        task::draws::secret();
        let surroundings = sys::describe().map_err(Error::host)?;
        let driver = Self {
            defaults: Defaults::read(&surroundings).map_err(Error::new)?,
            master: sys::connect(Address::Master).map_err(Error::host)?,
            checkpoint_dir: None,
            surroundings,
            ready: false,
            lost: None,
            defined: BTreeSet::new(),
            jobs: BTreeMap::new(),
            ledger: Ledger::default(),
            #[cfg(not(target_family = "wasm"))]
            _cluster,
        };
        driver.send(&FromDriver::Start)?;
        Ok(driver)
    }

    fn send(&self, message: &FromDriver) -> Result<()> {
        self.lost.clone().map_or(Ok(()), Err)?;
        sys::send(self.master, message).map_err(Error::host)
    }

    /// Waits for the master's next news, and files it.
    fn listen(&mut self, timeout: Option<Duration>) -> Result<()> {
        self.lost.clone().map_or(Ok(()), Err)?;
        for event in sys::wait(timeout).map_err(Error::host)? {
            match event {
                Event::Message { channel, message } if channel == self.master => {
                    self.file(wire::decode(&message).map_err(Error::new)?);
                }
                Event::Closed { channel, error } if channel == self.master => {
                    let why = error.unwrap_or_else(|| "it has ended".into());
                    self.lost =
                        Some(Error::new(format_args!("the driver lost its ApplicationMaster: {why}")));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn file(&mut self, message: ToDriver) {
        let ToDriver::News { job, news, end } = message else { return self.ready = true };
        news.updates.into_iter().for_each(|update| self.ledger.enter(update));
        if let Some(inbox) = self.jobs.get_mut(&job) {
            free(
                news.results
                    .into_iter()
                    .filter_map(|(partition, records)| inbox.results.insert(partition, records)),
            );
            inbox.end = end;
        }
    }
}

fn free(results: impl IntoIterator<Item = Records>) {
    let blocks = Vec::from_iter(results.into_iter().filter_map(|records| Some(records.block?.id)));
    if !blocks.is_empty() {
        // They go with the application at the latest.
        let _ = sys::drop_blocks(blocks);
    }
}
