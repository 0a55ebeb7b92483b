//! Aggregates, and the steps that turn rows into columns or back.

use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::{Expr as Sql, ExprWithAlias, Ident, SelectItem};

use super::{Planner, listed, origins};
use crate::analysis::{Relation, Scope};
use crate::connect::expressions::{aliased, column};
use crate::connect::proto::aggregate::GroupType;
use crate::connect::{given, literals, proto};
use crate::error::{Result, bail};
use crate::expressions::{CastMode, Typed, format};
use crate::types::STRING;

/// As in Spark.
const MAX_PIVOT_VALUES: usize = 10_000;
const MAX_TRANSPOSED_ROWS: usize = 500;

fn with_alias(item: SelectItem) -> Result<ExprWithAlias> {
    match item {
        SelectItem::UnnamedExpr(expr) => Ok(ExprWithAlias { expr, alias: None }),
        SelectItem::ExprWithAlias { expr, alias } => Ok(ExprWithAlias { expr, alias: Some(alias) }),
        _ => bail!("INVALID_USAGE_OF_STAR_OR_REGEX", "a star cannot be used here; name the columns"),
    }
}

impl<'p> Planner<'p> {
    pub(super) fn aggregate(&self, aggregate: &'p proto::Aggregate) -> Result<Relation> {
        let input = self.input(&aggregate.input)?;
        let mut translator = self.translator(&input);
        let mut keys = Vec::new();
        for item in translator.items(&aggregate.grouping_expressions)? {
            match item {
                SelectItem::Wildcard(_) => {
                    keys.extend(input.visible().map(|it| SelectItem::UnnamedExpr(column(it))))
                }
                other => keys.push(other),
            }
        }
        let aggregates = translator.items(&aggregate.aggregate_expressions)?;
        // In brackets, so that a number is not taken for a place in the select list.
        let key = |item: &SelectItem| Ok(Sql::Nested(Box::new(with_alias(item.clone())?.expr)));
        let exprs = keys.iter().map(key).collect::<Result<Vec<_>>>()?;
        let singly = Vec::from_iter(exprs.iter().map(|expr| vec![expr.clone()]));
        let group_by = match aggregate.group_type() {
            GroupType::Rollup => vec![Sql::Rollup(singly)],
            GroupType::Cube => vec![Sql::Cube(singly)],
            GroupType::GroupingSets => {
                let sets = aggregate.grouping_sets.iter().map(|set| translator.all(&set.grouping_set));
                vec![Sql::GroupingSets(sets.collect::<Result<_>>()?)]
            }
            GroupType::Pivot => {
                let pivot = given(&aggregate.pivot, "pivot")?;
                let pivoted = translator.resolve(given(&pivot.col, "column")?, "pivot")?;
                let values = match &pivot.values[..] {
                    [] => self.distinct_values(&input, &pivoted)?,
                    values => values
                        .iter()
                        .map(|it| literals::value(&self.analyzer.binder, it))
                        .collect::<Result<_>>()?,
                };
                let resolve = |items: Vec<SelectItem>| {
                    let resolver = Scope::new(&translator.analyzer, &input.columns);
                    items
                        .into_iter()
                        .map(|item| resolver.aliased(&with_alias(item)?))
                        .collect::<Result<Vec<_>>>()
                };
                let values = values.into_iter().map(|value| (value, None)).collect();
                let rows = self.analyzer.pivot_by(
                    input.clone(),
                    resolve(keys)?,
                    pivoted,
                    values,
                    &resolve(aggregates)?,
                )?;
                return Ok(origins::inherit(rows, &input.columns));
            }
            _ => exprs,
        };
        let grouped =
            translator.analyzer.select_items(input.clone(), [keys, aggregates].concat(), group_by)?;
        Ok(origins::inherit(grouped, &input.columns))
    }

    /// Runs a query for the values that become columns.
    fn distinct_values(&self, input: &Relation, value: &Typed) -> Result<Vec<Typed>> {
        let text = format!("SELECT DISTINCT c0 FROM t ORDER BY c0 LIMIT {}", MAX_PIVOT_VALUES + 1);
        let found = self.collect(
            &self.query(&text, &input.clone().project(vec![value.clone()])?, &[])?,
            "the values to pivot",
        )?;
        if found.num_rows() > MAX_PIVOT_VALUES {
            bail!(
                "PIVOT_VALUE_LIMIT_EXCEEDED",
                "`{}` has over {MAX_PIVOT_VALUES} values; list those that are wanted",
                value.name
            );
        }
        (0..found.num_rows())
            .map(|row| Ok(Typed::literal(ScalarValue::try_from_array(found.column(0), row)?)))
            .collect()
    }

