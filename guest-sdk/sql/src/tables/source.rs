//! Where a table's files are, their format, and Spark's options for them.

use nmhost_sdk::Input;

use crate::error::{Result, bail, error, refuse, suggestion};
use crate::syntax::{Columns, Options};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    Parquet,
    Csv,
    /// A CSV file that a quoted path names. Its header, separator and types are found from the file.
    DetectedCsv,
    Json,
    Text,
}

/// What becomes of a record that does not fit the columns.
#[derive(Clone, Copy, PartialEq)]
pub enum ParseMode {
    Fail,
    /// What does not fit is null.
    Permissive,
    Drop,
}

#[derive(Clone, Debug)]
pub struct Source {
    pub format: Format,
    pub path: String,
    /// A reader of PySpark may name several.
    pub more_paths: Vec<String>,
    pub options: Options,
    /// With the partition columns. They are inferred if they are not given.
    pub columns: Option<Columns>,
    pub partition_by: Option<Vec<String>>,
    /// A table's folder need not exist, and is never a glob.
    pub is_table: bool,
}

const COMMON: [&str; 4] = ["basepath", "compression", "partitionoverwritemode", "mergeschema"];
const OF_RECORDS: [&str; 6] = ["mode", "encoding", "charset", "dateformat", "timestampformat", "multiline"];
const OF_CSV: [&str; 10] = [
    "header",
    "sep",
    "delimiter",
    "quote",
    "escape",
    "nullvalue",
    "inferschema",
    "quoteall",
    "ignoreleadingwhitespace",
    "ignoretrailingwhitespace",
];
const OF_JSON: [&str; 2] = ["primitivesasstring", "ignorenullfields"];
const COMPRESSIONS: [&str; 8] = ["gz", "gzip", "zst", "zstd", "bz2", "deflate", "snappy", "lz4"];

pub fn is_compressed(path: &str) -> bool {
    path.rsplit_once('.').is_some_and(|(_, extension)| COMPRESSIONS.contains(&&*extension.to_lowercase()))
}

impl Format {
    pub fn named(name: &str) -> Result<Self> {
        Ok(match &*name.to_lowercase() {
            "parquet" => Self::Parquet,
            "csv" => Self::Csv,
            "json" => Self::Json,
            "text" => Self::Text,
            other => refuse!("the format {other}; use parquet, csv, json or text"),
        })
    }

    pub fn name(self) -> &'static str {
        ["parquet", "csv", "csv", "json", "text"][self as usize]
    }

    /// The format that a path's extension shows, before that of any compression.
    pub fn of_path(path: &str) -> Option<Self> {
        let lower = path.trim_end_matches('/').to_lowercase();
        let (_, extensions) = lower.rsplit('/').next()?.split_once('.')?;
        Some(match extensions.rsplit('.').find(|extension| !COMPRESSIONS.contains(extension))? {
            "parquet" => Self::Parquet,
            "csv" | "tsv" => Self::DetectedCsv,
            "json" | "jsonl" | "ndjson" => Self::Json,
            "txt" | "log" => Self::Text,
            _ => return None,
        })
    }

    /// The format that a path's extension shows, or else that which all the files there show.
    pub fn of_quoted_path(path: &str) -> Result<Self> {
        if let Some(format) = Self::of_path(path) {
            return Ok(format);
        }
        let files = nmhost_sdk::engine::list(path.strip_prefix("file://").unwrap_or(path), &[])
            .map_err(|error| error!("PATH_NOT_FOUND", "{error}"))?;
        let mut formats = files.iter().map(|file| Self::of_path(&file.path));
        match formats.next().flatten() {
            Some(first) if formats.all(|other| other == Some(first)) => Ok(first),
            _ => bail!(
                "UNABLE_TO_INFER_SCHEMA",
                "no one extension shows the format of '{path}'; write a glob such as '{}/*.csv', or parquet.`{path}`, \
                 or csv, json or text",
                path.trim_end_matches('/')
            ),
        }
    }
}

