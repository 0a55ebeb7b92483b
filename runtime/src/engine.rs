//! Wasmtime's settings, which the compiler process and the node must share.

use std::num::NonZeroUsize;
use std::sync::Arc;

use wasmtime::{Config, Strategy, WasmBacktraceDetails, WasmFeatures};

use crate::memory::{ADDRESS_SPACE, GUARD, StackPool, WASM_PAGE};
use crate::snapshot::HeapCreator;

/// What compilers emit for WASI today. Threads, garbage collection, 64-bit and multiple memories,
/// stack switching and asynchronous components stay off.
const FEATURES: WasmFeatures = WasmFeatures::WASM2
    .union(WasmFeatures::TAIL_CALL)
    .union(WasmFeatures::EXTENDED_CONST)
    .union(WasmFeatures::RELAXED_SIMD)
    .union(WasmFeatures::EXCEPTIONS)
    .union(WasmFeatures::COMPONENT_MODEL);
/// The part of those that Winch has. A module that needs more goes to Cranelift.
const QUICK_FEATURES: WasmFeatures =
    WasmFeatures::WASM2.difference(WasmFeatures::GC_TYPES).union(WasmFeatures::EXTENDED_CONST);

/// The most frames in a backtrace or a sample. The innermost are kept.
pub(crate) const MAX_FRAMES: usize = 64;

const GUEST_STACK: usize = 1 << 20;
/// The stack that is left for host calls when the guest's part is full. Overflowing it would abort the process.
const HOST_STACK: usize = 1 << 20;

/// How a module is compiled. Each tier's code needs an engine of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Tier {
    /// By Cranelift.
    Optimized,
    /// By Winch, which has had a sandbox escape. It is only for a module whose own author asks for it.
    Quick,
}

pub(crate) fn config(tier: Tier) -> Config {
    let (strategy, features, stack) = match tier {
        Tier::Optimized => (Strategy::Cranelift, FEATURES, GUEST_STACK),
        // Winch keeps every local in the frame.
        Tier::Quick => (Strategy::Winch, QUICK_FEATURES, 8 * GUEST_STACK),
    };
    let mut config = Config::new();
    config
        .strategy(strategy)
        .wasm_features(WasmFeatures::all(), false)
        .wasm_features(features, true)
        .relaxed_simd_deterministic(true)
        .epoch_interruption(true)
        .max_wasm_stack(stack)
        .async_stack_size(stack + HOST_STACK)
        .with_host_stack(Arc::new(StackPool::default()))
        .with_host_memory(Arc::new(HeapCreator))
        .memory_init_cow(false)
        .memory_reservation(ADDRESS_SPACE as u64)
        .memory_guard_size(GUARD as u64)
        .memory_may_move(false)
        .gc_heap_reservation(ADDRESS_SPACE as u64)
        .gc_heap_guard_size(WASM_PAGE as u64)
        .gc_heap_may_move(false)
        .native_unwind_info(false)
        // A tenant's DWARF is read in a child process, and only after a trap.
        .wasm_backtrace_details(WasmBacktraceDetails::Disable)
        .wasm_backtrace_max_frames(NonZeroUsize::new(MAX_FRAMES));
    config
}

/// For code that is compiled on one machine and run on others. Wasmtime refuses it on a CPU that lacks one of its
/// features, which on x86 are those of 2013: AVX2, BMI2 and their like.
#[allow(unsafe_code)]
pub(crate) fn portable_config() -> wasmtime::Result<Config> {
    let mut config = config(Tier::Optimized);
    // With a named target, nothing is inferred from this machine.
    let abi = if cfg!(target_env = "musl") { "musl" } else { "gnu" };
    config.target(&format!("{}-unknown-linux-{abi}", std::env::consts::ARCH))?;
    if cfg!(target_arch = "x86_64") {
        // SAFETY: the code records the features that it uses, and they are checked whenever it is loaded.
        unsafe { config.cranelift_flag_enable("x86-64-v3").cranelift_flag_enable("has_avx") };
    }
    Ok(config)
}
