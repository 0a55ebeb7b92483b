//! DataFrames to and from serde types.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, FieldRef};
use nmhost_sdk::{Rdd, engine};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_arrow::schema::{SchemaLike, TracingOptions};

use crate::analysis::Relation;
use crate::error::{Result, error};
use crate::execution::{BATCH_ROWS, frames};
use crate::expressions::{CastMode, Zone, cast_array};
use crate::tables::{InputTable, schema_of};
use crate::{DataFrame, SparkSession, types};

fn tracing() -> TracingOptions {
    TracingOptions::default()
        .map_as_struct(false)
        .enums_without_data_as_strings(true)
        .sequence_as_large_list(false)
}

/// serde_arrow reads a decimal only as text. This is the type to cast it to first, if a number is wanted.
fn readable(own: &DataType, wanted: &DataType) -> DataType {
    use DataType::*;
    match (own, wanted) {
        (Decimal128(_, scale), _) if wanted.is_floating() || (*scale == 0 && wanted.is_integer()) => {
            wanted.clone()
        }
        (List(own), List(wanted)) => types::array(readable(own.data_type(), wanted.data_type())),
        (Map(own, _), Map(wanted, _)) => {
            let (own, wanted) = (types::entry_types(own), types::entry_types(wanted));
            types::map(readable(own.0, wanted.0), readable(own.1, wanted.1))
        }
        (Struct(own), Struct(wanted)) => types::structure(own.iter().enumerate().map(|(place, field)| {
            (field.name(), readable_field(field.name(), place, field.data_type(), wanted))
        })),
        _ => own.clone(),
    }
}

/// A tuple's fields are named after their places.
fn readable_field(name: &str, place: usize, own: &DataType, wanted: &[FieldRef]) -> DataType {
    let wanted = wanted.iter().find(|field| field.name() == name || *field.name() == place.to_string());
    wanted.map_or(own.clone(), |wanted| readable(own, wanted.data_type()))
}

/// The rows of a batch, whose columns have these names.
fn records<T: DeserializeOwned>(batch: &RecordBatch, names: &[String]) -> Result<Vec<T>> {
    let wanted = Vec::<FieldRef>::from_type::<T>(tracing()).unwrap_or_default();
    let strictly = CastOptions { safe: false, ..CastOptions::default() };
    let columns = batch.columns().iter().zip(names).enumerate().map(|(place, (column, name))| {
        cast_with_options(column, &readable_field(name, place, column.data_type(), &wanted), &strictly)
    });
    let columns = columns.collect::<Result<Vec<_>, _>>()?;
    let schema =
        schema_of(names.iter().map(String::as_str).zip(columns.iter().map(|column| column.data_type())));
    serde_arrow::from_record_batch(&frames::batch(&schema, columns, batch.num_rows())?).map_err(|why| {
        error!(
            "CANNOT_UP_CAST_DATATYPE",
            "the columns ({}) cannot be read as {}: {why}",
            names.join(", "),
            std::any::type_name::<T>()
        )
    })
}

impl DataFrame {
    fn names(&self) -> Vec<String> {
        self.relation.visible().map(|column| column.name.clone()).collect()
    }

    /// All the rows. A struct takes columns by name, and a tuple by position. A column that may be null needs an `Option`.
    /// Decimals, dates and times can be read as `String`, or as numbers and chrono's types.
    pub fn collect<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        let (mut all, names) = (Vec::new(), self.names());
        self.for_each_batch(&mut |batch| {
            records(&batch, &names).map(|more| all.extend(more)).map(|()| true)
        })?;
        Ok(all)
    }

    /// The rows as an RDD, read as [`collect`](Self::collect) reads them. The query's shuffles run now, and the rest of it
    /// in the RDD's tasks.
    pub fn rdd<T: DeserializeOwned + 'static>(&self) -> Result<Rdd<'static, T>> {
        let (plan, names) = (self.relation.renewed()?.plan, self.names());
        let read = move |_, batches: crate::execution::Batches| {
            let names = names.clone();
            batches.flat_map(move |batch| {
                batch.and_then(|batch| records::<T>(&batch, &names)).unwrap_or_else(engine::fail)
            })
        };
        self.session.logged(&self.text, || {
            self.session.run(|execution| execution.stage(&execution.prepare(&plan)?, "rdd", read))
        })
    }
}

impl SparkSession {
    /// Computes an RDD of structs now, and gives its rows. Each field is a column, and an enum without data is text.
    pub fn create_data_frame<T: Serialize + DeserializeOwned + 'static>(
        &self,
        rdd: &Rdd<'static, T>,
    ) -> Result<DataFrame> {
        let name = std::any::type_name::<T>();
        let unfit = move |why: serde_arrow::Error| {
            error!("ENCODER_NOT_FOUND", "{name} cannot be the row of a DataFrame: {why}")
        };
        let fields = Vec::<FieldRef>::from_type::<T>(tracing()).map_err(unfit)?;
        let spark_types =
            fields.iter().map(|field| types::canonical(field.data_type())).collect::<Result<Vec<_>>>()?;
        let schema = schema_of(fields.iter().map(|field| field.name().as_str()).zip(&spark_types));

        let own = schema.clone();
        let to_batch = Arc::new(move |items: Vec<T>| {
            let columns = serde_arrow::to_arrow(&fields, &items).map_err(unfit)?;
            let convert = |(column, to): (&ArrayRef, _)| {
                cast_array(column, to, CastMode::Ansi, Zone::UTC).map(crate::expressions::with_canonical_nans)
            };
            frames::batch(
                &own,
                columns.iter().zip(&spark_types).map(convert).collect::<Result<_>>()?,
                items.len(),
            )
        });
        let batches = rdd.map_partitions(move |mut items| {
            let chunks = std::iter::from_fn(move || {
                Some(Vec::from_iter(items.by_ref().take(BATCH_ROWS / 8))).filter(|chunk| !chunk.is_empty())
            });
            let to_batch = to_batch.clone();
            chunks.map(move |chunk| to_batch(chunk))
        });
        let stored = self.logged(name, || self.run(|execution| execution.store_rdd(&batches, schema)))?;
        let input = crate::execution::Input {
            name: "Rdd",
            ..stored.by_map(self.sizing().scan_tasks(stored.bytes()))
        };
        Ok(DataFrame::new(self, Relation::scan("rdd", Arc::new(InputTable(input)))?, name))
    }
}