impl Source {
    pub fn new(format: Format, path: &str, mut options: Options) -> Result<Self> {
        options.remove("path");
        // These say what is done anyway. PySpark sends the first with each `read.text`.
        let defaults = [("wholetext", "false"), ("samplingratio", "1.0"), ("samplingratio", "1")];
        options.retain(|key, value| !defaults.contains(&(key, &value.to_lowercase())));
        let own: &[&[&str]] = match format {
            Format::Csv | Format::DetectedCsv => &[&OF_RECORDS, &OF_CSV],
            Format::Json => &[&OF_RECORDS, &OF_JSON],
            Format::Text => &[&["encoding"]],
            Format::Parquet => &[],
        };
        let is_detected = |key: &&String| !["encoding", "sep"].contains(&key.as_str());
        if let Some(key) = options.keys().find(is_detected).filter(|_| format == Format::DetectedCsv) {
            refuse!(
                "the option {key} after a quoted CSV path; give only encoding and sep, or write csv.`{path}`"
            );
        }
        let known = own.iter().flat_map(|keys| keys.iter().copied()).chain(COMMON);
        if let Some(key) = options.keys().find(|key| known.clone().all(|known| known != *key)) {
            refuse!("the option {key} for {}{}", format.name(), suggestion(key, known).unwrap_or_default());
        }
        let path = nmhost_sdk::engine::absolute(path.strip_prefix("file://").unwrap_or(path));
        let source = Self {
            format,
            path,
            more_paths: Vec::new(),
            options,
            columns: None,
            partition_by: None,
            is_table: false,
        };
        if format == Format::Json && source.flag("multiline")? {
            refuse!("multiLine JSON; convert it to JSON Lines, as `jq -c '.[]'` does for an array");
        }
        source.mode().and(source.reading()).map(|_| source)
    }

    pub fn option(&self, key: &str) -> Option<&str> {
        self.options.get(key).map(String::as_str)
    }

    /// It is false if it is not given.
    pub fn flag(&self, key: &str) -> Result<bool> {
        let value = self.option(key).unwrap_or("false");
        value.to_lowercase().parse().map_err(|_| {
            error!("INVALID_OPTIONS", "the option {key} is true or false, and cannot be '{value}'")
        })
    }

    /// Spark's default is `PERMISSIVE`. Here a value becomes null only if the user names that mode.
    pub fn mode(&self) -> Result<ParseMode> {
        Ok(match self.option("mode").map(str::to_uppercase).as_deref() {
            None | Some("FAILFAST") => ParseMode::Fail,
            Some("PERMISSIVE") => ParseMode::Permissive,
            Some("DROPMALFORMED") => ParseMode::Drop,
            Some(other) => bail!(
                "INVALID_OPTIONS",
                "the option mode is PERMISSIVE, DROPMALFORMED or FAILFAST, and cannot be '{other}'"
            ),
        })
    }

    /// An option of one character, or of none if it is empty.
    pub fn mark(&self, key: &str, default: char) -> Result<Option<char>> {
        let given = self.option(key).or(self.option("delimiter").filter(|_| key == "sep"));
        match Vec::from_iter(given.map_or(default.to_string(), |it| it.replace("\\t", "\t")).chars())[..] {
            [] | ['\0'] if key != "sep" => Ok(None),
            [mark] => Ok(Some(mark)),
            _ => refuse!("the option {key} with other than one character"),
        }
    }

    /// The options that the SDK's readers apply.
    pub fn reading(&self) -> Result<Input> {
        let mut input = Input::from(&self.path);
        if let Some(name) = self
            .option("encoding")
            .or(self.option("charset"))
            .filter(|name| !name.replace('-', "").eq_ignore_ascii_case("utf8"))
        {
            input = input.encoding(name);
        }
        if self.format == Format::Csv || self.option("sep").is_some() {
            input = input.separator(self.mark("sep", ',')?.unwrap_or(','));
        }
        if self.format == Format::Csv {
            input = input.quote(self.mark("quote", '"')?);
            input = self.mark("escape", '\\')?.into_iter().fold(input, Input::escape);
        }
        Ok(input)
    }
}
