//! Tells `build_job` whether the test is a release build.

fn main() {
    println!("cargo::rustc-env=NMHOST_TEST_PROFILE={}", std::env::var("PROFILE").expect("cargo sets it"));
    println!("cargo::rerun-if-changed=build.rs");
}
