//! Reads the JSON lines that start within one split of a file, and explains the error in a bad line.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Deserializer, Value};
use serde_path_to_error::Segment;

use super::adapter::{JsonAdapter, JsonLine};
use super::keys::KeyChecker;
use super::non_finite;
use crate::files::input_file::{InputFile, Rejected};
use crate::files::lines::{LineChunks, LineReader, Lines};
use crate::files::record_error::{Excerpt, RecordError, Result};
use crate::files::record_type::RecordType;
use crate::files::shape::Shape;
use crate::files::splits::FileSplit;
use crate::task::origin;

pub struct JsonReader {
    file: InputFile,
    record_type: Arc<RecordType>,
    lines: Lines,
    keys: KeyChecker,
    is_at_start: bool,
}

impl JsonReader {
    pub fn open(split: FileSplit, record_type: Arc<RecordType>) -> Option<Self> {
        let (file, keys) = (split.file.clone(), KeyChecker::new(split.file.clone(), record_type.clone()));
        Some(Self { lines: Lines::new(LineChunks::of(split)?), file, record_type, keys, is_at_start: true })
    }

    pub fn next<T: DeserializeOwned>(&mut self) -> Option<T> {
        let Self { file, record_type, lines, keys, is_at_start } = self;
        while !file.has_bad_record() {
            let stored = lines.next_line()?;
            origin::advance();
            let Some(text) = file.decode_record(stored.offset, stored.content()) else { continue };
            // Concatenated files have a BOM at the start of each part.
            let text = text.trim_ascii().trim_start_matches('\u{feff}');
            if text.is_empty() {
                continue;
            }
            let line = JsonLine { text, offset: stored.offset, keys, is_lenient: false };
            if std::mem::take(is_at_start) {
                keys.check_folders(&line);
            }
            let mut parser = Deserializer::from_str(text);
            let read = T::deserialize(JsonAdapter::record(&mut parser, &line))
                .and_then(|item| parser.end().map(|()| item));
            match read.or_else(|_| read_leniently(&line, &record_type.shape)) {
                Ok(item) => return Some(item),
                Err(error) => file.reject(Rejected::Text(line.offset, text), error),
            }
        }
        None
    }
}

/// Parses a failed line again, accepting NaN and the infinities. If it still fails, finds the field at fault.
#[inline(never)]
fn read_leniently<T: DeserializeOwned>(line: &JsonLine, shape: &Shape) -> Result<T> {
    let (marked, line) = (non_finite::mark(line.text), JsonLine { is_lenient: true, ..*line });
    let mut parser = Deserializer::from_str(&marked);
    match serde_path_to_error::deserialize(JsonAdapter::record(&mut parser, &line)) {
        Ok(item) => parser.end().map(|()| item).map_err(|error| not_json(line.text, &error)),
        Err(error) => Err(match serde_json::from_str(&marked) {
            Err(error) => not_json(line.text, &error),
            Ok(_) if line.text.starts_with("[{") && matches!(shape, Shape::Struct(_) | Shape::Map(_)) => {
                RecordError::new(format_args!("it is an array of records, and {ONE_TO_A_LINE}"))
            }
            Ok(record) => value_error(&record, error),
        }),
    }
}

const ONE_TO_A_LINE: &str =
    "JSON Lines has one whole record on each line; convert an array with `jq -c '.[]'`";

fn not_json(text: &str, error: &serde_json::Error) -> RecordError {
    let advice =
        if matches!(text, "[" | "{") || text.ends_with("},") { ONE_TO_A_LINE } else { "mend the line" };
    let (what, column) = (without_position(error), error.column());
    RecordError::new(format_args!("{} is not JSON: {what} at column {column}; {advice}", Excerpt(text)))
}

/// The parser's message without its position, since the parser is given one line and always reports line 1.
fn without_position(error: &serde_json::Error) -> String {
    let message = error.to_string();
    message.rsplit_once(" at line ").map_or(&*message, |(what, _)| what).into()
}

fn value_error(record: &Value, error: serde_path_to_error::Error<serde_json::Error>) -> RecordError {
    let value = error.path().iter().try_fold(record, |value, step| match step {
        Segment::Seq { index } => value.get(index),
        Segment::Map { key } | Segment::Enum { variant: key } => value.get(key),
        Segment::Unknown => Some(value),
    });
    let why = without_position(error.inner());
    // The value is not in the line, so it is a partition column's, and that error is already complete.
    let Some(value) = value else { return RecordError::new(why) };
    let record_error = RecordError::new(format_args!(
        "{} cannot be read: {why}",
        Excerpt(&non_finite::unmark(value.to_string()))
    ));
    if error.path().iter().len() == 0 {
        record_error
    } else {
        record_error.in_field(&error.path().to_string())
    }
}
