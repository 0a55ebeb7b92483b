//! The imports that core modules are linked against.

use wasmtime::{Engine, Linker};

use crate::engine::{Tier, config};
use crate::sandbox::{InstanceState, imports};
use crate::{Abi, wasi};

/// The node's engine, and the imports that it offers to core modules.
pub(crate) struct Linkers {
    pub engine: Engine,
    pub abi: Abi,
    pub modules: Linker<InstanceState>,
}

impl Linkers {
    pub fn new(abi: Abi, tier: Tier) -> wasmtime::Result<Self> {
        let engine = Engine::new(&config(tier))?;
        let mut modules = Linker::new(&engine);
        wasi::p1::register(&mut modules)?;
        imports::register(&mut modules, &abi)?;
        Ok(Self { engine, abi, modules })
    }
}
