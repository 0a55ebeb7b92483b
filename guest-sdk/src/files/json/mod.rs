//! JSON Lines: one value to a line.

mod adapter;
mod format;
mod keys;
mod non_finite;
mod object_access;
mod pandas;
mod reader;

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::format::JsonFormat;
use self::reader::JsonReader;
use super::output::{FileFormat, Save};
use super::record_type::RecordType;
use super::splits::FileSplit;
use crate::{BadRecord, Input, Output, Rdd, Result, SparkContext};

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
        let record = Arc::new(RecordType::of::<T>());
        self.read("json_file", input.into(), move |split| records::<T>(split, record.clone()))
    }

    /// The lines of JSON Lines files that are not a `T`, with the reasons.
    #[track_caller]
    pub fn json_bad_records<T: DeserializeOwned + 'static>(
        &self,
        input: impl Into<Input>,
    ) -> Rdd<'static, BadRecord> {
        let record = Arc::new(RecordType::of::<T>());
        self.read_bad_records("json_bad_records", input.into(), move |split| {
            records::<T>(split, record.clone())
        })
    }
}

fn records<T: DeserializeOwned>(split: FileSplit, record: Arc<RecordType>) -> impl Iterator<Item = T> {
    let mut reader = JsonReader::open(split, record);
    std::iter::from_fn(move || reader.as_mut()?.next())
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
        let output = output.into();
        let save = Save::new("save_as_json", &output, FileFormat::JSON, Some(JsonFormat::columns()))?;
        let format = JsonFormat(save.row_check());
        match output.partition_columns() {
            [] => save.unpartitioned(self, move |items, file| format.write_all(items, file)),
            _ => save.partitioned_records(self, format),
        }
    }
}
