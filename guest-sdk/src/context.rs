//! Where a job starts: its settings, and the RDDs that are made from the driver's own values.

use std::ops::{Deref, Range};
use std::sync::Arc;

use nmhost_protocol::settings;

use crate::error::Result;
use crate::rdd::{Items, NO_PARTITIONS, slice_range};
use crate::{Accumulator, Data, Rdd, driver};

/// A job's link to its cluster.
///
/// All the contexts of one program share its executors, which stay until the program ends.
#[derive(Clone, Debug)]
pub struct SparkContext {
    settings: Arc<settings::Settings>,
    application: Arc<str>,
    parallelism: u32,
    task_memory: u64,
}

impl SparkContext {
    /// Asks for executors, and returns when there is one to run tasks.
    pub fn new() -> Result<Self> {
        driver::connect()?;
        driver::with(|driver| {
            Ok(Self {
                settings: Arc::new(driver.instance_info.settings.clone()),
                application: driver.instance_info.attempt.application.to_string().into(),
                parallelism: driver.defaults.parallelism.unwrap_or(driver.defaults.cores.max(2)),
                task_memory: driver.defaults.task_memory,
            })
        })
    }

    /// In a native build, replaces this thread's in-process cluster with one that has these settings.
    ///
    /// ```
    /// let sc = nmhost_sdk::SparkContext::in_process([("spark.executor.instances", "3")])?;
    /// assert_eq!(sc.default_parallelism(), 3);
    /// # Ok::<(), nmhost_sdk::Error>(())
    /// ```
    #[cfg(not(target_family = "wasm"))]
    pub fn in_process<'s>(settings: impl IntoIterator<Item = (&'s str, &'s str)>) -> Result<Self> {
        let settings = settings.into_iter().map(|(key, value)| (key.into(), value.into()));
        driver::start_in_process(settings::Settings(settings.collect()))?;
        Self::new()
    }

    /// What `--class` was given. It needs no context, so a module of several jobs can choose one first.
    /// A framework's master and containers have it too. A task has not, and uses what the driver found.
    pub fn class() -> Option<String> {
        crate::sys::describe().ok()?.settings.get(settings::CLASS).map(String::from)
    }

    /// A setting, as `--conf` or another option gave it.
    pub fn conf(&self, key: &str) -> Option<&str> {
        self.settings.get(key)
    }

    /// Such as `application_1700000000000_0001`.
    pub fn application_id(&self) -> &str {
        &self.application
    }

    /// `spark.default.parallelism`, or else the cores that were asked for, and at least 2.
    pub fn default_parallelism(&self) -> usize {
        self.parallelism as usize
    }

    pub(crate) fn settings(&self) -> &settings::Settings {
        &self.settings
    }

    pub(crate) fn task_memory(&self) -> u64 {
        self.task_memory
    }

    /// Cuts `items` into runs of nearly equal length.
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// let numbers = sc.parallelize(vec![1, 2, 3, 4, 5], 2);
    /// assert_eq!(numbers.glom().collect()?, [vec![1, 2], vec![3, 4, 5]]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn parallelize<'a, T: Clone + Send + Sync + 'a>(
        &self,
        items: Vec<T>,
        partitions: usize,
    ) -> Rdd<'a, T> {
        let items = Arc::new(items);
        indexed("parallelize", items.len() as u64, partitions, move |index| items[index as usize].clone())
    }

    /// The numbers of a range, which take no memory in the driver.
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// assert_eq!(sc.range(1..4, 2).collect()?, [1, 2, 3]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn range(&self, range: Range<i64>, partitions: usize) -> Rdd<'static, i64> {
        self.range_by(range.start, range.end, 1, partitions)
    }

    /// The numbers from `start`, in steps, that come before `end`.
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// assert_eq!(sc.range_by(10, 0, -4, 2).collect()?, [10, 6, 2]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn range_by(&self, start: i64, end: i64, step: i64, partitions: usize) -> Rdd<'static, i64> {
        if step == 0 {
            return Rdd::failing("range", &[], "the step cannot be 0");
        }
        let reaches = (start < end) == (step > 0);
        let len = if reaches { start.abs_diff(end).div_ceil(step.unsigned_abs()) } else { 0 };
        indexed("range", len, partitions, move |index| start.wrapping_add(step.wrapping_mul(index as i64)))
    }

    /// An RDD with no partitions.
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// assert_eq!(sc.empty_rdd::<u8>().count()?, 0);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn empty_rdd<'a, T: 'a>(&self) -> Rdd<'a, T> {
        self.union(&[])
    }

    /// Wraps a value so that `move` closures can share it. Whatever a closure uses reaches each node only
    /// once anyway, so a plain reference does as well.
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// let names = sc.broadcast(vec!["zero", "one"]);
    /// let lengths = sc.range(0..2, 2).map(move |n| names[n as usize].len());
    /// assert_eq!(lengths.collect()?, [4, 3]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn broadcast<T: Send + Sync>(&self, value: T) -> Broadcast<T> {
        Broadcast(Arc::new(value))
    }

    /// Makes an [`Accumulator`]. `merge` must be associative.
    pub fn accumulator<T: Data + Clone>(&self, initial: T, merge: fn(T, T) -> T) -> Accumulator<T> {
        Accumulator::new(initial, merge)
    }
}

#[track_caller]
fn indexed<'a, T: 'a>(
    operator: &'static str,
    len: u64,
    partitions: usize,
    item: impl Fn(u64) -> T + Send + Sync + 'a,
) -> Rdd<'a, T> {
    if partitions == 0 {
        return Rdd::failing(operator, &[], NO_PARTITIONS);
    }
    let item = Arc::new(item);
    Rdd::new(operator, partitions as u64, Vec::new(), move |partition| {
        let item = item.clone();
        Items::new(slice_range(len, partition, partitions as u32).map(move |index| item(index)))
    })
}

/// A read-only value that is cheap to clone. See [`SparkContext::broadcast`].
#[derive(Debug)]
pub struct Broadcast<T>(Arc<T>);

impl<T> Broadcast<T> {
    /// The same as dereferencing.
    pub fn value(&self) -> &T {
        &self.0
    }
}

impl<T> Clone for Broadcast<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Broadcast<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}
