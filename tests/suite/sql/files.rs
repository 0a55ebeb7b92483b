//! Files as tables.

use std::io::Write;

use flate2::write::GzEncoder;

use crate::support::sql::{Session, sql};
use crate::support::{ROOT, nmhost, put};

#[test]
fn the_readmes_first_query_prints_what_it_shows() {
    let readme = std::fs::read_to_string(format!("{ROOT}/README.md")).unwrap();
    let mut blocks = readme.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap().1);
    let (commands, shown) = (blocks.next().unwrap(), blocks.next().unwrap());
    let folder = nmhost().empty_cluster();
    put(&folder, "paste", format!("binary=$1\nnmhost() {{ \"$binary\" \"$@\"; }}\n{commands}"));
    sql(&folder.outsider().launched_by("sh paste"), "").run().success().prints(shown);
}

#[test]
fn a_quoted_path_finds_the_shape_of_a_csv_file_and_loses_nothing() {
    const CLEAN: &str =
        "town,agent,id,price,day\nKöln,007,12345678901234567890,2.50,2031-05-17\nUlm,12,1,10.25,\n";
    const ROWS: &str =
        "town,agent,id,price,day|Köln,007,12345678901234567890,2.50,2031-05-17|Ulm,12,1,10.25,";
    let mut gzip = GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(CLEAN.as_bytes()).unwrap();

    let files: [(&str, Vec<u8>); 6] = [
        ("clean.csv", CLEAN.into()),
        ("excel.CSV", format!("\u{feff}{}\r\n", CLEAN.replace('\n', "\r\n")).into()),
        ("german.csv", format!("sep=;\n{}", CLEAN.replace(',', ";").replace('.', ",")).into()),
        ("tabs.tsv", CLEAN.replace(',', "\t").into()),
        ("no end.csv", CLEAN.trim_end().replace("Ulm", "\"Ulm\"").into()),
        ("packed.csv.gz", gzip.finish().unwrap()),
    ];
    let folder = nmhost().empty_cluster();
    let mut session = Session::start(&folder.outsider(), "");
    for (name, content) in files {
        put(&folder, name, content);
        session.answers(&format!("SELECT * FROM '{name}'"), ROWS);
        session.answers(
            &format!("SELECT sum(price) AS p, max(day) + 1 AS d FROM '{name}'"),
            "p,d|12.75,2031-05-18",
        );
    }
    put(&folder, "bare.csv", "1,2\n3,4\n");
    session.answers("SELECT sum(_c0 * _c1) AS n FROM 'bare.csv'", "n|14");
    put(&folder, "unfilled.csv", "id,_count,\n1,,\n2,,\n");
    session.answers("SELECT * FROM 'unfilled.csv'", "id,_count|1,|2,");
    put(&folder, "grouped.csv", "a;b;c;d\n1.234;1,234;1.234;1,234\n7;7;0.5;0,5\n");
    let types = "SELECT DISTINCT typeof(a) AS a, typeof(b) AS b, typeof(c) = typeof(d) AS same, sum(c + d) OVER () AS n";
    session.answers(&format!("{types} FROM 'grouped.csv'"), "a,b,same,n|string,string,true,3.468");
    // A type must fit the last row too.
    put(&folder, "late.csv", format!("n\n{}n/a\n", "1\n".repeat(200_000)));
    session.answers("SELECT max(n) AS n, count(n) AS rows FROM 'late.csv'", "n,rows|n/a,200001");

    put(&folder, "wide.csv", b"\xff\xfea\0\n\0");
    session.fails("SELECT * FROM 'wide.csv'", &["wide.csv", "OPTIONS (encoding 'utf-16')"]);
    put(&folder, "old.csv", b"town,n\nK\xf6ln,1\n");
    session.fails("SELECT * FROM 'old.csv'", &["old.csv", "OPTIONS (encoding 'windows-1252')"]);
    session.run(
        "CREATE TEMPORARY VIEW old USING csv OPTIONS (path 'old.csv', header true, encoding 'windows-1252')",
    );
    session.answers("SELECT town FROM old", "town|Köln");
    put(&folder, "cut.csv", "town,n\n\"Ulm,1\n");
    session.fails("SELECT * FROM 'cut.csv'", &["cut.csv", "line 2"]);
    session.fails("SELECT * FROM 'absent.csv'", &["PATH_NOT_FOUND", "absent.csv"]);
}

#[test]
fn a_first_line_is_a_title_only_if_the_file_shows_that() {
    let folder = nmhost().empty_cluster();
    let mut session = Session::start(&folder.outsider(), "");
    let read = [
        (",city\nann,Ulm\nbob,Rye\n", "_c0,city|ann,Ulm|bob,Rye"),
        (",city\nann,\nbob,Rye\n", "_c0,city|ann,|bob,Rye"),
        ("1,\n2,\n3,x\n", "_c0,_c1|1,|2,|3,x"),
        ("Staff\n\nname,city\nann,Ulm\n", "name,city|ann,Ulm"),
        ("Staff\nname,age\nann,31\n", "name,age|ann,31"),
        ("Staff,,\nname,city,team\nann,Ulm,red\n", "name,city,team|ann,Ulm,red"),
        ("name\n\"Smith, J\"\n\"Doe, A\"\n", "name|\"Smith, J\"|\"Doe, A\""),
    ];
    for (number, (content, rows)) in read.into_iter().enumerate() {
        put(&folder, &format!("{number}.csv"), content);
        session.answers(&format!("SELECT * FROM '{number}.csv'"), rows);
    }
    for (name, content) in [("a.csv", "name\nSmith, J\nDoe, A\n"), ("b.csv", "ann,\nbob,Rye\ncy,Ulm\n")] {
        put(&folder, name, content);
        session.fails(&format!("SELECT * FROM '{name}'"), &[name, "could be a title or the first row"]);
    }
}

