fn main() {
    // DataFusion recurses through plans and expressions, with large frames.
    if std::env::var("CARGO_CFG_TARGET_FAMILY").is_ok_and(|family| family.contains("wasm")) {
        println!("cargo::rustc-link-arg-bins=-zstack-size=16777216");
        // Without line tables, the linker can shorten the addresses in the code.
        if std::env::var("DEBUG").is_ok_and(|debug| debug == "false") {
            println!("cargo::rustc-link-arg-bins=--compress-relocations");
            println!("cargo::rustc-link-arg-bins=--strip-debug");
        }
    }
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "driver")]
    generate_spark_connect();
}

/// Makes Rust of Apache's `.proto` files. Their crate is a dependency only for a target that is never built.
#[cfg(feature = "driver")]
fn generate_spark_connect() {
    let mut cargo = std::process::Command::new(std::env::var_os("CARGO").expect("cargo sets it"));
    cargo.args(["metadata", "--locked", "--format-version=1", "--filter-platform=x86_64-unknown-none"]);
    let listed = cargo.env_remove("CARGO_ENCODED_RUSTFLAGS").output().expect("cargo runs");
    assert!(listed.status.success(), "{}", String::from_utf8_lossy(&listed.stderr));
    let metadata: serde_json::Value = serde_json::from_slice(&listed.stdout).expect("it is JSON");
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let package = packages.find(|package| package["name"] == "apache-spark-connect-proto");
    let manifest = package.and_then(|package| package["manifest_path"].as_str()).expect("it is a dependency");
    let root = std::path::Path::new(manifest).with_file_name("proto");
    let files = protox::compile(["spark/connect/base.proto"], [root]).expect("they are valid");
    let mut config = prost_build::Config::new();
    config
        .bytes(["."])
        .btree_map(["."])
        .disable_comments(["."])
        .compile_fds(files)
        .expect("OUT_DIR is writable");
}
