//! The driver of `nmhost sql`. [`nmhost_protocol::session`] says how the command talks to it.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::ExitCode;
use std::time::Instant;

use datafusion::arrow::array::AsArray;
use nmhost_protocol::session::{self, Request, Response};
use nmhost_sdk::engine::{self, Session};

use crate::catalog::Entry;
use crate::error::{Error, Result, bail, error};
use crate::output::{OutputFormat, Printer, plain};
use crate::syntax::{self, Statement};
use crate::{DataFrame, SparkSession};

/// How many characters of a line are shown before and after the place of an error.
const CONTEXT: usize = 60;
const MAX_NAMES: usize = 20_000;

struct Driver {
    spark: SparkSession,
    format: OutputFormat,
    is_terminal: bool,
}

pub fn main() -> ExitCode {
    match serve(&Vec::from_iter(std::env::args().skip(1))) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("Error: {}", plain(&error.to_string(), &['\n']));
            ExitCode::FAILURE
        }
    }
}

/// Gives whether the last statement succeeded.
fn serve(args: &[String]) -> Result<bool> {
    let (format, stdout, script) = match args {
        [only] if only == nmhost_protocol::connect::ARGUMENT => {
            return crate::connect::serve().map(|()| true);
        }
        [format, stdout, script @ ..] if script.len() <= 1 => (format, stdout, script.first()),
        _ => bail!("INVALID_OPTIONS", "this module is the driver of `nmhost sql`; run that"),
    };
    let format = match &**format {
        "csv" => OutputFormat::Csv,
        "json" => OutputFormat::Json,
        _ => OutputFormat::Table,
    };
    let driver = Driver { spark: SparkSession::new()?, format, is_terminal: stdout == "terminal" };
    if let Some(script) = script {
        // A native build, which is quicker to work on, has no command to read a script for it.
        let from_file = script
            .strip_prefix('@')
            .filter(|_| cfg!(not(target_family = "wasm")))
            .map(std::fs::read_to_string);
        let script = from_file
            .unwrap_or_else(|| Ok(script.clone()))
            .map_err(|error| error!("PATH_NOT_FOUND", "{error}"))?;
        return Ok(session::statements(&script).all(|(statement, line)| driver.execute(statement, line)));
    }
    let (channel, mut goes_on) = (Session::open()?, true);
    while let Some(request) = channel.receive()? {
        match request {
            Request::Execute { statement, line } => {
                goes_on = session::is_blank(&statement) || driver.execute(&statement, line);
                channel.send(&Response::Finished { stops_script: !goes_on })?
            }
            Request::TooLong { line } => {
                goes_on = driver.fail(&syntax::too_long(), "", line);
                channel.send(&Response::Finished { stops_script: !goes_on })?
            }
            Request::Names => channel.send(&Response::Names(driver.names()))?,
            Request::Cancel => {}
        }
    }
    Ok(goes_on)
}

impl Driver {
    /// Gives whether a script may go on.
    fn execute(&self, statement: &str, first_line: u32) -> bool {
        let began = Instant::now();
        let outcome = self.spark.logged(statement, || self.run(statement));
        match outcome {
            Ok(rows) => {
                let fetched = rows.map(|rows| format!(", Fetched {rows} row(s)")).unwrap_or_default();
                eprintln!("Time taken: {:.3} seconds{fetched}", began.elapsed().as_secs_f64());
                true
            }
            Err(error) => self.fail(&error, statement, first_line),
        }
    }

    /// Reports an error, and gives whether a script may go on.
    fn fail(&self, error: &Error, statement: &str, first_line: u32) -> bool {
        eprintln!("{}", report(error, statement, first_line));
        self.spark.settings().ignores_errors && error.class() != "CANCELLED"
    }

    /// Gives the number of rows, if the statement has a result.
    fn run(&self, text: &str) -> Result<Option<u64>> {
        let statement = syntax::parse_statement(text)?;
        // These have one value of many lines, which a table would only hide.
        let is_text = self.format == OutputFormat::Table
            && matches!(statement, Statement::Explain { .. } | Statement::ShowCreateTable(_));
        let result =
            DataFrame::new(&self.spark, self.spark.execute(&self.spark.analyzer(), statement)?, text);
        if result.relation.columns.is_empty() {
            return Ok(None);
        }
        let (mut out, mut rows) = (std::io::stdout(), 0);
        let mut printer = Printer::new(self.format, self.is_terminal, &result, &mut out);
        result.for_each_batch(&mut |batch| {
            if engine::is_interrupted()? {
                bail!("CANCELLED", "it was cancelled");
            }
            rows += batch.num_rows() as u64;
            match is_text {
                true => drop(writeln!(
                    std::io::stdout(),
                    "{}",
                    plain(batch.column(0).as_string_view().value(0), &['\n'])
                )),
                false => printer.print(&batch)?,
            }
            Ok(true)
        })?;
        if is_text { Ok(None) } else { printer.finish().map(|()| Some(rows)) }
    }

    fn names(&self) -> Vec<String> {
        let mut names = BTreeSet::from_iter(
            self.spark.0.views.borrow().keys().cloned().chain(self.spark.all_function_names()),
        );
        for (name, entry) in self.spark.catalog().tables(&self.spark.0.database.borrow()).unwrap_or_default()
        {
            names.insert(name);
            if let Entry::Table(table) = entry {
                names.extend(table.columns.into_iter().map(|(column, _)| column));
            }
        }
        names
            .into_iter()
            .chain(self.spark.0.columns_seen.borrow().clone())
            .filter(|name| name.len() <= 256)
            .take(MAX_NAMES)
            .collect()
    }
}

/// The error, and the line of the statement with a mark beneath its place.
fn report(error: &Error, statement: &str, first_line: u32) -> String {
    let before = statement.len() - session::without_leading_comments(statement).len();
    let line = error.place().map_or(statement[..before].matches('\n').count() as u64, |(line, ..)| line - 1);
    let mut text =
        format!("Error on line {}: {}", u64::from(first_line) + line, plain(&error.to_string(), &['\n']));
    if let Some(((_, column, width), source)) = error.place().zip(statement.lines().nth(line as usize)) {
        let (letters, column) = (Vec::from_iter(source.replace('\t', " ").chars()), column as usize - 1);
        let (start, column) = (column.saturating_sub(CONTEXT).min(letters.len()), column.min(letters.len()));
        let part = |range: std::ops::Range<usize>| {
            plain(&String::from_iter(&letters[range.start..range.end.min(letters.len())]), &[])
        };
        let width_of = |range| unicode_width::UnicodeWidthStr::width(&*part(range));
        let marks = "^".repeat(width_of(column..column + (width as usize).min(CONTEXT)).max(1));
        text += &format!(
            "\n  {}\n  {}{marks}",
            part(start..column + CONTEXT),
            " ".repeat(width_of(start..column))
        );
    }
    text
}
