//! Checkpoints: computes an RDD now, and returns one with the same items and no lineage.

use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use itertools::Either;

use crate::blocks::{BlockReader, BlockWriter, FRAME_HEADER};
use crate::error::{Error, Result};
use crate::files::FileFormat;
use crate::task::fail_fatally;
use crate::{Data, Items, Output, Rdd, SparkContext, codec, driver, sys, working_directory};

impl SparkContext {
    /// Names the writable folder that [`checkpoint`](Rdd::checkpoint) uses. What is put there stays until you
    /// remove it, and no other application can use it.
    pub fn set_checkpoint_dir(&self, path: impl AsRef<Path>) {
        let _ = driver::with(|driver| {
            Ok(driver.checkpoint_dir.replace(working_directory::resolve(path.as_ref())))
        });
    }
}

impl<T: Data> Rdd<'_, T> {
    /// Writes the items to the checkpoint folder now. The returned RDD reads them from there, so it survives the loss
    /// of any node, borrows nothing, and lets the earlier RDDs be freed.
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// # let dir = tempfile::tempdir()?;
    /// sc.set_checkpoint_dir(dir.path());
    /// let squares = sc.range(0..3, 2).map(|n| n * n).checkpoint()?;
    /// assert_eq!(squares.collect()?, [0, 1, 4]);
    /// assert_eq!(squares.to_debug_string().lines().count(), 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn checkpoint(&self) -> Result<Rdd<'static, T>> {
        let (folder, attempt) =
            driver::with(|driver| Ok((driver.checkpoint_dir.clone(), driver.instance_info.attempt)))?;
        let advice = "checkpoint needs a folder; call set_checkpoint_dir first, or use local_checkpoint";
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
        let path =
            folder.ok_or_else(|| Error::new(advice))?.join(format!("{attempt}-{}-{time}", self.node.id.0));
        self.save("checkpoint", &Output::from(&path), FileFormat::CHECKPOINT, |items, file| {
            BlockWriter::write_file(file.handle, items)
        })?;
        let files = sys::list(&path.to_string_lossy(), None, &[]).map_err(Error::host)?;
        if files.len() != self.num_partitions().max(1) {
            return Err(Error::new(format_args!(
                "the checkpoint {} was changed as it was made",
                path.display()
            )));
        }
        Ok(self.truncate_lineage("checkpoint", move |partition| {
            Items::of_blocks(BlockReader::open_file(files[partition as usize].clone()), None)
        }))
    }

    /// Like [`checkpoint`](Self::checkpoint), but the nodes keep the items. It needs no folder and is quicker,
    /// but if one of those nodes is lost, jobs that need its items fail.
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// let mut numbers = sc.range(0..3, 2);
    /// for _ in 0..3 {
    ///     numbers = numbers.map(|n| n * 2).local_checkpoint()?;
    /// }
    /// assert_eq!(numbers.collect()?, [0, 8, 16]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn local_checkpoint(&self) -> Result<Rdd<'static, T>> {
        driver::pin_nodes()?;
        let results: Arc<crate::rdd::job::Results> =
            self.gathering("local_checkpoint", u64::MAX, |items| items).submit()?.finish()?.into();
        Ok(self.truncate_lineage("local_checkpoint", move |partition| {
            let (results, mut at) = (results.clone(), FRAME_HEADER);
            Items::new(match results.0[&partition].block.clone() {
                Some(block) => Either::Left(BlockReader::open(vec![block.id], 0)),
                None => Either::Right(std::iter::from_fn(move || {
                    let bytes = &results.0[&partition].inline;
                    let mut rest = bytes.get(at..).filter(|rest| !rest.is_empty())?;
                    let item = codec::decode(&mut rest).unwrap_or_else(fail_fatally);
                    at = bytes.len() - rest.len();
                    Some(item)
                })),
            })
        }))
    }

    /// Creates the checkpointed RDD. It keeps the partitioner, except a range partitioner, which is
    /// part of the lineage.
    #[track_caller]
    fn truncate_lineage(
        &self,
        operator: &'static str,
        read: impl Fn(u32) -> Items<'static, T> + Send + Sync + 'static,
    ) -> Rdd<'static, T> {
        let partitioning = self.partitioning.as_ref().and_then(|known| known.without_lineage());
        Rdd::new(operator, self.node.partitions.into(), Vec::new(), read).placed_by(partitioning)
    }
}
