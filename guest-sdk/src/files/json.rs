//! JSON Lines: one value to a line.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

use super::lines::{Chunks, LineReader, Lines};
use super::problem::{self, Excerpt, Problem};
use super::shape::Shape;
use super::tokens::Tokens;
use crate::task::fail_for_good;
use crate::{Input, Output, Rdd, Result, SparkContext, Timestamp};

impl SparkContext {
    /// The values of JSON Lines files, one to a line. Blank lines are skipped. A line that is not a `T` fails
    /// the job, with its file, number, field and value.
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// # let dir = tempfile::tempdir()?;
    /// # let path = dir.path().join("visits.jsonl");
    /// #[derive(serde::Deserialize)]
    /// struct Visit {
    ///     pages: Vec<String>,
    /// }
    /// std::fs::write(&path, r#"{"user": 7, "pages": ["/", "/shop"]}"#)?;
    /// assert_eq!(sc.json_file::<Visit>(&path).flat_map(|visit| visit.pages).count()?, 2);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn json_file<T: DeserializeOwned + 'static>(&self, input: impl Into<Input>) -> Rdd<'static, T> {
        let shape = Arc::new(Shape::of::<T>());
        self.read("json_file", input.into(), move |piece| {
            let (file, shape) = (piece.file.clone(), shape.clone());
            let mut lines = Chunks::of(piece).map(Lines::new);
            std::iter::from_fn(move || {
                loop {
                    let line = lines.as_mut()?.next_line()?;
                    let Some(text) = file.decode_record(line.offset, line.content()) else { continue };
                    // Files that were joined keep their BOMs.
                    let text = text.trim_ascii().trim_start_matches('\u{feff}');
                    if !text.is_empty() {
                        match parse(text, &shape) {
                            Ok(item) => return Some(item),
                            Err(problem) => file.reject(|| file.line_at(line.offset), problem),
                        }
                    }
                }
            })
        })
    }
}

#[inline]
fn parse<T: DeserializeOwned>(text: &str, shape: &Shape) -> problem::Result<T> {
    serde_json::from_str(text).or_else(|error| parse_with_care(text, shape, error))
}

/// Reads what pandas writes, or else finds the field that is at fault.
#[inline(never)]
fn parse_with_care<T: DeserializeOwned>(
    text: &str,
    shape: &Shape,
    error: serde_json::Error,
) -> problem::Result<T> {
    let mut value = serde_json::from_str(text).map_err(|error| not_json(text, &error))?;
    if text.starts_with("[{") && matches!(shape, Shape::Struct(_) | Shape::Map(_)) {
        return Err(Problem::new(format_args!("it is an array of records, and {ONE_TO_A_LINE}")));
    }
    let is_mended = mend(&mut value, shape);
    match serde_path_to_error::deserialize(&value) {
        Ok(item) if is_mended => Ok(item),
        // A key that comes twice is lost on the way to a `Value`.
        Ok(_) => Err(Problem::new(format_args!("{}, in {}", without_place(&error), Excerpt(text)))),
        Err(error) => Err(blame(&value, error)),
    }
}

const ONE_TO_A_LINE: &str =
    "JSON Lines has one whole record on each line; convert an array with `jq -c '.[]'`";

fn not_json(text: &str, error: &serde_json::Error) -> Problem {
    let advice =
        if matches!(text, "[" | "{") || text.ends_with("},") { ONE_TO_A_LINE } else { "mend the line" };
    let (what, column) = (without_place(error), error.column());
    Problem::new(format_args!("{} is not JSON: {what} at column {column}; {advice}", Excerpt(text)))
}

/// The library counts lines within the one that it was given.
fn without_place(error: &serde_json::Error) -> String {
    let message = error.to_string();
    message.rsplit_once(" at line ").map_or(&*message, |(what, _)| what).into()
}

fn blame(record: &Value, error: serde_path_to_error::Error<serde_json::Error>) -> Problem {
    let value = error.path().iter().fold(record, |value, step| match step {
        Segment::Seq { index } => value.get(index).unwrap_or(value),
        Segment::Map { key } | Segment::Enum { variant: key } => value.get(key).unwrap_or(value),
        Segment::Unknown => value,
    });
    let problem =
        Problem::new(format_args!("{} cannot be read: {}", Excerpt(&value.to_string()), error.inner()));
    if error.path().iter().len() == 0 { problem } else { problem.within(&error.path().to_string()) }
}

/// pandas writes the integers of a column with gaps as `1.0`, and times as milliseconds.
fn mend(value: &mut Value, shape: &Shape) -> bool {
    let any = |so_far, (value, shape): (&mut Value, &Shape)| mend(value, shape) | so_far;
    let mended = match (&mut *value, shape.without_option()) {
        (Value::Number(number), Shape::Integer { .. }) if number.is_f64() => {
            let whole =
                number.as_f64().filter(|number| number.fract() == 0.0 && number.abs() < 2f64.powi(53));
            whole.map(|number| Value::from(number as i64))
        }
        (Value::Number(number), Shape::Timestamp | Shape::Date) => {
            // From 1973 to 5138. Any other could as well count seconds or microseconds.
            let millis =
                number.as_i64().filter(|millis| (100_000_000_000..100_000_000_000_000).contains(millis));
            millis
                .and_then(|millis| Timestamp::from_micros(millis * 1000))
                .map(|time| time.to_string().into())
        }
        (Value::Array(items), Shape::List(item)) => {
            return items.iter_mut().map(|value| (value, &**item)).fold(false, any);
        }
        (Value::Array(items), Shape::Tuple(parts)) => return items.iter_mut().zip(parts).fold(false, any),
        (Value::Object(entries), Shape::Map(entry)) => {
            return entries.values_mut().map(|value| (value, &entry[1])).fold(false, any);
        }
        (Value::Object(entries), Shape::Struct(fields)) => {
            let known = entries.iter_mut().filter_map(|(key, value)| {
                Some((value, &fields.iter().find(|field| field.names().any(|name| name == key))?.shape))
            });
            return known.fold(false, any);
        }
        _ => None,
    };
    mended.map(|mended| *value = mended).is_some()
}

impl<'a, T: Serialize + 'a> Rdd<'a, T> {
    /// Writes JSON Lines, to `part-00000.json` and so on. A value that JSON cannot hold, such as NaN, fails
    /// the job. See [`Output`].
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// # let dir = tempfile::tempdir()?;
    /// # let out = dir.path().join("out");
    /// sc.parallelize(vec![("a", Some(1)), ("b", None)], 1).save_as_json(&out)?;
    /// assert_eq!(sc.text_file(&out).collect()?, [r#"["a",1]"#, r#"["b",null]"#]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn save_as_json(&self, output: impl Into<Output>) -> Result<()> {
        self.save("save_as_json", &output.into(), ".json", |items, file| {
            let (mut tokens, null) = (Tokens::default(), memchr::memmem::Finder::new("null"));
            file.write_each(items, |item, bytes| {
                let start = bytes.len();
                serde_json::to_writer(&mut *bytes, &item).unwrap_or_else(fail_for_good);
                if null.find(&bytes[start..]).is_some() {
                    tokens.of(&item).and_then(|value| value.check_for_json()).unwrap_or_else(fail_for_good);
                }
                bytes.push(b'\n');
            })
        })
    }
}
