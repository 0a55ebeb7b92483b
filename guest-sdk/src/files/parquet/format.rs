//! Parquet as the format of a table: its columns, and its files.

use std::sync::Arc;

use nmhost_protocol::table::Column;
use parquet::basic::{ConvertedType, LogicalType, Repetition, Type as Physical};
use parquet::schema::types::{Type, TypePtr};
use serde::Serialize;

use super::encoded_rows::{self, RowBytes};
use super::reader::read_metadata;
use super::schema;
use super::shred::Shredder;
use super::writer::{Codec, ParquetWriter};
use crate::files::input_file::InputFile;
use crate::files::output::{Chunks, PartFile, RowEncoder, RowFormat, TableColumns};
use crate::files::record_error::{RecordError, Result};
use crate::files::shape::Shape;
use crate::files::tokens::{TokenBuffer, Value};
use crate::task::{fail_fatally, fail_on_item};
use crate::{Compression, Items, Output};

pub struct ParquetFormat {
    schema: TypePtr,
    shredder: Arc<Shredder>,
    codec: Codec,
}

impl ParquetFormat {
    /// Takes the output's compression, which is then of pages and not of whole files.
    pub fn new(shape: &Shape, output: &mut Output) -> Result<Self> {
        let codec = match output.compression.take() {
            None => Codec::Snappy,
            Some((Compression::Gzip, _)) => Codec::Gzip,
            Some((Compression::Zstd, make)) => Codec::Zstd(make),
            Some((other, _)) => {
                return Err(RecordError::new(format_args!(
                    "it is written with Snappy, gzip or zstd, and not with {other}"
                )));
            }
        };
        let schema = schema::of(shape, &output.decimals)?;
        Ok(Self { shredder: Arc::new(Shredder::new(&schema, shape)?), schema, codec })
    }

    pub fn columns(&self) -> TableColumns {
        table_columns(&self.schema)
    }

    pub fn write_all(&self, items: Items<impl Serialize>, file: &mut PartFile) {
        let (mut writer, mut tokens) = (self.writer(file), TokenBuffer::default());
        items.for_each(|item| {
            let row = tokens.of(&item).unwrap_or_else(fail_on_item);
            self.shredder.shred(row, &mut writer.group).unwrap_or_else(fail_on_item);
            writer.file().count_row(|| row.digest());
            writer.end_rows().unwrap_or_else(fail_fatally)
        });
        writer.finish().unwrap_or_else(fail_fatally);
    }

    fn writer<'f>(&self, file: &'f mut PartFile) -> ParquetWriter<'f> {
        ParquetWriter::new(file, self.schema.clone(), self.codec).unwrap_or_else(fail_fatally)
    }
}

impl RowFormat for ParquetFormat {
    fn encoder(&self) -> impl RowEncoder + use<> {
        self.shredder.clone()
    }

    fn write(&self, chunks: Chunks, file: &mut PartFile) {
        let mut writer = self.writer(file);
        for chunk in chunks {
            encoded_rows::decode(&self.shredder, &chunk.rows, &mut writer.group)
                .expect("a task has encoded the rows");
            writer.end_rows().unwrap_or_else(fail_fatally)
        }
        writer.finish().unwrap_or_else(fail_fatally);
    }
}

impl RowEncoder for Arc<Shredder> {
    fn begin(&mut self, _: Value) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    fn encode(&mut self, row: Value, bytes: &mut Vec<u8>) -> Result {
        self.shred(row, &mut RowBytes { shredder: self, bytes })
    }
}

pub fn table_columns(schema: &Type) -> TableColumns {
    let read = |file: InputFile| Some(columns_of(read_metadata(&file.info).file_metadata().schema()));
    TableColumns { own: Some(columns_of(schema)), read: Arc::new(read) }
}

fn columns_of(schema: &Type) -> Vec<Column> {
    let mut columns = Vec::new();
    schema.get_fields().iter().for_each(|field| add_column(field, vec![field.name().into()], &mut columns));
    columns
}

/// Writers name the levels within lists and maps in several ways, so those get fixed names here.
fn add_column(field: &Type, path: Vec<String>, columns: &mut Vec<Column>) {
    let info = field.get_basic_info();
    let children = if field.is_group() { field.get_fields() } else { &[] };
    let (data_type, inner): (_, Vec<(&str, _)>) = match (info.converted_type(), children) {
        _ if field.is_primitive() => (sql_type(field), Vec::new()),
        (ConvertedType::LIST, [list]) => {
            let is_item = list.is_primitive() || list.name() == "array" || list.get_fields().len() != 1;
            (Some("ARRAY".into()), vec![("element", if is_item { list } else { &list.get_fields()[0] })])
        }
        (ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE, [entry]) if entry.is_group() => {
            (Some("MAP".into()), ["key", "value"].into_iter().zip(entry.get_fields()).collect())
        }
        _ => (Some("STRUCT".into()), children.iter().map(|child| (child.name(), child)).collect()),
    };
    columns.push(Column {
        path: path.clone(),
        data_type,
        is_nullable: info.repetition() == Repetition::OPTIONAL,
    });
    for (name, child) in inner {
        add_column(child, [&path[..], &[name.into()]].concat(), columns);
    }
}

/// Units of time are left out, since engines read them together. A column of nulls has no type.
fn sql_type(field: &Type) -> Option<String> {
    use ConvertedType as Old;
    let info = field.get_basic_info();
    Some(String::from(match (field.get_physical_type(), info.logical_type_ref(), info.converted_type()) {
        (_, Some(LogicalType::Unknown), _) => return None,
        (.., Old::DECIMAL) => {
            return Some(format!("DECIMAL({}, {})", field.get_precision(), field.get_scale()));
        }
        (_, Some(LogicalType::Timestamp(time)), _) if !time.is_adjusted_to_u_t_c => "TIMESTAMP_NTZ",
        (Physical::INT96, ..) | (_, Some(LogicalType::Timestamp(_)), _) => "TIMESTAMP",
        (.., Old::TIMESTAMP_MILLIS | Old::TIMESTAMP_MICROS) => "TIMESTAMP",
        (_, Some(LogicalType::Time(_)), _) | (.., Old::TIME_MILLIS | Old::TIME_MICROS) => "TIME",
        (_, Some(LogicalType::Uuid), _) => "UUID",
        (.., Old::DATE) => "DATE",
        (.., Old::UTF8 | Old::ENUM | Old::JSON) => "STRING",
        (.., Old::INT_8) => "TINYINT",
        (.., Old::INT_16) => "SMALLINT",
        (.., Old::UINT_8) => "TINYINT UNSIGNED",
        (.., Old::UINT_16) => "SMALLINT UNSIGNED",
        (.., Old::UINT_32) => "INT UNSIGNED",
        (.., Old::UINT_64) => "BIGINT UNSIGNED",
        (Physical::BOOLEAN, ..) => "BOOLEAN",
        (Physical::INT32, ..) => "INT",
        (Physical::INT64, ..) => "BIGINT",
        (Physical::FLOAT, ..) => "FLOAT",
        (Physical::DOUBLE, ..) => "DOUBLE",
        (Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY, ..) => "BINARY",
    }))
}
