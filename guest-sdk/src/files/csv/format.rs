//! CSV as the format of a table: its columns, and its files.

use std::collections::BTreeMap;
use std::sync::Arc;

use nmhost_protocol::table::Column;
use serde::Serialize;

use super::layout::CsvLayout;
use super::writer::{CsvWriter, numbered};
use crate::files::input::ReadOptions;
use crate::files::input_file::InputFile;
use crate::files::lines::{LineChunks, Lines};
use crate::files::output::{PartFile, RowCheck, RowEncoder, RowFormat, TableColumns};
use crate::files::record_error::Result;
use crate::files::record_type::RecordType;
use crate::files::shape::{LogicalType, Shape};
use crate::files::tokens::{TokenBuffer, Value};
use crate::task::fail_on_item;
use crate::{Error, Items, Output};

#[derive(Clone)]
pub struct CsvFormat {
    pub row_check: Option<RowCheck>,
    is_partitioned: bool,
    shape: Shape,
    separator: u8,
    has_header: bool,
    is_spreadsheet_safe: bool,
}

impl CsvFormat {
    pub fn new(output: &Output, shape: Shape) -> crate::Result<Self> {
        let separator = super::separator(output.separator).map_err(Error::new)?;
        let has_header = output.header.unwrap_or(shape.has_names());
        let is_partitioned = !output.partition_columns().is_empty();
        Ok(Self {
            row_check: None,
            is_partitioned,
            shape,
            separator,
            has_header,
            is_spreadsheet_safe: output.spreadsheet_safe,
        })
    }

    /// `shape` has the logical types.
    pub fn columns(&self, shape: &Shape) -> TableColumns {
        let (has_header, separator) = (self.has_header, self.separator);
        let (names, shapes): (Vec<String>, Vec<_>) = match shape {
            Shape::Struct(fields) => fields.iter().map(|field| (field.name.to_owned(), &field.shape)).unzip(),
            Shape::Tuple(parts) => numbered(parts.len()).into_iter().zip(parts).unzip(),
            _ => Default::default(),
        };
        let names = if has_header { names } else { numbered(names.len()) };
        // Without a header, a reader could not tell which files have a new column.
        let column = |(name, shape): (String, &Shape)| Column {
            path: vec![name],
            data_type: kind_of(shape).map(String::from),
            is_nullable: has_header && shape.is_option(),
        };
        let own = (!names.is_empty()).then(|| names.into_iter().zip(shapes).map(column).collect());
        TableColumns { own, read: Arc::new(move |file| read_columns(file, has_header, separator)) }
    }

    pub fn write_all(&self, mut items: Items<impl Serialize>, file: &mut PartFile) {
        let (mut writer, mut tokens) = (self.writer(), TokenBuffer::default());
        let Some(first) = items.next() else {
            return file.write(&writer.header_if_empty().unwrap_or_default());
        };
        file.write(
            &tokens.of(&first).and_then(|first| self.begin(&mut writer, first)).unwrap_or_else(fail_on_item),
        );
        file.write_each([first].into_iter().chain(items), |item, bytes| {
            tokens.of(&item).and_then(|value| writer.record(value, bytes)).unwrap_or_else(fail_on_item)
        });
    }

    fn begin(&self, writer: &mut CsvWriter, first: Value) -> Result<Vec<u8>> {
        writer.begin_with(first, |names| {
            let stored = self.row_check.iter().flat_map(|check| check.table.columns.iter().flatten());
            // A hash map's order differs between tasks, whose rows may go into one file or one table.
            if matches!(self.shape, Shape::Map(_)) && (self.is_partitioned || self.row_check.is_some()) {
                let place = |name: &String| stored.clone().position(|column| column.path[0] == *name);
                names.sort_by_cached_key(|name| (place(name).unwrap_or(usize::MAX), name.clone()));
            }
            let names = if self.has_header { names.into() } else { numbered(names.len()) };
            self.row_check.iter().for_each(|check| check.check(untyped(&names, self.has_header)));
        })
    }

    fn writer(&self) -> CsvWriter {
        CsvWriter::new(&self.shape, self.separator, Some(self.has_header), self.is_spreadsheet_safe)
    }
}

/// For a save that has only its columns' names.
pub fn table_columns(names: Vec<String>, has_header: bool, separator: u8) -> TableColumns {
    let own = untyped(&if has_header { names } else { numbered(names.len()) }, has_header);
    TableColumns { own: Some(own), read: Arc::new(move |file| read_columns(file, has_header, separator)) }
}

/// Text does not show a number's width, so only these kinds can conflict.
fn kind_of(shape: &Shape) -> Option<&'static str> {
    Some(match shape.without_option() {
        Shape::Bool => "a boolean",
        Shape::Integer { .. } => "an integer",
        Shape::F32 | Shape::F64 | Shape::Logical(LogicalType::Decimal) => "a fraction",
        Shape::Date | Shape::Logical(LogicalType::Date) => "a date",
        Shape::Timestamp | Shape::Logical(LogicalType::Timestamp | LogicalType::LocalTimestamp) => {
            "a timestamp"
        }
        Shape::Text | Shape::Logical(_) => "text",
        Shape::Bytes | Shape::List(_) | Shape::Map(_) | Shape::Tuple(_) | Shape::Struct(_) => "JSON",
        Shape::Option(_) | Shape::Unknown => return None,
    })
}

fn read_columns(file: InputFile, has_header: bool, separator: u8) -> Option<Vec<Column>> {
    let options = ReadOptions { header: Some(has_header), separator: Some(separator), ..ReadOptions::new() };
    let file = InputFile::new(file.info, Arc::new(options));
    let record = if has_header {
        RecordType::of::<BTreeMap<String, String>>()
    } else {
        RecordType::of::<Vec<String>>()
    };
    let layout =
        CsvLayout::find(&file, Lines::new(LineChunks::open(file.clone(), 0..u64::MAX)).preview(), &record)?;
    let names = layout.header.map_or_else(|| numbered(layout.columns.len()), |header| header.names);
    Some(untyped(&names, true))
}

fn untyped(names: &[String], is_nullable: bool) -> Vec<Column> {
    names.iter().map(|name| Column { path: vec![name.clone()], data_type: None, is_nullable }).collect()
}

struct CsvEncoder {
    writer: CsvWriter,
    format: CsvFormat,
}

impl RowFormat for CsvFormat {
    fn encoder(&self) -> impl RowEncoder + use<> {
        CsvEncoder { writer: self.writer(), format: self.clone() }
    }
}

impl RowEncoder for CsvEncoder {
    fn begin(&mut self, first: Value) -> Result<Vec<u8>> {
        self.format.begin(&mut self.writer, first)
    }

    fn encode(&mut self, row: Value, bytes: &mut Vec<u8>) -> Result {
        self.writer.record(row, bytes)
    }
}
