//! Reads CSV, with Spark's options or with what the file shows.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringViewBuilder};
use nmhost_protocol::abi::FileInfo;
use nmhost_sdk::engine::{CsvRows, Header, TextSplit};

use super::inference::Guess;
use super::table::{FileContext, FileScan};
use super::text::{self, BATCH_BYTES};
use super::{Format, Source};
use crate::error::{Result, bail, excerpt};
use crate::execution::{BATCH_ROWS, Batches};
use crate::syntax::Columns;
use crate::types::{self, STRING, same_name};

/// As in Spark.
const MAX_COLUMNS: usize = 20_480;

/// Says which cells are null, and which spaces are not part of a value.
struct Cells {
    is_detected: bool,
    null: String,
    trims: (bool, bool),
}

impl Cells {
    fn new(source: &Source) -> Result<Self> {
        let trims = (source.flag("ignoreleadingwhitespace")?, source.flag("ignoretrailingwhitespace")?);
        Ok(Self {
            is_detected: source.format == Format::DetectedCsv,
            null: source.option("nullvalue").unwrap_or_default().into(),
            trims,
        })
    }

    #[inline]
    fn get<'r>(&self, rows: &'r CsvRows, column: usize, is_text: bool) -> Option<&'r str> {
        let (mut text, is_quoted) = (column < rows.width()).then(|| rows.cell(column))?;
        if self.is_detected {
            // Only text can be empty or blank without being null.
            text = if is_text { text } else { text.trim_ascii() };
            return (!text.is_empty() || (is_text && is_quoted)).then_some(text);
        }
        text = if self.trims.0 && !is_quoted { text.trim_ascii_start() } else { text };
        text = if self.trims.1 && !is_quoted { text.trim_ascii_end() } else { text };
        (text != self.null && (is_quoted || !text.is_empty())).then_some(text)
    }
}

fn open(source: &Source, split: TextSplit) -> Result<Option<(CsvRows, Vec<String>)>> {
    let header = match source.format {
        Format::DetectedCsv => Header::Detected,
        _ if source.flag("header")? => Header::FirstRow,
        _ => Header::Absent,
    };
    let path = split.file().path.clone();
    let Some(rows) = CsvRows::open(split, header) else { return Ok(None) };
    if rows.columns() > MAX_COLUMNS {
        bail!(
            "MALFORMED_RECORD_IN_PARSING",
            "{path} has {} columns, and may have {MAX_COLUMNS}",
            rows.columns()
        );
    }
    let given = rows.names().unwrap_or_default();
    let lower = Vec::from_iter(given.iter().map(|name| name.to_lowercase()));
    let mut uses = std::collections::HashMap::<_, usize>::new();
    lower.iter().for_each(|name| *uses.entry(name).or_default() += 1);
    // As in Spark, a column's number tells it from another of its name.
    let name = |column: usize| match given.get(column).filter(|name| !name.is_empty()) {
        Some(name) if uses[&lower[column]] > 1 => format!("{name}{column}"),
        Some(name) => name.clone(),
        None => format!("_c{column}"),
    };
    let names = (0..rows.expected_width().map_or(rows.columns(), |width| width.min(rows.columns())))
        .map(name)
        .collect();
    Ok(Some((rows, names)))
}

pub fn infer(context: &FileContext, source: &Arc<Source>, files: &[FileInfo]) -> Result<Columns> {
    let mut columns = Vec::<(String, Guess)>::new();
    for found in text::survey(context, source, files, guess)? {
        for (place, (name, guess)) in found.into_iter().enumerate() {
            let is_in_place = columns.get(place).is_some_and(|known| known.0 == name);
            match if is_in_place {
                Some(place)
            } else {
                columns.iter().position(|known| same_name(&known.0, &name))
            } {
                Some(known) => columns[known].1.merge(guess),
                None => columns.push((name, guess)),
            }
        }
    }
    // A separator at the end of every line makes no column.
    while source.format == Format::DetectedCsv
        && let [before @ .., (name, Guess::Empty)] = &columns[..]
        && !before.is_empty()
        && *name == format!("_c{}", before.len())
    {
        columns.pop();
    }
    Ok(columns.into_iter().map(|(name, guess)| (name, guess.finish(source.format))).collect())
}

