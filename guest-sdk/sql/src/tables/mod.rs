//! Files as tables, and other sources of rows.
//!
//! A [`Source`] says where files are and how to read them. Opening it lists them and learns their columns, which gives a
//! [`FileTable`]. The SDK does the listing, the decompression, the splitting into records and the committing.

mod csv;
mod inference;
mod json;
mod parquet;
mod partitions;
mod source;
mod table;
mod text;
mod working_directory;
mod write;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::Int64Array;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::logical_expr::{Expr, TableType};

pub use self::inference::FileFacts;
pub use self::source::{Format, Source};
pub use self::table::{FileContext, FileTable};
pub use self::working_directory::WorkingDirectory;
pub use self::write::{SaveMode, Target, Tasks, append_csv_field};
use crate::execution::{BATCH_ROWS, Batches, Input, Plan, Sizing, frames};

pub fn is_glob(path: &str) -> bool {
    path.contains(['*', '?', '[', '{'])
}

/// Every column may be null.
pub fn schema_of<'c>(columns: impl IntoIterator<Item = (&'c str, &'c DataType)>) -> SchemaRef {
    Arc::new(Schema::new(Vec::from_iter(
        columns.into_iter().map(|(name, data_type)| Field::new(name, data_type.clone(), true)),
    )))
}

/// Rows that are in no file: a cache, an RDD, a range, or the result of a command.
pub struct InputTable(pub Input);

impl fmt::Debug for InputTable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.0.name)
    }
}

#[async_trait]
impl TableProvider for InputTable {
    fn schema(&self) -> SchemaRef {
        self.0.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn Session,
        columns: Option<&[usize]>,
        _: &[Expr],
        _: Option<usize>,
    ) -> datafusion::error::Result<Plan> {
        Ok(self.0.clone().projected(columns)?.into_plan())
    }
}

/// The table function `range`.
pub fn range(start: i64, end: i64, step: i64, sizing: Sizing) -> InputTable {
    let rows =
        if (start < end) == (step > 0) { start.abs_diff(end).div_ceil(step.unsigned_abs()) } else { 0 };
    let (schema, bytes) =
        (Arc::new(Schema::new(vec![Field::new("id", DataType::Int64, false)])), 8.0 * rows as f64);
    let (tasks, own) = (sizing.scan_tasks(bytes), schema.clone());
    let open = move |task: usize| -> Batches {
        let [first, last] =
            [task, task + 1].map(|task| (u128::from(rows) * task as u128 / tasks as u128) as u64);
        let schema = own.clone();
        Box::new((first..last).step_by(BATCH_ROWS).map(move |first| {
            let count = (last - first).min(BATCH_ROWS as u64) as usize;
            let ids =
                (0..count as u64).map(|index| start.wrapping_add(step.wrapping_mul((first + index) as i64)));
            frames::batch(&schema, vec![Arc::new(Int64Array::from(Vec::from_iter(ids)))], count)
        }))
    };
    let detail = format!("{start} to {end} by {step}");
    InputTable(Input {
        name: "Range",
        detail,
        schema,
        tasks,
        bytes,
        share: 1.0,
        needs: Default::default(),
        open: Arc::new(open),
    })
}
