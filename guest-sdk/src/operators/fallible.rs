//! Operators whose closure may fail the job with an error of its own.

use std::fmt::Display;
use std::panic::Location;

use crate::error::Result;
use crate::messages::TaskFailure;
use crate::{Items, Rdd, task};

/// The operator and source location to name when a closure returns an error. The task is retried as after a panic,
/// since the cause may be temporary.
#[derive(Clone, Copy)]
struct CallSite(&'static str, &'static Location<'static>);

impl CallSite {
    #[track_caller]
    fn new(operator: &'static str) -> Self {
        Self(operator, Location::caller())
    }

    #[inline]
    fn unwrap_or_fail<T>(self, result: Result<T, impl Display>) -> T {
        let Self(operator, site) = self;
        // `{error:#}` makes `anyhow` show the chain of causes.
        result.unwrap_or_else(|error| {
            task::fail(TaskFailure::Error(format!(
                "{operator} at {}:{}: {error:#}{}",
                site.file(),
                site.line(),
                task::origin::explain()
            )))
        })
    }
}

impl<'a, T: 'a> Rdd<'a, T> {
    /// Like [`map`](Self::map), but an error fails the job with its own text.
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// let numbers = sc.parallelize(vec!["1", "x"], 1).try_map(str::parse::<u8>);
    /// assert!(numbers.collect().unwrap_err().to_string().contains("invalid digit"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn try_map<U: 'a, E: Display>(&self, f: impl Fn(T) -> Result<U, E> + Send + Sync + 'a) -> Rdd<'a, U> {
        let call_site = CallSite::new("try_map");
        self.map(move |item| call_site.unwrap_or_fail(f(item)))
    }

    /// Like [`flat_map`](Self::flat_map), but an error fails the job with its own text.
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// let runs = sc.parallelize(vec!["2", "1"], 1).try_flat_map(|text| text.parse::<u8>().map(|n| 0..n));
    /// assert_eq!(runs.collect()?, [0, 1, 0]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn try_flat_map<I: IntoIterator + 'a, E: Display>(
        &self,
        f: impl Fn(T) -> Result<I, E> + Send + Sync + 'a,
    ) -> Rdd<'a, I::Item> {
        let call_site = CallSite::new("try_flat_map");
        self.flat_map(move |item| call_site.unwrap_or_fail(f(item)))
    }

    /// Like [`filter`](Self::filter), but an error fails the job with its own text.
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// let large = sc.parallelize(vec!["1", "20"], 1).try_filter(|text| text.parse::<u8>().map(|n| n > 9));
    /// assert_eq!(large.count()?, 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn try_filter<E: Display>(&self, passes: impl Fn(&T) -> Result<bool, E> + Send + Sync + 'a) -> Self {
        let call_site = CallSite::new("try_filter");
        self.filter(move |item| call_site.unwrap_or_fail(passes(item)))
    }

    /// Like [`map_partitions`](Self::map_partitions), but an error fails the job with its own text.
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// let firsts = sc.range(0..1, 2).try_map_partitions(|mut items| items.next().map(|n| [n]).ok_or("no items"));
    /// assert!(firsts.count().unwrap_err().to_string().ends_with("no items"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn try_map_partitions<I: IntoIterator + 'a, E: Display>(
        &self,
        f: impl Fn(Items<'a, T>) -> Result<I, E> + Send + Sync + 'a,
    ) -> Rdd<'a, I::Item> {
        let call_site = CallSite::new("try_map_partitions");
        self.map_partitions(move |items| call_site.unwrap_or_fail(f(items)))
    }

    /// Like [`for_each`](Self::for_each), but an error fails the job with its own text.
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// let checked = sc.range(0..9, 2).try_for_each(|n| if n < 8 { Ok(()) } else { Err("too large") });
    /// assert!(checked.unwrap_err().to_string().ends_with("too large"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn try_for_each<E: Display>(&self, f: impl Fn(T) -> Result<(), E> + Sync) -> Result<()> {
        let call_site = CallSite::new("try_for_each");
        self.for_each(|item| call_site.unwrap_or_fail(f(item)))
    }
}
