//! Named tables and views: creating, filling and dropping them, in folders and on S3.

use std::fs;

use crate::support::s3::{CREDENTIALS, S3Server};
use crate::support::sql::Session;
use crate::support::{NODE, cluster_of, cluster_with, nmhost, put};

/// Takes a table through every kind of write, and leaves it with one row.
fn fill_and_overwrite(session: &mut Session) {
    const ALL: &str = "SELECT concat(id, day, country) AS all FROM events ORDER BY id";
    session.run(
        "CREATE TABLE events (day INT, id BIGINT, country STRING) USING parquet PARTITIONED BY (day, country)
         INSERT INTO events VALUES (1, 1, 'de'), (2, 1, 'a/b'), (3, 2, 'de')
         INSERT INTO events PARTITION (day = 3, country) VALUES (4, 'de')",
    );
    session.answers(ALL, "all|11de|21a/b|32de|43de");
    session.answers(
        "SHOW PARTITIONS events",
        "partition|day=1/country=a%2Fb|day=1/country=de|day=2/country=de|day=3/country=de",
    );

    // By default every partition that the statement's constants match is replaced, whether it gets rows or not.
    session.run("INSERT OVERWRITE events PARTITION (day = 1, country) VALUES (5, 'fr')");
    session.answers(ALL, "all|32de|43de|51fr");
    session.run(
        "SET spark.sql.sources.partitionOverwriteMode=dynamic
         INSERT OVERWRITE events VALUES (6, 2, 'de'), (7, 4, 'de')",
    );
    session.answers(ALL, "all|43de|51fr|62de|74de");

    session
        .fails("INSERT OVERWRITE events SELECT 10 DIV (3 - id), 2, 'de' FROM range(9)", &["DIVIDE_BY_ZERO"]);
    session.fails("INSERT INTO events VALUES ('x', 1, 'de')", &["`id` is BIGINT", "STRING"]);
    session.fails("INSERT INTO events VALUES (1, 1)", &["id, day, country"]);
    session.answers(ALL, "all|43de|51fr|62de|74de");
    session.run(
        "RESET spark.sql.sources.partitionOverwriteMode
         INSERT OVERWRITE events VALUES (8, 5, 'de')",
    );
    session.answers(ALL, "all|85de");
}

/// Needs what [`fill_and_overwrite`] has left.
fn drop_and_create_again(session: &mut Session) {
    session.answers("SELECT * FROM events", "id,day,country|8,5,de");
    session.fails("CREATE TABLE Events (n INT)", &["TABLE_OR_VIEW_ALREADY_EXISTS"]);
    session.run("DROP TABLE events");
    session.fails("SELECT * FROM events", &["TABLE_OR_VIEW_NOT_FOUND"]);
    session.run("CREATE TABLE events USING json AS SELECT 'new' AS word");
    session.answers("SELECT * FROM events", "word|new");
}

#[test]
fn inserts_replace_what_spark_replaces_and_tables_outlast_their_session() {
    let (cluster, alice) = cluster_of(2);
    fill_and_overwrite(&mut Session::start(&alice, "--dir-rw ."));
    assert!(cluster.dir().join("spark-warehouse/events/day=5/country=de").is_dir());
    drop_and_create_again(&mut Session::start(&alice, "--dir-rw ."));
}

#[test]
fn the_warehouse_can_be_on_s3() {
    let Some(s3) = S3Server::start() else { return };
    let (_cluster, alice) = cluster_with(&[&*format!("{NODE} --s3-endpoint {}", s3.endpoint); 2]);
    let options = format!("{CREDENTIALS} --conf spark.sql.warehouse.dir=s3://data/warehouse");
    fill_and_overwrite(&mut Session::start(&alice, &options));

    let mut session = Session::start(&alice, &options);
    drop_and_create_again(&mut session);
    s3.put("in/year=2031/sales.csv", "town,sold\nUlm,3\n");
    session.answers("SELECT * FROM 's3a://data/in/*/*.csv'", "town,sold,year|Ulm,3,2031");
}

