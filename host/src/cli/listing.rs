//! Tables and JSON on stdout.

use std::io::Write;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use clap::Args;
pub use nmhost_client::counted;
use nmhost_client::plain;
use nmhost_scheduler::Time;
use serde::Serialize;

use super::connection::ClusterOption;

#[derive(Args)]
pub struct ListOptions {
    #[command(flatten)]
    pub source: ClusterOption,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl From<ClusterOption> for ListOptions {
    fn from(source: ClusterOption) -> Self {
        Self { source, json: false }
    }
}

impl ListOptions {
    pub fn new(source: ClusterOption, json: bool) -> Self {
        Self { source, json }
    }

    pub fn print<T: Serialize>(&self, value: &T, for_people: impl FnOnce(&T) -> String) -> Result<()> {
        let text = if self.json { json(value)? } else { plain(&for_people(value)) };
        Ok(writeln!(std::io::stdout(), "{}", text.trim_end())?)
    }
}

/// Formats JSON, and also escapes the control characters that JSON allows raw, since terminals act on those too.
fn json(value: &impl Serialize) -> Result<String> {
    let mut text = String::new();
    for c in serde_json::to_string_pretty(value)?.chars() {
        if c.is_control() && c != '\n' { text += &format!("\\u{:04x}", u32::from(c)) } else { text.push(c) }
    }
    Ok(text)
}

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let one_line = |row: [String; N]| row.map(|cell| plain(&cell).replace(['\n', '\t'], " "));
    let rows: Vec<_> = [header.map(String::from)].into_iter().chain(rows.into_iter().map(one_line)).collect();
    let widest =
        |column: usize| rows.iter().map(|row| row[column].chars().count().min(60)).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(widest);
    let line = |row: &[String; N]| {
        let cells: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}

/// Formats names and values as lines, and omits the empty values.
pub fn facts(facts: impl IntoIterator<Item = (&'static str, String)>) -> String {
    let line =
        |(name, value): (_, String)| format!("{name:16}{}\n", value.replace('\n', "\n                "));
    facts.into_iter().filter(|(_, value)| !value.is_empty()).map(line).collect()
}

pub fn shown(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub fn moment(time: Time) -> String {
    // The formatter knows no year past 9999.
    let time = Duration::from_millis(time.min(253_370_000_000_000));
    humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + time).to_string()
}

pub fn span(milliseconds: u64) -> String {
    humantime::format_duration(Duration::from_millis(milliseconds)).to_string()
}
