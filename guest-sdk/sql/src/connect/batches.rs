//! Rows as the Arrow streams that clients send and expect.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, StructArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Fields, IntervalUnit, Schema};
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;

use super::data_types::parse_fields;
use super::proto::execute_plan_response::ArrowBatch;
use crate::analysis::Relation;
use crate::error::{Result, bail};
use crate::execution::{BATCH_ROWS, Batches, Input, Sizing, frames};
use crate::expressions::{CastMode, Zone, cast_array, with_canonical_nans};
use crate::syntax::json_schema::METADATA;
use crate::tables::InputTable;
use crate::types;

/// The rows of some streams. `schema` renames their columns, and may give them other types.
pub fn relation(streams: &[Bytes], schema: Option<&str>, sizing: Sizing) -> Result<Relation> {
    let readers = streams
        .iter()
        .map(|stream| StreamReader::try_new(&stream[..], None))
        .collect::<Result<Vec<_>, _>>()?;
    let declared = match (schema, readers.first()) {
        (Some(schema), _) => parse_fields(schema)?,
        (_, Some(reader)) => reader.schema().fields().clone(),
        _ => bail!("CONNECT_INVALID_PLAN", "the rows have neither data nor a schema"),
    };
    // Names may repeat, and DataFusion's may not.
    let field = |(place, field): (usize, &Arc<Field>)| {
        Ok(Field::new(place.to_string(), types::canonical(field.data_type())?, field.is_nullable()))
    };
    let (own, mut batches) = (
        Arc::new(Schema::new(declared.iter().enumerate().map(field).collect::<Result<Fields>>()?)),
        Vec::new(),
    );
    for batch in readers.into_iter().flatten() {
        let batch = batch?;
        let convert = |(column, field): (&ArrayRef, &Arc<Field>)| {
            cast_array(column, field.data_type(), CastMode::Ansi, Zone::UTC).map(with_canonical_nans)
        };
        let rows = batch.num_rows();
        let batch = frames::batch(
            &own,
            batch.columns().iter().zip(own.fields()).map(convert).collect::<Result<_>>()?,
            rows,
        )?;
        batches.extend(
            (0..rows).step_by(BATCH_ROWS).map(|start| batch.slice(start, BATCH_ROWS.min(rows - start))),
        );
    }
    let bytes = batches.iter().map(frames::used_bytes).sum::<usize>() as f64;
    let (whole, tasks) =
        (Input::of_batches(own, batches.clone()), sizing.scan_tasks(bytes).min(batches.len()).max(1));
    let open = move |task: usize| -> Batches {
        let [start, end] = [task, task + 1].map(|task| batches.len() * task / tasks);
        Box::new(Vec::from(&batches[start..end]).into_iter().map(Ok))
    };
    let mut relation =
        Relation::scan("local", Arc::new(InputTable(Input { tasks, bytes, open: Arc::new(open), ..whole })))?;
    for (column, field) in relation.columns.iter_mut().zip(&declared) {
        column.name = field.name().clone();
        column.metadata =
            field.metadata().get(METADATA).filter(|_| schema.is_some()).map(|json| json.as_str().into());
    }
    Ok(relation)
}

/// A stream of one batch, in the Arrow types that Spark uses.
pub fn encode(names: &[String], batch: &RecordBatch) -> Result<ArrowBatch> {
    let columns = batch.columns().iter().map(for_client).collect::<Result<Vec<_>>>()?;
    let schema = Arc::new(Schema::new(fields_of(names.iter().cloned(), &columns)));
    let mut writer = StreamWriter::try_new(Vec::new(), &schema)?;
    writer.write(&frames::batch(&schema, columns, batch.num_rows())?)?;
    Ok(ArrowBatch {
        row_count: batch.num_rows() as i64,
        data: writer.into_inner()?.into(),
        ..Default::default()
    })
}

fn fields_of(names: impl Iterator<Item = String>, columns: &[ArrayRef]) -> Fields {
    names.zip(columns).map(|(name, column)| Field::new(name, column.data_type().clone(), true)).collect()
}

fn for_client(array: &ArrayRef) -> Result<ArrayRef> {
    let nulls = array.nulls().cloned();
    Ok(match array.data_type() {
        DataType::Utf8View => cast(array, &DataType::Utf8)?,
        DataType::Interval(IntervalUnit::DayTime) => {
            cast_array(array, &types::DAY_TIME, CastMode::Ansi, Zone::UTC)?
        }
        DataType::List(_) => {
            let (lists, items) = (array.as_list::<i32>(), for_client(array.as_list::<i32>().values())?);
            let field = Arc::new(Field::new("element", items.data_type().clone(), true));
            Arc::new(ListArray::try_new(field, lists.offsets().clone(), items, nulls)?)
        }
        DataType::Map(..) => {
            let (maps, keys, values) =
                (array.as_map(), for_client(array.as_map().keys())?, for_client(array.as_map().values())?);
            let DataType::Map(field, _) = types::map(keys.data_type().clone(), values.data_type().clone())
            else {
                unreachable!()
            };
            let DataType::Struct(fields) = field.data_type().clone() else { unreachable!() };
            let entries = StructArray::try_new(fields, vec![keys, values], None)?;
            Arc::new(MapArray::try_new(field, maps.offsets().clone(), entries, nulls, false)?)
        }
        DataType::Struct(fields) => {
            let columns = array.as_struct().columns().iter().map(for_client).collect::<Result<Vec<_>>>()?;
            // The client expects fields of one name to be numbered.
            let count =
                |name: &str, among: &[Arc<Field>]| among.iter().filter(|it| it.name() == name).count();
            let names = fields.iter().enumerate().map(|(place, field)| match count(field.name(), fields) {
                1 => field.name().clone(),
                _ => format!("{}_{}", field.name(), count(field.name(), &fields[..place])),
            });
            Arc::new(StructArray::try_new_with_length(
                fields_of(names, &columns),
                columns,
                nulls,
                array.len(),
            )?)
        }
        _ => array.clone(),
    })
}
