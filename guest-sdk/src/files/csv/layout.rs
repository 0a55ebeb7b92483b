//! What a file's first rows show: its separator, its header, and how its values are spelled.

use std::cmp::Reverse;

use itertools::Itertools;

use super::numbers::Notation;
use super::rows::{Row, Rows};
use crate::files::file::File;
use crate::files::lines::{LineReader, Preview};
use crate::files::problem::{Excerpt, Problem, Result};
use crate::files::shape::{Field, Shape};
use crate::task::fail_for_good;

const SEPARATORS: &[u8] = b",;\t|";
/// The header is among this many rows that are not empty.
const MAX_ROWS: usize = 100;

pub struct Layout {
    pub separator: u8,
    /// The offset of the first row after the header.
    pub start: u64,
    /// Those that the type reads.
    pub columns: Vec<Column>,
    pub notation: Notation,
    pub nulls: Vec<String>,
    /// Whether spaces stand beside its separators, and so are not part of values.
    pub is_padded: bool,
    /// Whether `""` is `None` as well, since its writer has no other way to say that.
    pub quotes_nulls: bool,
    /// How many cells each row has, if that is known.
    width: Option<usize>,
    header: Option<String>,
    /// Whether a row of only separators is a record, in which all is `None`.
    keeps_empty: bool,
}

pub struct Column {
    /// As the type knows it.
    pub name: String,
    pub place: usize,
    pub is_text: bool,
}

impl Column {
    fn new(name: String, place: usize, record: &Shape) -> Self {
        let shape = match record {
            Shape::Struct(fields) => fields.iter().find(|field| field.name == name).map(|field| &field.shape),
            Shape::Tuple(parts) => parts.get(place),
            Shape::Map(entry) => Some(&entry[1]),
            Shape::List(item) => Some(&**item),
            lone => Some(lone),
        };
        let is_text =
            shape.is_none_or(|shape| matches!(shape.without_option(), Shape::Text | Shape::Unknown));
        Self { name, place, is_text }
    }
}

/// One of a file's first rows, as it reads with some separator.
struct Sample {
    offset: u64,
    /// Where the next row starts.
    end: u64,
    stored: String,
    cells: Vec<String>,
    is_all_quoted: bool,
}

fn samples(mut lines: Preview, separator: u8) -> impl Iterator<Item = Sample> {
    let mut row = Row::new(separator);
    let rows = std::iter::from_fn(move || {
        let mut rows = Rows::new(lines, separator, u64::MAX);
        let mut split =
            |offset, bytes: &[u8]| (offset, bytes.len(), row.split(&String::from_utf8_lossy(bytes)).is_ok());
        let read = rows.next(u64::MAX, &mut split).ok().flatten().filter(|(.., is_whole)| *is_whole);
        // What is not a row may be a title, and is passed over line by line.
        let line = lines.next_line()?;
        let (offset, mut end, text) = (line.offset, line.offset + line.bytes.len() as u64, line.content());
        let Some((_, len, _)) = read else {
            let stored = String::from_utf8_lossy(text).into_owned();
            return Some(Sample { offset, end, cells: vec![stored.clone()], stored, is_all_quoted: false });
        };
        while end < offset + len as u64 {
            end += lines.next_line()?.bytes.len() as u64;
        }
        let cells = row.cells().map(|(text, _)| text.into()).collect();
        Some(Sample {
            offset,
            end,
            stored: row.stored().into(),
            cells,
            is_all_quoted: row.cells().all(|cell| cell.1),
        })
    });
    rows.filter(|row| row.is_all_quoted || row.cells.iter().any(|cell| !cell.trim().is_empty()))
        .take(MAX_ROWS)
}

