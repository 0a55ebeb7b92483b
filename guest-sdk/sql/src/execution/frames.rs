//! Batches as frames of Arrow IPC, in shuffles and results.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, make_array};
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::compute::interleave;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::arrow::ipc::MetadataVersion;
use datafusion::arrow::ipc::reader::StreamDecoder;
use datafusion::arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use nmhost_sdk::engine;

use super::{BATCH_ROWS, Batches};
use crate::error::{Result, error};

/// The size that a frame is kept near, unless its rows are too few or too large.
const FRAME_BYTES: usize = 1 << 20;

pub fn batch(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

/// The size of a batch's own rows. A slice's buffers may be far larger, as those of an aggregate's output are.
pub fn used_bytes(batch: &RecordBatch) -> usize {
    let used = |column: &ArrayRef| match column.as_string_view_opt() {
        Some(texts) => 16 * texts.len() + texts.total_buffer_bytes_used(),
        None => column.to_data().get_slice_memory_size().unwrap_or(0),
    };
    batch.columns().iter().map(used).sum()
}

/// How many of a batch's rows make a frame.
pub fn rows_per_frame(rows: usize, bytes: usize) -> usize {
    (FRAME_BYTES / (bytes / rows.max(1)).max(1)).clamp(1, BATCH_ROWS)
}

/// How many rows to decode at a time, of some that take so many bytes.
pub fn rows_per_batch(rows: u64, bytes: u64) -> usize {
    (4 * FRAME_BYTES as u64 / (bytes / rows.max(1)).max(1)).clamp(1, BATCH_ROWS as u64) as usize
}

/// A task's batches as frames.
pub fn of_batches(batches: Batches) -> impl Iterator<Item = Vec<u8>> {
    batches.flat_map(|batch| {
        let batch = batch.unwrap_or_else(engine::fail);
        let (rows, step) = (batch.num_rows(), rows_per_frame(batch.num_rows(), used_bytes(&batch)));
        (0..rows).step_by(step).map(move |start| {
            let chosen = Vec::from_iter((start..rows.min(start + step)).map(|row| (0, row)));
            encode(std::slice::from_ref(&batch), &chosen).unwrap_or_else(engine::fail)
        })
    })
}

/// The frame of some rows, each given by its batch and its place there.
pub fn encode(batches: &[RecordBatch], rows: &[(usize, usize)]) -> Result<Vec<u8>> {
    let schema = batches[0].schema();
    let column = |index| {
        let arrays = Vec::from_iter(batches.iter().map(|batch| batch.column(index).as_ref()));
        compact(interleave(&arrays, rows)?)
    };
    let chosen = batch(&schema, (0..schema.fields().len()).map(column).collect::<Result<_>>()?, rows.len())?;
    let bytes = Vec::with_capacity(chosen.get_array_memory_size() + 256 * (2 + schema.fields().len()));
    let options = IpcWriteOptions::try_new(16, false, MetadataVersion::V5)?;
    let mut writer = StreamWriter::try_new_with_options(bytes, &schema, options)?;
    writer.write(&chosen)?;
    Ok(writer.into_inner()?)
}

/// Drops the text that an array's views do not point to, which IPC would write all the same.
fn compact(array: ArrayRef) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        DataType::Utf8View => Arc::new(array.as_string_view().gc()),
        DataType::BinaryView => Arc::new(array.as_binary_view().gc()),
        nested if nested.is_nested() => {
            let data = array.to_data();
            let children =
                data.child_data().iter().map(|child| Ok(compact(make_array(child.clone()))?.to_data()));
            let children = children.collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => array,
    })
}

/// The branches of a union may name their columns differently, so the reader gives the schema.
pub fn decode(frame: &[u8], schema: &SchemaRef) -> Result<RecordBatch> {
    #[allow(unsafe_code)]
    // SAFETY: `encode` made the frame from valid arrays, and the host has checked its checksum.
    let mut decoder = unsafe { StreamDecoder::new().with_skip_validation(true) };
    let decoded = decoder.decode(&mut Buffer::from(frame))?;
    let decoded = decoded.ok_or_else(|| error!("INTERNAL_ERROR", "a frame holds no batch"))?;
    let columns =
        decoded.columns().iter().zip(schema.fields()).map(|(column, field)| match field.data_type() {
            same if same == column.data_type() => Ok(column.clone()),
            other => datafusion::arrow::compute::cast(column, other),
        });
    batch(schema, columns.collect::<Result<_, _>>()?, decoded.num_rows())
}
