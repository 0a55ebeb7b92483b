//! Infers a file's layout from its first rows: its dialect, its columns, and the format of its values.

use itertools::Itertools;

use super::dialect::Dialect;
use super::header::{FirstRow, Header, HeaderSearch};
use super::rows::Row;
use super::sample::{SampleRow, choose_dialect, samples};
use crate::files::cell::NumberFormat;
use crate::files::input_file::InputFile;
use crate::files::lines::{LineReader, Preview};
use crate::files::record_error::{Excerpt, RecordError, Result};
use crate::files::record_type::{PartitionField, RecordType};
use crate::files::shape::{Field, Shape};

pub struct CsvLayout {
    pub dialect: Dialect,
    /// The offset of the first row after the header.
    pub start: u64,
    pub header: Option<Header>,
    /// The rows above the header, back to the nearest empty one.
    pub above_header: Vec<SampleRow>,
    /// The columns that the record type reads.
    pub columns: Vec<Column>,
    pub partition_fields: Vec<PartitionField>,
    pub number_format: NumberFormat,
    pub nulls: Vec<String>,
    /// Whether the file pads its separators with spaces, which are then not part of the values.
    pub is_padded: bool,
    /// Whether `""` also reads as `None`, because the file's writer had no other way to write a null.
    pub quotes_nulls: bool,
    /// How many cells each row has, if that is known.
    pub width: Option<usize>,
    keeps_empty_rows: bool,
}

pub struct Column {
    /// The column's name in the record type.
    pub name: String,
    pub index: usize,
    pub shape: Shape,
    pub is_text: bool,
}

impl Column {
    fn new(name: String, index: usize, record: &RecordType) -> Self {
        let shape = record.column_shape(&name, index);
        let is_text = matches!(shape.without_option(), Shape::Text | Shape::Unknown);
        Self { name, index, shape, is_text }
    }
}

impl CsvLayout {
    /// Infers the layout. Returns `None` for a file with no rows.
    pub fn find(file: &InputFile, lines: Preview, record: &RecordType) -> Option<Self> {
        let (options, shape, search) = (&file.options, &record.shape, HeaderSearch::new(file, lines));
        let (lines, has_header) = (search.lines, options.header.unwrap_or(shape.has_names()));
        let in_folders = record.partition_fields(file, &[""; 0]);
        let first = match options.detects_table {
            true => search.table_start(file),
            false => find_first_row(&search, shape, has_header, &in_folders),
        };
        let Some((top, dialects)) = first else {
            return (!lines.is_whole_file)
                .then(|| file.refuse("starts with 64 KiB of empty rows; remove them"));
        };
        if has_header && top.raw.contains(char::REPLACEMENT_CHARACTER) && options.replaced.is_none() {
            require_text(file, lines);
        }
        // Without a header, a row above the table cannot be told from a damaged record, so it is read and refused.
        let start = if has_header { top.end } else { lines.offset() };
        let is_ragged = !has_header && !options.detects_table && matches!(shape, Shape::List(_));
        let dialect = choose_dialect(lines.from(start), dialects, (!is_ragged).then_some(top.cells.len()));
        let body = Vec::from_iter(samples(lines.from(start), &[dialect]));

        let header = has_header.then(|| Header::new(&top));
        let columns = match (shape, &header) {
            (Shape::Struct(fields), Some(header)) => match_columns(fields, &header.names),
            (Shape::Struct(fields), None) => Ok(columns_in_order(fields, top.cells.len(), &in_folders)),
            (Shape::Map(_) | Shape::Unknown, Some(header)) => all_columns(&header.names),
            _ => Ok((0..top.cells.len()).map(|column| ((column + 1).to_string(), column)).collect()),
        };
        let checked = columns.and_then(|columns| {
            header.as_ref().map_or(Ok(()), |header| record.check_names(file, &header.names))?;
            Ok(columns)
        });
        let columns = checked.unwrap_or_else(|why| file.fail(file.line_at(top.offset), why));
        let partition_fields =
            record.partition_fields(file, &Vec::from_iter(columns.iter().map(|(name, _)| name)));
        let columns =
            Vec::from_iter(columns.into_iter().map(|(name, index)| Column::new(name, index, record)));

        // Text columns are left out: a version such as `2.1` says nothing about the number format.
        let indexes = columns.iter().filter(|column| !column.is_text).map(|column| column.index);
        let numbers = body.iter().flat_map(|row| indexes.clone().filter_map(|index| row.cells.get(index)));
        Some(Self {
            dialect,
            start,
            above_header: rows_above(&top, lines, dialects),
            number_format: NumberFormat::new(
                options.decimal_mark,
                dialect.separator,
                numbers.map(|cell| cell.trim()),
            ),
            nulls: options.nulls.clone(),
            is_padded: has_header && is_padded(&top.cells),
            quotes_nulls: top.cells.len() == 1
                || (has_header && top.is_all_quoted && body.iter().all(|row| row.is_all_quoted)),
            width: match shape {
                Shape::Struct(_) if !has_header => Some(columns.len()),
                _ if options.detects_table => Some(width(&top, &body)),
                _ if has_header && (shape.has_names() || width_of(shape).is_none()) => {
                    Some(width(&top, &body))
                }
                _ => width_of(shape),
            },
            keeps_empty_rows: false,
            header,
            columns,
            partition_fields,
        })
    }

