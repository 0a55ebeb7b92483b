//! The steps that choose and order rows.

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::logical_expr::Operator;
use datafusion::sql::sqlparser::ast;

use super::{Input, Planner, listed, origins, places_named};
use crate::analysis::{Relation, distinct};
use crate::connect::{given, literals, proto};
use crate::error::{Result, bail, error, refuse};
use crate::expressions::Typed;
use crate::types;

pub fn slice(input: Relation, skip: i32, fetch: Option<i32>) -> Result<Relation> {
    let count = |rows: i32| {
        rows.try_into().map_err(|_| error!("INVALID_LIMIT_LIKE_EXPRESSION", "{rows} rows is fewer than none"))
    };
    let (skip, fetch) = (count(skip)?, fetch.map(count).transpose()?);
    input.then(|plan| plan.limit(skip, fetch))
}

impl<'p> Planner<'p> {
    /// As in Spark, a filter or a sort may use columns that the steps just before it have left out.
    fn with_dropped_columns(
        &self,
        input: &'p Input,
        apply: impl Fn(Relation) -> Result<Relation>,
    ) -> Result<Relation> {
        let apply = |mut input: Relation| {
            // SQL text finds only visible columns.
            let mut shown = Vec::new();
            for place in 0..input.columns.len() {
                if input.columns[place].is_hidden
                    && input.visible().all(|it| !types::same_name(&it.name, &input.columns[place].name))
                {
                    input.columns[place].is_hidden = false;
                    shown.push(place);
                }
            }
            let mut applied = apply(input)?;
            shown.into_iter().for_each(|place| applied.columns[place].is_hidden = true);
            Ok::<_, crate::Error>(applied)
        };
        match apply(self.passing(input)?) {
            Err(error)
                if !self.keeps_dropped
                    && ["UNRESOLVED_COLUMN", "CANNOT_RESOLVE_DATAFRAME_COLUMN"].contains(&error.class()) =>
            {
                let mut found = Self { keeps_dropped: true, ..self.clone() }
                    .passing(input)
                    .and_then(apply)
                    .map_err(|_| error)?;
                found.columns.retain(|column| !column.is_hidden);
                Ok(found)
            }
            found => found,
        }
    }

    pub(super) fn filter(&self, filter: &'p proto::Filter) -> Result<Relation> {
        self.with_dropped_columns(&filter.input, |input| {
            let mut translator = self.translator(&input);
            let condition = translator.one(given(&filter.condition, "condition")?)?;
            translator.analyzer.filter(input.clone(), &condition)
        })
    }

    /// Sorting all rows also sorts those of each partition.
    pub(super) fn sort(&self, sort: &'p proto::Sort) -> Result<Relation> {
        self.with_dropped_columns(&sort.input, |input| {
            let mut translator = self.translator(&input);
            let keys = sort.order.iter().map(|key| translator.sort_key(key)).collect::<Result<_>>()?;
            translator.analyzer.sort(
                input.clone(),
                &ast::OrderBy { kind: ast::OrderByKind::Expressions(keys), interpolate: None },
            )
        })
    }

    pub(super) fn tail(&self, tail: &'p proto::Tail) -> Result<Relation> {
        let rows = self.stored(self.input(&tail.input)?)?;
        let count = self.collect(&self.query("SELECT count(*) FROM t", &rows, &[])?, "tail")?;
        let skipped = (count.column(0).as_primitive::<Int64Type>().value(0) - i64::from(tail.limit)).max(0);
        let Ok(skipped) = skipped.try_into() else {
            refuse!("tail of over {} rows; sort the other way, and use limit", i32::MAX)
        };
        slice(rows, skipped, Some(tail.limit))
    }

    pub(super) fn deduplicate(&self, deduplicate: &'p proto::Deduplicate) -> Result<Relation> {
        let input = self.input(&deduplicate.input)?;
        if deduplicate.within_watermark() {
            refuse!("streaming; use dropDuplicates");
        }
        let mut keys = Vec::new();
        for name in &deduplicate.column_names {
            let namesakes = places_named(&input, name);
            keys.extend(if namesakes.is_empty() { vec![self.place_of(&input, name)?] } else { namesakes });
        }
        let unique = match keys.is_empty() {
            true if deduplicate.all_columns_as_keys() => distinct(input.renewed()?)?,
            true => return slice(input, 0, Some(1)),
            false => {
                let item = |n| if keys.contains(&n) { format!("c{n}") } else { format!("first(c{n})") };
                let (items, keys) = (
                    listed((0..input.visible().count()).map(item)),
                    listed(keys.iter().map(|n| format!("c{n}"))),
                );
                self.query(&format!("SELECT {items} FROM t GROUP BY {keys}"), &input, &[])?
            }
        };
        Ok(origins::inherit_by_place(unique, &input.columns))
    }

