//! The chaos runs' SQL script. It creates tables, and fills one through aggregates, joins, windows and sorts.

use std::fs;
use std::path::Path;

use nmhost_cluster::{Client, Command};

use super::{Job, NUMBERS, sums};
use crate::support::files_under;
use crate::support::sql::sql;

/// A query without rows prints only its column's name. The sums read many rows that add nothing, so that they take a while.
const SCRIPT: &str = "
SELECT 1 AS started WHERE false;
CREATE TEMPORARY VIEW numbers AS SELECT id FROM range(NUMBERS);
CREATE TEMPORARY VIEW slow_sums AS
  SELECT id % 101 AS key, sum(if(id < NUMBERS, id, 0)) AS total FROM range(8000000) GROUP BY 1;
CREATE TABLE sums AS SELECT * FROM slow_sums;
CREATE TABLE facts (id BIGINT, total BIGINT, way STRING) USING csv PARTITIONED BY (way);
INSERT INTO facts SELECT id, total, 'joined' FROM numbers JOIN slow_sums ON id % 101 = key;
SELECT 1 AS `changing the table` WHERE false;
INSERT INTO facts SELECT id, sum(id) OVER (PARTITION BY id % 101), if(id % 2 = 0, 'windowed', 'replaced') FROM numbers;
INSERT INTO facts SELECT id, sum(id) OVER (PARTITION BY id % 101), 'windowed' FROM numbers WHERE false;
INSERT INTO facts SELECT * FROM (SELECT id, sum(id) OVER (PARTITION BY id % 101), 'windowed' FROM numbers) WHERE id % 2 = 1;
SET spark.sql.autoBroadcastJoinThreshold=-1;
INSERT OVERWRITE facts PARTITION (way = 'replaced') SELECT id, total FROM numbers JOIN sums ON id % 101 = key ORDER BY id;
INSERT INTO facts SELECT id, total, 'last' FROM slow_sums RIGHT JOIN numbers ON id % 101 = key;
";
const WAYS: [&str; 4] = ["joined", "windowed", "replaced", "last"];

pub struct SqlJob {
    pub seed: u64,
}

impl Job for SqlJob {
    fn command(&self, client: &Client, options: &str) -> Command {
        let settings =
            format!("--conf spark.sql.nmhost.taskBytes=1 --conf spark.sql.warehouse.dir={}", self.seed);
        sql(client, options).words(&settings).arg("-e").arg(SCRIPT.replace("NUMBERS", &NUMBERS.to_string()))
    }

    fn check(self: Box<Self>, folder: &Path, story: &str) -> (&'static str, u64) {
        let sums = sums();
        let mut expected = Vec::from_iter((0..NUMBERS).map(|n| format!("{n},{}", sums[n as usize % 101])));
        expected.sort();
        for way in WAYS {
            let files = files_under(&folder.join(format!("facts/way={way}")));
            let text = String::from_iter(files.iter().map(|file| fs::read_to_string(file).unwrap()));
            let mut rows = Vec::from_iter(text.lines());
            rows.sort();
            assert!(rows == expected, "a wrong answer in {way}, of {} rows: {story}", rows.len());
        }
        ("runs of SQL", 1)
    }
}
