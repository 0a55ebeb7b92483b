//! Inspection, the compiler's process, and the cache.

use std::fs::{File, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use nmhost_runtime::{
    CompilerConfig, MAX_MODULE_BYTES, Outcome, compile_for_package, compiler_main, inspect,
};
use rustix::fs::{CWD, Mode, mkfifoat};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::net::unix::pipe;

use crate::support::{ABI, MIB, Node, compiler, expect_event};

pub fn module(items: &str) -> Vec<u8> {
    wat::parse_str(format!(r#"(module {items} (func (export "_start")))"#)).unwrap()
}

/// One function that Cranelift needs many seconds and hundreds of megabytes for.
fn costly_module() -> Vec<u8> {
    let step = "loop local.get 0 i32.load local.tee 0 br_if 0 end ";
    module(&format!(r#"(memory 1) (func (export "big") (local i32) {})"#, step.repeat(100_000)))
}

pub fn cached_files(node: &Node) -> Vec<PathBuf> {
    let files = std::fs::read_dir(node.path("cache")).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|extension| extension == "cwasm")).collect()
}

/// Wraps the compiler, so that each of its processes reports its start and then waits until the gate is opened.
struct Gate {
    dir: TempDir,
    lock: File,
    starts: Lines<BufReader<pipe::Receiver>>,
}

impl Gate {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let (lock, fifo) = (File::create(dir.path().join("lock")).unwrap(), dir.path().join("starts"));
        lock.lock().unwrap();
        mkfifoat(CWD, &fifo, Mode::RUSR | Mode::WUSR).unwrap();
        let starts = pipe::OpenOptions::new().read_write(true).open_receiver(fifo).unwrap();
        Self { dir, lock, starts: BufReader::new(starts).lines() }
    }

    /// A compiler with one slot.
    fn compiler(&self) -> CompilerConfig {
        let script =
            r#"echo "$NMHOST_COMPILER_ARTIFACT" >"$0/starts" && flock -s 9 9<"$0/lock" && exec "$@""#;
        let real = compiler();
        let wrapper = ["-c", script, self.dir.path().to_str().unwrap(), real.program.to_str().unwrap()];
        let args = wrapper.map(String::from).into_iter().chain(real.args.clone()).collect();
        CompilerConfig { program: "/bin/sh".into(), args, concurrency: 1, ..real }
    }

    /// Waits for the next process to start, and returns which of `modules` it compiles.
    async fn next_start(&mut self, modules: &[Vec<u8>]) -> usize {
        let line = expect_event("a compile should start", self.starts.next_line()).await.unwrap().unwrap();
        modules.iter().position(|module| line.contains(blake3::hash(module).to_hex().as_str())).unwrap()
    }

    fn open(&self) {
        self.lock.unlock().unwrap();
    }
}

#[tokio::test]
async fn a_module_is_compiled_once_however_many_ask() {
    if std::env::var_os("NMHOST_COMPILER_ARTIFACT").is_some() {
        compiler_main();
    }
    let (notes, real) = (tempfile::NamedTempFile::new().unwrap(), compiler());
    let wrapper = [
        "-c",
        r#"echo ran >>"$0"; exec "$@""#,
        notes.path().to_str().unwrap(),
        real.program.to_str().unwrap(),
    ];
    let args = wrapper.map(String::from).into_iter().chain(real.args.clone()).collect();
    let node = Node::with(None, CompilerConfig { program: "/bin/sh".into(), args, ..real });

    let (module, told) = (module(""), AtomicUsize::new(0));
    let load = || node.try_load(&module, || _ = told.fetch_add(1, Relaxed));
    futures::future::try_join_all((0..20).map(|_| load())).await.unwrap();
    assert_eq!(told.load(Relaxed), 20);
    load().await.unwrap();
    assert_eq!(told.load(Relaxed), 20);
    assert_eq!(std::fs::read_to_string(notes).unwrap(), "ran\n");
}

#[tokio::test]
async fn another_runtime_finds_the_code_on_disk_and_needs_no_compiler() {
    let first = Node::new();
    first.try_load(&module(""), || ()).await.unwrap();
    let second =
        Node::with(Some(&first.path("cache")), CompilerConfig { program: "/absent".into(), ..compiler() });
    let program = second.try_load(&module(""), || panic!("it compiles again")).await.unwrap();
    assert!(matches!(second.container(|_| ()).outcome(&program, &[]).await, Outcome::Returned));
    let error = second.try_load(&module("(memory 1)"), || ()).await.unwrap_err().to_string();
    assert!(error.contains("/absent, could not be run"), "{error}");
}

#[tokio::test]
async fn a_truncated_cache_file_is_compiled_again() {
    let first = Node::new();
    first.try_load(&module(""), || ()).await.unwrap();
    let [file] = &cached_files(&first)[..] else { panic!("the cache should hold one file") };
    let whole = std::fs::read(file).unwrap();
    std::fs::remove_file(file).unwrap();
    std::fs::write(file, &whole[..whole.len() / 2]).unwrap();
    Node::with(Some(&first.path("cache")), compiler()).try_load(&module(""), || ()).await.unwrap();
    assert_eq!(std::fs::read(file).unwrap(), whole);
}

#[tokio::test]
async fn damaged_code_is_compiled_again_by_the_next_runtime_and_by_one_that_has_it_loaded() {
    let (first, module) = (Node::new(), module(""));
    first.try_load(&module, || ()).await.unwrap();
    let [file] = &cached_files(&first)[..] else { panic!("the cache should hold one file") };
    let whole = std::fs::read(file).unwrap();
    let second = Node::with(Some(&first.path("cache")), compiler());
    for node in [&second, &second, &first] {
        // The image's machine code starts on its second page.
        File::options().write(true).open(file).unwrap().write_all_at(&[0xf4; 16], 4096).unwrap();
        let program = node.try_load(&module, || ()).await.unwrap();
        assert!(matches!(node.container(|_| ()).outcome(&program, &[]).await, Outcome::Returned));
        assert!(std::fs::read(file).unwrap() == whole);
    }
}

#[tokio::test]
async fn code_under_another_modules_name_or_from_before_the_cache_was_private_is_not_run() {
    let (first, modules) = (Node::new(), [module(""), module("(memory 1)")]);
    futures::future::try_join_all(modules.iter().map(|module| first.try_load(module, || ()))).await.unwrap();
    let without_compiler =
        || Node::with(Some(&first.path("cache")), CompilerConfig { program: "/absent".into(), ..compiler() });
    let files = cached_files(&first);
    std::fs::remove_file(&files[0]).unwrap();
    std::fs::copy(&files[1], &files[0]).unwrap();
    let mut loaded = 0;
    for module in &modules {
        loaded += usize::from(without_compiler().try_load(module, || ()).await.is_ok());
    }
    assert_eq!(loaded, 1);
    std::fs::remove_file(first.path("cache").join(nmhost_runtime::PRIVATE_MARKER)).unwrap();
    for module in &modules {
        without_compiler().try_load(module, || ()).await.unwrap_err();
    }
}

#[tokio::test]
async fn installed_code_serves_only_built_in_modules_and_only_if_nobody_else_could_write_it() {
    // Beside the executable, since the system's temporary folder is one that anybody may write to.
    let (installed, module) = (TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap(), module(""));
    compile_for_package(&module, &ABI, installed.path()).unwrap();
    let is_used = async |is_built_in: bool| {
        let node = Node::configured(|config| {
            config.compiler.program = "/absent".into();
            config.builtins.installed_dir = Some(installed.path().into());
            config.builtins.hashes.extend(is_built_in.then(|| *blake3::hash(&module).as_bytes()));
        });
        let Ok(program) = node.try_load(&module, || ()).await else { return false };
        matches!(node.container(|_| ()).outcome(&program, &[]).await, Outcome::Returned)
    };
    assert!(is_used(true).await && !is_used(false).await);
    std::fs::set_permissions(&installed, Permissions::from_mode(0o777)).unwrap();
    assert!(!is_used(true).await);
}

#[tokio::test]
async fn the_cache_stays_within_its_size() {
    let node = Node::configured(|config| config.cache.max_bytes = 0);
    for items in ["", "(memory 1)", "(memory 2)"] {
        node.try_load(&module(items), || ()).await.unwrap();
    }
    assert_eq!(cached_files(&node).len(), 1);
}

#[tokio::test]
async fn compiled_code_is_not_accepted_as_a_module() {
    let node = Node::new();
    node.try_load(&module(""), || ()).await.unwrap();
    let native = std::fs::read(&cached_files(&node)[0]).unwrap();
    assert!(node.try_load(&native, || ()).await.unwrap_err().to_string().contains("native Linux program"));
}

#[tokio::test]
async fn a_compile_is_ended_at_its_time_limit() {
    // This compiler never finishes, however fast the machine is: it reads its stdin, which the runtime keeps open.
    let endless = CompilerConfig { program: "/bin/cat".into(), args: Vec::new(), ..compiler() };
    let node = Node::with(None, CompilerConfig { timeout: Duration::from_millis(200), ..endless });
    let loaded = expect_event("the compile should be ended", node.try_load(&module(""), || ())).await;
    let error = loaded.unwrap_err().to_string();
    assert!(error.contains("longer than the limit of 200ms"), "{error}");
}

#[tokio::test]
async fn a_compile_is_ended_at_its_memory_limit() {
    let mebibytes = 56 + 4 * std::thread::available_parallelism().unwrap().get() as u64;
    let node = Node::with(None, CompilerConfig { memory: mebibytes * MIB, ..compiler() });
    let error = node.try_load(&costly_module(), || ()).await.unwrap_err().to_string();
    assert!(error.contains(&format!("more than the limit of {mebibytes} MiB")), "{error}");
    node.try_load(&module(""), || ()).await.unwrap();

    let too_little_for_threads = Node::with(None, CompilerConfig { memory: MIB, ..compiler() });
    let error = too_little_for_threads.try_load(&module(""), || ()).await.unwrap_err().to_string();
    assert!(error.contains("more than the limit of 1 MiB"), "{error}");
}

#[tokio::test]
async fn a_users_last_abandoned_compile_goes_on_behind_those_that_are_awaited() {
    let (mut gate, modules) = (Gate::new(), [0, 1, 2, 3].map(|pages| module(&format!("(memory {pages})"))));
    let node = Node::with(None, gate.compiler());
    // Three loads are abandoned. The first has no user, and Ann's second takes the place of her first.
    for (index, user) in [None, Some("ann"), Some("ann")].into_iter().enumerate() {
        tokio::select! {
            _ = node.try_load_for(user, &modules[index], || ()) => panic!("the compiler should wait"),
            started = gate.next_start(&modules) => assert_eq!(started, index),
        }
    }
    let open_gate = async {
        assert_eq!(gate.next_start(&modules).await, 3, "Bob's should take the slot");
        gate.open();
    };
    tokio::join!(node.try_load_for(Some("bob"), &modules[3], || ()), open_gate).0.unwrap();
    assert_eq!(gate.next_start(&modules).await, 2, "Ann's last should start again by itself");
    node.try_load(&modules[2], || ()).await.unwrap();
    assert_eq!(cached_files(&node).len(), 2);
    node.try_load(&modules[0], || ()).await.unwrap();
    assert_eq!(gate.next_start(&modules).await, 0, "nothing else should have been started");
}

#[tokio::test]
async fn features_that_are_off_and_invalid_code_are_refused() {
    let node = Node::new();
    for items in [
        "(func (result i32))",
        "(type (struct (field i32)))",
        "(func try catch_all end)",
        "(table i64 1 funcref)",
    ] {
        let error = node.try_load(&module(items), || ()).await.unwrap_err().to_string();
        assert!(error.contains("not valid here"), "{items}: {error}");
    }
    let error = node.try_load(&module(r#"(func (export "nmhost:start"))"#), || ()).await.unwrap_err();
    assert!(error.to_string().contains("reserved name"));
}

#[test]
fn a_file_that_could_never_run_is_refused_for_what_it_is() {
    let whole = module("");
    let mut huge = vec![0; MAX_MODULE_BYTES as usize + 1];
    huge[..8].copy_from_slice(&whole[..8]);
    let wat = |text: &str| wat::parse_str(text).unwrap();
    for (file, said) in [
        (Vec::new(), "an empty file"),
        (b"\x7fELF\x02".into(), "native Linux program"),
        (b"PK\x03\x04".into(), "jar or zip"),
        ("\u{feff}(module)\r\n".into(), "WebAssembly text"),
        ("fn main() {}".into(), "Rust source"),
        (whole[..whole.len() - 1].into(), "truncated"),
        (huge, "the limit is 512 MiB"),
        (wat("(module)"), "no entry point"),
        (wat("(component)"), "not a command"),
        (wat(r#"(component (import "wasi:http/types@0.2.0" (instance)))"#), "`wasi:http/types@0.2.0`"),
        (module(r#"(import "env" "missing" (func))"#), "`env::missing`"),
        (module(r#"(import "wasi_unstable" "fd_close" (func))"#), "preview 0"),
        (module(r#"(import "wasi_snapshot_preview1" "fd_close" (func))"#), "wrong type"),
        (module(r#"(import "test_v3" "call" (func))"#), "guest ABI 3"),
        (module("(memory 1 1 shared)"), "no threads"),
        (module("(memory i64 1)"), "wasm64"),
        (module("(memory 1) (memory 1)"), "several memories"),
    ] {
        let error = inspect(&file, &ABI).unwrap_err().to_string();
        assert!(error.contains(said), "{said}: {error}");
    }
    let info = inspect(&whole, &ABI).unwrap();
    assert!(info.exports("_start") && !info.exports("task") && !info.is_component());
}
