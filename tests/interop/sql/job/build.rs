fn main() {
    // DataFusion recurses through plans and expressions, with large frames.
    if std::env::var("CARGO_CFG_TARGET_FAMILY").is_ok_and(|family| family.contains("wasm")) {
        println!("cargo::rustc-link-arg-bins=-zstack-size=16777216");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
