//! Runs a fragment into blocks, and reads those in later stages.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::BatchCoalescer;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::utils::memory::get_record_batch_memory_size;
use datafusion::physical_expr::PhysicalExprRef;
use nmhost_sdk::engine::{self, Shuffle, StageInputs};
use nmhost_sdk::{Accumulator, Rdd};

use super::task::{Counts, add_counts};
use super::{BATCH_ROWS, Batches, Execution, Fragment, Input, frames};
use crate::error::Result;

/// It differs from the seeds of DataFusion's hash tables, which would otherwise fill unevenly.
const SEED: u64 = 0x6e6d_686f_7374;
/// Frames with fewer rows are joined as they are read.
const SMALL_FRAME_ROWS: usize = 1024;

/// Gives the section of each of a batch's rows.
pub type Router = Arc<dyn Fn(&RecordBatch) -> Result<Vec<u32>> + Send + Sync>;

/// A stage that has run.
#[derive(Clone)]
pub struct Shuffled {
    shuffle: Shuffle,
    stage: usize,
    pub schema: SchemaRef,
    /// The bytes in each section.
    pub sizes: Vec<u64>,
    pub rows: u64,
}

/// What one task reads of a shuffle.
#[derive(Clone)]
pub struct Part {
    pub sections: Range<u32>,
    pub maps: Range<u32>,
}

impl Execution {
    /// Keeps each task's rows in order, in one section.
    pub fn store(&self, fragment: &Fragment) -> Result<Shuffled> {
        self.shuffle(fragment, "store", 1, one_section())
    }

    /// Like [`store`](Self::store), for batches that an RDD computes.
    pub fn store_rdd(
        &self,
        batches: &Rdd<'static, Result<RecordBatch>>,
        schema: SchemaRef,
    ) -> Result<Shuffled> {
        let counts = self.sc.accumulator(vec![0; 2], add_counts);
        let reported = counts.clone();
        let frames = batches.map_partitions(move |batches| {
            SectionWriter::new(Box::new(batches), 1, one_section(), reported.clone())
        });
        Shuffled::run(Shuffle::new(&frames), &counts, self.latest_stage(), schema)
    }

    /// All the rows, in order, in one task.
    pub fn gather(&self, fragment: Fragment) -> Result<Fragment> {
        if fragment.tasks() == 1 { Ok(fragment) } else { Ok(Fragment::of(self.store(&fragment)?.whole())) }
    }

    pub fn shuffle_by_hash(
        &self,
        fragment: &Fragment,
        keys: Vec<PhysicalExprRef>,
        sections: u32,
    ) -> Result<Shuffled> {
        let router = move |batch: &RecordBatch| {
            let keys = keys.iter().map(|key| key.evaluate(batch)?.into_array(batch.num_rows()));
            let mut hashes = vec![0; batch.num_rows()];
            create_hashes(&keys.collect::<Result<Vec<_>, _>>()?, &RandomState::with_seed(SEED), &mut hashes)?;
            let spread = |hash: u64| hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
            Ok(hashes.into_iter().map(|hash| ((spread(hash) * u64::from(sections)) >> 32) as u32).collect())
        };
        self.shuffle(fragment, "shuffle by hash", sections, Arc::new(router))
    }

    /// Gives each of so many tasks an even share of the rows, in their order.
    pub fn deal(&self, fragment: &Fragment, tasks: u32) -> Result<Input> {
        // Each task is a fork, and so has a count of its own.
        let dealt = AtomicU32::new(0);
        let router = move |batch: &RecordBatch| {
            let task = nmhost_sdk::TaskContext::get().map_or(0, |task| task.partition() as u32);
            let first = dealt.fetch_add(batch.num_rows() as u32, Ordering::Relaxed) % tasks
                + task.wrapping_mul(7919) % tasks;
            Ok((first..).take(batch.num_rows()).map(|row| row % tasks).collect())
        };
        Ok(self.shuffle(fragment, "shuffle in turn", tasks, Arc::new(router))?.by_section())
    }

    /// Brings the rows with equal keys to one task.
    pub fn cluster(&self, fragment: Fragment, keys: Vec<PhysicalExprRef>) -> Result<Fragment> {
        if fragment.tasks() == 1 || keys.is_empty() {
            return self.gather(fragment);
        }
        let shuffled = self.shuffle_by_hash(&fragment, keys, self.sizing.sections(fragment.bytes))?;
        Ok(Fragment::of(shuffled.read(shuffled.parts(&self.merge_sections(&shuffled.sizes)))))
    }

