//! The records of a file that do not fit a type, as an RDD of their own.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::splits::FileSplit;
use crate::{Input, Rdd, SparkContext};

/// A record that [`Input::skip_bad_records`] would leave out, with the reason.
///
/// ```
/// # let sc = nmhost_sdk::SparkContext::new()?;
/// # let dir = tempfile::tempdir()?;
/// # let path = dir.path().join("numbers.json");
/// std::fs::write(&path, "1\ntwo\n3\n")?;
/// let bad = sc.json_bad_records::<u8>(&path).collect()?;
/// assert_eq!((bad[0].line, &*bad[0].text), (Some(2), "two"));
/// assert!(bad[0].reason.contains("is not JSON"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BadRecord {
    /// The file that holds the record.
    pub path: String,
    /// The line on which it starts, or in Parquet its row, counted from 1. It may be `None` beyond a file's first
    /// 256 MiB.
    pub line: Option<u64>,
    /// Where it starts in the file's text, in bytes. It is `None` in Parquet.
    pub offset: Option<u64>,
    /// The record as the file has it. It is empty in Parquet.
    pub text: String,
    /// Why it does not fit the type.
    pub reason: String,
}

/// Where a file's reader leaves its bad records. The reader then gives `None` until they have been taken.
pub type BadRecordQueue = Rc<RefCell<VecDeque<BadRecord>>>;

impl SparkContext {
    #[track_caller]
    pub(super) fn read_bad_records<I: Iterator + 'static>(
        &self,
        operator: &'static str,
        input: Input,
        read: impl Fn(FileSplit) -> I + Clone + Send + Sync + 'static,
    ) -> Rdd<'static, BadRecord> {
        self.read(operator, input, move |mut split| {
            let queue = split.file.bad_records.insert(BadRecordQueue::default()).clone();
            let mut records = read(split);
            std::iter::from_fn(move || {
                while records.next().is_some() {}
                queue.borrow_mut().pop_front()
            })
        })
    }
}
