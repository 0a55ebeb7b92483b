//! One save: what it asks of the host, and the action that writes its files.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;
use nmhost_protocol::abi::{Operation, WriteId};
use nmhost_protocol::table::{MAX_PARTITION_KEYS, Schema};

use super::existing::{self, RowCheck, Sample, TableColumns};
use super::part_file::PartOptions;
use super::{Output, PartFile, SaveMode};
use crate::error::{Error, Result};
use crate::files::shape::Shape;
use crate::messages::{StagedFiles, TaskOutput};
use crate::rdd::Dependency;
use crate::rdd::job::Action;
use crate::task::rngs;
use crate::{Items, Rdd, driver};

#[derive(Clone, Copy, PartialEq)]
pub struct FileFormat {
    pub name: &'static str,
    pub extension: &'static str,
}

impl FileFormat {
    pub const TEXT: Self = Self { name: "text", extension: "" };
    pub const CSV: Self = Self { name: nmhost_protocol::table::CSV, extension: ".csv" };
    pub const JSON: Self = Self { name: "JSON Lines", extension: ".json" };
    pub const PARQUET: Self = Self { name: "Parquet", extension: ".parquet" };
    pub const OBJECTS: Self = Self { name: "object files", extension: ".objects" };
    pub const CHECKPOINT: Self = Self { name: "a checkpoint", extension: "" };
}

/// A save whose options and columns have been checked.
pub struct Save {
    pub operator: &'static str,
    path: String,
    mode: SaveMode,
    pub schema: Schema,
    /// What a sample of the table's files holds, if the save changes one in place.
    existing: Option<Sample>,
    pub parts: PartOptions,
    is_logged: bool,
}

impl Save {
    #[track_caller]
    pub fn new(
        operator: &'static str,
        output: &Output,
        format: FileFormat,
        columns: Option<TableColumns>,
    ) -> Result<Self> {
        let Output { ref path, mode, ref partition_by, compression, .. } = *output;
        let path: String =
            path.to_str().ok_or_else(|| Error::new(format_args!("the path {path:?} is not UTF-8")))?.into();
        let refuse = |why: &str| Err(Error::new(format_args!("{operator} cannot save to {path}: {why}")));
        if partition_by.is_empty() && mode == SaveMode::OverwritePartitions {
            return refuse(
                "overwrite_partitions needs partition_by; to replace everything, use overwrite_table",
            );
        } else if !partition_by.is_empty() && columns.is_none() {
            return refuse("partition_by needs rows with named fields; save Parquet, CSV or JSON Lines");
        } else if partition_by.len() > MAX_PARTITION_KEYS || !partition_by.iter().all_unique() {
            return refuse(&format!("partition_by takes up to {MAX_PARTITION_KEYS} columns, each once"));
        } else if partition_by.iter().any(String::is_empty) {
            return refuse("a column of partition_by has no name");
        }
        let (own, read) = columns.map(|columns| (columns.own, columns.read)).unzip();
        let schema =
            Schema { format: format.name.into(), partition_by: partition_by.clone(), columns: own.flatten() };
        let is_in_place = matches!(mode, SaveMode::Append | SaveMode::OverwritePartitions);
        let existing = if is_in_place { existing::sample(&path, format, read)? } else { None };
        existing.iter().try_for_each(|table| schema.check_fits(&table.schema, &path)).map_err(Error::new)?;
        let parts = PartOptions { extension: format.extension, compression, needs_digest: is_in_place };
        Ok(Self {
            operator,
            path,
            mode,
            schema,
            existing,
            parts,
            is_logged: format != FileFormat::CHECKPOINT,
        })
    }

    /// `shape` has the partition columns too.
    pub fn check_partition_fits(&self, shape: &Shape) -> Result<()> {
        self.existing.iter().try_for_each(|table| table.check_partition_fits(shape, &self.path))
    }

    /// The check for a format whose columns only its rows show.
    pub fn row_check(&self) -> Option<RowCheck> {
        let table = self.existing.as_ref().filter(|_| self.schema.columns.is_none())?.schema.clone();
        Some(RowCheck { path: self.path.clone(), format: self.schema.format.clone(), table })
    }

    /// Runs the save. `write` stages the files of one partition.
    #[track_caller]
    pub fn run<'a, T: 'a>(
        self,
        rdd: &Rdd<'a, T>,
        write: impl Fn(u32, Items<'a, T>, &mut StagedFiles) + Send + Sync + 'a,
    ) -> Result<()> {
        let action = rdd.action(self.operator, move |partition, items| {
            let mut staged = StagedFiles::default();
            write(partition, items, &mut staged);
            TaskOutput::Files(staged)
        });
        let Self { path, mode, schema, is_logged, .. } = self;
        let ordinal = driver::with(|driver| Ok(driver.connection.saves_to(&path)))?;
        let id = WriteId { driver: rngs::secret(), job: action.last.id.0, ordinal };
        let inputs = || {
            BTreeSet::from_iter(rdd.node.lineage().flat_map(|node| node.reads.clone())).into_iter().collect()
        };
        let operation = match mode {
            SaveMode::ErrorIfExists => Operation::CreateOutput { path },
            SaveMode::Append => Operation::AppendOutput { path, schema, id },
            SaveMode::OverwritePartitions => {
                Operation::ReplacePartitions { path, inputs: inputs(), schema, id }
            }
            SaveMode::Overwrite | SaveMode::OverwriteTable => {
                let (partition_by, whole_table) = (schema.partition_by, mode == SaveMode::OverwriteTable);
                Operation::ReplaceOutput { path, inputs: inputs(), partition_by, whole_table }
            }
        };
        let action = Action { output: Some(operation), save_ordinal: is_logged.then_some(ordinal), ..action };
        action.submit()?.wait::<()>().map(drop)
    }

    /// Writes one file for each partition of the RDD. `write` must count its rows.
    #[track_caller]
    pub fn unpartitioned<'a, T: 'a>(
        self,
        rdd: &Rdd<'a, T>,
        write: impl Fn(Items<'a, T>, &mut PartFile) + Send + Sync + 'a,
    ) -> Result<()> {
        let rdd = rdd.with_at_least_one_partition(self.operator);
        let (parts, partitions, appends) = (self.parts, rdd.node.partitions, self.mode == SaveMode::Append);
        self.run(&rdd, move |partition, mut items, staged| {
            // Empty files would pile up in a table that is appended to.
            if !appends || partition == 0 || items.batch().is_some() {
                let mut file = parts.create("", partition, partitions);
                write(items, &mut file);
                file.finish(staged);
            }
        })
    }
}

impl<'a, T: 'a> Rdd<'a, T> {
    /// Saves in a format that has no columns.
    #[track_caller]
    pub(crate) fn save(
        &self,
        operator: &'static str,
        output: &Output,
        format: FileFormat,
        write: impl Fn(Items<'a, T>, &mut PartFile) + Send + Sync + 'a,
    ) -> Result<()> {
        Save::new(operator, output, format, None)?.unpartitioned(self, write)
    }

    /// Gives an RDD of no partitions an empty one, since other engines need a file to learn an output's columns from.
    #[track_caller]
    fn with_at_least_one_partition(&self, operator: &'static str) -> Self {
        if self.node.partitions > 0 {
            return self.clone();
        }
        let none_of_its_partitions = self.dependency(Dependency::Some(Arc::new(|_| 0..0)));
        Rdd::new(operator, 1, vec![none_of_its_partitions], |_| Items::new(std::iter::empty()))
    }
}
