//! Writing and maintaining tables: partitions, the save modes, pruning and columns.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::Path;

use nmhost_protocol::events::Event;
use serde::{Deserialize, Serialize};

use super::files::Folder;
use super::{assert_fails, context, events, sorted, stages_of, totals, with_memory};
use crate::{Compression, Data, Date, Input, Output, Rdd, Result, SparkContext, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Format {
    Parquet,
    Csv,
    Json,
}

const FORMATS: [Format; 3] = [Format::Parquet, Format::Csv, Format::Json];

impl Format {
    fn save<T: Data>(self, rows: &Rdd<T>, output: Output) -> Result<()> {
        match self {
            Self::Parquet => rows.save_as_parquet(output),
            Self::Csv => rows.save_as_csv(output),
            Self::Json => rows.save_as_json(output),
        }
    }

    fn read<T: Data + Ord>(self, sc: &SparkContext, input: impl Into<Input>) -> Result<Vec<T>> {
        let rows: Rdd<T> = match self {
            Self::Parquet => sc.parquet_file(input),
            Self::Csv => sc.csv_file(input),
            Self::Json => sc.json_file(input),
        };
        rows.collect().map(sorted)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Row<K> {
    id: i64,
    key: K,
}

fn rows<K: Data + Clone + Send + Sync>(sc: &SparkContext, pairs: &[(i64, K)]) -> Rdd<'static, Row<K>> {
    sc.parallelize(pairs.to_vec(), 2).map(|(id, key)| Row { id, key })
}

fn by_key(path: &Path) -> Output {
    Output::from(path).partition_by(["key"])
}

fn names(folder: &Path) -> Vec<String> {
    sorted(fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()))
}

fn round_trip<K: Data + Clone + Ord + Send + Sync + std::fmt::Debug>(keys: Vec<K>) -> Result<Vec<String>> {
    let (sc, folder) = (context(), Folder::new());
    let written = rows(&sc, &Vec::from_iter((0..).zip(keys)));
    for format in FORMATS {
        let table = folder.path(&format!("{format:?}"));
        format.save(&written, by_key(&table))?;
        assert_eq!(format.read::<Row<K>>(&sc, &table)?, written.collect()?, "{format:?}");
    }
    assert_eq!(names(&folder.path("")), ["Csv", "Json", "Parquet"]);
    Ok(names(&folder.path("Csv")))
}

#[test]
fn any_partition_value_stays_inside_the_table_and_reads_back() -> Result<()> {
    let texts = [
        "..",
        ".",
        "a/b",
        "../../x",
        "a=b",
        "100%",
        "%41",
        " a ",
        "a\nb\0",
        "007",
        "é語🙂",
        "*?[{",
        "a\\b",
        "null",
    ];
    let folders =
        round_trip(Vec::from_iter(texts.map(|text| Some(text.to_owned())).into_iter().chain([None])))?;
    for expected in ["key=a%2Fb", "key=a%3Db", "key=100%25", "key=a%0Ab%00", "key=__HIVE_DEFAULT_PARTITION__"]
    {
        assert!(folders.contains(&expected.into()), "{folders:?}");
    }
    round_trip(vec![i64::MIN, -1, 0])?;
    round_trip(vec![Some(true), Some(false), None])?;
    assert_eq!(round_trip(vec!["2031-05-17".parse::<Date>()?])?, ["_SUCCESS", "key=2031-05-17"]);
    let times = vec!["2031-05-17T09:30:00Z".parse::<Timestamp>()?, "2031-05-17T09:30:00.25Z".parse()?];
    assert_eq!(round_trip(times)?[1], "key=2031-05-17 09%3A30%3A00");
    Ok(())
}

#[test]
fn a_value_that_no_folder_can_hold_is_refused_by_name() {
    let (sc, folder) = (context(), Folder::new());
    let long = "🙂".repeat(75);
    for (value, says) in [
        ("", "empty text"),
        (&long, "304 bytes"),
        ("__HIVE_DEFAULT_PARTITION__", "as null"),
        ("a.crdownload", "skip"),
    ] {
        let written = rows(&sc, &[(1, "fine".to_owned()), (2, value.to_owned())]);
        FORMATS.into_iter().for_each(|format| {
            assert_fails(format.save(&written, by_key(&folder.path("t"))), &["`key`", says])
        });
    }
    assert_fails(
        rows(&sc, &[(1, vec![1])]).save_as_json(by_key(&folder.path("t"))),
        &["`key`", "must be text"],
    );
    assert!(!folder.path("t").exists());
}

#[test]
fn a_wrong_partition_by_is_refused() {
    let (sc, folder) = (context(), Folder::new());
    let (written, to) = (rows(&sc, &[(1, 2)]), || Output::from(folder.path("t")));
    for format in FORMATS {
        assert_fails(format.save(&written, to().partition_by(["kye"])), &["`kye`", "`id, key`"]);
        assert_fails(format.save(&written, to().partition_by(["key", "id"])), &["every field"]);
        assert_fails(format.save(&written, to().partition_by(["key", "key"])), &["each once"]);
        assert_fails(format.save(&written, to().overwrite_partitions()), &["needs partition_by"]);
        assert_fails(
            format.save(&sc.parallelize(vec![(1, 2)], 1), to().partition_by(["_1"])),
            &["use a struct"],
        );
    }
    assert_fails(sc.range(0..1, 1).save_as_text_file(to().partition_by(["key"])), &["named fields"]);
}

#[test]
fn nested_rows_and_maps_are_partitioned_too() -> Result<()> {
    #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
    struct Nested {
        id: i64,
        outer: u8,
        tags: Vec<Option<String>>,
        key: bool,
        home: Option<Row<Vec<u32>>>,
    }
    let (sc, folder) = (context(), Folder::new());
    let nested = sc.range(0..500, 3).map(|id| Nested {
        id,
        outer: (id % 3) as u8,
        tags: (0..id % 4).map(|n| (n != 1).then(|| n.to_string())).collect(),
        key: id % 2 == 0,
        home: (id % 5 > 0).then(|| Row { id, key: vec![7; id as usize % 3] }),
    });
    for format in FORMATS {
        let table = folder.path(&format!("{format:?}"));
        format.save(
            &nested,
            Output::from(&table).partition_by(["key", "outer"]).compression(Compression::Zstd),
        )?;
        assert_eq!(format.read::<Nested>(&sc, &table)?, nested.collect()?);
        assert_eq!(names(&table.join("key=true/outer=2")).len(), 1);
    }
    let map = |id: i64| ["a", "b", "c", "key"].map(|name| (name.to_owned(), format!("{name}{}", id % 2)));
    sc.range(0..8, 8).map(|id| HashMap::from(map(id))).save_as_csv(by_key(&folder.path("maps")))?;
    let expected = sorted((0..8).map(|id| BTreeMap::from(map(id))));
    assert_eq!(Format::Csv.read::<BTreeMap<String, String>>(&sc, folder.path("maps"))?, expected);
    Ok(())
}

#[test]
fn thousands_of_partitions_get_a_file_each_in_a_small_executor_and_a_large_one_gets_several() -> Result<()> {
    let (sc, folder) = (with_memory("32m"), Folder::new());
    let (table, count) = (folder.path("t"), 60_000);
    sc.range(0..count, 4).map(|id| Row { id, key: id % 3000 }).save_as_parquet(by_key(&table))?;
    assert!(
        names(&table).iter().skip(1).all(|name| names(&table.join(name)).len() == 1)
            && names(&table).len() == 3001
    );
    assert!(
        Format::Parquet
            .read::<Row<i64>>(&sc, &table)?
            .into_iter()
            .eq((0..count).map(|id| Row { id, key: id % 3000 }))
    );

    let wide = sc.range(0..4000, 2).map(|id| Row { id: 0, key: format!("{id:010000}") });
    wide.save_as_json(Output::from(folder.path("wide")).partition_by(["id"]))?;
    assert_eq!(names(&folder.path("wide/id=0")).len(), 2);
    assert_eq!(Format::Json.read::<Row<String>>(&sc, folder.path("wide"))?, wide.collect()?);
    Ok(())
}

#[test]
fn each_mode_replaces_only_what_it_says() -> Result<()> {
    for format in FORMATS {
        let (sc, folder) = (context(), Folder::new());
        let table = folder.path("t");
        let save = |pairs: &[(i64, i32)], output| format.save(&rows(&sc, pairs), output);
        let ids =
            || format.read::<Row<i32>>(&sc, &table).map(|rows| Vec::from_iter(rows.iter().map(|row| row.id)));
        save(&[(1, 1), (2, 2)], by_key(&table).append())?;
        save(&[(1, 1), (3, 3)], by_key(&table).append())?;
        save(&[], by_key(&table).overwrite_partitions())?;
        assert_eq!(ids()?, [1, 1, 2, 3]);
        save(&[(4, 1), (5, 5)], by_key(&table).overwrite_partitions())?;
        assert_fails(save(&[(9, 1)], by_key(&table)), &["already exists"]);
        let names_both = ["overwrite_partitions", "overwrite_table"];
        assert_fails(
            save(&[(9, 1)], by_key(&table).overwrite()),
            &["3 partitions", "key=2", names_both[0], names_both[1]],
        );
        assert_eq!(
            stages_of(|| assert_fails(save(&[(9, 1)], Output::from(&table).overwrite()), &names_both)),
            []
        );
        assert_fails(save(&[(9, 1)], Output::from(folder.path("")).overwrite()), &["t/key=1"]);
        assert_eq!(ids()?, [2, 3, 4, 5]);
        save(&[(6, 1), (7, 2), (8, 3), (9, 5), (10, 6)], by_key(&table).overwrite())?;
        assert_eq!(ids()?, [6, 7, 8, 9, 10]);
        save(&[(11, 7)], by_key(&table).overwrite_table())?;
        assert_eq!((ids()?, names(&table)), (vec![11], vec!["_SUCCESS".into(), "key=7".into()]));
    }
    Ok(())
}

#[test]
fn a_partition_is_replaced_however_its_folder_is_spelled_unless_the_job_reads_it() -> Result<()> {
    let (sc, folder) = (context(), Folder::new());
    for (name, id) in
        [("numbers/key=01", 1), ("numbers/key=10", 2), ("texts/key=a%20b", 1), ("texts/key=01", 2)]
    {
        folder.put(&format!("{name}/old.csv"), format!("id\n{id}\n"));
    }
    let (numbers, texts) = (folder.path("numbers"), folder.path("texts"));
    rows(&sc, &[(3, 1)]).save_as_csv(by_key(&numbers).overwrite_partitions())?;
    assert_eq!(Format::Csv.read::<Row<u8>>(&sc, &numbers)?, [Row { id: 2, key: 10 }, Row { id: 3, key: 1 }]);
    rows(&sc, &[(3, "a b".to_owned()), (4, "1".into())])
        .save_as_csv(by_key(&texts).overwrite_partitions())?;
    assert_eq!(sorted(sc.csv_file::<Row<String>>(&texts).map(|row| row.id).collect()?), [2, 3, 4]);

    let tens = sc.csv_file::<Row<u8>>(Input::from(&numbers).only_partitions("key", [10]));
    assert_fails(tens.save_as_csv(by_key(&numbers).overwrite_partitions()), &["reads", "key=10/old.csv"]);
    tens.map(|row| Row { key: 11, ..row }).save_as_csv(by_key(&numbers).overwrite_partitions())?;
    assert_eq!(sc.csv_file::<Row<u8>>(&numbers).count()?, 3);
    Ok(())
}

#[test]
fn jobs_that_append_at_once_all_succeed_and_a_reader_sees_only_whole_writes() -> Result<()> {
    let (sc, folder) = (context(), Folder::new());
    let table = folder.path("t");
    let append =
        || context().range(0..20, 4).map(|id| Row { id, key: id % 10 }).save_as_json(by_key(&table).append());
    std::thread::scope(|scope| {
        scope.spawn(append).join().unwrap()?;
        let writers = [(); 3].map(|()| scope.spawn(|| (0..5).try_for_each(|_| append())));
        while !writers.iter().all(|writer| writer.is_finished()) {
            assert_eq!(sc.text_file(&table).count()? % 20, 0);
        }
        writers.into_iter().try_for_each(|writer| writer.join().unwrap())
    })?;
    assert_eq!(sc.text_file(&table).count()?, 16 * 20);
    Ok(())
}

#[test]
fn columns_that_do_not_fit_are_refused_and_a_table_may_gain_options() -> Result<()> {
    #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
    struct Grown<A, N> {
        id: A,
        key: i32,
        note: N,
    }
    #[derive(Serialize, Deserialize)]
    struct Renamed {
        number: i64,
        key: i32,
    }
    for format in FORMATS {
        let (sc, folder) = (context(), Folder::new());
        let (table, one) = (folder.path("t"), sc.range(2..3, 1));
        let append = || by_key(&table).append();
        format.save(&rows(&sc, &[(1, 1)]), by_key(&table))?;
        let stages = stages_of(|| {
            assert_fails(
                format.save(&one.map(|number| Renamed { number, key: 1 }), append()),
                &["\"id\"", "lack"],
            );
            assert_fails(
                format.save(&rows(&sc, &[(2, 1)]), Output::from(&table).append()),
                &["partitioned by [\"key\"]"],
            );
            let other = if format == Format::Csv { Format::Json } else { Format::Csv };
            assert_fails(other.save(&rows(&sc, &[(2, 1)]), append()), &["its files are"]);
        });
        assert!(
            format == Format::Json || stages.iter().all(|(name, _)| name == "table_columns"),
            "{stages:?}"
        );
        if format != Format::Json {
            assert_fails(
                format.save(&rows(&sc, &[(2, Date::default())]), append()),
                &["\"key\" has values such as \"1\"", "a date"],
            );
            let required = one.map(|id| Grown { id, key: 1, note: 5 });
            assert_fails(format.save(&required, append()), &["no column \"note\"", "Option"]);
        }
        format.save(&one.map(|id| Grown { id, key: 1, note: Some(5) }), append())?;
        let text = one.map(|id| Grown { id: id.to_string(), key: 1, note: Some(5) });
        assert_fails(format.save(&text, by_key(&table).overwrite_partitions()), &["its column \"id\" is"]);
        let expected = [Grown { id: 1, key: 1, note: None }, Grown { id: 2, key: 1, note: Some(5) }];
        assert_eq!(format.read::<Grown<i64, Option<i32>>>(&sc, &table)?, expected);
    }
    Ok(())
}

#[test]
fn maps_are_appended_to_csv_by_their_keys_and_any_variant_to_json() -> Result<()> {
    #[derive(Serialize, Deserialize)]
    #[serde(tag = "type")]
    enum Tagged {
        Click { x: i64 },
        View { page: i64 },
    }
    let (sc, folder) = (context(), Folder::new());
    let (append, old) =
        (|name| Output::from(folder.path(name)).append(), folder.put("csv/old.csv", "b,a\n1,2\n"));
    let maps = |keys: [&'static str; 2]| {
        sc.range(0..1, 1).map(move |_| BTreeMap::from(keys.map(|key| (key.to_owned(), 3))))
    };
    assert_fails(maps(["a", "c"]).save_as_csv(append("csv")), &["\"b\"", "lack"]);
    maps(["a", "b"]).save_as_csv(append("csv"))?;
    assert_eq!(sc.text_file(old.parent().unwrap()).collect()?, ["b,a", "1,2", "b,a", "3,3"]);
    sc.range(0..1, 1).map(|x| Tagged::Click { x }).save_as_json(append("json"))?;
    sc.range(0..1, 1).map(|page| Tagged::View { page }).save_as_json(append("json"))
}

#[test]
fn a_column_that_older_files_lack_can_be_read_alone() -> Result<()> {
    #[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
    struct Key {
        key: Option<u8>,
    }
    #[derive(Serialize, Deserialize)]
    struct Id {
        id: i64,
    }
    let (sc, folder) = (context(), Folder::new());
    let table = folder.path("t");
    sc.range(0..1, 1).map(|id| Id { id }).save_as_parquet(&table)?;
    rows(&sc, &[(1, Some(7u8))]).save_as_parquet(Output::from(&table).append())?;
    assert_fails(Format::Parquet.read::<Key>(&sc, &table), &["allow_missing"]);
    let keys = Format::Parquet.read::<Key>(&sc, Input::from(&table).allow_missing("key"))?;
    assert_eq!(keys, [Key { key: None }, Key { key: Some(7) }]);
    Ok(())
}

#[test]
fn partitions_that_are_not_wanted_are_not_listed() -> Result<()> {
    let (sc, folder) = (context(), Folder::new());
    for (name, id) in [("a=1/key=x", 1), ("a=01/key=y", 2), ("a=2/key=__HIVE_DEFAULT_PARTITION__", 3)] {
        folder.put(&format!("t/{name}/f.csv"), format!("id\n{id}\n"));
    }
    // Listing this folder fails the job.
    folder.put("t/a=3/key=x/f.csv.tmp", "");
    let ids =
        |input: Input| sc.csv_file::<Row<Option<String>>>(input).map(|row| row.id).collect().map(sorted);
    let table = || Input::from(folder.path("t"));
    assert_fails(ids(table()), &["f.csv.tmp"]);
    assert_eq!(ids(table().only_partitions("a", [1]))?, [1, 2]);
    assert_eq!(ids(table().only_partitions("a", 1..3).only_partitions("key", [Some("y"), None]))?, [2, 3]);
    assert_eq!(ids(Input::from(folder.path("t/a=1")).only_partitions("a", [2]))?, [0; 0]);
    assert_eq!(ids(Input::from(folder.path("t/*/*/*.csv")).only_partitions("key", ["x"]))?, [1]);
    assert_fails(
        ids(table().only_partitions("a", [1]).only_partitions("kye", ["x"])),
        &["\"kye\"", "no folder"],
    );
    Ok(())
}

#[test]
fn rows_are_counted_as_they_are_read_shuffled_and_written() -> Result<()> {
    let (sc, folder) = (context(), Folder::new());
    let lines = sc.text_file(folder.put("in.txt", "x\n".repeat(100)));
    lines.flat_map(|_| (0..3).map(|key| Row { id: 1, key })).save_as_csv(by_key(&folder.path("t")))?;
    let all = totals();
    assert_eq!(
        [all.input_records, all.shuffle_written_records, all.shuffle_read_records, all.output_records],
        [100, 300, 300, 300]
    );
    let bytes = 3 * "id\n".len() as u64 + 300 * 2;
    let is_save = |event: &_| matches!(event, &Event::OutputPublished { rows: 300, files: 3, partitions: 3, bytes: it, .. } if it == bytes);
    assert!(events().iter().any(is_save));
    Ok(())
}
