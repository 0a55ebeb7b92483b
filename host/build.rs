//! Prepares what the binary embeds: the examples, the DistributedShell master and the driver of `nmhost sql`, compiled
//! to wasm, and the sources that `nmhost new` copies.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, exit};

const TARGET: &str = "wasm32-wasip1";
/// Each package, and the name of its module.
const GUESTS: [(&str, &str); 3] = [
    ("nmhost-examples", "examples"),
    ("nmhost-parquet-examples", "parquet-examples"),
    ("nmhost-shell", "shell"),
];
/// Where `nmhost new` puts a crate, and where it is here.
const LIBRARIES: [(&str, &str); 4] = [
    ("sdk", "guest-sdk"),
    ("sdk/master", "guest-sdk/master"),
    ("sdk/protocol", "guest-sdk/protocol"),
    ("cluster", "tests/cluster"),
];

const SQL_LIBRARY: (&str, &str) = ("sdk/sql", "guest-sdk/sql");

fn main() {
    // Read when this runs, since a target folder may be shared with another checkout, or copied from one.
    let own = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").expect("cargo sets it"));
    let workspace = own.parent().expect("this crate is in a workspace");
    let has_sql = env::var_os("CARGO_FEATURE_SQL").is_some();
    // The other guests are in `LIBRARIES`, which are watched as they are listed.
    let sql_sources = ["guest-sdk/sql", "Cargo.toml", "Cargo.lock"].into_iter().filter(|_| has_sql);
    for source in ["guest-sdk/shell", "examples"].into_iter().chain(sql_sources) {
        println!("cargo::rerun-if-changed={}", workspace.join(source).display());
    }
    require_target();

    let out_dir = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    list_libraries(workspace, has_sql, &out_dir.join("libraries.rs"));
    // The outer cargo has its own folder locked. This one lies beside the profiles', which share it.
    let target_dir = out_dir.ancestors().nth(4).unwrap_or(&out_dir).join("embedded");
    let profile =
        if env::var("PROFILE").is_ok_and(|profile| profile == "release") { "guest" } else { "guest-dev" };
    let mut guests = cargo_build(workspace, profile, &target_dir);
    guests.args(GUESTS.iter().flat_map(|(package, _)| ["--package", package]));
    // Function names stay, for backtraces. Line tables would triple what every submission hashes.
    guests.env("CARGO_PROFILE_GUEST_DEBUG", "false").env("CARGO_PROFILE_GUEST_STRIP", "debuginfo");
    run(&mut guests);
    for (package, name) in GUESTS {
        embed(&target_dir.join(TARGET).join(profile).join(format!("{package}.wasm")), name, &out_dir);
    }
    if has_sql {
        // Built apart, so that DataFusion's features do not reach the other guests.
        let mut sql = cargo_build(workspace, "guest-sql", &target_dir);
        // The Rust port of zstd assembles a file for x86 even when it is built for wasm, and the linker ignores that.
        sql.args(["-p", "nmhost-sql"]).env("CC_wasm32_wasip1", "cc").env("AR_wasm32_wasip1", "ar");
        // `+wide-arithmetic` would speed up decimals, but with it Rust 1.95 miscompiles `i64::checked_mul`.
        run(&mut sql);
        embed(&target_dir.join(TARGET).join("guest-sql/nmhost-sql.wasm"), "nmhost-sql", &out_dir);
    }
}

/// Writes `NAME.rs`, a `BuiltinModule`. It includes a copy, since another build could replace what was hashed.
fn embed(module: &Path, name: &str, out_dir: &Path) {
    let (bytes, copy) = (std::fs::read(module).expect("it was built"), out_dir.join(format!("{name}.wasm")));
    let hash = *blake3::hash(&bytes).as_bytes();
    let source =
        format!("BuiltinModule {{ name: \"{name}.wasm\", bytes: include_bytes!({copy:?}), hash: {hash:?} }}");
    std::fs::write(&copy, bytes)
        .and_then(|()| std::fs::write(copy.with_extension("rs"), source))
        .expect("OUT_DIR is writable");
}

fn cargo_build(workspace: &Path, profile: &str, target_dir: &Path) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").expect("cargo sets it"));
    cargo.current_dir(workspace).args(["build", "--locked", "--profile", profile, "--target", TARGET]);
    cargo.arg("--target-dir").arg(target_dir).env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+simd128");
    for inherited in ["RUSTFLAGS", "RUSTC_WRAPPER", "RUSTC_WORKSPACE_WRAPPER", "CARGO_BUILD_BUILD_DIR"] {
        cargo.env_remove(inherited);
    }
    cargo
}

fn run(cargo: &mut Command) {
    if !cargo.status().is_ok_and(|status| status.success()) {
        fail("the built-in guests did not compile; cargo's output is below");
    }
}

fn list_libraries(workspace: &Path, has_sql: bool, list: &Path) {
    let mut entries = String::new();
    for (copy, source) in LIBRARIES.into_iter().chain(has_sql.then_some(SQL_LIBRARY)) {
        let root = workspace.join(source);
        let mut paths = vec![root.join("Cargo.toml"), root.join("src")];
        paths.extend(Some(root.join("build.rs")).filter(|script| script.exists()));
        paths.iter().for_each(|path| println!("cargo::rerun-if-changed={}", path.display()));
        while let Some(path) = paths.pop() {
            if let Ok(folder) = path.read_dir() {
                paths.extend(folder.map(|entry| entry.expect("the sources can be read").path()));
                paths.sort();
            } else if path.extension().is_some_and(|kind| kind == "rs" || kind == "toml") {
                let name = Path::new(copy).join(path.strip_prefix(&root).expect("it lies beneath"));
                entries += &format!("({name:?}, include_str!({path:?})),\n");
            }
        }
    }
    std::fs::write(list, format!("&[\n{entries}]")).expect("OUT_DIR is writable");
}

fn require_target() {
    let mut rustc = Command::new(env::var_os("RUSTC").expect("cargo sets it"));
    let printed = rustc.args(["--print", "target-libdir", "--target", TARGET]).output().expect("rustc runs");
    if !Path::new(String::from_utf8_lossy(&printed.stdout).trim()).exists() {
        fail(&format!("nmhost embeds guests that are built for {TARGET}; run `rustup target add {TARGET}`"));
    }
}

fn fail(message: &str) -> ! {
    println!("cargo::error={message}");
    eprintln!("{message}");
    exit(1)
}
