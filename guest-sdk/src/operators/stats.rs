//! Sums and statistics of numbers.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::{Number, Rdd};

/// What one pass over some numbers tells. See [`Rdd::stats`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stats {
    count: u64,
    mean: f64,
    /// The sum of squared distances from the mean.
    squares: f64,
    min: f64,
    max: f64,
}

impl Stats {
    const EMPTY: Self =
        Self { count: 0, mean: 0.0, squares: 0.0, min: f64::INFINITY, max: f64::NEG_INFINITY };

    /// Chan's update, which stays accurate when the mean is far from 0.
    #[inline]
    fn merge(self, other: Self) -> Self {
        if self.count == 0 || other.count == 0 {
            return if self.count == 0 { other } else { self };
        }
        let (count, gap) = (self.count + other.count, other.mean - self.mean);
        let shift = gap * other.count as f64 / count as f64;
        let squares = self.squares + other.squares + gap * shift * self.count as f64;
        // As in Spark, and unlike `f64::min`, a NaN is not passed over.
        let (min, max) = match self.min.is_nan() || other.min.is_nan() {
            true => (f64::NAN, f64::NAN),
            false => (self.min.min(other.min), self.max.max(other.max)),
        };
        Self { count, mean: self.mean + shift, squares, min, max }
    }

    /// How many numbers there were.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The mean times the count. [`Rdd::sum`] is exact for integers.
    pub fn sum(&self) -> f64 {
        self.mean * self.count as f64
    }

    /// 0 for no numbers.
    pub fn mean(&self) -> f64 {
        self.mean
    }

    /// Infinity for no numbers.
    pub fn min(&self) -> f64 {
        self.min
    }

    /// Minus infinity for no numbers.
    pub fn max(&self) -> f64 {
        self.max
    }

    /// Of the population. NaN for no numbers.
    pub fn variance(&self) -> f64 {
        self.squares / self.count as f64
    }

    /// The root of the [`variance`](Self::variance).
    pub fn stdev(&self) -> f64 {
        self.variance().sqrt()
    }

    /// With one less than the count as divisor. NaN for fewer than two numbers.
    pub fn sample_variance(&self) -> f64 {
        self.squares / self.count.saturating_sub(1) as f64
    }

    /// The root of the [`sample_variance`](Self::sample_variance).
    pub fn sample_stdev(&self) -> f64 {
        self.sample_variance().sqrt()
    }
}

impl<T: Number> Rdd<'_, T> {
    /// The sum, in the items' own type. It is 0 for none, and an overflow is an error.
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// assert_eq!(sc.range(0..5, 2).sum()?, 10);
    /// assert!(sc.parallelize(vec![200_u8, 100], 2).sum().is_err());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn sum(&self) -> Result<T> {
        let sums = self.run("sum", |mut items| [items.try_fold(T::default(), T::plus)])?;
        let sum = sums.into_iter().try_fold(T::default(), |all, sum| all.plus(sum?));
        let (site, name) = (std::panic::Location::caller(), std::any::type_name::<T>());
        sum.ok_or_else(|| {
            Error::new(format_args!("the sum at {site} does not fit in {name}; map to a wider type first"))
        })
    }

    /// The count, mean, spread and extremes, in one pass.
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// let stats = sc.parallelize(vec![1, 2, 6], 2).stats()?;
    /// assert_eq!((stats.count(), stats.mean(), stats.max()), (3, 3.0, 6.0));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn stats(&self) -> Result<Stats> {
        let one = |number: f64| Stats { count: 1, mean: number, squares: 0.0, min: number, max: number };
        let parts = self.run("stats", |items| items.map(|item| one(item.to_f64())).reduce(Stats::merge))?;
        Ok(parts.into_iter().fold(Stats::EMPTY, Stats::merge))
    }

    /// See [`Stats::mean`].
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// assert_eq!(sc.range(1..5, 2).mean()?, 2.5);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn mean(&self) -> Result<f64> {
        Ok(self.stats()?.mean())
    }

    /// See [`Stats::variance`].
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// assert_eq!(sc.range(1..5, 2).variance()?, 1.25);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn variance(&self) -> Result<f64> {
        Ok(self.stats()?.variance())
    }

    /// See [`Stats::stdev`].
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// assert_eq!(sc.parallelize(vec![1.0, 5.0], 2).stdev()?, 2.0);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn stdev(&self) -> Result<f64> {
        Ok(self.stats()?.stdev())
    }

    /// See [`Stats::sample_variance`].
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// assert_eq!(sc.parallelize(vec![1.0, 5.0], 2).sample_variance()?, 8.0);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn sample_variance(&self) -> Result<f64> {
        Ok(self.stats()?.sample_variance())
    }

    /// See [`Stats::sample_stdev`].
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// assert_eq!(sc.parallelize(vec![1, 3, 5], 2).sample_stdev()?, 2.0);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn sample_stdev(&self) -> Result<f64> {
        Ok(self.stats()?.sample_stdev())
    }
}
