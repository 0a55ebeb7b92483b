//! Finding the record that a closure failed on, and the records that were skipped.

use serde::{Deserialize, Serialize};

use super::files::{Folder, counter};
use super::{assert_fails, context};
use crate::{Input, Rdd, Result};

#[derive(Serialize, Deserialize)]
struct Row {
    id: u32,
    note: String,
}

/// Fails on one number in each kind of closure, behind operators that drop and add items.
fn assert_names(numbers: Rdd<u32>, bad: u32, place: &str) {
    let place = format!("{place}\n");
    let assert_placed = |result: Result<u64>| {
        assert_fails(result.map_err(|it| crate::Error::new(format!("{it}\n"))), &[&place])
    };
    let kept = numbers
        .filter(move |n| n % 3 == bad % 3)
        .flat_map(|n| [n; 700].into_iter().take(n as usize % 5 * 170 + 1));
    assert_placed(kept.map(move |n| assert!(n != bad)).count());
    assert_placed(kept.try_map(move |n| if n == bad { Err("bad") } else { Ok(n) }).count());
    assert_placed(kept.for_each(move |n| assert!(n != bad)).map(|()| 0));
    assert_placed(numbers.map(|n| (0, n)).reduce_by_key(move |_, n| (assert!(n != bad), n).1).count());
}

#[test]
fn a_failing_closure_names_the_line_of_its_record_in_any_split() {
    let (sc, folder) = (context(), Folder::new());
    for (ending, partitions, bad) in [("\n", 1, 2), ("\r\n", 3, 1500), ("\r", 7, 2999), ("\r\n", 2, 901)] {
        let file = |name, header: &str, line: &dyn Fn(u32) -> String| {
            let lines = String::from_iter((1..3000).map(|n| line(n) + ending));
            Input::from(folder.put(name, format!("\u{feff}{header}{lines}"))).partitions(partitions)
        };
        let text = sc.text_file(file("a.txt", "", &|n| n.to_string()));
        assert_names(text.map(|line| line.parse().unwrap()), bad, &format!("a.txt, line {bad}"));
        let json = sc.json_file(file("a.json", "", &|n| format!("{n}{ending}")));
        assert_names(json, bad, &format!("a.json, line {}", 2 * bad - 1));
        let csv = sc
            .csv_file::<Row>(file("a.csv", &format!("id,note{ending}"), &|n| format!("{n},\"a{ending}b\"")));
        assert_names(csv.map(|row| row.id), bad, &format!("a.csv, line {}", 2 * bad));
    }
}

#[cfg(feature = "parquet")]
#[test]
fn in_parquet_the_row_is_named() -> Result<()> {
    let (sc, folder) = (context(), Folder::new());
    sc.range(1..4001, 2).map(|n| n as u32).save_as_parquet(folder.path("t"))?;
    assert_names(sc.parquet_file(folder.path("t")), 3500, "part-00001.parquet, row 1500");
    let bad = sc.parquet_bad_records::<u8>(folder.path("t")).collect()?;
    assert_eq!((bad.len(), bad[0].line, bad[0].offset), (4000 - 255, Some(256), None));
    Ok(())
}

#[test]
fn an_item_that_is_not_known_to_come_from_a_record_names_none() {
    let (sc, folder) = (context(), Folder::new());
    let lines = sc.text_file(Input::from(folder.put("a.txt", "1\n2\n3\n")).partitions(1));
    let others =
        [lines.map_partitions(Vec::from_iter), lines.sort(), lines.zip(&lines.sort()).values().cache()];
    for other in others {
        let error = other.map(|line| assert!(line != "1")).count().unwrap_err().to_string();
        assert!(error.contains("line != \"1\"") && !error.contains("a.txt"), "{error}");
    }
}

#[test]
fn the_bad_records_are_those_that_are_skipped() -> Result<()> {
    let (sc, folder) = (context(), Folder::new());
    let path = folder.put("a.csv", b"id,note\n1,a\nx,b\n\n2,\"c\nd\"\n3\n4,\xff\n-5,e\n6,f\n");
    for partitions in 1..12 {
        let (input, skipped) = (Input::from(&path).partitions(partitions), counter(&sc));
        assert_eq!(
            sc.csv_file::<Row>(input.clone().skip_bad_records(&skipped)).map(|row| row.id).collect()?,
            [1, 2, 6]
        );
        let bad = sc.csv_bad_records::<Row>(input).collect()?;
        let found = Vec::from_iter(bad.iter().map(|bad| (bad.line.unwrap(), &*bad.text)));
        assert_eq!(found, [(3, "x,b"), (7, "3"), (8, "4,\u{fffd}"), (9, "-5,e")]);
        assert_eq!((skipped.value()?, bad[0].offset, &*bad[0].path), (4, Some(12), path.to_str().unwrap()));
        assert!(bad[0].reason.contains("field `id`") && bad[2].reason.contains("UTF-8"), "{bad:?}");
    }
    Ok(())
}