#[test]
fn dropping_a_table_deletes_only_the_files_that_it_manages() {
    let folder = nmhost().empty_cluster();
    let kept = put(&folder, "lake/day=1/a.csv", "1,one\n");
    let stranger = put(&folder, "spark-warehouse/taken/notes.txt", "mine\n");
    let mut session = Session::start(&folder.outsider(), "");
    session.run(
        "CREATE TABLE outside (id INT, word STRING, day INT) USING csv PARTITIONED BY (day) LOCATION 'lake'
         CREATE DATABASE shop
         CREATE TABLE shop.inside AS SELECT * FROM outside
         CREATE VIEW shop.words (w) AS SELECT upper(word) FROM shop.inside
         USE shop",
    );
    session.answers("SELECT * FROM words", "w|ONE");
    session.answers("SHOW TABLES", "namespace,tableName,isTemporary|shop,inside,false|shop,words,false");
    session.answers("SELECT * FROM default.outside", "id,word,day|1,one,1");
    session.fails("CREATE TABLE default.taken (n INT)", &["LOCATION_ALREADY_EXISTS"]);
    session.fails("CREATE TABLE `../up` (n INT)", &["INVALID_SCHEMA_OR_RELATION_NAME"]);
    session.fails("DROP DATABASE shop", &["SCHEMA_NOT_EMPTY"]);
    session.run("USE default\nDROP DATABASE shop CASCADE\nDROP TABLE outside");
    assert!(kept.exists() && stranger.exists());
    assert!(!folder.dir().join("spark-warehouse/shop.db/inside").exists());
}

#[test]
fn a_cache_follows_the_sessions_own_writes_and_is_refreshed_for_others() {
    let folder = nmhost().empty_cluster();
    let file = put(&folder, "words/a.txt", "old\n");
    let mut session = Session::start(&folder.outsider(), "");
    session.run("CREATE TABLE words USING text LOCATION 'words'\nCACHE TABLE words");
    fs::write(file, "changed\n").unwrap();
    session.answers("SELECT * FROM words", "value|old");
    session.run("REFRESH TABLE words");
    session.answers("SELECT * FROM words", "value|changed");
    session.run("INSERT INTO words VALUES ('more')");
    session.answers("SELECT * FROM words ORDER BY 1", "value|changed|more");
    session.fails("INSERT OVERWRITE words SELECT * FROM text.`words`", &["words"]);
    session.answers("SELECT * FROM text.`words` ORDER BY 1", "value|changed|more");
}

#[test]
fn no_clause_of_a_definition_is_ignored() {
    let folder = nmhost().empty_cluster();
    let mut session = Session::start(&folder.outsider(), "");
    session.run(
        "CREATE TABLE sales (n INT) PARTITIONED BY (day STRING)
         INSERT INTO sales VALUES (1, 'mon')
         CREATE TABLE same USING parquet PARTITIONED BY (DAY) LOCATION 'spark-warehouse/sales'
         CREATE TEMPORARY VIEW kept AS SELECT * FROM same
         CREATE TEMPORARY VIEW IF NOT EXISTS kept AS SELECT 2",
    );
    session.answers("SELECT * FROM kept", "n,day|1,mon");
    for (statement, why) in [
        ("CREATE TABLE t (n) PARTITIONED BY (day STRING)", "needs a type"),
        ("CREATE TABLE t PARTITIONED BY (day STRING) LOCATION 'spark-warehouse/sales'", "list the others"),
        (
            "CREATE TABLE t USING parquet PARTITIONED BY (n) LOCATION 'spark-warehouse/sales'",
            "(day), not by (n)",
        ),
        (
            "INSERT OVERWRITE DIRECTORY 'out' USING csv PARTITIONED BY (day) SELECT * FROM sales",
            "PARTITIONED BY",
        ),
        ("CREATE VIEW v PARTITIONED BY (day) AS SELECT * FROM sales", "PARTITIONED BY"),
        ("CREATE VIEW v (n INT) AS SELECT 'a'", "cast in the query"),
    ] {
        session.fails(statement, &[why]);
    }
}