    /// Makes every row a record but an empty line, with any width, and keeps its spaces and quotes, as Spark does.
    pub fn read_cells_as_they_are(&mut self) {
        (self.width, self.is_padded, self.quotes_nulls, self.keeps_empty_rows) = (None, false, false, true);
    }

    /// Returns whether a row is a record rather than a blank row. A wrong width or a repeated header is an error.
    #[inline]
    pub fn check_row(&self, row: &Row) -> Result<bool> {
        let may_be_quoted = self.quotes_nulls && row.width() > 1;
        let is_empty =
            |(text, is_quoted): (&str, bool)| (may_be_quoted || !is_quoted) && text.trim_ascii().is_empty();
        if row.cells().all(is_empty) {
            return Ok(self.is_empty_record(row));
        }
        if self.width.is_some_and(|width| width != row.width()) {
            return self.refuse_width(row);
        }
        self.header.as_ref().map_or(Ok(()), |header| header.refuse_repeat(row)).map(|()| true)
    }

    /// Whether a row of empty cells is a record. Spreadsheets save blank rows that way too, so it is one only if every
    /// cell is a valid value: `None` for an `Option`, or `""` for text.
    #[cold]
    fn is_empty_record(&self, row: &Row) -> bool {
        if self.keeps_empty_rows {
            return !row.raw().trim_ascii().is_empty();
        }
        let has_value = |column: &Column| {
            column.shape.is_option()
                || (column.is_text && row.cells().nth(column.index).is_some_and(|cell| cell.1))
        };
        // If the type reads no column, the check below is trivially true, so rule out a blank line here.
        let is_blank_line = self.columns.is_empty() && row.width() == 1;
        Some(row.width()) == self.width && !is_blank_line && self.columns.iter().all(has_value)
    }

    #[cold]
    fn refuse_width(&self, row: &Row) -> Result<bool> {
        self.header.as_ref().map_or(Ok(()), |header| header.refuse_different_header(row))?;
        let (found, wanted) = (row.width(), self.width.unwrap_or_default());
        let owner = if self.header.is_some() { "the header" } else { "the type" };
        let advice = match found > wanted {
            true => format!("a value with {:?} in it must be in quotes", self.dialect.separator as char),
            false => "an empty field still needs its separator".into(),
        };
        let raw = Excerpt(row.raw());
        Err(RecordError::new(format_args!("{raw} has {found} fields, and {owner} has {wanted}; {advice}")))
    }
}

