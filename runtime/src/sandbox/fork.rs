//! Runs a task on a copy of a snapshot.
//!
//! Each fork is a new store and instance, so nothing but memory could carry over from the one before.
//! The memory is used again: the pages that the last fork wrote are put back, which costs far less
//! than mapping and faulting them anew.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use wasmtime::{Store, Val, ValType, bail, format_err};

use super::program::{CoreModule, Tiering};
use super::termination::RawTermination;
use super::{Container, ForkOptions, InstanceState};
use crate::limits::Charge;
use crate::memory::{HUGE_PAGE, WASM_PAGE};
use crate::snapshot::{Heap, SharedHeap};
use crate::wasi::p1;
use crate::{SandboxLimitExceeded, Snapshot};

/// The zeroed memory that a fork starts with above its snapshot, so that a small task never grows.
const ARENA: RangeInclusive<usize> = 256 << 10..=1 << 20;
const COUNT_INTERVAL: Duration = Duration::from_millis(10);
/// Counting copied pages takes at most one part in this many of a fork's time.
const COUNT_COST: u32 = 50;

/// Charges the pages of the snapshot that a running fork has written, and so copied.
pub(super) struct CopiedPages {
    heap: SharedHeap,
    snapshot: Snapshot,
    charge: Charge,
    due: Instant,
}

impl CopiedPages {
    pub fn count_if_due(&mut self) -> Result<(), SandboxLimitExceeded> {
        let began = Instant::now();
        if began < self.due {
            return Ok(());
        }
        let mut heap = self.heap.lock();
        heap.scan(self.snapshot.len());
        self.due = began + COUNT_INTERVAL.max(began.elapsed() * COUNT_COST);
        self.charge.resize(heap.copied(&self.snapshot) as u64)
    }
}

pub(super) async fn run(
    container: Arc<Container>,
    core: &CoreModule,
    tiering: Option<Arc<Tiering>>,
    snapshot: Snapshot,
    start: ForkOptions,
) -> RawTermination {
    let Some((least, most)) =
        core.own_memory.filter(|(least, most)| (least..=most).contains(&&snapshot.len()))
    else {
        return RawTermination::failed("the snapshot is not of this module");
    };
    // Ending where a huge page begins lets a large task have those from its first growth.
    let boundary = (snapshot.len() + ARENA.start()).next_multiple_of(HUGE_PAGE);
    let size = most.min(boundary).min(snapshot.len() + ARENA.end());
    let _arena = match container.resources.memory.charge((size - snapshot.len()) as u64) {
        Ok(charge) => charge,
        Err(exceeded) => return RawTermination::early(exceeded.into()),
    };
    let heap = match restore(&container, &snapshot, size) {
        Ok(heap) => heap,
        Err(error) => return RawTermination::failed(format!("the host could not map a snapshot: {error}")),
    };

    let wasi = p1::Preview1Context::for_fork(&container.resources, snapshot.header().descriptors, start.seed);
    let mut store = InstanceState::new_store(core, container.clone(), wasi, start.host);
    let (charge, due) = (container.resources.memory.empty_charge(), Instant::now() + COUNT_INTERVAL);
    store.data_mut().copies =
        Some(CopiedPages { heap: heap.clone(), snapshot: snapshot.clone(), charge, due });
    store.data_mut().tiering = tiering;
    store.data_mut().limiter.credit = least as u64;
    let result = call(&mut store, core, heap.clone(), &snapshot, start.argument).await;
    let mut finished = InstanceState::finish(store, result);

    let recycled = heap.lock().recycle(&snapshot, size);
    if let Ok(copied) = recycled {
        // The copies are charged once more, so that a fork's outcome does not depend on when they were last counted.
        if let (Ok(()), Err(exceeded)) = (&finished.result, container.resources.memory.charge(copied as u64))
        {
            finished.result = Err(exceeded.into());
        }
        let mut spare = container.spare_heaps.lock();
        if spare.len() < container.cores {
            spare.push(heap);
        }
    }
    finished
}

fn restore(container: &Container, snapshot: &Snapshot, size: usize) -> std::io::Result<SharedHeap> {
    let spare = container.spare_heaps.lock().pop();
    let heap = spare.map_or_else(|| Heap::new(0).map(|heap| Arc::new(Mutex::new(heap))), Ok)?;
    heap.lock().restore(snapshot, size)?;
    Ok(heap)
}

async fn call(
    store: &mut Store<InstanceState>,
    core: &CoreModule,
    heap: SharedHeap,
    snapshot: &Snapshot,
    argument: u32,
) -> wasmtime::Result<()> {
    let instance = InstanceState::instantiate(store, core, Some(heap)).await?;
    let (globals, values) = (std::mem::take(&mut store.data_mut().globals), &snapshot.header().globals);
    if globals.len() != values.len() {
        bail!("the snapshot is not of this module");
    }
    for (global, &bits) in globals.iter().zip(values) {
        let value = match global.ty(&*store).content() {
            ValType::I32 => Val::I32(bits as i32),
            ValType::I64 => Val::I64(bits as i64),
            ValType::F32 => Val::F32(bits as u32),
            ValType::F64 => Val::F64(bits as u64),
            ValType::V128 => Val::V128(bits.into()),
            ValType::Ref(_) => bail!("the snapshot is not of this module"),
        };
        global.set(&mut *store, value)?;
    }
    let task = core.task.and_then(|index| instance.get_module_export(&mut *store, &index)?.into_func());
    let task =
        task.ok_or_else(|| format_err!("the module has no export for tasks; build it with the SDK"))?;
    let pages = (snapshot.len() / WASM_PAGE) as u32;
    task.typed::<(u32, u32), ()>(&*store)?.call_async(store, (argument, pages)).await
}
