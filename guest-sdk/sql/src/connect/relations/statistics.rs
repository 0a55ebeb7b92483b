//! `describe`, `summary` and `DataFrame.stat`. Where Spark approximates, these are exact.

use datafusion::arrow::datatypes::DataType;

use super::{Planner, listed};
use crate::analysis::{Generator, Relation};
use crate::connect::proto;
use crate::error::{Result, bail, refuse};
use crate::expressions::Typed;
use crate::types::{self, STRING};

const DESCRIBED: [&str; 5] = ["count", "mean", "stddev", "min", "max"];
const SUMMARIZED: [&str; 8] = ["count", "mean", "stddev", "min", "25%", "50%", "75%", "max"];

fn statistic(name: &str, column: usize, data_type: &DataType) -> Result<String> {
    let number =
        if *data_type == STRING { format!("TRY_CAST(c{column} AS DOUBLE)") } else { format!("c{column}") };
    let share =
        name.strip_suffix('%').and_then(|percent| percent.parse::<f64>().ok()).map(|percent| percent / 100.0);
    Ok(match (&*name.to_lowercase(), share) {
        (plain @ ("count" | "min" | "max"), _) => format!("{plain}(c{column})"),
        (moment @ ("mean" | "stddev"), _) => format!("{moment}({number})"),
        ("count_distinct", _) => format!("count(DISTINCT c{column})"),
        ("approx_count_distinct", _) => format!("approx_count_distinct(c{column})"),
        (_, Some(share)) if data_type.is_decimal() => {
            format!("CAST(percentile_approx(double({number}), {share:e}) AS {})", types::ddl(data_type))
        }
        (_, Some(share)) => format!("percentile_approx({number}, {share:e})"),
        _ => bail!("INVALID_OPTIONS", "{name} is no statistic; give one of {}", SUMMARIZED.join(", ")),
    })
}

impl<'p> Planner<'p> {
    pub(super) fn describe(&self, describe: &'p proto::StatDescribe) -> Result<Relation> {
        let input = self.input(&describe.input)?;
        let values = input.values();
        let chosen =
            self.places_of(&input, &describe.cols)?.into_iter().map(|place| values[place].clone()).collect();
        self.summary(input.project(chosen)?, &DESCRIBED.map(String::from))
    }

    pub(super) fn summary(&self, input: Relation, names: &[String]) -> Result<Relation> {
        let names = if names.is_empty() { &SUMMARIZED.map(String::from) } else { names };
        let columns = Vec::from_iter(
            input.visible().enumerate().filter(|(_, it)| it.data_type.is_numeric() || it.data_type == STRING),
        );
        let mut lists = vec![format!("array({})", listed((0..names.len()).map(|n| format!(":v{n}"))))];
        for (place, column) in &columns {
            let cell = |name: &String| Ok(format!("string({})", statistic(name, *place, &column.data_type)?));
            lists.push(format!("array({})", listed(names.iter().map(cell).collect::<Result<Vec<_>>>()?)));
        }
        let labels = Vec::from_iter(names.iter().map(|name| Typed::literal(name.as_str())));
        let mut one_row =
            self.query(&format!("SELECT {}, count(*) FROM t", lists.join(", ")), &input, &labels)?;
        let titles = ["summary"].into_iter().chain(columns.iter().map(|(_, column)| &*column.name));
        let lists = std::mem::take(&mut one_row.columns)
            .iter()
            .zip(titles)
            .map(|(list, title)| list.value().named(title))
            .collect();
        Generator::of_lists(lists).apply(one_row)
    }

    /// As in Spark, a null counts as zero here.
    fn of_pair(&self, formula: &str, input: &'p super::Input, names: [&str; 2]) -> Result<Relation> {
        let input = self.input(input)?;
        let number = |name| {
            let place = self.place_of(&input, name)?;
            match &input.values()[place] {
                value if value.data_type.is_numeric() => Ok(format!("nvl(double(c{place}), 0)")),
                other => Err(other.mismatch("this statistic", "a number")),
            }
        };
        self.query(
            &format!(
                "SELECT {formula} FROM (SELECT {} AS a, {} AS b FROM t)",
                number(names[0])?,
                number(names[1])?
            ),
            &input,
            &[],
        )
    }

    pub(super) fn covariance(&self, it: &'p proto::StatCov) -> Result<Relation> {
        self.of_pair("nvl(covar_samp(a, b), 0) AS cov", &it.input, [&it.col1, &it.col2])
    }

    pub(super) fn correlation(&self, it: &'p proto::StatCorr) -> Result<Relation> {
        if it.method.as_ref().is_some_and(|method| method != "pearson") {
            refuse!("the correlation {}; use pearson", it.method());
        }
        self.of_pair("nvl(corr(a, b), double('nan')) AS corr", &it.input, [&it.col1, &it.col2])
    }

    pub(super) fn quantiles(&self, it: &'p proto::StatApproxQuantile) -> Result<Relation> {
        let (input, shares) =
            (self.input(&it.input)?, listed(it.probabilities.iter().map(|share| format!("{share:e}"))));
        let of_column =
            |n| format!("nvl(percentile_approx(nanvl(double(c{n}), NULL), array({shares})), array())");
        let lists = listed(self.places_of(&input, &it.cols)?.into_iter().map(of_column));
        self.query(&format!("SELECT array({lists}) AS approx_quantile FROM t"), &input, &[])
    }

    pub(super) fn frequent_items(&self, it: &'p proto::StatFreqItems) -> Result<Relation> {
        let input = self.input(&it.input)?;
        let of_column = |n| {
            let counts = format!("SELECT c{n} AS item, count(*) AS n FROM t GROUP BY c{n}");
            let items = format!(
                "SELECT collect_list(struct(item)) FROM ({counts}) WHERE n >= :v0 * (SELECT count(*) FROM t)"
            );
            format!("({items}).item")
        };
        let lists = listed(self.places_of(&input, &it.cols)?.into_iter().map(of_column));
        let names = Vec::from_iter(it.cols.iter().map(|name| format!("{name}_freqItems")));
        self.query(&format!("SELECT {lists}"), &input, &[Typed::literal(it.support.unwrap_or(0.01))])?
            .renamed(&names)
    }
}