/// Finds the header, or the first record if the file has no header.
fn find_first_row<'s>(
    search: &'s HeaderSearch,
    shape: &Shape,
    has_header: bool,
    in_folders: &[PartitionField],
) -> Option<FirstRow<'s>> {
    let Shape::Struct(fields) = shape else {
        let first = search.first_row(|width| width_of(shape).is_none_or(|wanted| wanted == width));
        // A file of one column that holds only nulls has only empty lines.
        return first.or_else(|| (!has_header && width_of(shape) == Some(1)).then(|| search.empty_row()));
    };
    let wanted = Vec::from_iter(not_in_folders(fields, in_folders));
    match (has_header, wanted.is_empty()) {
        (true, false) => search.header(fields, &wanted),
        (_, true) => search.first_row(|_| true),
        (false, false) => search.first_row(|width| width == fields.len() || width == wanted.len()),
    }
}

fn rows_above(header: &SampleRow, lines: Preview, dialects: &[Dialect]) -> Vec<SampleRow> {
    let mut rows = Vec::<SampleRow>::new();
    for row in samples(lines, dialects) {
        if rows.last().is_some_and(|last| last.end < row.offset) {
            rows.clear();
        }
        if row.offset >= header.offset {
            break;
        }
        rows.push(row);
    }
    rows
}

fn not_in_folders<'f>(fields: &'f [Field], in_folders: &[PartitionField]) -> impl Iterator<Item = &'f Field> {
    fields.iter().filter(|field| in_folders.iter().all(|filled| filled.name != field.name))
}

/// Assigns fields to columns by position. Spark omits partition columns from its files, and other writers keep them.
fn columns_in_order(fields: &[Field], width: usize, in_folders: &[PartitionField]) -> Vec<(String, usize)> {
    let left_out = if width == fields.len() { &[] } else { in_folders };
    not_in_folders(fields, left_out).map(|field| field.name.into()).zip(0..).collect()
}

/// Fails the job if the first lines are not UTF-8, since a column name with an invalid byte would match no field.
fn require_text(file: &InputFile, mut lines: Preview) {
    while let Some(line) = lines.next_line() {
        file.decode(line.offset, line.bytes);
    }
}

fn width_of(shape: &Shape) -> Option<usize> {
    match shape {
        Shape::Struct(fields) => Some(fields.len()),
        Shape::Tuple(parts) => Some(parts.len()),
        Shape::List(_) | Shape::Map(_) | Shape::Unknown => None,
        _ => Some(1),
    }
}

type Columns = Result<Vec<(String, usize)>>;

fn match_columns(fields: &[Field], names: &[String]) -> Columns {
    let mut columns = Vec::new();
    for field in fields {
        match field.find_in(names)[..] {
            [] => {}
            [column] => columns.push((field.name.into(), column)),
            [one, other, ..] => return Err(duplicate_column(field.name, one, other)),
        }
    }
    Ok(columns)
}

fn all_columns(names: &[String]) -> Columns {
    let columns = Vec::from_iter(names.iter().cloned().zip(0..));
    let mut pairs = columns.iter().sorted().tuple_windows();
    match pairs.find(|((one, _), (other, _))| one == other) {
        Some(((name, one), (_, other))) => Err(duplicate_column(name, *one, *other)),
        None => Ok(columns),
    }
}

fn duplicate_column(name: &str, one: usize, other: usize) -> RecordError {
    RecordError::new(format_args!(
        "columns {} and {} are both named {}; rename one",
        one + 1,
        other + 1,
        Excerpt(name)
    ))
}

fn is_padded(names: &[String]) -> bool {
    let mut gaps = names.windows(2);
    names.len() > 1 && gaps.all(|pair| pair[0].ends_with(' ') || pair[1].starts_with(' '))
}

/// The expected number of cells in a row. Some programs end the rows with a separator but not the
/// header, or the reverse.
fn width(header: &SampleRow, body: &[SampleRow]) -> usize {
    let used = |row: &SampleRow| {
        row.cells.iter().rposition(|cell| !cell.trim().is_empty()).map_or(0, |last| last + 1)
    };
    let (named, width) = (used(header), header.cells.len());
    match body.iter().map(|row| row.cells.len()).all_equal_value() {
        Ok(common)
            if common >= named
                && (common < width || (body.len() > 1 && body.iter().all(|row| used(row) <= width))) =>
        {
            common
        }
        _ => width,
    }
}