fn guess(source: &Source, split: TextSplit) -> Result<Option<Vec<(String, Guess)>>> {
    let Some((mut rows, names)) = open(source, split)? else { return Ok(None) };
    let (cells, mut guesses, separator) =
        (Cells::new(source)?, vec![Guess::Empty; names.len()], rows.separator());
    let has_types = cells.is_detected || source.flag("inferschema")?;
    while has_types && rows.advance().is_some() {
        for (column, guess) in guesses.iter_mut().enumerate().filter(|(_, guess)| **guess != Guess::Text) {
            if let Some(text) = cells.get(&rows, column, false) {
                guess.merge(if cells.is_detected {
                    Guess::exact(text, separator)
                } else {
                    Guess::of_csv(text)
                });
            }
        }
    }
    Ok(Some(names.into_iter().zip(guesses).collect()))
}

pub fn read(scan: &Arc<FileScan>, split: TextSplit) -> Result<Batches> {
    let Some((rows, names)) = open(&scan.source, split)? else { return Ok(Box::new(std::iter::empty())) };
    // Declared columns are the file's, in order. Inferred ones came from the files' own names.
    let is_declared = scan.source.columns.is_some();
    let names = if is_declared { scan.stored.iter().map(|(name, _)| name.clone()).collect() } else { names };
    if let Some(field) = scan.wanted.fields().iter().find(|field| field.data_type().is_nested()) {
        bail!(
            "UNSUPPORTED_DATA_TYPE_FOR_DATASOURCE",
            "CSV cannot hold `{}`, which is {}",
            field.name(),
            types::upper(field.data_type())
        );
    }
    let places = scan
        .wanted
        .fields()
        .iter()
        .map(|field| names.iter().position(|name| same_name(name, field.name())))
        .collect();
    let mut reader =
        Reader { cells: Cells::new(&scan.source)?, scan: scan.clone(), rows, places, width: names.len() };
    Ok(Box::new(std::iter::from_fn(move || reader.next_batch().transpose())))
}

struct Reader {
    scan: Arc<FileScan>,
    rows: CsvRows,
    cells: Cells,
    /// Where the file has each wanted column.
    places: Vec<Option<usize>>,
    width: usize,
}

impl Reader {
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let Self { scan, rows, cells, places, width } = self;
        let fields = scan.wanted.fields();
        let mut texts = Vec::from_iter(places.iter().map(|_| StringViewBuilder::new()));
        let is_text = Vec::from_iter(fields.iter().map(|field| *field.data_type() == STRING));
        let has_commas = Vec::from_iter(
            fields
                .iter()
                .map(|it| cells.is_detected && it.data_type().is_numeric() && rows.separator() != b','),
        );
        let (mut offsets, mut bad, mut bytes) = (Vec::new(), Vec::new(), 0);
        while offsets.len() < BATCH_ROWS
            && bytes < BATCH_BYTES
            && let Some(offset) = rows.advance()
        {
            if rows.width() != *width && !cells.is_detected {
                bad.push((
                    offsets.len(),
                    format!(
                        "{:?} has {} fields, and the table has {width}",
                        excerpt(rows.raw(), 100),
                        rows.width()
                    ),
                ));
            }
            for (index, (place, texts)) in places.iter().zip(&mut texts).enumerate() {
                match place.and_then(|place| cells.get(rows, place, is_text[index])) {
                    Some(number) if has_commas[index] => texts.append_value(number.replace(',', ".")),
                    text => texts.append_option(text),
                }
            }
            offsets.push(offset);
            bytes += rows.raw().len();
        }
        let mut columns = Vec::new();
        for (field, mut texts) in fields.iter().zip(texts) {
            let texts: ArrayRef = Arc::new(texts.finish());
            let values = scan.convert(texts.clone(), field.data_type())?;
            if values.null_count() > texts.null_count() {
                let (name, type_name) = (field.name(), types::upper(field.data_type()));
                let why = |row| {
                    format!(
                        "'{}' in `{name}` is not a valid {type_name}",
                        excerpt(texts.as_string_view().value(row), 100)
                    )
                };
                bad.extend(
                    (0..texts.len())
                        .filter(|row| texts.is_valid(*row) && values.is_null(*row))
                        .map(|row| (row, why(row))),
                );
            }
            columns.push(values);
        }
        (!offsets.is_empty())
            .then(|| scan.finish_batch(columns, offsets.len(), bad, |row| rows.position(offsets[row])))
            .transpose()
    }
}