#[test]
fn every_format_gives_back_what_was_written() {
    const FLAT: &str = "1Y AS a, -9223372036854775808 AS b, 0.1D AS c, 1234567890123456789.01 AS d, \
        ' \"é\\\\,\\n' AS e, DATE '1500-01-02' AS f, TIMESTAMP '2031-05-17 09:30:00.123456' AS g, true AS h, \
        CAST(NULL AS STRING) AS i, double('nan') AS k, TIMESTAMP_NTZ '2031-05-17 09:30:00' AS l";
    // Spark reads empty text in CSV as null.
    const NESTED: &str = ", '' AS j, array(1, NULL) AS m, map('k', array('v')) AS n, named_struct('x', 1.5) AS o, X'00ff' AS p";
    let folder = nmhost().empty_cluster();
    let mut session = Session::start(&folder.outsider(), "");
    let formats = [
        ("parquet", NESTED),
        ("parquet OPTIONS (compression 'zstd')", NESTED),
        ("json OPTIONS (compression 'gzip')", NESTED),
        ("csv OPTIONS (header true, sep ';')", ""),
    ];
    for (number, (format, more)) in formats.into_iter().enumerate() {
        let expected = session.ask(&format!("SELECT {FLAT}{more}")).unwrap();
        session.run(&format!("CREATE TABLE t{number} USING {format} AS SELECT {FLAT}{more}"));
        session.answers(&format!("SELECT * FROM t{number}"), &expected);
    }
}

#[test]
fn a_relative_path_in_the_catalog_means_the_same_files_from_every_folder() {
    let folder = nmhost().empty_cluster();
    put(&folder, "sales.csv", "town\nUlm\n");
    put(&folder, "other/sales.csv", "town\nRye\n");
    Session::start(&folder.outsider(), "").run(
        "CREATE VIEW quoted AS SELECT * FROM 'sales.csv'
         CREATE VIEW named AS SELECT * FROM csv.`sales.csv` WITH (header = true)
         CREATE TABLE located USING csv OPTIONS (path 'sales.csv', header true)",
    );
    let options = "--dir-rw .. --conf spark.sql.warehouse.dir=../spark-warehouse";
    let mut session = Session::start(&folder.outsider().launched_by("env -C other"), options);
    for name in ["quoted", "named", "located"] {
        session.answers(&format!("SELECT * FROM {name}"), "town|Ulm");
    }
    session.answers("SELECT * FROM 'sales.csv'", "town|Rye");
}

/// The catalog's entries as version 1 writes them. Later releases must read them.
#[test]
fn the_catalog_has_a_version() {
    const TABLE: &str = r#"{"version": 1, "application": "application_1_0001", "kind": "table", "format": "csv",
        "columns": [["id", "INT"], ["day", "DATE"]], "partition_by": ["day"], "options": {"sep": ";"}, "location": null}"#;
    const VIEW: &str = r#"{"version": 1, "kind": "view", "query": "SELECT id + 1 FROM t", "columns": ["n"], "database": "d",
        "time_zone": "UTC"}"#;
    let folder = nmhost().empty_cluster();
    let entry =
        |name: &str, text: &str| put(&folder, &format!("spark-warehouse/_catalog/{name}/part-00000"), text);
    entry("databases/d", r#"{"version": 1, "kind": "database"}"#);
    entry("tables/d/t", TABLE);
    entry("tables/d/v", VIEW);
    entry("tables/d/gone", r#"{"version": 1, "kind": "dropped"}"#);
    let later = entry("tables/default/later", r#"{"version": 2, "kind": "other"}"#);
    put(&folder, "spark-warehouse/d.db/t/day=2031-05-17/part-00000.csv", "7\n");

    let mut session = Session::start(&folder.outsider(), "");
    session.answers("SELECT * FROM d.t, d.v", "id,day,n|7,2031-05-17,8");
    session.fails("SELECT * FROM d.gone", &["TABLE_OR_VIEW_NOT_FOUND"]);
    session.fails("DROP TABLE later", &["has version 2", "later release"]);
    assert!(later.exists());
}