    /// The rows, and last a hidden fraction for each. It follows from the seed and the row's values, so it is the same in
    /// every action however the rows are divided among tasks. Equal rows are numbered, so that each has its own.
    fn with_fractions(&self, input: &Relation, seed: i64) -> Result<(Relation, Typed)> {
        let part = |(n, column): (usize, &crate::analysis::Attribute)| match types::is_orderable(
            &column.data_type,
        ) {
            true => format!("c{n}"),
            false => format!("CAST(c{n} AS STRING)"),
        };
        let hash = format!(
            "xxhash64({})",
            listed([":v0".into()].into_iter().chain(input.visible().enumerate().map(part)))
        );
        let bits = format!(
            "shiftrightunsigned(xxhash64({hash}, row_number() OVER (PARTITION BY {hash} ORDER BY 1)), 11)"
        );
        let rows = self.query(
            &format!("SELECT *, {bits} / 9007199254740992D FROM t"),
            input,
            &[Typed::literal(seed)],
        )?;
        let mut rows = origins::inherit_by_place(rows, &input.columns);
        let fraction = rows.columns.pop().expect("it was selected").value();
        Ok((rows, fraction))
    }

    pub(super) fn sample(&self, sample: &'p proto::Sample) -> Result<Relation> {
        let (input, (least, most)) = (self.input(&sample.input)?, (sample.lower_bound, sample.upper_bound));
        if !(0.0..=if sample.with_replacement() { 100.0 } else { 1.000001 }).contains(&(most - least)) {
            bail!(
                "INVALID_OPTIONS",
                "a sample's fraction is from 0 to 1, or to 100 with replacement, and cannot be {}",
                most - least
            );
        } else if !sample.with_replacement() && least == 0.0 && most >= 1.0 {
            return Ok(input);
        }
        let (mut rows, fraction) = self.with_fractions(&input, sample.seed())?;
        if !sample.with_replacement() {
            let bound = |value: f64| Typed::literal(value).expr;
            return rows.then(|plan| {
                plan.filter(fraction.expr.clone().gt_eq(bound(least)).and(fraction.expr.lt(bound(most))))
            });
        }
        // How often a row is drawn follows Poisson's distribution.
        let copies = move |fraction: f64| {
            let chances = (1..1000).scan((-most).exp(), |chance, n| {
                Some(std::mem::replace(chance, *chance * most / f64::from(n)))
            });
            chances
                .scan(0.0, |sum, chance| Some(*sum + chance).inspect(|it| *sum = *it))
                .take_while(|sum| *sum <= fraction)
                .count() as i32
        };
        let binder = &self.analyzer.binder;
        let copies = binder.call(
            "array_repeat",
            [Typed::literal(true), binder.rows(&format!("poisson_{most}"), [fraction], copies)?],
        )?;
        rows = crate::analysis::Generator::of_lists(vec![copies]).apply(rows)?;
        rows.columns.pop();
        Ok(rows)
    }

    pub(super) fn sample_by(&self, sample: &'p proto::StatSampleBy) -> Result<Relation> {
        let (binder, (rows, fraction)) =
            (&self.analyzer.binder, self.with_fractions(&self.input(&sample.input)?, sample.seed())?);
        let stratum = self.translator(&rows).resolve(given(&sample.col, "column")?, "sampleBy")?;
        let mut is_kept = Typed::literal(false).expr;
        for share in &sample.fractions {
            let is_its = binder.compare(
                Operator::IsNotDistinctFrom,
                stratum.clone(),
                literals::value(binder, given(&share.stratum, "value")?)?,
            )?;
            is_kept =
                is_kept.or(is_its.expr.and(fraction.expr.clone().lt(Typed::literal(share.fraction).expr)));
        }
        rows.then(|plan| plan.filter(is_kept))
    }
}
