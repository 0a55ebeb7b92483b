//! Reads JSON Lines, and infers their columns as Spark does.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::DataType;
use nmhost_protocol::abi::FileInfo;
use nmhost_sdk::engine::{TextLines, TextSplit};
use serde::{Deserialize, Serialize};

use super::Source;
use super::source::ParseMode;
use super::table::{FileContext, FileScan};
use super::text::{self, BATCH_BYTES};
use crate::error::{Result, bail, excerpt};
use crate::execution::{BATCH_ROWS, Batches};
use crate::json::{ArrayMaker, Json, Kind};
use crate::syntax::Columns;
use crate::types::{self, MAX_PRECISION, STRING};

/// Objects whose keys are data would otherwise give a column for each key.
const MAX_FIELDS: usize = 20_000;

/// What the values at one place have in common so far.
#[derive(Clone, Default, Serialize, Deserialize)]
enum Shape {
    #[default]
    Null,
    Boolean,
    /// With its digits, if it is too large for a `BIGINT`.
    Integer(u8),
    Double,
    Text,
    Array(Box<Shape>),
    Object(BTreeMap<String, Shape>),
}

impl Shape {
    fn add(&mut self, value: &Json, fields: &mut usize) {
        match (&mut *self, &value.kind) {
            (Self::Text, _) | (_, Kind::Null) => {}
            (Self::Null, Kind::Array(_) | Kind::Object(_)) => {
                *self = if let Kind::Array(_) = value.kind {
                    Self::Array(Box::default())
                } else {
                    Self::Object(BTreeMap::new())
                };
                self.add(value, fields)
            }
            (Self::Array(element), Kind::Array(items)) => {
                items.iter().for_each(|item| element.add(item, fields))
            }
            (Self::Object(known), Kind::Object(entries)) => {
                for (key, value) in entries {
                    if !known.contains_key(&**key) {
                        *fields += 1;
                        known.insert(key.to_string(), Self::Null);
                    }
                    known.get_mut(&**key).expect("it is there").add(value, fields);
                }
            }
            (_, Kind::Boolean) => self.merge(Self::Boolean),
            (_, Kind::Number) => {
                let digits = value.raw.trim_start_matches('-');
                self.merge(match value.raw.parse::<i64>() {
                    Ok(_) => Self::Integer(0),
                    Err(_)
                        if digits.len() <= MAX_PRECISION.into()
                            && digits.bytes().all(|it| it.is_ascii_digit()) =>
                    {
                        Self::Integer(digits.len().max(20) as u8)
                    }
                    Err(_) => Self::Double,
                })
            }
            _ => *self = Self::Text,
        }
    }

    fn merge(&mut self, other: Self) {
        *self = match (std::mem::take(self), other) {
            (Self::Null, known) | (known, Self::Null) => known,
            (Self::Boolean, Self::Boolean) => Self::Boolean,
            (Self::Integer(one), Self::Integer(other)) => Self::Integer(one.max(other)),
            (Self::Integer(_) | Self::Double, Self::Integer(_) | Self::Double) => Self::Double,
            (Self::Array(mut one), Self::Array(other)) => {
                one.merge(*other);
                Self::Array(one)
            }
            (Self::Object(mut one), Self::Object(other)) => {
                other.into_iter().for_each(|(key, shape)| one.entry(key).or_default().merge(shape));
                Self::Object(one)
            }
            _ => Self::Text,
        }
    }

    /// An object that never has a field has no type.
    fn data_type(&self, keeps_text: bool) -> Option<DataType> {
        Some(match self {
            Self::Array(element) => types::array(element.data_type(keeps_text)?),
            Self::Object(_) => {
                types::structure(Some(self.columns(keeps_text)).filter(|fields| !fields.is_empty())?)
            }
            Self::Boolean if !keeps_text => DataType::Boolean,
            Self::Integer(0) if !keeps_text => DataType::Int64,
            Self::Integer(digits) if !keeps_text => DataType::Decimal128(*digits, 0),
            Self::Double if !keeps_text => DataType::Float64,
            _ => STRING,
        })
    }

    fn columns(&self, keeps_text: bool) -> Columns {
        let Self::Object(fields) = self else { return Vec::new() };
        fields.iter().filter_map(|(name, shape)| Some((name.clone(), shape.data_type(keeps_text)?))).collect()
    }
}

const CONVERT_ARRAY: &str = "convert an array with `jq -c '.[]'`";

