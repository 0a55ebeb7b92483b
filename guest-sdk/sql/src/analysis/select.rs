//! One `SELECT`: its list, and its clauses in the order in which they apply.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, SortExpr};
use datafusion::sql::sqlparser::ast::{self, Expr as Sql, Ident, OrderByKind, SelectItem};

use super::aggregation::{Grouping, apply_windows, by_position};
use super::expression::column_name;
use super::generators::Generator;
use super::scope::{Scope, is_aggregate, is_qualified_by, is_windowed};
use super::subqueries::{is_correlated, settle_condition};
use super::{Analyzer, Attribute, Relation, from};
use crate::error::{Result, bail, error, refuse};
use crate::expressions::Typed;
use crate::syntax;
use crate::types::{self, same_name};

impl Analyzer<'_> {
    pub(super) fn select(&self, select: &ast::Select, order_by: Option<&ast::OrderBy>) -> Result<Relation> {
        if select.top.is_some()
            || select.into.is_some()
            || matches!(select.distinct, Some(ast::Distinct::On(_)))
        {
            bail!(
                "PARSE_SYNTAX_ERROR",
                "Spark SQL has no SELECT TOP, SELECT INTO or DISTINCT ON; use LIMIT, CREATE TABLE ... AS or row_number()"
            );
        }
        let mut input = self.from(&select.from)?;
        for view in &select.lateral_views {
            input = self.lateral_view(input, view)?;
        }
        if select.flavor == ast::SelectFlavor::FromFirstNoSelect {
            let all = input.values();
            let input = input.project(all)?;
            return order_by.into_iter().try_fold(input, |input, order_by| self.sort(input, order_by));
        }
        self.select_from(input, select, order_by)
    }

    pub fn filter(&self, input: Relation, condition: &Sql) -> Result<Relation> {
        let condition = self.binder.condition("WHERE", self.resolve(condition, &input.columns, "WHERE")?)?;
        let condition = settle_condition(condition)?;
        input.then(|plan| plan.filter(condition))
    }

    /// Applies all of a `SELECT` but its `FROM` to a relation.
    fn select_from(
        &self,
        mut input: Relation,
        select: &ast::Select,
        order_by: Option<&ast::OrderBy>,
    ) -> Result<Relation> {
        if let Some(condition) = &select.selection {
            input = self.filter(input, condition)?;
        }
        if let ast::GroupByExpr::Expressions(keys, _) = &select.group_by
            && keys.iter().any(is_time_window)
        {
            refuse!("GROUP BY window(...); group by date_trunc, or by unix_seconds(time) DIV seconds");
        }
        let base = Scope { windows: &select.named_window, ..Scope::new(self, &input.columns) };
        let (mut items, mut generators) = base.select_list(&select.projection)?;
        let with_items = Scope { aliases: &items, ..base.clone() };
        let grouping = Grouping::resolve(&with_items, &select.group_by)?;
        let mut having =
            select.having.as_ref().map(|having| with_items.having(having, grouping.as_ref())).transpose()?;
        let mut qualify = select
            .qualify
            .as_ref()
            .map(|it| self.binder.condition("QUALIFY", with_items.resolve(it)?))
            .transpose()?;
        let mut keys = with_items.order_of(select, order_by)?;

        // The generators' columns do not exist until the aggregates and the windows have been computed.
        let generated = Vec::from_iter(generators.iter().flat_map(|it| &it.columns).map(Attribute::expr));
        let is_early = |expr: &&mut Expr| {
            generated.is_empty() || !expr.exists(|part| Ok(generated.contains(part))).unwrap_or(false)
        };
        let lists = generators.iter_mut().flat_map(|it| &mut it.lists).map(|list| &mut list.expr);
        let listed =
            items.iter_mut().map(|item| &mut item.expr).chain(keys.iter_mut().map(|key| &mut key.expr));
        let mut exprs =
            Vec::from_iter(listed.filter(is_early).chain(lists).chain(&mut qualify).chain(&mut having));
        let mut plan = match grouping.or_else(|| {
            (select.having.is_some() || exprs.iter().any(|it| is_aggregate(it))).then(Grouping::default)
        }) {
            Some(grouping) => grouping.apply(input, &mut exprs)?,
            None => input.plan,
        };
        if select.having.is_some() {
            plan = LogicalPlanBuilder::from(plan)
                .filter(exprs.pop().expect("HAVING is last").clone())?
                .build()?;
        }
        let mut rows = Relation { plan: apply_windows(plan, &mut exprs)?, columns: Vec::new() };
        if let Some(condition) = qualify {
            rows = rows.then(|plan| plan.filter(condition))?;
        }
        for generator in generators {
            rows = generator.apply(rows)?;
        }
        project_and_sort(rows, items, keys, matches!(select.distinct, Some(ast::Distinct::Distinct)))
    }

    /// Applies a select list and a `GROUP BY` to a relation.
    pub fn select_items(
        &self,
        input: Relation,
        projection: Vec<SelectItem>,
        keys: Vec<Sql>,
    ) -> Result<Relation> {
        let ast::SetExpr::Select(bare) = *syntax::parse_query("SELECT 1")?.body else { unreachable!() };
        let group_by = ast::GroupByExpr::Expressions(keys, Vec::new());
        self.select_from(input, &ast::Select { projection, group_by, ..*bare }, None)
    }

    /// Sorts a relation by its own columns.
    pub fn sort(&self, input: Relation, order_by: &ast::OrderBy) -> Result<Relation> {
        let items = input.values();
        let keys = Scope { aliases: &items, ..Scope::new(self, &input.columns) }.order_by(order_by)?;
        input.then(|plan| plan.sort(keys))
    }
}

