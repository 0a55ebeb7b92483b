//! The store of a core module's instance.

use std::sync::Arc;
use std::time::Instant;

use wasmtime::{Caller, Global, Instance, Store, UpdateDeadline, Val, WasmBacktrace};

use super::Container;
use super::fork::CopiedPages;
use super::program::{CoreModule, Tiering};
use super::termination::{RawTermination, Superseded};
use crate::limits::{Charge, MemoryLimiter};
use crate::snapshot::{MAX_GLOBALS, SharedHeap, SnapshotTracker, with_heap};
use crate::wasi::{GuestMemory, SandboxResources, p1};
use crate::{Host, SandboxLimitExceeded};

pub(crate) struct InstanceState {
    pub container: Arc<Container>,
    pub host: Box<dyn Host>,
    pub wasi: p1::Preview1Context,
    /// What the guest has yet to `take`.
    pub answer: Vec<u8>,
    pub answer_charge: Charge,
    /// Set for an instance that can be snapshotted.
    pub tracker: Option<SnapshotTracker>,
    /// Set for a fork.
    pub(super) copies: Option<CopiedPages>,
    /// Set on quick code.
    pub(super) tiering: Option<Arc<Tiering>>,
    pub(super) limiter: MemoryLimiter,
    pub(super) globals: Vec<Global>,
    memory: Option<wasmtime::Memory>,
    started: Option<Instant>,
    /// Ticks that passed while the guest ran, and that the next sample accounts for.
    unsampled: u32,
}

impl InstanceState {
    pub(super) fn new_store(
        core: &CoreModule,
        container: Arc<Container>,
        wasi: p1::Preview1Context,
        host: Box<dyn Host>,
    ) -> Store<Self> {
        let state = Self {
            host,
            wasi,
            answer: Vec::new(),
            answer_charge: container.resources.memory.empty_charge(),
            tracker: None,
            copies: None,
            tiering: None,
            limiter: MemoryLimiter::new(&container.resources.memory),
            globals: Vec::new(),
            memory: None,
            started: None,
            unsampled: 0,
            container,
        };
        let mut store = Store::new(core.pre.module().engine(), state);
        store.limiter(|state| &mut state.limiter);
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(|mut store| {
            let over = store.data_mut().slice_is_over()?;
            let ticks = std::mem::take(&mut store.data_mut().unsampled);
            if let Some(profiler) = store.data().container.profiler.get().filter(|_| ticks > 0) {
                profiler.record(&WasmBacktrace::capture(&store), ticks);
            }
            if let Some(tiering) = &store.data().tiering {
                tiering.count(ticks);
                let can_start_again = store.data().copies.is_some() && !store.data().wasi.has_side_effects;
                if can_start_again && tiering.optimized().is_some() {
                    return Err(Superseded.into());
                }
            }
            Ok(if over { UpdateDeadline::Yield(1) } else { UpdateDeadline::Continue(1) })
        });
        store
    }

    /// Runs none of the guest's functions: the rewriter made its start function an export.
    pub(super) async fn instantiate(
        store: &mut Store<Self>,
        core: &CoreModule,
        heap: Option<SharedHeap>,
    ) -> wasmtime::Result<Instance> {
        let instance = with_heap(heap, core.pre.instantiate_async(&mut *store)).await?;
        let mut export = |index| instance.get_module_export(&mut *store, index);
        let memory = core.memory.as_ref().and_then(|index| export(index)?.into_memory());
        let globals =
            core.globals.iter().take(MAX_GLOBALS + 1).filter_map(|index| export(index)?.into_global());
        let globals = globals.collect();
        let state = store.data_mut();
        (state.memory, state.globals, state.started) = (memory, globals, Some(Instant::now()));
        Ok(instance)
    }

    pub(super) fn finish(store: Store<Self>, result: wasmtime::Result<()>) -> RawTermination {
        let state = store.data();
        RawTermination {
            result,
            refused: state.limiter.refused.clone(),
            denied_path: state.wasi.tree.denied_path(),
            started: state.started,
        }
    }

    fn slice_is_over(&mut self) -> Result<bool, SandboxLimitExceeded> {
        let over = self.container.resources.share.slice_is_over();
        if over {
            self.unsampled = self.unsampled.saturating_add(self.container.resources.share.take_ticks());
        }
        if let Some(copies) = self.copies.as_mut().filter(|_| over) {
            copies.count_if_due()?;
        }
        Ok(over)
    }

    /// `None` if the instance cannot be snapshotted.
    pub fn read_globals(caller: &mut Caller<'_, Self>) -> Option<Vec<u128>> {
        let count = caller.data().globals.len();
        if caller.data().tracker.is_none() || count > MAX_GLOBALS {
            return None;
        }
        let read = |index: usize| {
            let global = caller.data().globals[index];
            match global.get(&mut *caller) {
                Val::I32(value) => Some(value.cast_unsigned().into()),
                Val::I64(value) => Some(value.cast_unsigned().into()),
                Val::F32(bits) => Some(bits.into()),
                Val::F64(bits) => Some(bits.into()),
                Val::V128(value) => Some(value.as_u128()),
                _ => None,
            }
        };
        (0..count).map(read).collect()
    }
}

impl p1::StoreData for InstanceState {
    fn memory_and_state<'a>(caller: &'a mut Caller<'_, Self>) -> (GuestMemory<'a>, &'a mut Self) {
        match caller.data().memory {
            Some(memory) => {
                let (bytes, state) = memory.data_and_store_mut(caller);
                (GuestMemory(bytes), state)
            }
            None => (GuestMemory(&mut []), caller.data_mut()),
        }
    }

    fn wasi_and_resources(&mut self) -> (&mut p1::Preview1Context, &SandboxResources) {
        (&mut self.wasi, &self.container.resources)
    }

    async fn yield_if_slice_is_over(&mut self) -> Result<(), SandboxLimitExceeded> {
        if self.slice_is_over()? {
            tokio::task::yield_now().await;
        }
        Ok(())
    }
}
