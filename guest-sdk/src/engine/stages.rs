//! Stages that write and read sections of frames, whose bytes only their maker understands.

use std::ops::Range;
use std::sync::Arc;

use crate::blocks::{BlockReader, BlockWriter};
use crate::error::Result;
use crate::messages::{Records, TaskOutput};
use crate::rdd::job::Action;
use crate::rdd::{Dependency, RddNode};
use crate::{Items, Rdd, task};

/// All that the tasks of a stage may read.
#[derive(Clone, Default)]
pub struct StageInputs {
    pub shuffles: Vec<Shuffle>,
    /// Files or their folders, which no save may overwrite.
    pub paths: Vec<String>,
}

impl StageInputs {
    pub fn extend(&mut self, other: &Self) {
        self.shuffles.extend_from_slice(&other.shuffles);
        self.paths.extend_from_slice(&other.paths);
    }

    /// The RDD whose partitions `compute` makes from these inputs. Stages that end in it are called `name`.
    pub fn rdd<I: Iterator + 'static>(
        &self,
        name: &str,
        tasks: usize,
        compute: impl Fn(u32) -> I + Send + Sync + 'static,
    ) -> Rdd<'static, I::Item> {
        let mut parents = Vec::from_iter(self.shuffles.iter().map(|it| (it.0.clone(), Dependency::Shuffle)));
        parents.sort_by_key(|(parent, _)| parent.id);
        parents.dedup_by_key(|(parent, _)| parent.id);
        let mut rdd = Rdd::new("sql", tasks as u64, parents, move |task| Items::new(compute(task)));
        let node = Arc::get_mut(&mut rdd.node).expect("it is new");
        (node.reads, node.label) = (self.paths.clone(), Some(name.into()));
        rdd
    }
}

/// The blocks of a stage. They are kept while this lasts, and computed again if they are lost.
#[derive(Clone)]
pub struct Shuffle(Arc<RddNode<'static>>);

impl Shuffle {
    /// Describes the stage that puts each frame in the section that comes with it.
    #[track_caller]
    pub fn new(frames: &Rdd<'static, (u32, Vec<u8>)>) -> Self {
        let rdd = frames.clone();
        Self(RddNode::sink("sql", vec![frames.dependency(Dependency::Same)], move |partition| {
            let mut writer = BlockWriter::new(0);
            rdd.items(partition).for_each(|(section, frame)| writer.write_frame(section, &frame));
            let block = writer.finish();
            task::with(|task| task.metrics.shuffle_written_bytes += block.bytes);
            TaskOutput::Block(block)
        }))
    }

    pub fn maps(&self) -> u32 {
        self.0.partitions
    }

    /// Runs the stage now, so that its accumulators can be read. They may choose how later stages work, but not what those
    /// give, since a lost block may still come out differently.
    pub fn run(&self) -> Result<()> {
        let inputs = StageInputs { shuffles: vec![self.clone()], paths: Vec::new() };
        let nothing = inputs.rdd(&format!("end of {}", self.0.name()), 1, |_| std::iter::empty::<()>());
        let action = nothing.gathering("sql", u64::MAX, |items| items);
        Action { only_prepares: true, ..action }.submit()?.finish().map(drop)
    }

    /// One section of some of the map tasks' blocks, in order. Only a task that has this among its inputs can read it.
    pub fn read(&self, maps: Range<u32>, section: u32) -> Frames {
        let blocks = task::input((self.0.id, None)).expect("a task is told of its inputs");
        Frames(BlockReader::open_some_of_shuffle(blocks, maps, section))
    }
}

pub struct Frames(BlockReader<()>);

impl Frames {
    pub fn next_frame(&mut self) -> Option<&[u8]> {
        self.0.next_frame()
    }
}

/// Computes some partitions, and gives their frames to `take` in order until it returns false. The driver holds one frame
/// at a time. It returns whether all were taken.
pub fn fetch_frames(
    frames: &Rdd<'static, Vec<u8>>,
    partitions: Range<u32>,
    take: &mut dyn FnMut(&[u8]) -> bool,
) -> Result<bool> {
    let action = frames.action("sql", |_, mut frames| {
        let mut writer = BlockWriter::new(0);
        let records = match (frames.next(), frames.next()) {
            (only, None) if only.as_ref().is_none_or(|frame| frame.len() < BlockWriter::MAX_INLINE) => {
                BlockWriter::inline(only.as_deref())
            }
            (first, second) => {
                first.into_iter().chain(second).chain(frames).for_each(|it| writer.write_frame(0, &it));
                Records { count: 0, inline: Default::default(), block: Some(writer.finish()) }
            }
        };
        task::with(|task| task.metrics.result_bytes += records.bytes());
        TaskOutput::Records(records)
    });
    Action { partitions, ..action }.submit()?.stream(take)
}
