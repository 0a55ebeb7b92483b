//! Takes every Rust block out of the README and the docs.
//!
//! A block with a `main` is a sample by itself, named after its page. Any other replaces the line of
//! `frames.rs` that quotes it. One that starts with `// tests/` starts processes, and `tests/install` runs it.
//! One that makes a `SparkSession` would build DataFusion again, so `tests/interop/sql/job` has its calls instead.

use std::path::{Path, PathBuf};
use std::{env, fs};

const QUOTE: &str = "// SAMPLE: ";

fn main() {
    for watched in ["../../../README.md", "../../../docs", "frames.rs"] {
        println!("cargo::rerun-if-changed={watched}");
    }
    let mut pages = pages_beneath(Path::new("../../../docs"));
    pages.push("../../../README.md".into());
    let mut code = fs::read_to_string("frames.rs").unwrap();
    let quotes = Vec::from_iter(code.lines().filter_map(|line| Some(line.split_once(QUOTE)?.1.to_owned())));
    let mut programs = String::new();
    for page in pages {
        let (text, name) = (fs::read_to_string(&page).unwrap(), name_of(&page));
        let blocks = text.split("```").filter_map(|block| block.strip_prefix("rust\n"));
        let (whole, fragments): (Vec<_>, Vec<_>) = blocks.partition(|block| block.contains("fn main("));
        for (number, block) in (1..).zip(whole) {
            let run = "pub fn run() -> anyhow::Result<()> { main() }";
            code += &format!("mod {name}_{number} {{\n{run}\n{block}}}\n");
            programs += &format!("(\"{name}_{number}\", {name}_{number}::run),");
        }
        let is_ours = |block: &&str| !block.starts_with("// tests/") && !block.contains("SparkSession::");
        for block in fragments.into_iter().filter(is_ours) {
            let quote = quotes.iter().find(|quote| block.contains(*quote));
            let quote =
                quote.unwrap_or_else(|| panic!("frames.rs needs a frame for this, of {page:?}:\n{block}"));
            code = code.replace(&format!("{QUOTE}{quote}\n"), block);
        }
    }
    assert!(!code.contains(QUOTE), "no page has {:?}", code.lines().find(|line| line.contains(QUOTE)));
    code += &format!("const PROGRAMS: &[Sample] = &[{programs}];");
    fs::write(PathBuf::from(env::var_os("OUT_DIR").unwrap()).join("samples.rs"), code).unwrap();
}

fn pages_beneath(folder: &Path) -> Vec<PathBuf> {
    let mut pages = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            pages.extend(pages_beneath(&path));
        } else if path.extension() == Some("md".as_ref()) {
            pages.push(path);
        }
    }
    pages
}

fn name_of(page: &Path) -> String {
    page.file_stem().unwrap().to_string_lossy().to_lowercase().replace('-', "_")
}
