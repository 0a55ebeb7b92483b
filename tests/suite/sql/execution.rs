//! How a query's work is divided among tasks, and what happens when it does not fit in their memory.

use crate::support::sql::Session;
use crate::support::{cluster_of, files_under};

/// The number of tasks in each stage of a plan, with the stage's text.
fn stages(session: &mut Session, statement: &str) -> Vec<(u32, String)> {
    let plan = session.ask(&format!("EXPLAIN ANALYZE {statement}")).unwrap();
    let tasks =
        |stage: &str| stage.split_once(" task").unwrap().0.rsplit('(').next().unwrap().parse().unwrap();
    plan.split("Stage ").skip(1).map(|stage| (tasks(stage), stage.into())).collect()
}

#[test]
fn large_sorts_and_inserts_use_several_tasks_and_a_side_that_proves_small_is_broadcast() {
    let (cluster, alice) = cluster_of(2);
    let mut session = Session::start(&alice, "--dir-rw . --num-executors 2");
    session.run(
        "CREATE TEMPORARY VIEW mixed AS SELECT id * 7919 % 1000003 AS n FROM range(1000003)
         CREATE TABLE sorted (n BIGINT) USING csv",
    );
    for statement in [
        "SELECT n FROM mixed ORDER BY n DESC",
        "SELECT n, count(*) FROM mixed GROUP BY n",
        "SELECT rank() OVER (PARTITION BY n % 1000 ORDER BY n) FROM mixed",
        "SELECT * FROM mixed FULL JOIN range(1000000) ON n = id",
        "INSERT INTO sorted SELECT n FROM mixed ORDER BY n",
    ] {
        let stages = stages(&mut session, statement);
        assert!(stages.iter().all(|(tasks, _)| *tasks > 1), "{statement}: {stages:#?}");
    }
    let files = files_under(&cluster.dir().join("spark-warehouse/sorted"));
    let parts = Vec::from_iter(files.iter().filter(|file| file.extension().is_some_and(|it| it == "csv")));
    let text = String::from_iter(parts.iter().map(|file| std::fs::read_to_string(file).unwrap()));
    assert!(parts.len() > 1 && text.lines().map(|line| line.parse::<u64>().unwrap()).eq(0..1_000_003));

    // No estimate says that the filter keeps three rows.
    let join = stages(&mut session, "SELECT * FROM mixed JOIN range(1000000) ON n = id WHERE n * n < 9");
    assert!(join.len() == 2 && join[1].1.contains("Broadcast"), "{join:#?}");
    // Many sections of few rows become one task.
    let grouped = stages(&mut session, "SELECT n % 3, count(*) FROM mixed GROUP BY 1");
    assert!(grouped[0].0 > 1 && grouped[1].0 == 1, "{grouped:#?}");
}

