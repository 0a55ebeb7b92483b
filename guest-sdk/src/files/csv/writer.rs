//! Writes records so that they read back unchanged.

use itertools::Itertools;

use crate::files::lines::BOM;
use crate::files::record_error::{Excerpt, RecordError, Result};
use crate::files::shape::Shape;
use crate::files::tokens::{Token, Value};

pub struct CsvWriter {
    shape: Shape,
    separator: u8,
    has_header: bool,
    is_spreadsheet_safe: bool,
    /// Whether some field, such as a flattened one, has its type inferred from its text when it is read.
    is_untyped: bool,
    /// The column names, which are taken from the first record.
    names: Option<Vec<String>>,
    header: Vec<u8>,
    /// The bytes that force text to be quoted. All usual separators do, so that a reader can tell which is in use.
    is_special: [bool; 256],
}

impl CsvWriter {
    pub fn new(shape: &Shape, separator: u8, header: Option<bool>, is_spreadsheet_safe: bool) -> Self {
        let is_special = std::array::from_fn(|byte| {
            byte == usize::from(separator) || b"\"\r\n,;\t|".contains(&(byte as u8))
        });
        let has_header = header.unwrap_or(shape.has_names());
        let is_unknown = |shape: &Shape| *shape.without_option() == Shape::Unknown;
        let is_untyped = match shape {
            Shape::Struct(fields) => fields.iter().any(|field| is_unknown(&field.shape)),
            Shape::Tuple(parts) => parts.iter().any(is_unknown),
            Shape::Map(entry) => entry.iter().any(is_unknown),
            other => is_unknown(other),
        };
        Self {
            shape: shape.clone(),
            separator,
            has_header,
            is_untyped,
            is_spreadsheet_safe,
            names: None,
            header: Vec::new(),
            is_special,
        }
    }

    /// Whether a record has its cells by name, and whether it has them in order.
    fn layout_of(&self, record: Value) -> (bool, bool) {
        let is_row =
            matches!((&self.shape, record.token()), (Shape::Tuple(_) | Shape::List(_), Token::List(_)));
        (self.shape.has_names() && matches!(record.token(), Token::Map(_)), is_row)
    }

    /// Takes the columns from the first record, and gives the start of the file.
    pub fn begin_with(&mut self, first: Value, arrange: impl FnOnce(&mut [String])) -> Result<Vec<u8>> {
        let mut names = match self.layout_of(first) {
            (true, _) => {
                first.entries().map(|(key, _)| name(key).map(String::from)).collect::<Result<_>>()?
            }
            (_, is_row) => numbered(if is_row { first.parts().count() } else { 1 }),
        };
        arrange(&mut names);
        let mut bytes = Vec::new();
        self.begin(names, &mut bytes);
        Ok(bytes)
    }

    pub fn record(&self, record: Value, bytes: &mut Vec<u8>) -> Result {
        let (is_named, is_row) = self.layout_of(record);
        let start = bytes.len();
        if is_named {
            self.named(record, bytes)?;
        } else if is_row {
            let is_lone = record.parts().nth(1).is_none();
            record.parts().try_for_each(|part| self.cell(part, is_lone, bytes))?;
        } else {
            self.cell(record, true, bytes)?;
        }
        if bytes.len() == start {
            return Err(RecordError::new(
                "a record with no fields would be an empty row; filter it out, or save JSON",
            ));
        }
        bytes.pop();
        bytes.push(b'\n');
        if self.looks_like_header(&bytes[start..]) || self.looks_unquoted(&bytes[start..]) {
            self.quote_a_cell(bytes, start);
        }
        Ok(())
    }

    /// Whether a row has the header's names, in any order and letter case.
    fn looks_like_header(&self, row: &[u8]) -> bool {
        let (names, mut cells) = (self.names.iter().flatten(), row.split(|byte| self.ends_cell(*byte)));
        let is_name = |cell: &[u8]| names.clone().any(|name| name.as_bytes().eq_ignore_ascii_case(cell));
        row.len() == self.header.len() && (row == self.header || cells.next().is_some_and(is_name))
    }

    /// Whether a row could be taken for several rows of a TSV file with no quoting.
    fn looks_unquoted(&self, row: &[u8]) -> bool {
        self.separator == b'\t'
            && !self.is_untyped
            && row.split(|byte| *byte == b'"').collect_array().is_some_and(|[_, quoted, _]| {
                quoted.contains(&b'\t') && quoted.iter().any(|byte| b"\r\n".contains(byte))
            })
    }

    fn ends_cell(&self, byte: u8) -> bool {
        byte == self.separator || byte == b'\n'
    }

    /// Quotes the row's first value that is not in quotes, which shows a reader that the row is one record.
    fn quote_a_cell(&self, bytes: &mut Vec<u8>, row_start: usize) {
        let (mut start, mut is_quoted) = (row_start, false);
        for at in row_start..bytes.len() {
            is_quoted ^= bytes[at] == b'"';
            if is_quoted || !self.ends_cell(bytes[at]) {
                continue;
            }
            if at > start && bytes[start] != b'"' {
                bytes.insert(at, b'"');
                return bytes.insert(start, b'"');
            }
            start = at + 1;
        }
    }