/// The objects on a line. As in Spark, it may hold an array of them.
fn records(line: &str) -> Result<Vec<Json<'_>>, String> {
    // Files that were joined have a BOM at the start of each part.
    let line = line.trim_ascii().trim_start_matches('\u{feff}');
    let records = match Json::parse(line) {
        _ if line.is_empty() => Vec::new(),
        Ok(Json { kind: Kind::Array(items), .. }) => items,
        Ok(one) => vec![one],
        Err(_) if matches!(line, "[" | "{") || line.ends_with("},") => {
            return Err(format!(
                "{:?} is not a whole record, and JSON Lines has one on each line; {CONVERT_ARRAY}",
                excerpt(line, 100)
            ));
        }
        Err(why) => return Err(format!("{:?} is not JSON: {why}", excerpt(line, 100))),
    };
    let are_objects = records.iter().all(|record| matches!(record.kind, Kind::Object(_)));
    are_objects.then_some(records).ok_or_else(|| format!("{:?} is not a JSON object", excerpt(line, 100)))
}

pub fn infer(context: &FileContext, source: &Arc<Source>, files: &[FileInfo]) -> Result<Columns> {
    let mut all = Shape::Null;
    text::survey(context, source, files, shape_of)?.into_iter().for_each(|shape| all.merge(shape));
    let columns = all.columns(source.flag("primitivesasstring")?);
    let mut lower = std::collections::HashMap::new();
    if let Some((one, other)) =
        columns.iter().find_map(|(name, _)| Some((lower.insert(name.to_lowercase(), name)?, name)))
    {
        bail!(
            "COLUMN_ALREADY_EXISTS",
            "{} has the keys `{one}` and `{other}`, which differ only in case; declare the columns that you want",
            source.path
        );
    }
    Ok(columns)
}

fn shape_of(source: &Source, split: TextSplit) -> Result<Option<Shape>> {
    let (Some(mut lines), mode) = (TextLines::open(split), source.mode()?) else { return Ok(None) };
    let (mut shape, mut fields) = (Shape::Null, 0);
    while let Some((added, offset)) = lines.with_next(|line, offset| {
        (records(line).map(|all| all.iter().for_each(|it| shape.add(it, &mut fields))), offset)
    }) {
        if let (Err(why), ParseMode::Fail) = (added, mode) {
            // Skipping the lines of an array would lose nearly all of its records.
            let skipping = ". To skip such lines, give the option mode 'DROPMALFORMED'";
            let advice = if why.ends_with(CONVERT_ARRAY) { "" } else { skipping };
            bail!("MALFORMED_RECORD_IN_PARSING", "{}: {why}{advice}", lines.position(offset));
        } else if fields > MAX_FIELDS {
            bail!(
                "UNABLE_TO_INFER_SCHEMA",
                "{}: the objects have over {MAX_FIELDS} different keys; declare the columns, with a MAP",
                lines.position(offset)
            );
        }
    }
    Ok(Some(shape))
}

pub fn read(scan: &Arc<FileScan>, split: TextSplit) -> Result<Batches> {
    let (scan, mut lines) = (scan.clone(), TextLines::open(split));
    Ok(Box::new(std::iter::from_fn(move || next_batch(&scan, lines.as_mut()?).transpose())))
}

fn next_batch(scan: &FileScan, lines: &mut TextLines) -> Result<Option<RecordBatch>> {
    let (mut text, mut spans) = (String::new(), Vec::new());
    // Parsed values take many times the room of their text.
    while spans.len() < BATCH_ROWS
        && text.len() < BATCH_BYTES / 4
        && let Some(span) =
            lines.with_next(|line, offset| (text.len()..(text.push_str(line), text.len()).1, offset))
    {
        spans.push(span);
    }
    let (mut rows, mut offsets, mut bad) = (Vec::new(), Vec::new(), Vec::new());
    for (span, offset) in &spans {
        match records(&text[span.clone()]) {
            Ok(records) => rows.extend(records.into_iter().map(Some)),
            Err(why) => {
                bad.push((rows.len(), why));
                rows.push(None);
            }
        }
        offsets.resize(rows.len(), *offset);
    }
    let mut maker = ArrayMaker { convert: &|texts, to| scan.convert(texts, to), bad, copies_text: false };
    let values = Vec::from_iter(rows.iter().map(Option::as_ref).enumerate());
    let columns = maker.fields(&values, scan.wanted.fields())?;
    (!spans.is_empty())
        .then(|| scan.finish_batch(columns, rows.len(), maker.bad, |row| lines.position(offsets[row])))
        .transpose()
}
