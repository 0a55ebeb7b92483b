//! Builds the programs in `tests/guests`. The probe is built once for all tests.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use nmhost_runtime::Program;

use super::{Node, compiler};

static BUILT: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join("probe");
    let _ = std::fs::remove_dir_all(&dir);
    std::fs::create_dir_all(&dir).unwrap();
    let build = |(target, required): (&str, bool)| {
        let file = dir.join(target).with_extension("wasm");
        let built = compile("probe", target, &file);
        assert!(built || !required, "cannot build the probe; run `rustup target add {target}`");
        built.then_some(file)
    };
    let targets = [("wasm32-wasip1", true), ("wasm32-wasip2", std::env::var_os("CI").is_some())];
    targets.into_iter().filter_map(build).collect()
});

fn compile(name: &str, target: &str, file: &Path) -> bool {
    let mut rustc = Command::new("rustc");
    rustc.args(["--edition=2024", "-Cdebuginfo=line-tables-only", &format!("tests/guests/{name}.rs")]);
    rustc.args(["--target", target, "-o"]).arg(file).status().unwrap().success()
}

pub fn series() -> Vec<u8> {
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join("series.wasm");
    assert!(compile("series", "wasm32-wasip1", &file));
    std::fs::read(file).unwrap()
}

/// A node with the probe as a preview 1 module, and another with it as a preview 2 component. Outside
/// CI the second is left out if its target is missing, as rustc then says.
pub async fn both() -> Vec<(Node, Program)> {
    let mut probes = Vec::new();
    for file in &*BUILT {
        let node = Node::with(Some(&file.with_file_name("cache")), compiler());
        let hash = blake3::hash(&std::fs::read(file).unwrap()).into();
        let probe = node.runtime.load(hash, file.to_owned(), None, || ()).await.unwrap();
        probes.push((node, probe));
    }
    probes
}
