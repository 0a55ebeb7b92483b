//! The four imports through which a guest reaches its [`Host`](crate::Host).

use wasmtime::{Caller, Linker, bail};

use super::InstanceState;
use super::termination::HostFailure;
use crate::abi::{Abi, Guest, StopReason, Transfer};
use crate::wasi::p1::StoreData;

/// Carries a [`StopReason`] through the guest's frames.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Stopped(pub StopReason);

/// A count of bytes must fit a positive `i32`.
const MAX_TRANSFER: u32 = i32::MAX as u32;

pub(crate) fn register(linker: &mut Linker<InstanceState>, abi: &Abi) -> wasmtime::Result<()> {
    for version in 1..=abi.version {
        let module = &format!("{}{version}", abi.import_prefix);
        linker.func_wrap_async(module, "call", |caller, arguments| Box::new(call(caller, arguments)))?;
        linker.func_wrap(module, "take", take)?;
        linker.func_wrap_async(module, "read", |caller, arguments| Box::new(read(caller, arguments)))?;
        linker.func_wrap_async(module, "write", |caller, arguments| Box::new(write(caller, arguments)))?;
    }
    Ok(())
}

async fn call(mut caller: Caller<'_, InstanceState>, (request, len): (u32, u32)) -> wasmtime::Result<i32> {
    let globals = InstanceState::read_globals(&mut caller);
    let (memory, state) = InstanceState::memory_and_state(&mut caller);
    state.yield_if_slice_is_over().await?;
    let descriptors = state.wasi.inherited();
    let mut guest = Guest {
        globals,
        descriptors,
        tracker: state.tracker.as_mut(),
        tree: &mut state.wasi.tree,
        has_side_effects: &mut state.wasi.has_side_effects,
    };
    let answer = state.host.call(memory.get(request, len)?, &mut guest).await.map_err(Stopped)?;
    if let Some(tracker) = &mut state.tracker {
        tracker
            .rebase()
            .map_err(|error| HostFailure(format!("the host could not map a snapshot: {error}")))?;
    }
    keep(state, answer)
}

fn take(mut caller: Caller<'_, InstanceState>, into: u32) -> wasmtime::Result<()> {
    let (mut memory, state) = InstanceState::memory_and_state(&mut caller);
    memory.put(into, &std::mem::take(&mut state.answer))?;
    Ok(state.answer_charge.resize(0)?)
}

async fn read(
    mut caller: Caller<'_, InstanceState>,
    (handle, into, len): (u32, u32, u32),
) -> wasmtime::Result<i32> {
    let (mut memory, state) = InstanceState::memory_and_state(&mut caller);
    state.yield_if_slice_is_over().await?;
    let transfer = state.host.read(handle, memory.get_mut(into, len.min(MAX_TRANSFER))?).await;
    report(state, transfer.map_err(Stopped)?)
}

async fn write(
    mut caller: Caller<'_, InstanceState>,
    arguments: (u32, u32, u32, u32),
) -> wasmtime::Result<i32> {
    let (handle, section, from, len) = arguments;
    let (memory, state) = InstanceState::memory_and_state(&mut caller);
    if len > MAX_TRANSFER {
        bail!("one write of {len} bytes is more than the 2 GiB that a call can take");
    }
    state.yield_if_slice_is_over().await?;
    let transfer = state.host.write(handle, section, memory.get(from, len)?).await;
    report(state, transfer.map_err(Stopped)?)
}

fn report(state: &mut InstanceState, transfer: Transfer) -> wasmtime::Result<i32> {
    match transfer {
        Transfer::Moved(count) => Ok(count.try_into()?),
        Transfer::Failed(error) => Ok(-keep(state, error)?),
    }
}

fn keep(state: &mut InstanceState, answer: Vec<u8>) -> wasmtime::Result<i32> {
    state.answer_charge.resize(answer.len() as u64)?;
    state.answer = answer;
    Ok(state.answer.len().try_into()?)
}
