//! Prints what each town has spent, with a closure as a function of the query: `cargo run --release`.

use nmhost_sql::SparkSession;

/// A file is a table too, as in `FROM 'sales.csv'`.
const TOTALS: &str = "
    SELECT town, sum(in_euros(cents, currency)) AS euros
    FROM VALUES ('Ulm', 250L, 'EUR'), ('Rye', 400L, 'GBP'), ('Ulm', 100L, 'EUR') AS sales(town, cents, currency)
    GROUP BY town
    ORDER BY town";

fn main() -> anyhow::Result<()> {
    session()?.sql(TOTALS)?.show()?;
    Ok(())
}

fn session() -> anyhow::Result<SparkSession> {
    let spark = SparkSession::new()?;
    spark.register_function("in_euros", |cents: i64, currency: String| -> f64 {
        cents as f64 / if currency == "GBP" { 80.0 } else { 100.0 }
    });
    Ok(spark)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
    struct Total {
        town: String,
        euros: f64,
    }

    #[test]
    fn sales_are_summed_for_each_town() -> anyhow::Result<()> {
        let totals = session()?.sql(TOTALS)?.collect::<Total>()?;
        assert_eq!(totals, [Total { town: "Rye".into(), euros: 5.0 }, Total { town: "Ulm".into(), euros: 3.5 }]);
        Ok(())
    }
}
