//! `wasi_snapshot_preview1`.
//!
//! It is written here, and not wrapped around Wasmtime's, because a context must cost next to nothing,
//! every call is metered, and a fork needs its descriptors numbered in a particular way.

mod descriptors;
mod io;
mod paths;
mod poll;
mod process;
mod sockets;

use std::sync::Arc;

use descriptors::Descriptors;
pub(crate) use descriptors::InheritedDescriptors;
use rand::SeedableRng;
use rand::rngs::ChaCha12Rng;
use wasmtime::{Caller, Linker};

use super::{Exit, GuestMemory, Input, Output, SandboxResources};
use crate::files::{Errno, FileTree, Result, WasiError};
use crate::limits::SandboxLimitExceeded;

pub(crate) const MODULE: &str = "wasi_snapshot_preview1";

pub(crate) struct Preview1Context {
    pub tree: FileTree,
    /// Whether the guest may have done something that would show twice if it were run again.
    pub has_side_effects: bool,
    descriptors: Descriptors,
    args: Vec<String>,
    env: Arc<[(String, String)]>,
    input: Input,
    output: Arc<dyn Output>,
    random: ChaCha12Rng,
}

impl Preview1Context {
    pub fn new(resources: &SandboxResources, args: Vec<String>, input: Input) -> Self {
        Self { args, input, ..Self::for_fork(resources, InheritedDescriptors::NOTHING, rand::random()) }
    }

    pub fn for_fork(resources: &SandboxResources, inherited: InheritedDescriptors, seed: [u8; 32]) -> Self {
        let mut tree = resources.tree.view();
        tree.gives_absolute_paths = inherited.gives_absolute_paths;
        Self {
            tree,
            has_side_effects: false,
            descriptors: Descriptors::new(inherited),
            args: Vec::new(),
            env: resources.env.clone(),
            input: Input::default(),
            output: resources.output.clone(),
            random: ChaCha12Rng::from_seed(seed),
        }
    }

    pub fn inherited(&self) -> InheritedDescriptors {
        self.descriptors.inherited(self.tree.gives_absolute_paths)
    }
}

/// What the imports need from the data of the store that they run in.
pub(crate) trait StoreData: Send + Sized + 'static {
    /// A guest without a memory has an empty one.
    fn memory_and_state<'a>(caller: &'a mut Caller<'_, Self>) -> (GuestMemory<'a>, &'a mut Self);

    fn wasi_and_resources(&mut self) -> (&mut Preview1Context, &SandboxResources);

    /// Yields the thread if the time slice is over. Every import calls this, since a host call has no epoch check.
    fn yield_if_slice_is_over(
        &mut self,
    ) -> impl Future<Output = std::result::Result<(), SandboxLimitExceeded>> + Send;
}

/// One call in progress. Each import is a method of it.
struct WasiCall<'a> {
    memory: GuestMemory<'a>,
    wasi: &'a mut Preview1Context,
    resources: &'a SandboxResources,
}

impl WasiCall<'_> {
    fn put_u32(&mut self, at: u32, value: usize) -> Result {
        Ok(self.memory.put(at, &u32::try_from(value).map_err(|_| Errno::OVERFLOW)?.to_le_bytes())?)
    }

    fn put_words<const N: usize>(&mut self, at: u32, words: [u64; N]) -> Result {
        Ok(self.memory.put(at, words.map(u64::to_le_bytes).as_flattened())?)
    }
}

macro_rules! letter {
    (u32) => {
        "i"
    };
    (u64) => {
        "I"
    };
}

/// Lists the imports that return an errno, for linking and for inspection alike.
macro_rules! imports {
    ($($name:ident($($arg:ident: $ty:tt),*);)*) => {
        const PARAMETERS: &[(&str, &str)] = &[$((stringify!($name), concat!($(letter!($ty)),*))),*];

        fn register_listed<T: StoreData>(linker: &mut Linker<T>) -> wasmtime::Result<()> {
            $(imports!(@one linker, $name($($arg: $ty),*));)*
            Ok(())
        }
    };
    (@one $linker:ident, $name:ident($($arg:ident: $ty:tt),*)) => {
        $linker.func_wrap_async(MODULE, stringify!($name), |mut caller: Caller<'_, T>, ($($arg,)*): ($($ty,)*)| {
            Box::new(async move {
                let (memory, state) = T::memory_and_state(&mut caller);
                state.yield_if_slice_is_over().await?;
                let (wasi, resources) = state.wasi_and_resources();
                wasi.has_side_effects |= changes_something(stringify!($name));
                match (WasiCall { memory, wasi, resources }).$name($($arg),*).await {
                    Ok(()) => Ok(0),
                    Err(WasiError::Errno(errno)) => Ok(code(errno)),
                    Err(WasiError::Fatal(error)) => Err(error),
                }
            })
        })?
    };
}