    pub(super) fn unpivot(&self, unpivot: &'p proto::Unpivot) -> Result<Relation> {
        let input = self.input(&unpivot.input)?;
        let mut translator = self.translator(&input);
        let ids = translator.items(&unpivot.ids)?;
        let values = match &unpivot.values {
            Some(values) => translator.items(&values.values)?,
            None => {
                let resolve = |id: &SelectItem| {
                    translator.analyzer.resolve(&with_alias(id.clone())?.expr, &input.columns, "unpivot")
                };
                let used = ids.iter().map(resolve).collect::<Result<Vec<_>>>()?;
                input
                    .visible()
                    .filter(|it| used.iter().all(|id| id.expr != it.expr()))
                    .map(|it| aliased(column(it), &it.name))
                    .collect()
            }
        };
        let count = translator.analyzer.select_items(input.clone(), ids.clone(), Vec::new())?.columns.len();
        let both = origins::inherit(
            translator.analyzer.select_items(input.clone(), [ids, values].concat(), Vec::new())?,
            &input.columns,
        );
        let (ids, values) = both.columns.split_at(count);
        let texts = values.iter().filter(|it| it.data_type == STRING).count();
        if values.is_empty() {
            bail!("UNPIVOT_REQUIRES_VALUE_COLUMNS", "unpivot needs a column that is no id");
        } else if texts > 0 && texts < values.len() {
            bail!("UNPIVOT_VALUE_DATA_TYPE_MISMATCH", "unpivot has both text and other values; cast some");
        }
        let values = Vec::from_iter(values.iter().map(|it| ExprWithAlias { expr: column(it), alias: None }));
        let (value, name) = (
            Sql::Identifier(Ident::new(&unpivot.value_column_name)),
            Ident::new(&unpivot.variable_column_name),
        );
        Ok(origins::inherit(self.analyzer.unpivot(both.clone(), &value, &name, &values, true)?, ids))
    }

    pub(super) fn transpose(&self, transpose: &'p proto::Transpose) -> Result<Relation> {
        let (input, binder) = (self.input(&transpose.input)?, &self.analyzer.binder);
        let index = match transpose.index_columns.first() {
            Some(index) => self.translator(&input).resolve(index, "transpose")?,
            None => given(&input.values().into_iter().next(), "column")?.clone(),
        };
        let others = Vec::from_iter(input.values().into_iter().filter(|it| it.expr != index.expr));
        let names = Vec::from_iter(others.iter().map(|it| Typed::literal(it.name.as_str())));
        let texts = others.iter().filter(|it| it.data_type == STRING).count();
        if others.is_empty() || (texts > 0 && texts < others.len()) {
            bail!(
                "TRANSPOSE_NO_LEAST_COMMON_TYPE",
                "transpose needs columns of one type besides its index; cast some"
            );
        }
        let both = input.project(vec![index, binder.call("array", others)?])?;
        let text =
            format!("SELECT * FROM t WHERE c0 IS NOT NULL ORDER BY c0 LIMIT {}", MAX_TRANSPOSED_ROWS + 1);
        let rows = self.collect(&self.query(&text, &both, &[])?, "transpose")?;
        if rows.num_rows() > MAX_TRANSPOSED_ROWS {
            bail!("TRANSPOSE_EXCEED_ROW_LIMIT", "transpose takes up to {MAX_TRANSPOSED_ROWS} rows");
        }
        let mut lists = vec![binder.call("array", names)?.named("key")];
        for row in 0..rows.num_rows() {
            let cells = Typed::literal(ScalarValue::try_from_array(rows.column(1), row)?);
            lists.push(cells.named(format::shown(rows.column(0), row, binder.zone)));
        }
        crate::analysis::Generator::of_lists(lists).apply(Relation::one_row()?)
    }

    pub(super) fn crosstab(&self, crosstab: &'p proto::StatCrosstab) -> Result<Relation> {
        let (input, binder) = (self.input(&crosstab.input)?, &self.analyzer.binder);
        let label = |name: &str| {
            Ok::<_, crate::Error>(format!(
                "coalesce(CAST(c{} AS STRING), 'null')",
                self.place_of(&input, name)?
            ))
        };
        let labels = self.query(
            &format!("SELECT {}, {} FROM t", label(&crosstab.col1)?, label(&crosstab.col2)?),
            &input,
            &[],
        )?;
        let values = self.distinct_values(&labels, &labels.columns[1].value())?;
        let items =
            ["c0".into()].into_iter().chain((0..values.len()).map(|n| format!("count_if(c1 = :v{n})")));
        let mut names = vec![format!("{}_{}", crosstab.col1, crosstab.col2)];
        for value in &values {
            names.extend(binder.cast(value.clone(), &STRING, CastMode::Ansi)?.constant_text()?);
        }
        self.query(&format!("SELECT {} FROM t GROUP BY c0", listed(items)), &labels, &values)?.renamed(&names)
    }
}
