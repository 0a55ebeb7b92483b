//! Leaves out the partitions that a job does not want, before anything in them is listed.

use std::collections::BTreeSet;

use super::{Query, Result, invalid};
use crate::table::{MAX_PARTITION_KEYS, PartitionColumn, PartitionKey, partition_columns};

pub struct Pruner<'q>(Vec<(&'q PartitionKey, BTreeSet<Option<String>>)>);

/// The filters whose column a path has had no folder for yet, one bit for each.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pending(u64);

impl Pending {
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}

impl<'q> Pruner<'q> {
    pub fn new(query: &'q Query) -> Result<Self> {
        if query.partitions.len() > MAX_PARTITION_KEYS {
            return Err(invalid(format!("partitions may be chosen by {MAX_PARTITION_KEYS} columns at most")));
        }
        let filters = query.partitions.iter().map(|filter| {
            (&filter.key, filter.values.iter().map(|value| filter.key.normalize(value.clone())).collect())
        });
        Ok(Self(filters.collect()))
    }

    /// What the folders in a file's path leave pending, or `None` if they rule it out.
    pub fn above(&self, file: &str) -> Option<Pending> {
        partition_columns(file)
            .iter()
            .try_fold(Pending((1 << self.0.len()) - 1), |left, it| self.apply(left, it))
    }

    /// What is pending in a subfolder, or `None` if its name rules it out.
    pub fn step(&self, pending: Pending, name: &str) -> Option<Pending> {
        let column = (!self.0.is_empty()).then(|| PartitionColumn::parse(name)).flatten();
        column.map_or(Some(pending), |column| self.apply(pending, &column))
    }

    fn apply(&self, mut pending: Pending, column: &PartitionColumn) -> Option<Pending> {
        for (bit, (key, values)) in self.0.iter().enumerate() {
            if key.name.eq_ignore_ascii_case(&column.name) {
                values.contains(&key.normalize(column.value.clone())).then_some(())?;
                pending.0 &= !(1 << bit);
            }
        }
        Some(pending)
    }

    /// Refuses a file that has no folder for a filter's column, since its rows could have any value.
    pub fn check_file(&self, pending: Pending, file: &str) -> Result<()> {
        let Some((key, _)) = self.0.get(pending.0.trailing_zeros() as usize) else { return Ok(()) };
        Err(invalid(format!(
            "partitions are chosen by {:?}, but {file} is in no folder for that column; name a column that the table \
             is partitioned by, or filter the rows",
            key.name
        )))
    }
}
