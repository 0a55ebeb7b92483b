//! Runs a core module from its beginning.

use std::sync::Arc;

use parking_lot::Mutex;
use wasmtime::{Store, format_err};

use super::program::{CoreModule, Tiering};
use super::termination::RawTermination;
use super::{Container, InstanceState, StartOptions};
use crate::snapshot::{Heap, SnapshotTracker};
use crate::wasi::{Input, p1};

pub(super) async fn run(
    container: Arc<Container>,
    core: &CoreModule,
    tiering: Option<Arc<Tiering>>,
    start: StartOptions,
) -> RawTermination {
    let wasi = p1::Preview1Context::new(&container.resources, start.args, Input::new(start.stdin));
    let mut store = InstanceState::new_store(core, container, wasi, start.host);
    store.data_mut().tiering = tiering;
    let result = call(&mut store, core, &start.entry).await;
    InstanceState::finish(store, result)
}

async fn call(store: &mut Store<InstanceState>, core: &CoreModule, entry: &str) -> wasmtime::Result<()> {
    let mut own_heap = None;
    if let Some((size, _)) = core.own_memory {
        let no_memory = |error| format_err!("the host could not map a memory: {error}");
        let mut heap = Heap::new(size).map_err(no_memory)?;
        let image = core.artifact.initialize(&mut heap).map_err(no_memory)?;
        let heap = own_heap.insert(Arc::new(Mutex::new(heap)));
        store.data_mut().tracker = core.task.is_some().then(|| SnapshotTracker::new(heap.clone(), image));
    }
    let instance = InstanceState::instantiate(store, core, own_heap).await?;
    let entry = instance.get_typed_func::<(), ()>(&mut *store, entry).map_err(|_| {
        format_err!("the module exports no function `{entry}` without parameters and results")
    })?;
    if let Some(start) =
        core.start.and_then(|index| instance.get_module_export(&mut *store, &index)?.into_func())
    {
        start.typed::<(), ()>(&*store)?.call_async(&mut *store, ()).await?;
    }
    entry.call_async(store, ()).await
}
