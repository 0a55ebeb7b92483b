//! What a statement cannot reach, and how large it may be.

use std::os::unix::fs::symlink;

use crate::support::sql::Session;
use crate::support::{cluster_of, files_under, nmhost, put};

#[test]
fn a_query_reads_and_writes_nothing_outside_its_grants() {
    let (cluster, alice) = cluster_of(1);
    put(&cluster, "open/a.csv", "word,n\nopen,1\n");
    let secret = put(&cluster, "closed/a.csv", "word,n\nhidden,1\n");
    symlink(&secret, cluster.dir().join("open/link.csv")).unwrap();
    symlink("../closed", cluster.dir().join("open/up")).unwrap();
    for master in ["local", "yarn"] {
        let mut session = Session::start(&alice, &format!("--master {master} --dir open"));
        session.answers("SELECT word FROM 'open/a.csv'", "word|open");
        let whole = secret.display().to_string();
        let url = format!("file://{whole}");
        for path in [
            "closed/a.csv",
            &whole,
            &url,
            "open/../closed/a.csv",
            "open/link.csv",
            "open/up/a.csv",
            "c*/a.csv",
        ] {
            for query in [format!("SELECT * FROM '{path}'"), format!("SELECT * FROM text.`{path}`")] {
                let error = session.ask(&query).unwrap_err();
                assert!(!error.contains("hidden"), "{error}");
            }
        }
        session.fails("SELECT * FROM 'closed/a.csv'", &["closed/a.csv", "--dir"]);
        session.fails("CREATE TEMPORARY VIEW v USING csv OPTIONS (path 'closed')", &["closed", "--dir"]);
        for path in ["closed", "open/new"] {
            session.fails(
                &format!("INSERT OVERWRITE DIRECTORY '{path}' USING csv SELECT 1"),
                &[path, "--dir-rw"],
            );
        }
        session.fails("CREATE TABLE t (n INT)", &["spark-warehouse", "--dir-rw"]);
    }
    assert_eq!(files_under(&cluster.dir().join("closed")), [secret]);
    assert!(!cluster.dir().join("open/new").exists() && !cluster.dir().join("spark-warehouse").exists());
}

type OfSize = fn(usize) -> String;

/// Statements of a given depth. Each gives the single value 1.
const SHAPES: [(&str, OfSize); 16] = [
    ("brackets", |n| format!("SELECT {}1{} AS n", "(".repeat(n), ")".repeat(n))),
    ("calls", |n| format!("SELECT {}id{} AS n FROM range(1, 2)", "abs(".repeat(n), ")".repeat(n))),
    ("sums", |n| format!("SELECT id{} AS n FROM range(1, 2)", " * id".repeat(n))),
    ("signs", |n| format!("SELECT {}id AS n FROM range(1, 2)", "- - ".repeat(n))),
    ("casts", |n| format!("SELECT id{} AS n FROM range(1, 2)", "::int::bigint".repeat(n))),
    ("ors", |n| {
        format!("SELECT id AS n FROM range(1, 2) WHERE {}", list(n, " OR ", |i| format!("id + {i} = 1")))
    }),
    ("guarded ands", |n| {
        format!("SELECT id AS n FROM range(1, 2) WHERE {}true{}", "(1 / id > 0 AND ".repeat(n), ")".repeat(n))
    }),
    ("cases", |n| {
        format!("SELECT {}id{} AS n FROM range(1, 2)", "CASE WHEN id > 0 THEN ".repeat(n), " END".repeat(n))
    }),
    ("subqueries", |n| format!("{}SELECT 1 AS n{}", "SELECT * FROM (".repeat(n), ")".repeat(n))),
    ("scalar subqueries", |n| format!("SELECT {}1{} AS n", "(SELECT ".repeat(n), ")".repeat(n))),
    ("unions", |n| {
        format!("SELECT max(n) AS n FROM ({})", list(n, " UNION ALL ", |_| "SELECT 1 AS n".into()))
    }),
    ("joins", |n| {
        format!(
            "SELECT id AS n FROM range(1, 2) {}",
            list(n, " ", |i| format!("JOIN range(2) t{i} USING (id)"))
        )
    }),
    ("doubling tables", |n| {
        let each = |i| format!("t{} AS (SELECT n FROM t{i} UNION ALL SELECT n FROM t{i})", i + 1);
        format!("WITH t0 AS (SELECT 1 AS n), {} SELECT max(n) AS n FROM t{n}", list(n, ", ", each))
    }),
    ("doubling aliases", |n| {
        let aliases = list(n, ", ", |i| format!("a{i} * a{i} AS a{}", i + 1));
        format!("SELECT a{n} AS n FROM (SELECT id AS a0, {aliases} FROM range(1, 2))")
    }),
    ("chained aliases", |n| {
        let aliases = list(n, ", ", |i| format!("a{i} * 1 AS a{}", i + 1));
        format!("SELECT a{n} AS n FROM (SELECT id AS a0, {aliases} FROM range(1, 2))")
    }),
    ("types", |n| {
        format!("SELECT nvl2(CAST(NULL AS {}INT{}), 0, 1) AS n", "ARRAY< ".repeat(n), " >".repeat(n))
    }),
];

fn list(count: usize, between: &str, item: impl Fn(usize) -> String) -> String {
    Vec::from_iter((0..count).map(item)).join(between)
}

#[test]
fn a_statement_is_answered_or_refused_at_any_depth_and_the_session_lives_on() {
    let folder = nmhost().empty_cluster();
    let mut session = Session::start(&folder.outsider(), "");
    session.run("CREATE TEMPORARY VIEW kept AS SELECT 42 AS n");
    for (name, shape) in SHAPES {
        session.answers(&shape(5), "n|1");
        for depth in [30, 60, 120, 1000, 15_000] {
            match session.ask(&shape(depth)) {
                Ok(rows) => assert!(rows == "n|1" && depth < 15_000, "{depth} {name}: {rows}"),
                Err(error) => assert!(error.contains("STATEMENT_TOO_COMPLEX"), "{depth} {name}: {error}"),
            }
        }
    }
    session.fails(&format!("SELECT '{}'", "x".repeat(2 << 20)), &["1 MiB"]);
    session.answers("SELECT * FROM kept", "n|42");
}

#[test]
fn statements_as_large_as_programs_write_them_are_answered() {
    let folder = nmhost().empty_cluster();
    let mut session = Session::start(&folder.outsider(), "");
    let numbers = |count| list(count, ", ", |i| (2 * i).to_string());
    session.answers(&format!("SELECT count(*) AS n FROM range(9) WHERE id IN ({})", numbers(50_000)), "n|5");
    let rows = list(20_000, ", ", |i| format!("({i}, 'x')"));
    session.answers(&format!("SELECT max(col1) AS n FROM VALUES {rows}"), "n|19999");
    let ors = list(1000, " OR ", |i| format!("(id = {i} AND id > 3)"));
    session.answers(&format!("SELECT count(*) AS n FROM range(9) WHERE {ors}"), "n|5");
    let columns = list(2000, ", ", |i| format!("id + {i} AS c{i}"));
    session.answers(&format!("SELECT c1999 FROM (SELECT {columns} FROM range(1))"), "c1999|1999");
    let branches = list(2000, " ", |i| format!("WHEN id = {i} THEN {}", i + 1));
    session.answers(&format!("SELECT CASE {branches} END AS n FROM range(1999, 2000)"), "n|2000");
    let unions = list(500, " UNION ALL ", |i| format!("SELECT {i} AS n"));
    session.answers(&format!("SELECT max(n) AS n FROM ({unions})"), "n|499");
}