    /// Like [`cluster`](Self::cluster), but a key with many rows is divided among several tasks.
    pub fn cluster_loosely(
        &self,
        fragment: Fragment,
        keys: Vec<PhysicalExprRef>,
        task_bytes: f64,
    ) -> Result<Fragment> {
        if fragment.tasks() == 1 {
            return Ok(fragment);
        }
        let shuffled = self.shuffle_by_hash(&fragment, keys, self.sizing.sections(fragment.bytes))?;
        let (maps, mut parts) = (u64::from(shuffled.shuffle.maps()), Vec::new());
        for sections in self.merge_sections(&shuffled.sizes) {
            let pieces = ((shuffled.bytes_in(&sections) / task_bytes) as u64).clamp(1, maps);
            let edge = |piece: u64| (maps * piece / pieces) as u32;
            parts.extend(
                (0..pieces)
                    .map(|piece| Part { sections: sections.clone(), maps: edge(piece)..edge(piece + 1) }),
            );
        }
        Ok(Fragment::of(shuffled.read(parts)))
    }

    /// Joins neighbouring sections into what one task should read.
    pub fn merge_sections(&self, sizes: &[u64]) -> Vec<Range<u32>> {
        let target = self.sizing.reduce_bytes(sizes.iter().sum::<u64>() as f64);
        let (mut ranges, mut filled) = (Vec::<Range<u32>>::new(), 0.0);
        for (section, size) in (0..).zip(sizes.iter().map(|size| *size as f64)) {
            match ranges.last_mut().filter(|_| filled + size / 2.0 <= target || size == 0.0 || filled == 0.0)
            {
                Some(last) => (last.end, filled) = (section + 1, filled + size),
                None => {
                    ranges.push(section..section + 1);
                    filled = size;
                }
            }
        }
        ranges
    }

    pub fn shuffle(
        &self,
        fragment: &Fragment,
        purpose: &str,
        sections: u32,
        router: Router,
    ) -> Result<Shuffled> {
        // The bytes of each section, and last the rows of all.
        let counts = self.sc.accumulator(vec![0; sections as usize + 1], add_counts);
        let reported = counts.clone();
        let sink = move |_, batches| SectionWriter::new(batches, sections, router.clone(), reported.clone());
        let shuffle = Shuffle::new(&self.stage(fragment, purpose, sink)?);
        let (schema, stage) = (fragment.schema(), self.latest_stage());
        // One branch of a union may have nulls where the first has none.
        let fields = schema.fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
        let is_union = fragment.branches.len() > 1;
        let schema = if is_union { Arc::new(Schema::new(Vec::from_iter(fields))) } else { schema.clone() };
        if self.only_plans {
            let sizes = vec![(fragment.bytes / f64::from(sections)) as u64 + 1; sections as usize];
            let rows = (fragment.bytes / super::fragment::row_bytes(&schema)) as u64;
            return Ok(Shuffled { shuffle, stage, schema, sizes, rows });
        }
        Shuffled::run(shuffle, &counts, stage, schema)
    }
}

fn one_section() -> Router {
    Arc::new(|batch| Ok(vec![0; batch.num_rows()]))
}

impl Shuffled {
    fn run(shuffle: Shuffle, counts: &Accumulator<Counts>, stage: usize, schema: SchemaRef) -> Result<Self> {
        shuffle.run()?;
        let mut sizes = counts.value()?;
        let rows = sizes.pop().unwrap_or(0);
        Ok(Self { shuffle, stage, schema, sizes, rows })
    }

    pub fn bytes(&self) -> f64 {
        self.sizes.iter().sum::<u64>() as f64
    }

    pub fn bytes_in(&self, sections: &Range<u32>) -> f64 {
        self.sizes[sections.start as usize..sections.end as usize].iter().sum::<u64>() as f64
    }

    pub fn parts(&self, sections: &[Range<u32>]) -> Vec<Part> {
        sections
            .iter()
            .map(|sections| Part { sections: sections.clone(), maps: 0..self.shuffle.maps() })
            .collect()
    }

    /// Every task reads all the rows.
    pub fn whole(&self) -> Input {
        self.read(self.parts(std::slice::from_ref(&(0..self.sizes.len() as u32)))).whole()
    }

    /// A task for each section.
    pub fn by_section(&self) -> Input {
        self.read(
            self.parts(&Vec::from_iter((0..self.sizes.len() as u32).map(|section| section..section + 1))),
        )
    }

    /// Divides the blocks of a stored stage among at most this many tasks, in order.
    pub fn by_map(&self, tasks: usize) -> Input {
        let maps = u64::from(self.shuffle.maps());
        let tasks = maps.min(tasks as u64);
        let edge = |task: u64| (maps * task / tasks) as u32;
        self.read((0..tasks).map(|task| Part { sections: 0..1, maps: edge(task)..edge(task + 1) }).collect())
    }