impl Layout {
    /// Gives `None` for a file with nothing in it.
    pub fn find(file: &File, lines: Preview, shape: &Shape) -> Option<Self> {
        let options = &file.options;
        let given = options.separator.map(|separator| [separator]);
        let separators = given.as_ref().map_or(SEPARATORS, |given| given);
        let has_header = options.header.unwrap_or(has_names(shape));
        let Some(first) = samples(lines, separators[0]).next() else {
            return (!lines.is_whole_file)
                .then(|| fail(file, "starts with 64 KiB of empty rows; remove them"));
        };
        let (separator, above) = match shape {
            Shape::Struct(fields) if has_header => find_header(lines, separators, fields)
                .unwrap_or_else(|| fail_for_header(file, &first, fields)),
            _ => (find_separator(lines, separators, shape).unwrap_or_else(|why| fail(file, &why)), 0),
        };
        let rows = Vec::from_iter(samples(lines, separator).skip(above));
        let (top, body) = (rows.first()?, &rows[usize::from(has_header)..]);
        let columns = match (shape, has_header) {
            (Shape::Struct(fields), true) => match_columns(fields, &top.cells),
            (Shape::Struct(fields), false) => {
                Ok(fields.iter().map(|field| field.name.into()).zip(0..).collect())
            }
            (Shape::Map(_) | Shape::Unknown, true) => all_columns(&top.cells),
            _ => Ok((0..top.cells.len()).map(|column| ((column + 1).to_string(), column)).collect()),
        };
        let columns = columns.unwrap_or_else(|why| file.fail(file.line_at(top.offset), why));
        if has_header && top.stored.contains(char::REPLACEMENT_CHARACTER) && options.replaced.is_none() {
            require_text(file, lines);
        }
        let columns =
            Vec::from_iter(columns.into_iter().map(|(name, place)| Column::new(name, place, shape)));
        // Text such as the version `2.1` says nothing of how numbers are written.
        let places = columns.iter().filter(|column| !column.is_text).map(|column| column.place);
        let numbers = body.iter().flat_map(|row| places.clone().filter_map(|place| row.cells.get(place)));
        Some(Self {
            separator,
            start: if has_header { top.end } else { 0 },
            notation: Notation::new(options.decimal_mark, separator, numbers.map(|cell| cell.trim())),
            nulls: options.nulls.clone(),
            is_padded: has_header && is_padded(&top.cells),
            quotes_nulls: top.cells.len() == 1 || (has_header && rows.iter().all(|row| row.is_all_quoted)),
            width: if has_header && (has_names(shape) || width_of(shape).is_none()) {
                Some(width(top, body))
            } else {
                width_of(shape)
            },
            header: has_header.then(|| top.stored.clone()),
            keeps_empty: columns.len() > 1 && may_be_all_none(shape),
            columns,
        })
    }

    /// Whether a row is a record, and not just empty.
    #[inline]
    pub fn admits(&self, row: &Row) -> Result<bool> {
        let may_be_quoted = self.quotes_nulls && row.width() > 1;
        let is_empty =
            |(text, is_quoted): (&str, bool)| (may_be_quoted || !is_quoted) && text.trim_ascii().is_empty();
        if row.cells().all(is_empty) {
            return Ok(self.keeps_empty && Some(row.width()) == self.width);
        }
        if self.width.is_some_and(|width| width != row.width()) {
            return self.refuse_width(row);
        }
        if row.width() > 1 && self.header.as_deref() == Some(row.stored().trim_start_matches('\u{feff}')) {
            return Err(Problem::new("it is the header again, as where files were joined; read them apart"));
        }
        Ok(true)
    }

    #[cold]
    fn refuse_width(&self, row: &Row) -> Result<bool> {
        let (found, wanted) = (row.width(), self.width.unwrap_or_default());
        let owner = if self.header.is_some() { "the header" } else { "the type" };
        let advice = match found > wanted {
            true => format!("a value with {:?} in it must be in quotes", self.separator as char),
            false => "an empty field still needs its separator".into(),
        };
        let stored = Excerpt(row.stored());
        Err(Problem::new(format_args!("{stored} has {found} fields, and {owner} has {wanted}; {advice}")))
    }

    pub fn fail_for_lack_of(&self, name: &str, file: &File) {
        let header = Excerpt(self.header.as_deref().unwrap_or_default());
        let remedy = "rename the field with #[serde(rename = \"...\")], or make it an Option";
        fail(file, &format!("has no column `{name}` in its header, {header}; {remedy}"))
    }
}

pub fn has_names(shape: &Shape) -> bool {
    matches!(shape, Shape::Struct(_) | Shape::Map(_) | Shape::Unknown)
}

fn fail<T>(file: &File, why: &str) -> T {
    fail_for_good(format_args!("{} {why}", file.info.path))
}

/// A name with a byte that is not UTF-8 would match no field.
fn require_text(file: &File, mut lines: Preview) {
    while let Some(line) = lines.next_line() {
        file.decode(line.offset, line.bytes);
    }
}

