//! JSON Lines as the format of a table: its columns, and its files.
//!
//! A type that is only `Serialize` does not show its fields without a value. So each task checks its first row.

use std::sync::Arc;

use nmhost_protocol::table::Column;
use serde::Serialize;

use super::non_finite;
use crate::Items;
use crate::files::input_file::InputFile;
use crate::files::lines::{LineChunks, LineReader, Lines};
use crate::files::output::{PartFile, RowCheck, RowEncoder, RowFormat, TableColumns};
use crate::files::record_error::{RecordError, Result};
use crate::files::tokens::{Token, TokenBuffer, Value};
use crate::task::fail_on_item;

#[derive(Clone)]
pub struct JsonFormat(pub Option<RowCheck>);

impl JsonFormat {
    pub fn columns() -> TableColumns {
        TableColumns { own: None, read: Arc::new(read_columns) }
    }

    pub fn write_all(&self, mut items: Items<impl Serialize>, file: &mut PartFile) {
        let (mut tokens, null) = (TokenBuffer::default(), memchr::memmem::Finder::new("null"));
        let first = items.next().inspect(|first| {
            if self.0.is_some() {
                self.check_fits(TokenBuffer::with_field_types(first).unwrap_or_else(fail_on_item).at(0))
            }
        });
        file.write_each(first.into_iter().chain(items), |item, bytes| {
            let start = bytes.len();
            serde_json::to_writer(&mut *bytes, &item).unwrap_or_else(fail_on_item);
            if null.find(&bytes[start..]).is_some() {
                tokens.of(&item).and_then(|value| value.check_for_json()).unwrap_or_else(fail_on_item);
            }
            bytes.push(b'\n');
        })
    }

    /// Only a struct has the same fields in every row. A map, or an enum with its tag, may differ from the sample.
    fn check_fits(&self, row: Value) {
        let is_field = |(key, value): (Value, Value)| match key.field_type() {
            Some(name) => name != "str" && !name.starts_with("serde::"),
            None => *value.token() == Token::Skipped,
        };
        if let (Some(check), Token::Map(_)) = (&self.0, row.token())
            && row.entries().all(is_field)
        {
            check.check(columns_of(row))
        }
    }
}

/// Writers leave out nulls, so a column that one row lacks may still be the table's. All are therefore nullable.
fn columns_of(row: Value) -> Vec<Column> {
    let column = |(key, value): (Value, Value)| {
        let data_type = match value.token() {
            _ if key.field_type().is_some_and(|name| name.contains("serde_json::")) => None,
            // An enum may be text in one row, and an object in the next.
            Token::Map(_) if key.field_type().is_some() => None,
            Token::Null | Token::Skipped | Token::Omitted | Token::Name(_) => None,
            Token::Bool(_) => Some("a boolean"),
            Token::Signed(_) | Token::Unsigned(_) | Token::Wide(_) | Token::F32(_) | Token::F64(_) => {
                Some("a number")
            }
            Token::Text(_) | Token::Timestamp(_) | Token::Date(_) => Some("text"),
            Token::Bytes(_) | Token::List(_) => Some("a list"),
            Token::Map(_) => Some("an object"),
        };
        Some(Column {
            path: vec![key.text()?.into()],
            data_type: data_type.map(String::from),
            is_nullable: true,
        })
    };
    row.entries().filter(|_| matches!(row.token(), Token::Map(_))).filter_map(column).collect()
}

fn read_columns(file: InputFile) -> Option<Vec<Column>> {
    let mut lines = Lines::new(LineChunks::open(file.clone(), 0..u64::MAX));
    let mut texts =
        std::iter::from_fn(|| Some(String::from_utf8_lossy(lines.next_line()?.content()).into_owned()));
    let first = texts.find(|text| !text.trim().is_empty())?;
    let row: serde_json::Value = serde_json::from_str(&non_finite::mark(&first))
        .unwrap_or_else(|_| file.refuse("is not JSON Lines, so such rows cannot be added to its table"));
    let mut columns = columns_of(TokenBuffer::default().of(&row).ok()?);
    // The marks for NaN and the infinities are text.
    if first.contains("NaN") || first.contains("Infinity") {
        columns.iter_mut().for_each(|column| column.data_type = None);
    }
    Some(columns)
}

impl RowFormat for JsonFormat {
    fn encoder(&self) -> impl RowEncoder + use<> {
        self.clone()
    }
}

impl RowEncoder for JsonFormat {
    fn begin(&mut self, first: Value) -> Result<Vec<u8>> {
        self.check_fits(first);
        Ok(Vec::new())
    }

    fn encode(&mut self, row: Value, bytes: &mut Vec<u8>) -> Result {
        row.check_for_json()?;
        serde_json::to_writer(&mut *bytes, &row).map_err(RecordError::new)?;
        bytes.push(b'\n');
        Ok(())
    }
}