#[test]
fn a_path_takes_options_and_a_folder_has_the_format_of_its_files() {
    let folder = nmhost().empty_cluster();
    let mut session = Session::start(&folder.outsider(), "");
    put(&folder, "old/a.csv", b"town;n\r\nK\xf6ln;2,50\r\n");
    session.fails("SELECT * FROM 'old'", &["WITH (encoding = 'windows-1252')"]);
    session
        .answers("SELECT town, n + 1 AS m FROM 'old' WITH (encoding = 'windows-1252')", "town,m|Köln,3.50");
    put(&folder, "both.csv", "a,b;c\n1,2;3\n");
    session.fails("SELECT * FROM 'both.csv'", &["WITH (sep = ';')"]);
    session.answers("SELECT t.c FROM 'both.csv' t WITH ('sep' = ';')", "c|3");
    session.answers("SELECT a FROM csv.`both.csv` WITH (header = true)", "a|1");
    session.fails("SELECT * FROM 'both.csv' WITH (header = false)", &["csv.`both.csv`"]);
    session.fails("SELECT * FROM 'both.csv' WITH (NOLOCK)", &["PARSE_SYNTAX_ERROR", "encoding ="]);
    put(&folder, "old/b.json", "[\n{\"a\": 1},\n{\"a\": 2}\n]\n");
    session.fails("SELECT * FROM 'old'", &["UNABLE_TO_INFER_SCHEMA", "'old/*.csv'"]);
    let refusal = session.ask("SELECT * FROM 'old/b.json'").unwrap_err();
    assert!(refusal.contains("jq -c") && !refusal.contains("DROPMALFORMED"), "{refusal}");
}

#[test]
fn sparks_spellings_have_its_defaults_but_make_no_silent_nulls() {
    let folder = nmhost().empty_cluster();
    put(&folder, "a.csv", "id,n\n007,1\n2,many\n");
    put(&folder, "a.json", "{\"n\": 1, \"b\": [1.5]}\n{\"n\": \"many\"}\n");
    let mut session = Session::start(&folder.outsider(), "");
    session.answers("SELECT * FROM csv.`a.csv`", "_c0,_c1|id,n|007,1|2,many");
    session.answers("SELECT * FROM json.`a.json`", "b,n|[1.5],1|,many");
    session.answers("SELECT length(value) AS n FROM text.`a.csv`", "n|4|5|6");
    for (format, options, line) in [("csv", ", header true", "line 3"), ("json", "", "line 2")] {
        let view = |mode: &str| {
            let columns = if format == "csv" { "id INT, n INT" } else { "n INT" };
            format!(
                "CREATE OR REPLACE TEMPORARY VIEW v ({columns}) USING {format} OPTIONS (path 'a.{format}'{options}{mode})"
            )
        };
        session.run(&view(""));
        session.fails("SELECT n FROM v", &[&format!("a.{format}"), line, "many", "PERMISSIVE"]);
        session.run(&view(", mode 'PERMISSIVE'"));
        session.answers("SELECT n FROM v", "n|1|");
        session.run(&view(", mode 'DROPMALFORMED'"));
        session.answers("SELECT n FROM v", "n|1");
        session.fails(&view(", mdoe 'x'"), &["UNSUPPORTED_FEATURE", "did you mean `mode`"]);
    }
}

#[test]
fn a_scan_reads_only_the_partitions_and_columns_that_it_needs() {
    let folder = nmhost().empty_cluster();
    let mut session = Session::start(&folder.outsider(), "");
    session.run(
        "CREATE TABLE t PARTITIONED BY (day) AS SELECT id, 'x' AS unused, id DIV 100 AS day FROM range(300)",
    );
    put(&folder, "spark-warehouse/t/day=9/part-0.parquet", "PAR1 damaged PAR1");
    session.fails("SELECT count(*) FROM t", &["day=9/part-0.parquet"]);
    session.answers("SELECT min(id) AS n FROM t WHERE day IN (1, 2)", "n|100");
    // The statistics rule out the first of the two files.
    let plan = session.ask("EXPLAIN ANALYZE SELECT id FROM t WHERE day < 2 AND id > 150").unwrap();
    assert!(plan.contains("Scan (100 rows") && plan.contains("files=2, columns=[id, day]"), "{plan}");
}

#[test]
fn an_error_marks_its_place_and_suggests_the_near_name() {
    let folder = nmhost().empty_cluster();
    put(&folder, "sales.csv", "town,price\nUlm,1\n");
    let mut session = Session::start(&folder.outsider(), "");
    let marked = "\n    prise FROM 'sales.csv'";
    session.fails(
        "SELECT town,\n  prise FROM 'sales.csv'",
        &["line 2", "did you mean `price`?", marked, "\n    ^^^^^\n"],
    );
    session.fails("SELECT uper(town) FROM 'sales.csv'", &["did you mean `upper`?"]);
    session.run("CREATE TABLE orders AS SELECT 1 AS n");
    session.fails("SELECT * FROM ordres", &["did you mean `orders`?"]);
    session.fails("SELECT Order ID FROM (SELECT 1 AS `Order ID`)", &["backticks, as in `Order ID`"]);
    session.fails("SELECT n FROM (SELECT 1 AS n, 2 AS n)", &["2 columns are named `n`"]);
    session.fails("SELECT CAST(1 AS TEXT)", &["use STRING"]);
    session.fails("SELEKT 1", &["did you mean `SELECT`?"]);
    session.fails("UPDATE orders SET n = 2", &["UNSUPPORTED_FEATURE", "UPDATE"]);
}