/// The select list is resolved first, and would fail on the column that such a key makes.
fn is_time_window(key: &Sql) -> bool {
    matches!(key, Sql::Function(call) if ["window", "session_window"].contains(&&*call.name.to_string().to_lowercase()))
}

/// A key that is not selected is computed beside the items, and dropped after the sort.
fn project_and_sort(
    rows: Relation,
    items: Vec<Typed>,
    mut keys: Vec<SortExpr>,
    is_distinct: bool,
) -> Result<Relation> {
    let (count, mut values) = (items.len(), items);
    if !is_distinct {
        let unselected =
            Vec::from_iter(keys.iter().filter(|key| values.iter().all(|item| item.expr != key.expr)));
        let key_value = |key: &SortExpr| {
            Typed::new(key.expr.clone(), datafusion::arrow::datatypes::DataType::Null).named("key")
        };
        if unselected.iter().any(|key| is_correlated(&key.expr)) {
            bail!(
                "UNSUPPORTED_SUBQUERY_EXPRESSION_CATEGORY",
                "ORDER BY cannot have a correlated subquery; select it, and order by its alias"
            );
        }
        values.extend(unselected.into_iter().map(key_value));
    }
    let mut projected = rows.project(values.clone())?;
    if is_distinct {
        projected = distinct(projected)?;
    }
    if keys.is_empty() {
        return Ok(projected);
    }
    let on_projection = |expr: Expr| match (values.iter().position(|value| value.expr == expr), &expr) {
        (Some(index), _) => {
            Ok(Transformed::new(projected.columns[index].expr(), true, TreeNodeRecursion::Jump))
        }
        (_, Expr::Column(_)) => {
            Err(error!("UNRESOLVED_COLUMN", "after SELECT DISTINCT, ORDER BY can use only what is selected")
                .into())
        }
        _ => Ok(Transformed::no(expr)),
    };
    for key in &mut keys {
        key.expr = std::mem::take(&mut key.expr).transform_down(on_projection)?.data;
    }
    let sorted = projected.then(|plan| plan.sort(keys))?;
    let selected = Vec::from_iter(sorted.values().into_iter().take(count));
    if values.len() > count { sorted.project(selected) } else { Ok(sorted) }
}

pub fn distinct(relation: Relation) -> Result<Relation> {
    match relation.columns.iter().find(|column| !types::is_orderable(&column.data_type)) {
        Some(column) => refuse!("DISTINCT or a set operation on the map in `{}`", column.name),
        None => relation.then(LogicalPlanBuilder::distinct),
    }
}

