//! Each task stages one part file, and the master publishes them together.

use std::fmt::{Display, Write};
use std::path::Path;

use nmhost_protocol::abi::Handle;

use crate::driver::Action;
use crate::error::{Error, Result};
use crate::messages::Product;
use crate::task::{self, fail_for_good, fail_on};
use crate::{Items, Rdd, sys};

const BUFFER: usize = 256 << 10;

pub struct PartFile(pub Handle);

impl PartFile {
    pub fn write(&self, bytes: &[u8]) {
        sys::write(self.0, 0, bytes).unwrap_or_else(fail_on);
        task::with(|task| task.metrics.output_bytes += bytes.len() as u64);
    }
}

impl<'a, T: 'a> Rdd<'a, T> {
    /// Writes each item and a line feed to `part-00000` and so on, one file to a partition, and then
    /// `_SUCCESS`. The folder appears whole or not at all, and must not exist.
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// # let dir = tempfile::tempdir()?;
    /// # let out = dir.path().join("out");
    /// sc.range(0..4, 2).save_as_text_file(&out)?;
    /// assert_eq!(std::fs::read_to_string(out.join("part-00001"))?, "2\n3\n");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn save_as_text_file(&self, path: impl AsRef<Path>) -> Result<()>
    where
        T: Display,
    {
        self.save("save_as_text_file", path.as_ref(), |items, file| {
            let mut text = String::new();
            items.for_each(|item| {
                write!(text, "{item}").unwrap_or_else(fail_for_good);
                text.push('\n');
                if text.len() >= BUFFER - 1024 {
                    file.write(text.as_bytes());
                    text.clear();
                }
            });
            file.write(text.as_bytes());
        })
    }

    #[track_caller]
    pub(crate) fn save(
        &self,
        operator: &'static str,
        path: &Path,
        write: impl Fn(Items<'a, T>, &PartFile) + Send + Sync + 'a,
    ) -> Result<()> {
        let text = path.to_str().ok_or_else(|| Error::new(format_args!("the path {path:?} is not UTF-8")))?;
        // All names are of one length, so that they sort as their partitions do.
        let digits = self.node.partitions.saturating_sub(1).to_string().len().max(5);
        let action = self.action(operator, move |partition, items| {
            let output = task::with(|task| task.order.output.clone()).expect("its job has an output");
            let name = format!("part-{partition:0digits$}");
            let file = PartFile(sys::stage(output, name.clone()).unwrap_or_else(fail_on));
            write(items, &file);
            Product::File(name, sys::finish_staged(file.0).unwrap_or_else(fail_on))
        });
        Action { output: Some(text.into()), ..action }.submit()?.wait::<()>().map(drop)
    }
}
