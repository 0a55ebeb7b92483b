//! Partition columns: the `key=value` folders in a file's path, as Hive and Spark write them.

use std::fmt::Write;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use super::MAX_NAME_BYTES;
use crate::listing::is_hidden;

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
/// What Hive escapes, besides control characters.
const ESCAPED: &str = "\"#%'*/:=?\\{[]^";

/// What one folder's name says.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PartitionColumn {
    pub name: String,
    /// `None` is null.
    pub value: Option<String>,
}

/// A column that a table is partitioned by.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionKey {
    pub name: String,
    /// False for numbers, times and booleans, which writers spell in several ways.
    pub is_text: bool,
}

/// Keeps the partitions in which a column has one of these values.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionFilter {
    pub key: PartitionKey,
    pub values: Vec<Option<String>>,
}

impl PartitionColumn {
    pub fn parse(folder_name: &str) -> Option<Self> {
        let (name, value) = folder_name.split_once('=').filter(|(name, _)| !name.is_empty())?;
        Some(Self { name: unescape(name), value: (value != NULL).then(|| unescape(value)) })
    }
}

impl PartitionKey {
    /// The name of the folder for a value, or why no folder would read back as it.
    pub fn folder_name(&self, value: Option<&str>) -> Result<String, String> {
        let mut name = String::new();
        escape(&self.name, &mut name);
        name.push('=');
        match value {
            Some("") => return Err("Spark and Hive cannot tell empty text from null there".into()),
            Some(NULL) => return Err("Spark and Hive read that text as null".into()),
            Some(text) => escape(text, &mut name),
            None => name.push_str(NULL),
        }
        match name.len() {
            bytes if bytes > MAX_NAME_BYTES => {
                Err(format!("its folder's name would have {bytes} bytes, and may have {MAX_NAME_BYTES}"))
            }
            _ if is_hidden(&name) => {
                Err("readers skip a folder of that name, as hidden or unfinished".into())
            }
            _ => Ok(name),
        }
    }

    /// Spells a value so that equal ones compare equal, such as the months `01` and `1`.
    pub fn normalize(&self, value: Option<String>) -> Option<String> {
        if self.is_text {
            return value;
        }
        let text = value?.to_ascii_lowercase();
        let text = ["z", "+00:00", "+00"].iter().find_map(|utc| text.strip_suffix(utc)).unwrap_or(&text);
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let mut normal = String::new();
        for run in whole.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
            let run = String::from_utf8_lossy(run);
            normal += match run.trim_start_matches('0') {
                "" => "0",
                "t" => " ",
                run => run,
            };
        }
        normal.push('.');
        normal += if fraction.contains('e') { fraction } else { fraction.trim_end_matches('0') };
        Some(normal)
    }
}

/// Parses the columns from a file's path, outermost first. If two folders have the same key, the inner one wins.
pub fn partition_columns(path: &str) -> Vec<PartitionColumn> {
    let mut folders = Vec::new();
    for name in path.rsplit_once('/').map_or("", |(folder, _)| folder).split('/') {
        match name {
            "" | "." => {}
            ".." => drop(folders.pop()),
            name => folders.push(name),
        }
    }
    let mut columns = Vec::<PartitionColumn>::new();
    for column in folders.into_iter().filter_map(PartitionColumn::parse) {
        columns.retain(|outer| outer.name != column.name);
        columns.push(column);
    }
    columns
}

fn escape(text: &str, into: &mut String) {
    for letter in text.chars() {
        if letter.is_ascii_control() || ESCAPED.contains(letter) {
            let _ = write!(into, "%{:02X}", letter as u8);
        } else {
            into.push(letter);
        }
    }
}

/// Decodes `%XX` escapes. If the result is not UTF-8, no writer made those escapes, so the text is kept as it is.
fn unescape(text: &str) -> String {
    percent_decode_str(text).decode_utf8().unwrap_or(text.into()).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_folders_that_hold_the_file_are_its_columns() {
        let columns = |path| {
            let columns = partition_columns(path).into_iter();
            Vec::from_iter(columns.map(|column| format!("{}: {:?}", column.name, column.value)))
        };
        assert_eq!(columns("s3://b/a=1/x/b%3Dc=d=e/f=g.csv"), [r#"a: Some("1")"#, r#"b=c: Some("d=e")"#]);
        assert_eq!(columns("a=1/b=2/.././/a=100%ab/=3/f"), [r#"a: Some("100%ab")"#]);
        assert_eq!(columns("a=/b=__HIVE_DEFAULT_PARTITION__/f"), [r#"a: Some("")"#, "b: None"]);
        assert!(columns("a=1").is_empty());
    }

    #[test]
    fn only_spellings_of_one_value_are_equal() {
        let normal =
            |text: &str| PartitionKey { name: "k".into(), is_text: false }.normalize(Some(text.into()));
        let values = [
            &["1", "01", "1.0"][..],
            &["10"],
            &["100"],
            &["-1", "-01"],
            &["1.05"],
            &["1.5", "1.50"],
            &["true", "True"],
            &["2031-05-07", "2031-5-7"],
            &["2031-05-07 09:00:00", "2031-05-07T09:00:00.000000Z", "2031-05-07 09:00:00+00"],
        ];
        for (at, spellings) in values.iter().enumerate() {
            assert!(spellings.iter().all(|text| normal(text) == normal(spellings[0])), "{spellings:?}");
            assert!(
                values[..at].iter().all(|other| normal(other[0]) != normal(spellings[0])),
                "{spellings:?}"
            );
        }
    }
}
