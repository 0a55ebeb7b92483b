use std::fs;

use super::{assert_fails, context};
use crate::{Input, Result};

#[test]
fn every_line_ending_gives_the_same_lines_at_every_split_size() -> Result<()> {
    let (sc, folder) = (context(), tempfile::tempdir().unwrap());
    let (path, lines) = (folder.path().join("text"), ["", "é", "", "", "two words", "\u{feff}x"]);
    for (ending, bom, last) in
        [("\n", "", ""), ("\r\n", "\u{feff}", "\r\n"), ("\r", "", "\r"), ("\r\n", "", "")]
    {
        let text = format!("{bom}{}{last}", lines.join(ending));
        fs::write(&path, &text).unwrap();
        for partitions in 1..text.len() + 2 {
            assert_eq!(
                sc.text_file(Input::from(&path).partitions(partitions)).collect()?,
                lines,
                "{text:?} in {partitions}"
            );
        }
    }
    for (text, lines) in [("", 0), ("\u{feff}", 0), ("\n", 1), ("\n\r", 2)] {
        fs::write(&path, text).unwrap();
        assert_eq!(sc.text_file(&path).count()?, lines, "{text:?}");
    }
    Ok(())
}

#[test]
fn lines_and_their_endings_may_straddle_reads() -> Result<()> {
    let (sc, folder) = (context(), tempfile::tempdir().unwrap());
    let (path, mut random) = (folder.path().join("text"), fastrand::Rng::with_seed(1));
    for padding in 0..3 {
        // Some read ends on each byte of a CRLF.
        let mut lines = vec!["x".repeat(padding)];
        lines.extend(vec!["y".to_owned(); 30_000]);
        lines.extend((0..6).map(|_| "é".repeat(random.usize(1..90_000))));
        fs::write(&path, lines.join("\r\n")).unwrap();
        for partitions in [1, random.usize(2..20)] {
            let read =
                sc.text_lines(Input::from(&path).partitions(partitions)).map(String::from).collect()?;
            assert!(read == lines, "{padding} in {partitions}");
        }
    }
    Ok(())
}

#[test]
fn bytes_that_are_not_utf8_are_named_with_their_offset() {
    let (sc, folder) = (context(), tempfile::tempdir().unwrap());
    let path = folder.path().join("old.txt");
    fs::write(&path, b"\xef\xbb\xbfone\ntwo\ncaf\xe9\n").unwrap();
    assert_fails(sc.text_file(&path).count(), &["old.txt is not UTF-8", "0xe9 at offset 14", "iconv"]);
    fs::write(&path, b"\xff\xfea\0").unwrap();
    assert_fails(sc.text_file(&path).count(), &["it is UTF-16"]);
    fs::write(&path, b"\x1f\x8b\x08\0").unwrap();
    assert_fails(sc.whole_text_files(&path).count(), &["it is compressed"]);
}

#[test]
fn a_path_is_literal_if_it_exists_and_a_glob_if_not() -> Result<()> {
    let (sc, folder) = (context(), tempfile::tempdir().unwrap());
    for name in ["a.txt", "b.log", "[a].txt", "x,y", "_SUCCESS", ".hidden", "sub/c.txt", "sub/deep/d.txt"] {
        fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
        fs::write(folder.path().join(name), name).unwrap();
    }
    let read = |path| Ok::<_, crate::Error>(sc.text_file(folder.path().join(path)).collect()?.join(" "));
    assert_eq!(read("")?, "[a].txt a.txt b.log sub/c.txt sub/deep/d.txt x,y");
    assert_eq!((read("[a].txt")?, read("x,y")?), ("[a].txt".into(), "x,y".into()));
    assert_eq!(read("[ab].{txt,log}")?, "a.txt b.log");
    assert_eq!(read("*/*.txt")?, "sub/c.txt");
    assert_eq!(read("s?b")?, "sub/c.txt sub/deep/d.txt");
    assert_eq!(read("sub/**/d.*")?, "sub/deep/d.txt");
    assert_fails(read("*.csv"), &["text_file at ", "*.csv", "no file matches"]);
    assert_fails(sc.text_file(folder.path().join("gone")).sort().take(1), &["gone"]);
    Ok(())
}

#[test]
fn small_files_are_packed_and_each_is_read_once() -> Result<()> {
    let (sc, folder) = (context(), tempfile::tempdir().unwrap());
    (0..101).for_each(|n| fs::write(folder.path().join(format!("{n:03}")), "line\n".repeat(n)).unwrap());
    let lines = sc.text_file(folder.path());
    assert_eq!((lines.num_partitions(), lines.count()?), (2, 5050));
    let files = sc.whole_text_files(Input::from(folder.path()).partitions(7));
    assert_eq!(files.map(|(_, text)| text.len() / 5).collect()?, Vec::from_iter(0..101));
    Ok(())
}

#[test]
fn output_appears_whole_or_not_at_all() -> Result<()> {
    let (sc, folder) = (context(), tempfile::tempdir().unwrap());
    let (out, numbers) = (folder.path().join("out"), sc.range(0..2, 3));
    let failing = numbers.try_map(|n| if n == 1 { Err("no") } else { Ok(n) });
    assert_fails(failing.save_as_text_file(&out), &["save_as_text_file at "]);
    assert!(!out.exists());
    numbers.save_as_text_file(&out)?;
    let names = super::sorted(fs::read_dir(&out).unwrap().map(|entry| entry.unwrap().file_name()));
    assert_eq!(names, ["_SUCCESS", "part-00000", "part-00001", "part-00002"]);
    assert_eq!(sc.text_file(&out).collect()?, ["0", "1"]);
    let stages =
        super::stages_of(|| assert_fails(numbers.sort().save_as_text_file(&out), &["already exists"]));
    assert_eq!(stages, []);
    Ok(())
}
