//! The driver's state, and its connection to the master. `rdd::job` plans and submits actions through it.

mod defaults;

use std::cell::RefCell;
use std::time::Duration;

use nmhost_master::connection::{MasterConnection, redo};
use nmhost_protocol::abi::{InstanceInfo, Operation, SnapshotId};

use self::defaults::Defaults;
use crate::accumulator::DriverAccumulators;
use crate::error::{Error, Result};
use crate::messages::RddId;
use crate::sys::GuestHost;
use crate::{sys, task};

thread_local! {
    /// A guest has one driver, which all its contexts share. Natively each thread may have its own.
    static DRIVER: RefCell<Option<Driver>> = const { RefCell::new(None) };
}

pub struct Driver {
    pub connection: MasterConnection<GuestHost>,
    pub instance_info: InstanceInfo,
    pub defaults: Defaults,
    pub checkpoint_dir: Option<std::path::PathBuf>,
    pub accumulators: DriverAccumulators,
    #[cfg(not(target_family = "wasm"))]
    _cluster: sys::native::Guard,
}

/// Connects to the master unless that was done before, and waits for executors.
pub fn connect() -> Result<()> {
    refuse_in_task()?;
    if DRIVER.with_borrow(Option::is_none) {
        #[cfg(target_family = "wasm")]
        DRIVER.set(Some(Driver::start()?));
        #[cfg(not(target_family = "wasm"))]
        start_in_process(Default::default())?;
    }
    with(|driver| {
        while !driver.connection.ready {
            driver.poll(None)?;
        }
        Ok(())
    })
}

/// Replaces this thread's cluster.
#[cfg(not(target_family = "wasm"))]
pub fn start_in_process(settings: nmhost_protocol::settings::Settings) -> Result<()> {
    refuse_in_task()?;
    drop(DRIVER.take());
    let entries = sys::native::Entries {
        master: crate::master::run,
        executor: crate::executor::run,
        task: crate::executor::run_task,
    };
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

/// An instance that is no driver would wait for ever for a master's answer. The host lets only a driver drop a
/// snapshot, even one that does not exist, so that call is the test.
fn refuse_unless_driver() -> Result<()> {
    sys::drop_snapshot(SnapshotId(u64::MAX)).map_err(|_| {
        Error::new(
            "a SparkContext needs a driver, which nmhost shell and --framework do not start; run this module with \
             plain nmhost submit",
        )
    })
}

/// `action` must not run the user's code, or drop an RDD.
pub fn with<R>(action: impl FnOnce(&mut Driver) -> Result<R>) -> Result<R> {
    refuse_in_task()?;
    let result = DRIVER.try_with(|driver| driver.borrow_mut().as_mut().map(action));
    result.ok().flatten().unwrap_or_else(|| Err(Error::new("this thread has no SparkContext")))
}

/// Frees the blocks of stages whose RDDs are gone.
pub fn forget(stages: Vec<RddId>) {
    let _ = with(|driver| driver.connection.forget(stages).map_err(Error::host));
}

pub fn unpersist(stage: RddId) {
    let _ = with(|driver| driver.connection.unpersist(stage).map_err(Error::host));
}

/// Keeps the application's nodes from being drained, for blocks that cannot be computed again.
pub fn pin_nodes() -> Result<()> {
    with(|driver| driver.connection.pin_nodes().map_err(Error::host))
}

impl Driver {
    fn start(#[cfg(not(target_family = "wasm"))] _cluster: sys::native::Guard) -> Result<Self> {
        crate::fork::report_panics(crate::task::origin::explain);
        refuse_unless_driver()?;
        task::rngs::secret();
        task::hash_keys::locate();
        let instance_info = sys::describe().map_err(Error::host)?;
        Ok(Self {
            defaults: Defaults::read(&instance_info).map_err(Error::new)?,
            connection: MasterConnection::open(GuestHost).map_err(Error::host)?,
            checkpoint_dir: None,
            instance_info,
            accumulators: DriverAccumulators::default(),
            #[cfg(not(target_family = "wasm"))]
            _cluster,
        })
    }

    pub fn poll(&mut self, timeout: Option<Duration>) -> Result<()> {
        self.connection.poll(timeout, &mut self.accumulators).map_err(Error::host)
    }

    /// When `main` runs again, its first save to a folder may replace what its earlier run put there.
    pub fn allow_for_earlier_run(&self, operation: Operation) -> Operation {
        if self.runs_again() && !self.connection.has_published(&operation) {
            redo(operation)
        } else {
            operation
        }
    }

    /// Whether an earlier attempt of the application may have run `main` too.
    pub fn runs_again(&self) -> bool {
        self.instance_info.container.is_some() && self.instance_info.attempt.number > 1
    }
}