imports! {
    args_get(pointers: u32, text: u32);
    args_sizes_get(count: u32, size: u32);
    environ_get(pointers: u32, text: u32);
    environ_sizes_get(count: u32, size: u32);
    clock_res_get(clock: u32, out: u32);
    clock_time_get(clock: u32, precision: u64, out: u32);
    fd_advise(fd: u32, offset: u64, len: u64, advice: u32);
    fd_allocate(fd: u32, offset: u64, len: u64);
    fd_close(fd: u32);
    fd_datasync(fd: u32);
    fd_fdstat_get(fd: u32, out: u32);
    fd_fdstat_set_flags(fd: u32, flags: u32);
    fd_fdstat_set_rights(fd: u32, base: u64, inheriting: u64);
    fd_filestat_get(fd: u32, out: u32);
    fd_filestat_set_size(fd: u32, size: u64);
    fd_filestat_set_times(fd: u32, accessed: u64, modified: u64, flags: u32);
    fd_pread(fd: u32, vectors: u32, count: u32, offset: u64, out: u32);
    fd_prestat_get(fd: u32, out: u32);
    fd_prestat_dir_name(fd: u32, into: u32, len: u32);
    fd_pwrite(fd: u32, vectors: u32, count: u32, offset: u64, out: u32);
    fd_read(fd: u32, vectors: u32, count: u32, out: u32);
    fd_readdir(fd: u32, into: u32, len: u32, cookie: u64, out: u32);
    fd_renumber(from: u32, to: u32);
    fd_seek(fd: u32, offset: u64, whence: u32, out: u32);
    fd_sync(fd: u32);
    fd_tell(fd: u32, out: u32);
    fd_write(fd: u32, vectors: u32, count: u32, out: u32);
    path_create_directory(fd: u32, path: u32, len: u32);
    path_filestat_get(fd: u32, lookup: u32, path: u32, len: u32, out: u32);
    path_filestat_set_times(fd: u32, lookup: u32, path: u32, len: u32, accessed: u64, modified: u64, flags: u32);
    path_link(fd: u32, lookup: u32, path: u32, len: u32, to_fd: u32, to: u32, to_len: u32);
    path_open(fd: u32, lookup: u32, path: u32, len: u32, how: u32, rights: u64, inheriting: u64, flags: u32, out: u32);
    path_readlink(fd: u32, path: u32, len: u32, into: u32, room: u32, out: u32);
    path_remove_directory(fd: u32, path: u32, len: u32);
    path_rename(fd: u32, path: u32, len: u32, to_fd: u32, to: u32, to_len: u32);
    path_symlink(target: u32, target_len: u32, fd: u32, path: u32, len: u32);
    path_unlink_file(fd: u32, path: u32, len: u32);
    poll_oneoff(subscriptions: u32, events: u32, count: u32, out: u32);
    proc_raise(signal: u32);
    random_get(into: u32, len: u32);
    sched_yield();
    sock_accept(fd: u32, flags: u32, out: u32);
    sock_recv(fd: u32, vectors: u32, count: u32, flags: u32, out: u32, out_flags: u32);
    sock_send(fd: u32, vectors: u32, count: u32, flags: u32, out: u32);
    sock_shutdown(fd: u32, how: u32);
}

/// `path_open` decides for itself.
#[inline(always)]
fn changes_something(call: &str) -> bool {
    matches!(
        call,
        "fd_allocate"
            | "fd_filestat_set_size"
            | "fd_filestat_set_times"
            | "fd_pwrite"
            | "fd_write"
            | "path_create_directory"
            | "path_filestat_set_times"
            | "path_link"
            | "path_remove_directory"
            | "path_rename"
            | "path_symlink"
            | "path_unlink_file"
    )
}

pub(crate) fn register<T: StoreData>(linker: &mut Linker<T>) -> wasmtime::Result<()> {
    linker.func_wrap(MODULE, "proc_exit", |code: i32| wasmtime::Result::<()>::Err(Exit(code).into()))?;
    register_listed(linker)
}

/// An import's parameters and results, with `i` for an `i32` and `I` for an `i64`.
pub(crate) fn signature(name: &str) -> Option<(&'static str, &'static str)> {
    if name == "proc_exit" {
        return Some(("i", ""));
    }
    PARAMETERS.iter().find(|(known, _)| *known == name).map(|(_, parameters)| (*parameters, "i"))
}

/// WASI's number for a Linux errno.
fn code(errno: Errno) -> u32 {
    match errno {
        Errno::ACCESS => 2,
        Errno::AGAIN => 6,
        Errno::BADF => 8,
        Errno::BUSY => 10,
        Errno::DQUOT => 19,
        Errno::EXIST => 20,
        Errno::FBIG => 22,
        Errno::ILSEQ => 25,
        Errno::INTR => 27,
        Errno::INVAL => 28,
        Errno::ISDIR => 31,
        Errno::LOOP => 32,
        Errno::MFILE => 33,
        Errno::MLINK => 34,
        Errno::NAMETOOLONG => 37,
        Errno::NFILE => 41,
        Errno::NOENT => 44,
        Errno::NOMEM => 48,
        Errno::NOSPC => 51,
        Errno::NOTDIR => 54,
        Errno::NOTEMPTY => 55,
        Errno::NOTSOCK => 57,
        Errno::NOTSUP => 58,
        Errno::OVERFLOW => 61,
        Errno::PERM => 63,
        Errno::PIPE => 64,
        Errno::ROFS => 69,
        Errno::SPIPE => 70,
        Errno::XDEV => 75,
        _ => 29,
    }
}
