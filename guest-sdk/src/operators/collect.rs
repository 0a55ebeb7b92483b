//! Actions that bring items to the driver.

use std::collections::HashMap;

use itertools::Either;

use crate::error::Result;
use crate::rdd::job::Action;
use crate::{Data, Key, Rdd};

impl<'a, T: Data> Rdd<'a, T> {
    /// All the items, in order. A result too large for the driver, or for `spark.driver.maxResultSize`, is an
    /// error as soon as that is known.
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// assert_eq!(sc.range(0..3, 2).collect()?, [0, 1, 2]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn collect(&self) -> Result<Vec<T>> {
        self.run("collect", |items| items)
    }

    /// Iterates over all the items, with a job for each partition, so that the driver holds one partition at a time.
    /// The iterator ends after an error.
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// let mut sum = 0;
    /// for number in sc.range(0..5, 3).to_local_iterator() {
    ///     sum += number?;
    /// }
    /// assert_eq!(sum, 10);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn to_local_iterator(&self) -> impl Iterator<Item = Result<T>> + use<'a, T> {
        let Action { last, partitions, max_result_bytes, .. } =
            self.gathering("to_local_iterator", Action::max_result_bytes(), |items| items);
        let mut failed = false;
        // With no partitions there is still one job, which reports a missing input.
        let results = (0..partitions.end.max(1)).map_while(move |partition| {
            let partitions = partition..partitions.end.min(partition + 1);
            let action =
                (!failed).then(|| Action { max_result_bytes, ..Action::new(last.again(), partitions) })?;
            let result = action.submit().and_then(|job| job.wait::<T>());
            failed = result.is_err();
            Some(result)
        });
        results.flat_map(|result| match result {
            Ok(items) => Either::Left(items.into_iter().map(Ok)),
            Err(error) => Either::Right([Err(error)].into_iter()),
        })
    }

    /// How often each item occurs.
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// assert_eq!(sc.parallelize(vec!['a', 'b', 'a'], 2).count_by_value()?[&'a'], 2);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn count_by_value(&self) -> Result<HashMap<T, u64>>
    where
        T: Key,
    {
        self.map(|item| (item, ())).count_by_key()
    }
}

impl<'a, K: Key, V: 'a> Rdd<'a, (K, V)> {
    /// The last value of each key.
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// assert_eq!(sc.parallelize(vec![(1, 'a'), (1, 'b')], 2).collect_as_map()?, [(1, 'b')].into());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn collect_as_map(&self) -> Result<HashMap<K, V>>
    where
        V: Data,
    {
        self.run("collect_as_map", |pairs| pairs).map(HashMap::from_iter)
    }

    /// How many pairs each key has.
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// assert_eq!(sc.range(0..5, 2).key_by(|n| n % 2).count_by_key()?, [(0, 3), (1, 2)].into());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn count_by_key(&self) -> Result<HashMap<K, u64>> {
        self.map_values(|_| 1).reduce_by_key_locally(|a, b| a + b)
    }

    /// The result of [`reduce_by_key`](Self::reduce_by_key), as a map.
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// let sums = sc.range(0..5, 2).key_by(|n| n % 2).reduce_by_key_locally(|a, b| a + b)?;
    /// assert_eq!(sums, [(0, 6), (1, 4)].into());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn reduce_by_key_locally(&self, merge: impl Fn(V, V) -> V + Sync) -> Result<HashMap<K, V>>
    where
        V: Data,
    {
        self.reduce_by_key(&merge).collect_as_map()
    }

    /// The values of one key. With a hash or custom partitioner, only its partition is computed.
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// assert_eq!(sc.range(0..5, 2).key_by(|n| n % 2).lookup(&1)?, [1, 3]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn lookup(&self, key: &K) -> Result<Vec<V>>
    where
        K: Sync,
        V: Data,
    {
        let all = 0..self.node.partitions;
        let known = self
            .partitioning
            .as_ref()
            .and_then(|known| known.locate(key))
            .filter(|known| all.contains(known));
        self.run_on("lookup", known.map_or(all, |known| known..known + 1), |pairs| {
            pairs.filter(|(other, _)| other == key).map(|(_, value)| value)
        })
    }
}
