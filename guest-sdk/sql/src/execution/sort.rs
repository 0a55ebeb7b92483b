//! `ORDER BY`: each task sorts one range of the keys, and the tasks are in the order of their ranges.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::sorts::sort::SortExec;
use nmhost_sdk::engine;

use super::{Execution, Fragment, Shuffled};
use crate::error::Result;

/// A sort that keeps only its first rows cannot spill, so for more than this the whole input is sorted.
const MAX_TOP_ROWS: usize = 100_000;
const SAMPLES_PER_SECTION: u64 = 64;
/// Bounds are cut to this. A prefix of a key divides the keys as well as a whole one, unless they all start alike.
const MAX_BOUND_BYTES: usize = 256;

/// Turns a row's keys into bytes that compare as the keys do.
struct Keys {
    ordering: LexOrdering,
    converter: RowConverter,
}

impl Keys {
    fn of(&self, batch: &RecordBatch) -> Result<Rows> {
        let keys = self.ordering.iter().map(|key| key.expr.evaluate(batch)?.into_array(batch.num_rows()));
        Ok(self.converter.convert_columns(&keys.collect::<Result<Vec<_>, _>>()?)?)
    }
}

impl Execution {
    pub(super) fn sort(&self, input: Fragment, sort: &SortExec) -> Result<Fragment> {
        let sorted = |input: Fragment, fetch| {
            input.map(|plan| Ok(Arc::new(SortExec::new(sort.expr().clone(), plan).with_fetch(fetch))))
        };
        match sort.fetch() {
            top @ Some(..=MAX_TOP_ROWS) if input.tasks() == 1 => sorted(input, top),
            top @ Some(..=MAX_TOP_ROWS) => sorted(self.gather(sorted(input, top)?)?, top),
            fetch => {
                let all = sorted(self.divide_into_ranges(input, sort.expr())?, None)?;
                if fetch.is_some() { self.limit(all, 0, fetch) } else { Ok(all) }
            }
        }
    }

    fn divide_into_ranges(&self, input: Fragment, ordering: &LexOrdering) -> Result<Fragment> {
        if input.tasks() == 1 && input.bytes < 4.0 * self.sizing.reduce_bytes(input.bytes) {
            return Ok(input);
        }
        // Storing the input first computes it once, for both the sample and the shuffle.
        let stored = self.store(&input)?;
        if stored.bytes() <= 2.0 * self.sizing.reduce_bytes(stored.bytes()) {
            return Ok(Fragment::of(stored.whole()));
        }
        let field = |key: &datafusion::physical_expr::PhysicalSortExpr| {
            Ok(SortField::new_with_options(key.expr.data_type(&stored.schema)?, key.options))
        };
        let converter = RowConverter::new(ordering.iter().map(field).collect::<Result<_>>()?)?;
        let keys = Arc::new(Keys { ordering: ordering.clone(), converter });
        let sections = self.sizing.sections(stored.bytes());
        let input = Fragment::of(stored.by_map(self.sizing.scan_tasks(stored.bytes())));
        let bounds = self.bounds(&input, &stored, &keys, sections)?;
        let router = move |batch: &RecordBatch| {
            let section = |key: &[u8]| bounds.partition_point(|bound| **bound <= *key) as u32;
            Ok(keys.of(batch)?.iter().map(|key| section(key.as_ref())).collect())
        };
        let shuffled = self.shuffle(&input, "shuffle by range", sections, Arc::new(router))?;
        Ok(Fragment::of(shuffled.read(shuffled.parts(&self.merge_sections(&shuffled.sizes)))))
    }

    /// The keys at which the sections after the first start.
    fn bounds(
        &self,
        input: &Fragment,
        stored: &Shuffled,
        keys: &Arc<Keys>,
        sections: u32,
    ) -> Result<Vec<Vec<u8>>> {
        let (step, keys) = ((stored.rows / (SAMPLES_PER_SECTION * u64::from(sections))).max(1), keys.clone());
        let samples = self.stage(input, "sample", move |task, batches| {
            let (keys, mut seen) = (keys.clone(), u64::from(task));
            batches.flat_map(move |batch| {
                let (batch, mut sample) = (batch.unwrap_or_else(engine::fail), Vec::new());
                let first = (step - seen % step) % step;
                seen += batch.num_rows() as u64;
                for row in (first..batch.num_rows() as u64).step_by(step.min(1 << 30) as usize) {
                    let key = keys.of(&batch.slice(row as usize, 1)).unwrap_or_else(engine::fail);
                    sample
                        .push(key.row(0).as_ref().iter().copied().take(MAX_BOUND_BYTES).collect::<Vec<u8>>());
                }
                sample
            })
        })?;
        let mut samples = if self.only_plans { Vec::new() } else { samples.collect()? };
        samples.sort_unstable();
        let bound = |section: u32| {
            samples.get((samples.len() as u64 * u64::from(section) / u64::from(sections)) as usize)
        };
        Ok((1..sections).filter_map(bound).cloned().collect())
    }
}
