//! Seeded text, and the answers for it, worked out with no help from nmhost.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use super::files_under;

/// Lines of up to a dozen words, some far commoner than others. Some lines are empty, and some repeat.
pub fn generate(lines: usize) -> String {
    let mut random = fastrand::Rng::with_seed(7);
    let mut text = String::new();
    for _ in 0..lines {
        for _ in 0..random.usize(0..=12) {
            let rarest = random.u32(1..30_000);
            let rank = random.u32(0..rarest);
            text += ["w", "Word", "é", "語"][rank as usize % 4];
            text += &rank.to_string();
            text += [" ", " ", "\t", "  "][random.usize(0..4)];
        }
        text.push('\n');
    }
    text
}

pub fn count_words(text: &str) -> BTreeMap<&str, u64> {
    let mut counts = BTreeMap::new();
    text.split_whitespace().for_each(|word| *counts.entry(word).or_default() += 1);
    counts
}

/// The first line that the `wordcount` example prints.
pub fn summary(counts: &BTreeMap<&str, u64>) -> String {
    format!("{} distinct words, {} in all", counts.len(), counts.values().sum::<u64>())
}

/// The lines of a published output, in the order of its parts.
#[track_caller]
pub fn output_lines(dir: &Path) -> Vec<String> {
    let files = files_under(dir);
    let [success, parts @ ..] = &files[..] else { panic!("{dir:?} is empty") };
    assert_eq!(*success, dir.join("_SUCCESS"));
    assert!(
        parts.iter().all(|part| part.file_name().unwrap().to_str().unwrap().starts_with("part-")),
        "{parts:?}"
    );
    let text = String::from_iter(parts.iter().map(|part| fs::read_to_string(part).unwrap()));
    text.lines().map(str::to_owned).collect()
}
