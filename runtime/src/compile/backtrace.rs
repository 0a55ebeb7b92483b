//! Backtraces with names, files and lines.

use std::collections::HashMap;
use std::fmt::Write;
use std::ops::Range;

use addr2line::gimli::{Dwarf, EndianSlice, LittleEndian, SectionId};
use wasmparser::{BinaryReader, Operator, OperatorsReader, Parser, Payload};
use wasmtime::FrameInfo;

use crate::module::printable;

const MAX_NAME: usize = 200;
/// The most inlined functions that are shown for one frame. The innermost are kept.
const MAX_INLINED: usize = 12;
const MAX_SHOWN: usize = 64;
/// Path fragments that identify std, and the SDK both in a job's crate and in its own repository.
const LIBRARIES: [&str; 4] = ["/rustc/", "/rust/deps/", "nmhost/sdk/", "guest-sdk/"];

pub(crate) fn demangle(name: &str) -> String {
    // A mangled name can expand a great deal, so only a short one is tried.
    let short = name.get(..name.floor_char_boundary(8 * MAX_NAME)).unwrap_or(name);
    printable(&format!("{:#}", rustc_demangle::demangle(short)), MAX_NAME)
}

pub(crate) fn function_name(frame: &FrameInfo) -> String {
    frame.func_name().map_or_else(|| format!("function {}", frame.func_index()), demangle)
}

/// In the compiler process: a line of `offset<TAB>function<TAB>file:line` for each function at each
/// offset, the innermost first.
pub(super) fn locate(source: &[u8], offsets: &[usize]) -> wasmtime::Result<String> {
    // A component holds several modules, each with its own code and DWARF.
    let (mut report, mut code, mut sections) = (String::new(), 0..0, HashMap::new());
    for payload in Parser::new(0).parse_all(source) {
        match payload? {
            Payload::CodeSectionStart { range, .. } => code = range,
            Payload::CustomSection(section) => _ = sections.insert(section.name(), section.data()),
            Payload::End(_) => {
                let (code, sections) = (std::mem::take(&mut code), std::mem::take(&mut sections));
                locate_in_module(source, code, &sections, offsets, &mut report)?;
            }
            _ => {}
        }
    }
    Ok(report)
}

/// A sample is taken at a `loop`, but line tables give that instruction the place of the code before the loop. For a
/// `loop` this returns the offset of the first instruction inside it that has a line.
fn inside_loop(source: &[u8], offset: usize, has_line: impl Fn(usize) -> bool) -> Option<usize> {
    const MAX_INSTRUCTIONS: usize = 64;
    let mut operators = OperatorsReader::new(BinaryReader::new(source.get(offset..)?, offset));
    let Operator::Loop { .. } = operators.read().ok()? else { return None };
    std::iter::from_fn(|| operators.read_with_offset().ok())
        .take(MAX_INSTRUCTIONS)
        .take_while(|(operator, _)| !matches!(operator, Operator::End))
        .filter(|(operator, _)| !matches!(operator, Operator::Loop { .. } | Operator::Block { .. }))
        .map(|(_, offset)| offset)
        .find(|offset| has_line(*offset))
}

fn locate_in_module(
    source: &[u8],
    code: Range<usize>,
    sections: &HashMap<&str, &[u8]>,
    offsets: &[usize],
    report: &mut String,
) -> wasmtime::Result<()> {
    let section = |id: SectionId| {
        wasmtime::Result::<_>::Ok(EndianSlice::new(
            sections.get(id.name()).copied().unwrap_or(&[]),
            LittleEndian,
        ))
    };
    let context = addr2line::Context::from_dwarf(Dwarf::load(section)?)?;
    let has_line = |offset: usize| {
        let location = context.find_location((offset - code.start) as u64).ok().flatten();
        location.is_some_and(|at| at.line.is_some())
    };
    for offset in offsets.iter().filter(|offset| code.contains(offset)) {
        let address = inside_loop(source, *offset, has_line).unwrap_or(*offset) - code.start;
        let mut frames = context.find_frames(address as u64).skip_all_loads()?;
        let mut lines = Vec::new();
        while let Some(frame) = frames.next()? {
            let name = frame.function.as_ref().and_then(|function| function.raw_name().ok());
            let place = frame.location.and_then(|at| Some(format!("{}:{}", at.file?, at.line?)));
            let place = printable(&place.unwrap_or_default(), 2 * MAX_NAME);
            lines.push(format!("{offset}\t{}\t{place}\n", demangle(&name.unwrap_or_default())));
        }
        // The standard library's inlined functions are dropped first, so that the user's lines stay.
        let mut excess = lines.len().saturating_sub(MAX_INLINED);
        lines.retain(|line| {
            let dropped = excess > 0 && line.contains("\t/rustc/");
            excess -= usize::from(dropped);
            !dropped
        });
        report.extend(lines.into_iter().take(MAX_INLINED));
    }
    Ok(())
}

/// `report` is from [`locate`], and may be empty.
pub(crate) fn render(frames: &[FrameInfo], report: &str) -> String {
    let mut shown = Vec::new();
    for frame in frames {
        let own_name = function_name(frame);
        let prefix = format!("{}\t", frame.module_offset().unwrap_or(0));
        let located = report.lines().filter_map(|line| line.strip_prefix(&prefix)?.split_once('\t'));
        let mut inlined: Vec<_> =
            located.map(|(name, place)| (printable(name, MAX_NAME + 3), place)).collect();
        // The name section has the outermost function's full path, where line tables may not.
        let place = inlined.pop().map_or("", |(_, place)| place);
        shown.extend(inlined.into_iter().chain([(own_name, place)]));
    }
    // Rust marks where its own frames end and begin.
    let find = |marker: &str| shown.iter().position(|(name, _)| name.contains(marker));
    let start = find("__rust_end_short_backtrace").map_or(0, |index| index + 1);
    let end = find("__rust_begin_short_backtrace").filter(|end| *end > start).unwrap_or(shown.len());

    fold_libraries(&shown[start..end])
}

/// Formats the frames. If any is the user's, each run of library frames becomes one line.
fn fold_libraries(frames: &[(String, &str)]) -> String {
    // A job's dependencies are built without line tables.
    let is_library = |(_, place): &(String, &str)| {
        place.is_empty() || LIBRARIES.iter().any(|library| place.contains(library))
    };
    let has_own = !frames.iter().all(is_library);
    let (mut text, mut index) = (String::new(), 0);
    for run in frames.chunk_by(|a, b| has_own && is_library(a) && is_library(b)).take(MAX_SHOWN) {
        let _ = match run {
            [(name, "")] => writeln!(text, "{index:>4}: {name}"),
            [(name, place)] => {
                writeln!(text, "{index:>4}: {name}\n          at {}", printable(place, 2 * MAX_NAME + 3))
            }
            _ => writeln!(text, "      ({} frames of libraries)", run.len()),
        };
        index += run.len();
    }
    text
}

#[test]
fn the_libraries_frames_are_folded_only_around_the_users() {
    let places = ["/rustc/1/core.rs:1", "/rustc/1/core.rs:2", "src/main.rs:3", "/j/nmhost/sdk/src/a.rs:4"];
    let frames = places.map(|place| ("f".to_owned(), place));
    let folded = fold_libraries(&frames);
    assert!(folded.starts_with("      (2 frames of libraries)\n   2: f\n          at src/main.rs:3\n"));
    assert!(folded.ends_with("a.rs:4\n"), "{folded}");
    assert!(fold_libraries(&frames[..2]).contains("core.rs:2"));
}
