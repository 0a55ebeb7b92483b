//! The lineage without its item types, which is all that planning needs. Nothing here recurses.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use crate::driver;
use crate::error::Error;
use crate::messages::{Profile, RddId, TaskOutput};
use crate::task::rngs;
use crate::task::scope::Scope;

/// The master keeps some 60 bytes for each task of each stage.
pub const MAX_PARTITIONS: u32 = 1_000_000;

pub struct RddNode<'a> {
    pub id: RddId,
    pub partitions: u32,
    pub parents: Parents<'a>,
    /// The error that every action on this RDD, or on a descendant, gives.
    pub error: Option<Error>,
    /// The files that it reads, or their folders. No job may overwrite them.
    pub reads: Vec<String>,
    pub profile: Profile,
    /// The name of a stage that ends in this node, in place of an operator and a place.
    pub label: Option<Arc<str>>,
    operator: &'static str,
    site: &'static Location<'static>,
    /// The node itself, or the one that it [repeats](Self::again). Accumulators count by this, and random bytes
    /// follow from it.
    origin: RddId,
    stored: AtomicBool,
    /// `None` only while the node is being dropped.
    work: Option<Arc<dyn Work + 'a>>,
}

pub type Parents<'a> = Vec<(Arc<RddNode<'a>>, Dependency)>;

/// Which of a parent's partitions go into one of its child's.
#[derive(Clone)]
pub enum Dependency {
    Same,
    /// The parent's partitions are the child's, from this one on.
    From(u32),
    Some(Arc<dyn Fn(u32) -> Range<u32> + Send + Sync>),
    /// Each of the child's partitions reads the blocks of all the parent's.
    Shuffle,
}

/// What a task does when this node is its stage.
pub trait Work: Send + Sync {
    fn run(&self, partition: u32) -> TaskOutput;
}

impl<F: Fn(u32) -> TaskOutput + Send + Sync> Work for F {
    fn run(&self, partition: u32) -> TaskOutput {
        self(partition)
    }
}

fn next_id() -> RddId {
    static COUNT: AtomicU32 = AtomicU32::new(1);
    RddId(COUNT.fetch_add(1, Ordering::Relaxed))
}

impl<'a> RddNode<'a> {
    #[track_caller]
    pub(super) fn new(
        operator: &'static str,
        partitions: u64,
        parents: Parents<'a>,
        work: Arc<dyn Work + 'a>,
    ) -> Self {
        let (id, site) = (next_id(), Location::caller());
        let error = parents.iter().find_map(|(parent, _)| parent.error.clone());
        let (stored, work) = (AtomicBool::new(false), Some(work));
        let mut node = Self {
            id,
            partitions: 0,
            parents,
            error,
            reads: Vec::new(),
            profile: Profile::default(),
            label: None,
            operator,
            site,
            origin: id,
            stored,
            work,
        };
        match u32::try_from(partitions) {
            Ok(partitions @ ..=MAX_PARTITIONS) => node.partitions = partitions,
            _ => node.set_error(format_args!(
                "it would have {partitions} partitions, and may have {MAX_PARTITIONS}"
            )),
        }
        node
    }

    /// The end of a stage, which turns each partition of its first parent into a task's output.
    #[track_caller]
    pub fn sink(
        operator: &'static str,
        parents: Parents<'a>,
        work: impl Fn(u32) -> TaskOutput + Send + Sync + 'a,
    ) -> Arc<Self> {
        let (partitions, label) = (parents[0].0.partitions, parents[0].0.label.clone());
        let mut node = Self::new(operator, partitions.into(), parents, Arc::new(work));
        node.label = label;
        node.set_stored(true);
        Arc::new(node)
    }

    /// A copy with a new id, to run the same work as another job.
    pub fn again(&self) -> Arc<Self> {
        let (parents, error, work) = (self.parents.clone(), self.error.clone(), self.work.clone());
        Arc::new(Self {
            id: next_id(),
            parents,
            error,
            reads: Vec::new(),
            label: self.label.clone(),
            work,
            stored: AtomicBool::new(true),
            ..*self
        })
    }

    pub(super) fn set_error(&mut self, why: impl fmt::Display) {
        let error = Error::new(format_args!("{}: {why}", self.name()));
        self.error.get_or_insert(error);
    }

    /// The operator, and where it was called.
    pub fn name(&self) -> String {
        match &self.label {
            Some(label) => label.to_string(),
            None => format!("{} at {}:{}", self.operator, self.site.file(), self.site.line()),
        }
    }

    /// Decides the random bytes of this stage's tasks. Each action ends in a new stage, so it gets new bytes, while
    /// a partition that is computed again gets the same. The secret differs when `main` itself runs again.
    pub fn seed(&self) -> u64 {
        rngs::secret() ^ u64::from(self.origin.0) << 32
    }

    pub fn is_stored(&self) -> bool {
        self.stored.load(Ordering::Relaxed)
    }

    pub fn set_stored(&self, stored: bool) {
        self.stored.store(stored, Ordering::Relaxed);
    }

    pub fn run(&self, partition: u32) -> TaskOutput {
        let work = self.work.as_ref().expect("it is not being dropped");
        Scope::new(self.origin, partition).enter(|| work.run(partition))
    }

    /// This node and its ancestors, each once, the latest first.
    pub fn lineage(&self) -> impl Iterator<Item = &Self> {
        let mut left = BTreeMap::from([(self.id, self)]);
        std::iter::from_fn(move || {
            let (_, node) = left.pop_last()?;
            left.extend(node.parents.iter().map(|(parent, _)| (parent.id, &**parent)));
            Some(node)
        })
    }

    /// This node and the ancestors that its tasks compute, which are those up to a shuffle or a cache.
    pub fn computed_lineage(&self) -> impl Iterator<Item = &Self> {
        let mut left = BTreeMap::from([(self.id, self)]);
        std::iter::from_fn(move || {
            let (_, node) = std::iter::from_fn(|| left.pop_last()).find(|(_, node)| !node.is_stored())?;
            left.extend(node.parents.iter().map(|(parent, _)| (parent.id, &**parent)));
            Some(node)
        })
    }

    /// Whether a user's closure decides the order of its items.
    pub fn may_reorder(&self) -> bool {
        matches!(self.operator, "map_partitions" | "map_partitions_with_index" | "zip_partitions")
    }

    /// The node's work holds its parents too, so it is dropped while `left` still has them.
    fn detach(&mut self, left: &mut Parents<'a>, gone: &mut Vec<RddId>) {
        if self.work.take().is_some() {
            left.append(&mut self.parents);
            gone.push(self.id);
        }
    }
}

impl Drop for RddNode<'_> {
    fn drop(&mut self) {
        let (mut left, mut gone) = (Vec::new(), Vec::new());
        self.detach(&mut left, &mut gone);
        while let Some((parent, _)) = left.pop() {
            if let Some(mut parent) = Arc::into_inner(parent) {
                parent.detach(&mut left, &mut gone);
            }
        }
        if !gone.is_empty() {
            driver::forget(gone);
        }
    }
}

impl fmt::Debug for RddNode<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "[{}] {}, {} partitions", self.id.0, self.name(), self.partitions)
    }
}