    /// Each task reads its own part. Sections that were empty are read too, since a lost block may be made differently.
    pub fn read(&self, parts: Vec<Part>) -> Input {
        let (shuffle, schema, tasks) = (self.shuffle.clone(), self.schema.clone(), parts.len());
        let open = move |task: usize| -> Batches {
            let (Part { sections, maps }, shuffle, own) =
                (parts[task].clone(), shuffle.clone(), schema.clone());
            let batches = sections.flat_map(move |section| {
                let (mut frames, schema) = (shuffle.read(maps.clone(), section), own.clone());
                std::iter::from_fn(move || Some(frames::decode(frames.next_frame()?, &schema)))
            });
            Box::new(coalesce(batches, schema.clone()))
        };
        Input {
            name: "ShuffleRead",
            detail: format!("stage {}", self.stage),
            schema: self.schema.clone(),
            tasks,
            bytes: self.bytes(),
            share: 1.0,
            needs: StageInputs { shuffles: vec![self.shuffle.clone()], paths: Vec::new() },
            open: Arc::new(open),
        }
    }
}

fn coalesce(
    batches: impl Iterator<Item = Result<RecordBatch>>,
    schema: SchemaRef,
) -> impl Iterator<Item = Result<RecordBatch>> {
    let mut joined =
        BatchCoalescer::new(schema, BATCH_ROWS).with_biggest_coalesce_batch_size(Some(SMALL_FRAME_ROWS));
    let (mut batches, mut held_bytes) = (batches.fuse(), 0);
    let mut next = move || {
        while !joined.has_completed_batch() {
            let batch = batches.next().transpose()?;
            if let Some(batch) = &batch {
                engine::count(|metrics| metrics.shuffle_read_records += batch.num_rows() as u64);
                held_bytes += get_record_batch_memory_size(batch);
                joined.push_batch(batch.clone())?;
            }
            // A frame may have few rows because they are large.
            if batch.is_none() || held_bytes > 1 << 20 {
                joined.finish_buffered_batch()?;
                held_bytes = 0;
            }
            if batch.is_none() {
                break;
            }
        }
        Ok(joined.next_completed_batch())
    };
    std::iter::from_fn(move || next().transpose())
}

/// Holds a task's batches until each section has enough rows for a frame.
struct SectionWriter {
    batches: Batches,
    router: Router,
    held: Vec<RecordBatch>,
    held_bytes: usize,
    max_held_bytes: usize,
    /// The held rows of each section, by batch and place.
    rows: Vec<Vec<(usize, usize)>>,
    /// The frames that are yet to be made of the held rows.
    pending: VecDeque<(u32, Range<usize>)>,
    counts: Counts,
    reported: Option<Accumulator<Counts>>,
}

impl SectionWriter {
    fn new(batches: Batches, sections: u32, router: Router, reported: Accumulator<Counts>) -> Self {
        let sections = sections as usize;
        Self {
            batches,
            router,
            held: Vec::new(),
            held_bytes: 0,
            max_held_bytes: (sections << 17).max(1 << 20).min(engine::task_memory() / 12),
            rows: vec![Vec::new(); sections],
            pending: VecDeque::new(),
            counts: vec![0; sections + 1],
            reported: Some(reported),
        }
    }

    fn refill(&mut self) -> Result<()> {
        self.rows.iter_mut().for_each(Vec::clear);
        self.held.clear();
        let mut count = 0;
        self.held_bytes = 0;
        while self.held_bytes < self.max_held_bytes
            && let Some(batch) = self.batches.next().transpose()?
        {
            if batch.num_rows() > 0 {
                let number = self.held.len();
                let sections = (self.router)(&batch)?.into_iter();
                sections
                    .enumerate()
                    .for_each(|(row, section)| self.rows[section as usize].push((number, row)));
                count += batch.num_rows();
                self.held_bytes += frames::used_bytes(&batch) + 8 * batch.num_rows();
                self.held.push(batch);
            }
        }
        let step = frames::rows_per_frame(count, self.held_bytes);
        for (section, rows) in (0..).zip(&self.rows) {
            let step = rows.len().div_ceil(rows.len().div_ceil(step).max(1)).max(1);
            self.pending.extend(
                (0..rows.len()).step_by(step).map(|start| (section, start..rows.len().min(start + step))),
            );
        }
        *self.counts.last_mut().expect("it counts the rows") += count as u64;
        engine::count(|metrics| metrics.shuffle_written_records += count as u64);
        Ok(())
    }
}

impl Iterator for SectionWriter {
    type Item = (u32, Vec<u8>);

    fn next(&mut self) -> Option<Self::Item> {
        if self.pending.is_empty() {
            self.refill().unwrap_or_else(engine::fail);
        }
        let Some((section, rows)) = self.pending.pop_front() else {
            self.reported.take()?.add(self.counts.clone());
            return None;
        };
        let frame =
            frames::encode(&self.held, &self.rows[section as usize][rows]).unwrap_or_else(engine::fail);
        self.counts[section as usize] += frame.len() as u64;
        Some((section, frame))
    }
}
