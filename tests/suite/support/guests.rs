//! Builds the guests, once for each run.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use super::{KEPT, ROOT, tools};

static WASIP1: LazyLock<PathBuf> = LazyLock::new(|| {
    build("wasm32-wasip1", "--package nmhost-test-guests --package nmhost-sdk --bins --example factor")
});

static WASIP2: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    const TARGET: &str = "wasm32-wasip2";
    let asked =
        Command::new("rustc").args(["--print", "target-libdir", "--target", TARGET]).output().unwrap();
    if Path::new(String::from_utf8_lossy(&asked.stdout).trim_end()).exists() {
        return Some(build(TARGET, "--package nmhost-test-guests --no-default-features --bin program"));
    }
    let problem = format!("WASI 0.2 programs are NOT TESTED; run `rustup target add {TARGET}`");
    tools::leave_out(&problem);
    None
});

pub fn jobs() -> PathBuf {
    WASIP1.join("jobs.wasm")
}

pub fn master() -> PathBuf {
    WASIP1.join("master.wasm")
}

pub fn program() -> PathBuf {
    WASIP1.join("program.wasm")
}

pub fn factor() -> PathBuf {
    WASIP1.join("examples/factor.wasm")
}

/// `program` as a WASI 0.2 component, unless that target is missing.
pub fn component() -> Option<PathBuf> {
    WASIP2.as_ref().map(|dir| dir.join("program.wasm"))
}

/// `program` in each of its forms.
pub fn programs() -> impl Iterator<Item = PathBuf> {
    [program()].into_iter().chain(component())
}

/// Runs a cargo command as the host's build does for its guests, so that their dependencies are not
/// compiled again. Gives its stdout, and the folder of the modules.
pub fn beside_the_embedded(cargo: &mut Command) -> (String, PathBuf) {
    let dir = Path::new(KEPT).with_file_name("embedded");
    let ran = cargo
        .args(["--profile", "guest-dev", "--target", "wasm32-wasip1"])
        .env("CARGO_TARGET_DIR", &dir)
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+simd128")
        .env("CARGO_PROFILE_GUEST_DEBUG", "false")
        .env("CARGO_PROFILE_GUEST_STRIP", "debuginfo")
        .output()
        .unwrap();
    let [stdout, stderr] = [ran.stdout, ran.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(ran.status.success(), "{cargo:?} failed:\n{stdout}\n{stderr}");
    (stdout, dir.join("wasm32-wasip1/guest-dev"))
}

fn build(target: &str, selection: &str) -> PathBuf {
    let dir = Path::new(KEPT).join("guests");
    let built = Command::new(env!("CARGO"))
        .args(["build", "--locked", "--profile", "guest", "--target", target, "--target-dir"])
        .arg(&dir)
        .args(selection.split(' '))
        .current_dir(ROOT)
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+simd128")
        .output()
        .unwrap();
    assert!(built.status.success(), "the guests do not build:\n{}", String::from_utf8_lossy(&built.stderr));
    dir.join(target).join("guest")
}