#[test]
fn a_selective_side_filters_the_others_scan_only_where_that_keeps_the_answer() {
    let (_cluster, alice) = cluster_of(1);
    let mut session = Session::start(&alice, "--dir-rw . --num-executors 2");
    session.run(
        "CREATE TEMPORARY VIEW sales AS SELECT id, nullif(id % 50000, 0) AS item FROM range(1000000)
         CREATE TABLE facts USING parquet AS SELECT * FROM sales
         CREATE TABLE items USING parquet AS SELECT nullif(id, 0) AS item, id % 1000 AS kind FROM range(60000)
         CREATE TEMPORARY VIEW chosen AS SELECT item FROM items WHERE kind = 0",
    );
    // `chosen` has a null, 49 items with 20 sales each, and 10 with none. Another 20 sales have a null item.
    for (from, rows, is_filtered) in [
        ("facts JOIN chosen USING (item)", 980, true),
        ("facts RIGHT JOIN chosen USING (item)", 991, true),
        ("facts LEFT SEMI JOIN chosen USING (item)", 980, true),
        ("chosen LEFT ANTI JOIN facts USING (item)", 11, true),
        (
            "(SELECT item, max(id) AS id FROM facts GROUP BY item) JOIN chosen USING (item) WHERE id > 0",
            49,
            true,
        ),
        ("facts LEFT JOIN chosen USING (item)", 1_000_000, false),
        ("facts FULL JOIN chosen USING (item)", 1_000_011, false),
        ("facts LEFT ANTI JOIN chosen USING (item)", 999_020, false),
        ("facts JOIN chosen ON facts.item <=> chosen.item", 1000, false),
        ("chosen WHERE item NOT IN (SELECT item FROM facts)", 0, false),
        ("(SELECT * FROM facts ORDER BY id LIMIT 1500) JOIN chosen USING (item)", 1, false),
    ] {
        let query = format!("SELECT count(*) AS n FROM {from}");
        session.answers(&query, &format!("n|{rows}"));
        let plan = session.ask(&format!("EXPLAIN ANALYZE {query}")).unwrap();
        assert!(!is_filtered || plan.contains("in the keys of"), "{from}: {plan}");
    }
    // As many keys as the subquery reads rows would not fit a filter, but it gives only 50.
    let few = "SELECT id % 50000 FROM range(20000000) GROUP BY 1 HAVING max(id) % 1000 = 0";
    let query = format!("SELECT count(*) AS n FROM facts WHERE item IN ({few})");
    session.answers(&query, "n|980");
    let plan = session.ask(&format!("EXPLAIN ANALYZE {query}")).unwrap();
    assert!(plan.contains("in the keys of"), "{plan}");
}

#[test]
fn aggregates_sorts_and_joins_spill_even_with_one_huge_key() {
    let (_cluster, alice) = cluster_of(1);
    let mut session = Session::start(&alice, "--num-executors 2 --executor-cores 1 --executor-memory 96m");
    // 600,000 rows of over 200 bytes, all with the same key.
    session.run(
        "CREATE TEMPORARY VIEW big AS SELECT id, id DIV 600000 AS key, lpad(id * 7919 % 600011, 200, '0') AS text FROM range(600000)",
    );
    let (sum, all) = ("sum(length(text)) AS n", "n|120000000");
    session.answers(&format!("SELECT {sum} FROM (SELECT text FROM big GROUP BY text)"), all);
    session.answers("SELECT count(DISTINCT text) AS n FROM big GROUP BY key", "n|600000");
    session.answers(
        "SELECT count(DISTINCT text) AS n, count(DISTINCT id) AS m FROM big GROUP BY key",
        "n,m|600000,600000",
    );
    session.answers(&format!("SELECT {sum} FROM (SELECT text FROM big ORDER BY key LIMIT 700000)"), all);
    let ranked = "SELECT text, row_number() OVER (PARTITION BY key ORDER BY -id) AS place FROM big";
    session.answers(&format!("SELECT {sum} FROM ({ranked}) WHERE place > 0"), all);
    session.answers(&format!("SELECT {sum} FROM big JOIN big other USING (text)"), all);

    // Both sides are too large, and the one key that they share has all the rows of one of them.
    session.run(
        "CREATE TEMPORARY VIEW wide AS SELECT id AS key, repeat('x', 200) || id AS other FROM range(600000)",
    );
    for join in ["big JOIN wide", "wide JOIN big", "big LEFT JOIN wide", "wide FULL JOIN big"] {
        session.answers(
            &format!("SELECT {sum}, min(length(other)) AS m FROM {join} USING (key)"),
            "n,m|120000000,201",
        );
    }
    session.answers(&format!("SELECT {sum} FROM big WHERE key IN (SELECT key FROM big)"), all);
    session.answers("SELECT count(*) AS n FROM wide WHERE nullif(other, repeat('x', 200) || 7) NOT IN (SELECT text FROM big)", "n|599999");
    session.answers(
        "SELECT count(*) AS n FROM wide WHERE other NOT IN (SELECT if(id = 7, NULL, text) FROM big)",
        "n|0",
    );
    session.answers("SELECT count(*) AS n FROM wide WHERE NOT EXISTS (SELECT 1 FROM big WHERE big.key = wide.key AND text < other)", "n|599999");
}
