//! DataFrames, RDDs and closures, with the answers that each must give.

use std::collections::{BTreeMap, HashSet};

use nmhost_sql::{Result, SparkSession};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Visit {
    id: u64,
    page: String,
    seconds: Option<f64>,
    tags: Vec<String>,
    counts: BTreeMap<String, i32>,
}

fn visit(id: i64) -> Visit {
    Visit {
        id: id as u64,
        page: format!("page {}", id % 3),
        seconds: (id % 5 > 0).then_some(id as f64 / 2.0),
        tags: (0..id % 3).map(|tag| tag.to_string()).collect(),
        counts: [("id".into(), id as i32)].into(),
    }
}

pub fn check(folder: &str) -> Result<()> {
    let spark = SparkSession::new()?;
    let rdd = spark.spark_context().range(0..3000, 4).map(visit);
    let visits = spark.create_data_frame(&rdd)?;
    assert_eq!(visits.collect::<Visit>()?, rdd.collect()?);
    assert_eq!(
        visits.filter("id < 5")?.rdd::<Visit>()?.map(|visit| visit.tags.len()).collect()?,
        [0, 1, 2, 0, 1]
    );

    let pages = visits
        .group_by(["page"])
        .agg(["count(*) AS n", "count(seconds) AS timed"])?
        .order_by(["page DESC"])?;
    assert_eq!(pages.limit(1)?.collect::<(String, i64, i64)>()?, [("page 2".into(), 1000, 800)]);
    assert_eq!(pages.columns()[1], ("n".into(), "bigint".into()));
    assert_eq!(visits.join(&pages, "page", "inner")?.filter("n = 1000")?.count()?, 3000);
    assert_eq!(visits.alias("a")?.join(&visits.alias("b")?, "a.id = b.id + 1", "anti")?.count()?, 1);
    let doubled = visits.with_column("id", "id * 2")?.drop(["tags", "counts", "seconds"])?.cache()?;
    assert_eq!(
        doubled.union(&doubled)?.distinct()?.select(["max(id)", "count(*)"])?.collect::<(String, i64)>()?,
        [("5998".into(), 3000)]
    );

    let wanted: HashSet<String> = ["page 1".into()].into();
    spark.register_function("is_wanted", move |page: &str| wanted.contains(page));
    spark.register_function("or_zero", |seconds: Option<f64>| seconds.unwrap_or(0.0));
    spark.register_function("number", |text: &str| text.parse::<i64>());
    visits.create_temp_view("visits")?;
    let found = spark.sql("SELECT count(*), min(or_zero(seconds)) FROM visits WHERE is_wanted(page)")?;
    assert_eq!(found.collect::<(i64, f64)>()?, [(1000, 0.0)]);
    let failure = spark.sql("SELECT number(page) FROM visits")?.collect::<(i64,)>().unwrap_err().to_string();
    assert_eq!(failure, "[FAILED_EXECUTE_UDF] invalid digit found in string");
    assert_eq!(
        visits.select(["pagee"]).unwrap_err().to_string(),
        "[UNRESOLVED_COLUMN] there is no column `pagee`; did you mean `page`?"
    );

    // SQL and the SDK read and extend each other's tables.
    #[derive(Serialize, Deserialize)]
    struct Seen {
        id: i64,
        page: String,
    }
    let (table, seen) = (format!("{folder}/seen"), visits.select(["CAST(id AS BIGINT) AS id", "page"])?);
    seen.write().partition_by(["page"]).save(&table)?;
    assert_eq!(seen.write().partition_by(["page"]).save(&table).unwrap_err().class(), "PATH_ALREADY_EXISTS");
    let again = spark.spark_context().parquet_file::<Seen>(&table).filter(|seen| seen.id < 10);
    again.save_as_parquet(nmhost_sdk::Output::from(&table).partition_by(["page"]).append())?;
    seen.limit(5)?.write().partition_by(["page"]).mode("append").save(&table)?;
    assert_eq!(spark.table(&format!("parquet.`{table}`"))?.count()?, 3015);

    pages.show()
}