fn fail_for_header<T>(file: &File, first: &Sample, fields: &[Field]) -> T {
    let names = fields.iter().map(|field| field.name).join(", ");
    let advice = match first.stored.contains(['\0', char::REPLACEMENT_CHARACTER]) {
        true => "it is not UTF-8, so name its encoding with Input::from(path).encoding(name)",
        false => {
            "if it has none, or an unusual separator, use Input::from(path).header(false) or .separator(mark)"
        }
    };
    let first = Excerpt(&first.stored);
    fail(
        file,
        &format!(
            "has no header that names {names} in its first {MAX_ROWS} rows, which start with {first}; {advice}"
        ),
    )
}

/// The separator, and how many rows are above the header: the row that names most fields, then the widest.
fn find_header(lines: Preview, separators: &[u8], fields: &[Field]) -> Option<(u8, usize)> {
    let mut best = None;
    for &separator in separators {
        let mut full_widths = Vec::new();
        for (above, Sample { cells, .. }) in samples(lines, separator).enumerate() {
            let named = fields.iter().filter(|field| !field.find_in(&cells).is_empty()).count();
            if named == fields.len() && cells.len() > 1 {
                return Some((separator, above));
            }
            // Below a row like itself, a row with only some of the names is more likely data.
            let rank = (named, cells.len(), Reverse(above));
            let is_data = named < fields.len() && full_widths.contains(&cells.len());
            if named > 0 && !is_data && best.is_none_or(|(best, _)| rank > best) {
                best = Some((rank, separator));
            }
            full_widths.extend(cells.iter().all(|cell| !cell.is_empty()).then_some(cells.len()));
        }
    }
    best.map(|((.., Reverse(above)), separator)| (separator, above))
}

fn width_of(shape: &Shape) -> Option<usize> {
    match shape {
        Shape::Struct(fields) => Some(fields.len()),
        Shape::Tuple(parts) => Some(parts.len()),
        Shape::List(_) | Shape::Map(_) | Shape::Unknown => None,
        _ => Some(1),
    }
}

/// With no names to go by, it is the only one that splits the first row as the type needs.
fn find_separator(lines: Preview, separators: &[u8], shape: &Shape) -> std::result::Result<u8, String> {
    let fits = |separator: &u8| {
        let width = samples(lines, *separator).next().map_or(0, |first| first.cells.len());
        width > 1 && width_of(shape).is_none_or(|wanted| wanted == width)
    };
    match Vec::from_iter(separators.iter().copied().filter(fits))[..] {
        [] => Ok(separators[0]),
        [only] => Ok(only),
        [one, other, ..] => Err(format!(
            "could be separated by {:?} or by {:?}; say which, with Input::from(path).separator(mark)",
            one as char, other as char
        )),
    }
}

type Columns = std::result::Result<Vec<(String, usize)>, String>;

fn match_columns(fields: &[Field], names: &[String]) -> Columns {
    let mut columns = Vec::new();
    for field in fields {
        match field.find_in(names)[..] {
            [] => {}
            [column] => columns.push((field.name.into(), column)),
            [one, other, ..] => return Err(twice(field.name, one, other)),
        }
    }
    Ok(columns)
}

fn all_columns(names: &[String]) -> Columns {
    let columns = Vec::from_iter(names.iter().map(|name| name.trim().to_owned()).zip(0..));
    let mut pairs = columns.iter().sorted().tuple_windows();
    match pairs.find(|((one, _), (other, _))| one == other) {
        Some(((name, one), (_, other))) => Err(twice(name, *one, *other)),
        None => Ok(columns),
    }
}

fn twice(name: &str, one: usize, other: usize) -> String {
    format!("columns {} and {} are both named {}; rename one", one + 1, other + 1, Excerpt(name))
}

fn is_padded(names: &[String]) -> bool {
    let mut gaps = names.windows(2);
    names.len() > 1 && gaps.all(|pair| pair[0].ends_with(' ') || pair[1].starts_with(' '))
}

/// Some programs end each row with a separator, but not the header, or the other way round.
fn width(header: &Sample, body: &[Sample]) -> usize {
    let used =
        |row: &Sample| row.cells.iter().rposition(|cell| !cell.trim().is_empty()).map_or(0, |last| last + 1);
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

pub fn may_be_all_none(shape: &Shape) -> bool {
    let is_option = |shape: &Shape| matches!(shape, Shape::Option(_));
    match shape {
        Shape::Struct(fields) => fields.iter().all(|field| is_option(&field.shape)),
        Shape::Tuple(parts) => parts.iter().all(is_option),
        Shape::Map(entry) => is_option(&entry[1]),
        Shape::List(item) => is_option(item),
        _ => false,
    }
}
