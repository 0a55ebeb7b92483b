use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;

/// Builds this binary of the crate under test for the sandbox, and gives the module. It is a release build only if
/// the test is, as with `cargo test-cluster --release`.
#[track_caller]
pub fn build_job(name: &str) -> PathBuf {
    let built = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
        .args(["build", "--target", "wasm32-wasip1", "--bin", name])
        .args(option_env!("NMHOST_TEST_PROFILE").filter(|profile| *profile == "release").map(|_| "--release"))
        .args(["--message-format", "json-render-diagnostics"])
        .stdin(Stdio::null())
        .output()
        .expect("cargo runs");
    assert!(built.status.success(), "{name} does not build:\n{}", String::from_utf8_lossy(&built.stderr));
    let mut messages = serde_json::Deserializer::from_slice(&built.stdout).into_iter::<Value>().flatten();
    messages.find_map(|message| message["executable"].as_str().map(PathBuf::from)).expect("cargo names it")
}
