//! Prints results as a table, CSV or JSON Lines, a batch at a time.

use std::io::Write;

use datafusion::arrow::array::RecordBatch;
use unicode_width::UnicodeWidthStr;

use crate::DataFrame;
use crate::error::{Result, error};
use crate::expressions::{Zone, format};
use crate::tables::append_csv_field;

/// A table's columns are as wide as its first rows need. A later value that is wider moves the rest of its row.
const MEASURED_ROWS: usize = 1000;
const MEASURED_BYTES: usize = 1 << 20;
/// One long value does not widen every row.
const MAX_WIDTH: usize = 120;

#[derive(Clone, Copy, PartialEq)]
pub enum OutputFormat {
    Table,
    Csv,
    Json,
}

pub struct Printer<'o> {
    format: OutputFormat,
    is_terminal: bool,
    zone: Zone,
    names: Vec<String>,
    is_number: Vec<bool>,
    /// A table's rows until its widths are known.
    held: Vec<Vec<String>>,
    held_bytes: usize,
    widths: Option<Vec<usize>>,
    /// What has yet to be written.
    text: String,
    out: &'o mut dyn Write,
}

/// Spells out the characters that a terminal would act on, or that turn the direction of text.
pub fn plain(text: &str, kept: &[char]) -> String {
    let is_harmless = |letter: char| {
        kept.contains(&letter)
            || !(letter.is_control() || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}'))
    };
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        match letter {
            _ if is_harmless(letter) => shown.push(letter),
            '\n' | '\r' | '\t' => shown.extend(letter.escape_default()),
            // JSON's own escape, so that JSON stays what it was.
            _ => shown += &format!("\\u{:04x}", u32::from(letter)),
        }
    }
    shown
}

impl<'o> Printer<'o> {
    pub fn new(format: OutputFormat, is_terminal: bool, rows: &DataFrame, out: &'o mut dyn Write) -> Self {
        let (names, is_number): (Vec<_>, _) =
            rows.relation.visible().map(|it| (it.name.clone(), it.data_type.is_numeric())).unzip();
        let (zone, mut text) = (rows.session.settings().zone, String::new());
        if format == OutputFormat::Csv {
            csv_row(names.iter().cloned().map(Some), &mut text);
        }
        Self {
            format,
            is_terminal,
            zone,
            names,
            is_number,
            held: Vec::new(),
            held_bytes: 0,
            widths: None,
            text,
            out,
        }
    }

    pub fn print(&mut self, batch: &RecordBatch) -> Result<()> {
        for row in 0..batch.num_rows() {
            let zone = self.zone;
            let cells = batch.columns().iter().map(|column| {
                let mut cell = String::new();
                (!format::is_null(column, row))
                    .then(|| format::value(column, row, zone, &mut cell))
                    .map(|()| cell)
            });
            match self.format {
                OutputFormat::Csv => csv_row(cells, &mut self.text),
                OutputFormat::Table => self.table_row(
                    cells.map(|cell| cell.map_or("NULL".into(), |cell| plain(&cell, &[]))).collect(),
                ),
                OutputFormat::Json => {
                    for (index, (name, column)) in self.names.iter().zip(batch.columns()).enumerate() {
                        self.text.push(if index == 0 { '{' } else { ',' });
                        format::json_text(name, &mut self.text);
                        self.text.push(':');
                        format::json(column, row, zone, true, &mut self.text);
                    }
                    self.text.push_str("}\n");
                }
            }
        }
        self.flush()
    }

    pub fn finish(mut self) -> Result<()> {
        if self.format == OutputFormat::Table {
            self.start_table();
            self.rule();
        }
        self.flush()
    }

    fn flush(&mut self) -> Result<()> {
        let text = std::mem::take(&mut self.text);
        let text =
            if self.is_terminal && self.format != OutputFormat::Table { plain(&text, &['\n']) } else { text };
        self.out
            .write_all(text.as_bytes())
            .and_then(|()| self.out.flush())
            .map_err(|error| error!("OUTPUT_FAILED", "{error}"))
    }

    fn table_row(&mut self, cells: Vec<String>) {
        let Some(widths) = &self.widths else {
            self.held_bytes += cells.iter().map(String::len).sum::<usize>();
            self.held.push(cells);
            if self.held.len() >= MEASURED_ROWS || self.held_bytes > MEASURED_BYTES {
                self.start_table();
            }
            return;
        };
        for ((cell, width), is_number) in cells.iter().zip(widths).zip(&self.is_number) {
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            self.text.extend(if *is_number {
                ["| ", &padding, cell, " "]
            } else {
                ["| ", cell, &padding, " "]
            });
        }
        self.text.push_str("|\n");
    }

    fn start_table(&mut self) {
        if self.widths.is_some() {
            return;
        }
        let (header, held) =
            (Vec::from_iter(self.names.iter().map(|name| plain(name, &[]))), std::mem::take(&mut self.held));
        let width = |column: usize| {
            held.iter().chain([&header]).map(|row| row[column].width()).max().unwrap_or(0).min(MAX_WIDTH)
        };
        self.widths = Some((0..header.len()).map(width).collect());
        self.rule();
        self.table_row(header);
        self.rule();
        held.into_iter().for_each(|row| self.table_row(row));
    }

    fn rule(&mut self) {
        self.text.extend(self.widths.iter().flatten().map(|width| format!("+{}", "-".repeat(width + 2))));
        self.text.push_str("+\n");
    }
}

/// As RFC 4180 has it. A null is an empty field, and empty text is quoted.
fn csv_row(cells: impl Iterator<Item = Option<String>>, into: &mut String) {
    for (index, cell) in cells.enumerate() {
        into.extend((index > 0).then_some(','));
        cell.iter().for_each(|cell| append_csv_field(cell, [',', '"', '"'], false, into));
    }
    into.push('\n');
}