impl Scope<'_> {
    fn select_list(&self, list: &[SelectItem]) -> Result<(Vec<Typed>, Vec<Generator>)> {
        // Later items may use the aliases of earlier ones.
        let (mut items, mut aliases, mut generators) = (Vec::new(), Vec::<Typed>::new(), Vec::new());
        for item in list {
            let scope = Scope { aliases: &aliases, ..self.clone() };
            let (expr, names) = match item {
                SelectItem::UnnamedExpr(expr) => (expr, &[][..]),
                SelectItem::ExprWithAlias { expr, alias } => (expr, std::slice::from_ref(alias)),
                SelectItem::ExprWithAliases { expr, aliases } => (expr, &aliases[..]),
                SelectItem::Wildcard(options) => {
                    items.extend(self.star_except(&[], options)?);
                    continue;
                }
                SelectItem::QualifiedWildcard(
                    ast::SelectItemQualifiedWildcardKind::ObjectName(table),
                    options,
                ) => {
                    items.extend(self.star_except(&from::parts(table), options)?);
                    continue;
                }
                other => refuse!("the item `{other}`"),
            };
            if let Some(found) = Generator::of(&scope, expr)? {
                let generator = found.named(names)?;
                items.extend(generator.columns.iter().map(Attribute::value));
                aliases.extend(generator.columns.iter().take(names.len()).map(Attribute::value));
                generators.push(generator);
                continue;
            }
            let value = scope.resolve(expr)?;
            let cast_column = || if let Sql::Cast { expr, .. } = expr { column_name(expr) } else { None };
            let name = match names {
                [] => column_name(expr).or_else(cast_column).unwrap_or_else(|| value.name.clone()),
                [alias] => alias.value.clone(),
                _ => bail!(
                    "MULTI_ALIAS_WITHOUT_GENERATOR",
                    "only a generator, such as explode, takes several aliases"
                ),
            };
            items.push(value.named(name));
            aliases.extend(items.last().filter(|_| !names.is_empty()).cloned());
        }
        Ok((items, generators))
    }

    /// `*`, `table.*` or `struct.*`
    pub fn star(&self, qualifier: &[Ident]) -> Result<Vec<Typed>> {
        let is_meant = |column: &&Attribute| {
            is_qualified_by(column, qualifier) && !(column.is_hidden && qualifier.is_empty())
        };
        let columns = Vec::from_iter(self.columns.iter().filter(is_meant).map(Attribute::value));
        if !columns.is_empty() || qualifier.is_empty() {
            return Ok(columns);
        }
        let value = self.name(qualifier)?;
        let datafusion::arrow::datatypes::DataType::Struct(fields) = &value.data_type else {
            return Err(value.mismatch("`.*`", "a table or a struct"));
        };
        fields
            .iter()
            .map(|field| Ok(self.binder().field(value.clone(), field.name())?.named(field.name())))
            .collect()
    }

    fn star_except(
        &self,
        qualifier: &[Ident],
        options: &ast::WildcardAdditionalOptions,
    ) -> Result<Vec<Typed>> {
        let mut values = self.star(qualifier)?;
        if values.is_empty() && self.columns.is_empty() {
            bail!("INVALID_USAGE_OF_STAR_OR_REGEX", "there are no columns for `*`");
        }
        for name in options
            .opt_except
            .iter()
            .flat_map(|it| [&it.first_element].into_iter().chain(&it.additional_elements))
        {
            self.name(std::slice::from_ref(name))?;
            values.retain(|value| !same_name(&value.name, &name.value));
        }
        Ok(values)
    }

    /// A name means a key or a column within an aggregate, and otherwise an item of the select list before any other column.
    fn having(&self, condition: &Sql, grouping: Option<&Grouping>) -> Result<Expr> {
        let by_columns = self.resolve(condition);
        let keys = grouping.map_or(&[][..], |grouping| &grouping.keys);
        let resolved = if by_columns.as_ref().is_ok_and(|value| is_grouped(&value.expr, keys)) {
            by_columns
        } else {
            self.with_aliases_first(condition)
        }?;
        if is_windowed(&resolved.expr) {
            bail!("UNSUPPORTED_EXPR_FOR_OPERATOR", "HAVING cannot have a window function; use QUALIFY");
        }
        settle_condition(self.binder().condition("HAVING", resolved)?)
    }

    /// In `SELECT sum(x) AS x ... ORDER BY sum(x)` the alias cannot be meant.
    fn with_aliases_first(&self, expr: &Sql) -> Result<Typed> {
        match by_position(&Scope { prefers_aliases: true, ..self.clone() }, expr, "ORDER BY") {
            Err(error) if error.class() == "NESTED_AGGREGATE_FUNCTION" => self.resolve(expr),
            resolved => resolved,
        }
    }

    /// Sorting all rows also sorts those of each task, as `SORT BY` and `CLUSTER BY` ask. Where the rows are does not
    /// show in a result, so the keys of `DISTRIBUTE BY` are only checked.
    fn order_of(&self, select: &ast::Select, order_by: Option<&ast::OrderBy>) -> Result<Vec<SortExpr>> {
        let is_placed = !(select.sort_by.is_empty() && select.distribute_by.is_empty());
        if [order_by.is_some(), is_placed, !select.cluster_by.is_empty()].iter().filter(|it| **it).count() > 1
        {
            bail!(
                "PARSE_SYNTAX_ERROR",
                "a query may have one of ORDER BY, CLUSTER BY, and DISTRIBUTE BY with SORT BY"
            );
        }
        select.distribute_by.iter().try_for_each(|key| self.with_aliases_first(key).map(drop))?;
        let ascending = ast::OrderByOptions::default();
        let keys = select
            .sort_by
            .iter()
            .map(|key| (&key.expr, &key.options))
            .chain(select.cluster_by.iter().map(|key| (key, &ascending)));
        match order_by {
            Some(order_by) => self.order_by(order_by),
            None => keys
                .map(|(key, options)| Ok(self.sort_key(self.with_aliases_first(key)?, options)?.0))
                .collect(),
        }
    }

    fn order_by(&self, order_by: &ast::OrderBy) -> Result<Vec<SortExpr>> {
        match &order_by.kind {
            OrderByKind::All(options) => {
                self.aliases.iter().map(|item| Ok(self.sort_key(item.clone(), options)?.0)).collect()
            }
            OrderByKind::Expressions(keys) => keys
                .iter()
                .map(|key| Ok(self.sort_key(self.with_aliases_first(&key.expr)?, &key.options)?.0))
                .collect(),
        }
    }
}

/// Whether an expression uses columns only within keys and aggregates.
fn is_grouped(expr: &Expr, keys: &[Typed]) -> bool {
    let mut has_other_column = false;
    let _ = expr.apply(|part| {
        let is_covered =
            matches!(part, Expr::AggregateFunction(_)) || keys.iter().any(|key| key.expr == *part);
        has_other_column |= !is_covered && matches!(part, Expr::Column(_));
        Ok(if is_covered { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue })
    });
    !has_other_column
}