    /// The header for a file that got no records, since other programs refuse a completely empty file.
    pub fn header_if_empty(mut self) -> Option<Vec<u8>> {
        let names = match &self.shape {
            Shape::Struct(fields) => fields.iter().map(|field| field.name.into()).collect(),
            Shape::Tuple(parts) => numbered(parts.len()),
            _ => return None,
        };
        let mut bytes = Vec::new();
        self.begin(names, &mut bytes);
        Some(bytes)
    }

    fn begin(&mut self, names: Vec<String>, bytes: &mut Vec<u8>) {
        if self.is_spreadsheet_safe {
            bytes.extend(BOM);
        }
        if self.has_header {
            let mut header = Vec::new();
            for name in &names {
                self.text(name, &mut header);
                header.push(self.separator);
            }
            header.pop();
            header.push(b'\n');
            bytes.extend(&header);
            self.header = header;
        }
        self.names = Some(names);
    }

    fn named(&self, record: Value, bytes: &mut Vec<u8>) -> Result {
        let (names, mut entries) = (self.names.as_deref().unwrap_or_default(), record.entries());
        let differs = |name| {
            let what = format!("only some records have the field {}", Excerpt(name));
            RecordError::new(format_args!("{what}, and CSV needs the same in all; save JSON"))
        };
        for column in names {
            // A hash map's entries come in any order.
            let is_ours = |(key, _): &(Value, Value)| key.text() == Some(column);
            let entry = entries.next().filter(is_ours).or_else(|| record.entries().find(is_ours));
            let (_, value) = entry.ok_or_else(|| differs(column))?;
            self.cell(value, names.len() == 1, bytes).map_err(|error| error.in_field(column))?;
        }
        if entries.next().is_some() {
            let mut keys = record.entries().filter_map(|(key, _)| key.text());
            return Err(differs(keys.find(|key| !names.iter().any(|name| name == key)).unwrap_or_default()));
        }
        Ok(())
    }

    /// Writes a cell and a separator. A row of one empty cell would be skipped, so a lone `None` is written as `""`.
    fn cell(&self, value: Value, is_lone: bool, bytes: &mut Vec<u8>) -> Result {
        match *value.token() {
            Token::Null | Token::Skipped => bytes.extend(if is_lone { &b"\"\""[..] } else { b"" }),
            Token::Text(ref text) if is_lone && text.is_empty() && self.may_be_none() => {
                return Err(RecordError::new(
                    "in a CSV of one column, empty text would read back as None; add a column",
                ));
            }
            Token::Text(_) | Token::Name(_) => self.text(value.text().unwrap_or_default(), bytes),
            Token::F32(number) if !number.is_finite() => bytes.extend(number.to_string().bytes()),
            Token::F64(number) if !number.is_finite() => bytes.extend(number.to_string().bytes()),
            Token::Timestamp(time) => time.with_text(|text| self.text(text, bytes)),
            Token::Date(date) => date.with_text(|text| self.text(text, bytes)),
            Token::List(_) | Token::Map(_) | Token::Bytes(_) => {
                value.check_for_json()?;
                self.text(&serde_json::to_string(&value).map_err(RecordError::new)?, bytes);
            }
            _ => {
                let start = bytes.len();
                serde_json::to_writer(&mut *bytes, &value).map_err(RecordError::new)?;
                // In a semicolon-separated file `1.234` could be read as 1234, so write `1.2340`.
                if self.separator == b';'
                    && bytes[start..].iter().rev().nth(3) == Some(&b'.')
                    && !bytes[start..].contains(&b'e')
                {
                    bytes.push(b'0');
                }
            }
        }
        bytes.push(self.separator);
        Ok(())
    }

    fn may_be_none(&self) -> bool {
        match &self.shape {
            Shape::Struct(fields) => fields.iter().all(|field| field.shape.is_option()),
            Shape::Tuple(parts) => parts.iter().all(Shape::is_option),
            Shape::Map(entry) => entry[1].is_option(),
            Shape::List(item) => item.is_option(),
            lone => lone.is_option(),
        }
    }

    fn text(&self, text: &str, bytes: &mut Vec<u8>) {
        let is_formula = self.is_spreadsheet_safe
            && (text.starts_with(['\t', '\r', '\n'])
                || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']));
        let is_bare = !text.is_empty()
            && text.trim().len() == text.len()
            && !text.starts_with('\u{feff}')
            && !text.bytes().any(|byte| self.is_special[usize::from(byte)]);
        let is_mistaken = self.is_untyped && (text.parse::<f64>().is_ok() || text.parse::<bool>().is_ok());
        if is_bare && !is_formula && !is_mistaken {
            return bytes.extend_from_slice(text.as_bytes());
        }
        bytes.extend(if is_formula { &b"\"'"[..] } else { b"\"" });
        let start = bytes.len();
        bytes.resize(start + 2 * text.len(), 0);
        let (.., len) = csv_core::quote(text.as_bytes(), &mut bytes[start..], b'"', b'\\', true);
        bytes.truncate(start + len);
        bytes.push(b'"');
    }
}

fn name(key: Value<'_>) -> Result<&str> {
    key.text().ok_or_else(|| RecordError::new("the keys of a map name its columns, so they must be text"))
}

pub fn numbered(count: usize) -> Vec<String> {
    (1..=count).map(|number| format!("_{number}")).collect()
}
