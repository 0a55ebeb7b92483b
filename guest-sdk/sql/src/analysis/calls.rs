//! Resolves calls of functions, with their lambdas and windows.

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{SortExpr, WindowFrame, WindowFrameBound, WindowFrameUnits};
use datafusion::sql::sqlparser::ast::{
    self, Expr as Sql, FunctionArg, FunctionArgExpr, FunctionArguments, Ident,
};

use super::scope::{Scope, is_aggregate, is_windowed};
use super::{aggregation, generators};
use crate::error::{Result, bail, error, refuse, suggestion};
use crate::expressions::aggregates::{self, AggregateCall, OrderKey};
use crate::expressions::lambdas::{self, Lambda, LambdaCall};
use crate::expressions::windows::{self, Window};
use crate::expressions::{CastMode, Typed, functions};
use crate::types::{self, same_name};

/// Their first argument is a bare word, such as `HOUR`.
const TAKE_A_UNIT: [&str; 7] =
    ["timestampadd", "timestampdiff", "dateadd", "date_add", "datediff", "date_diff", "timediff"];

pub fn function_name(function: &ast::Function) -> String {
    function
        .name
        .0
        .last()
        .and_then(|part| part.as_ident())
        .map_or_else(String::new, |name| name.value.to_lowercase())
}

/// `IGNORE NULLS` or `RESPECT NULLS`, after the brackets or within them.
fn null_treatment(function: &ast::Function) -> Option<ast::NullTreatment> {
    match &function.args {
        FunctionArguments::List(list)
            if let [ast::FunctionArgumentClause::IgnoreOrRespectNulls(it)] = list.clauses[..] =>
        {
            Some(it)
        }
        _ => function.null_treatment,
    }
}

impl Scope<'_> {
    /// A column, or a function that needs no brackets.
    pub fn identifier(&self, name: &Ident) -> Result<Typed> {
        let (parts, lower) = (std::slice::from_ref(name), name.value.to_lowercase());
        match &*lower {
            "current_date" | "current_timestamp" | "current_user" if self.start_of_name(parts)?.is_none() => {
                self.binder().call(&lower, [])
            }
            "grouping__id" => Ok(aggregation::grouping_id(Vec::new()).named("grouping__id")),
            _ => self.name(parts),
        }
    }

    pub fn arguments(&self, function: &ast::Function) -> Result<Vec<Typed>> {
        match &function.args {
            FunctionArguments::List(list) => self.argument_list(&function_name(function), &list.args),
            FunctionArguments::None => Ok(Vec::new()),
            FunctionArguments::Subquery(_) => {
                bail!("PARSE_SYNTAX_ERROR", "a subquery needs brackets of its own")
            }
        }
    }

    /// Resolves the arguments that are not lambdas.
    pub fn argument_list(&self, name: &str, args: &[FunctionArg]) -> Result<Vec<Typed>> {
        let mut values = Vec::new();
        for arg in args {
            match arg {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(Sql::Lambda(_))) => {}
                FunctionArg::Unnamed(FunctionArgExpr::Expr(Sql::Identifier(unit)))
                    if values.is_empty() && args.len() == 3 && TAKE_A_UNIT.contains(&name) =>
                {
                    values.push(Typed::literal(unit.value.as_str()).named(&unit.value))
                }
                FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => values.push(self.resolve(expr)?),
                FunctionArg::Unnamed(FunctionArgExpr::Wildcard) => values.extend(self.star(&[])?),
                FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(table)) => {
                    values.extend(self.star(&super::from::parts(table))?)
                }
                other => refuse!("the argument `{other}` of {name}; give arguments by position"),
            }
        }
        Ok(values)
    }

    pub fn function(&self, function: &ast::Function) -> Result<Typed> {
        let (name, binder) = (function_name(function), self.binder());
        let list = if let FunctionArguments::List(list) = &function.args { Some(list) } else { None };
        let (given, clauses) = list.map_or((&[][..], &[][..]), |list| (&list.args, &list.clauses));
        let is_distinct =
            list.is_some_and(|list| list.duplicate_treatment == Some(ast::DuplicateTreatment::Distinct));
        let has_other_clause =
            clauses.iter().any(|it| !matches!(it, ast::FunctionArgumentClause::IgnoreOrRespectNulls(_)));
        if has_other_clause || function.parameters != FunctionArguments::None {
            refuse!("{name} with a clause among its arguments");
        } else if function.name.0.len() > 1 {
            refuse!("the function {}; name it without a database", function.name);
        }
        let is_count_of_rows = name == "count"
            && !is_distinct
            && matches!(given, [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)]);
        let args =
            if is_count_of_rows { vec![Typed::literal(1i64).named("1")] } else { self.arguments(function)? };
        let lambdas = given.iter().filter_map(|arg| {
            if let FunctionArg::Unnamed(FunctionArgExpr::Expr(Sql::Lambda(it))) = arg {
                Some(it)
            } else {
                None
            }
        });
        let lambdas = Vec::from_iter(lambdas);
        let is_lambda = |arg| matches!(arg, &FunctionArg::Unnamed(FunctionArgExpr::Expr(Sql::Lambda(_))));
        if !given.iter().skip_while(|arg| !is_lambda(*arg)).all(is_lambda) {
            bail!("INVALID_LAMBDA_FUNCTION_CALL", "{name} has a value after a lambda; put the lambda last");
        }

        let is_plain = !is_distinct
            && function.over.is_none()
            && function.filter.is_none()
            && function.within_group.is_empty()
            && null_treatment(function).is_none();
        let found = match &*name {
            _ if !lambdas.is_empty() => {
                let resolve = |index: usize, types: &[DataType]| self.lambda(lambdas[index], types);
                let arities = lambdas.iter().map(|lambda| lambda.params.len()).collect();
                lambdas::call(LambdaCall { binder, name: &name, args, arities, resolve: &resolve })?
            }
            "grouping" | "grouping_id" => Some(aggregation::grouping(&name, args)?),
            _ if generators::NAMES.contains(&&*name) => {
                bail!(
                    "UNSUPPORTED_GENERATOR",
                    "{name} must be a whole item of a select list, or come after FROM or LATERAL VIEW"
                )
            }
            _ if is_plain
                && let Some(value) = self.analyzer.session.call_function(binder, &name, &args)? =>
            {
                Some(value)
            }
            _ if is_plain && let Some(value) = binder.try_call(&name, args.clone())? => Some(value),
            _ if !functions::all_names().any(|known| known == name) => None,
            _ => self.aggregate(function, &name, args, is_distinct)?,
        };
        found.ok_or_else(|| {
            let own = self.analyzer.session.function_names();
            let known = functions::all_names()
                .chain(generators::NAMES)
                .map(|name| -> &str { name })
                .chain(own.iter().map(String::as_str));
            match known.clone().any(|known| known == name) {
                true => error!(
                    "UNSUPPORTED_FEATURE",
                    "this use of {name} is not supported: check its lambdas, DISTINCT, FILTER and OVER"
                ),
                false => error!(
                    "UNRESOLVED_ROUTINE",
                    "there is no function `{name}`{}",
                    suggestion(&name, known).unwrap_or("; SHOW FUNCTIONS lists them".into())
                ),
            }
            .at(ast::Spanned::span(&function.name))
        })
    }

    fn aggregate(
        &self,
        function: &ast::Function,
        name: &str,
        args: Vec<Typed>,
        is_distinct: bool,
    ) -> Result<Option<Typed>> {
        let (binder, mut suffix) = (self.binder(), String::new());
        let filter = function.filter.as_ref().map(|filter| self.per_row(filter, "FILTER")).transpose()?;
        filter.iter().for_each(|filter| suffix += &format!(" FILTER (WHERE {})", filter.name));
        let own_frame = windows::own_frame(name, &args)?;
        let window =
            function.over.as_ref().map(|over| self.window(over, own_frame, &mut suffix)).transpose()?;
        let order_key = |key: &ast::OrderByExpr| {
            let value = self.resolve(&key.expr)?;
            let (sort, spelled) = self.sort_key(value.clone(), &key.options)?;
            Ok(OrderKey { value, options: SortOptions::new(!sort.asc, sort.nulls_first), spelled })
        };
        let within_group = function.within_group.iter().map(order_key).collect::<Result<Vec<_>>>()?;
        if args
            .iter()
            .chain(within_group.iter().map(|key| &key.value))
            .any(|arg| is_windowed(&arg.expr) || (window.is_none() && is_aggregate(&arg.expr)))
        {
            bail!(
                "NESTED_AGGREGATE_FUNCTION",
                "{name} cannot take an aggregate or a window function; compute that in a subquery"
            );
        }
        let ignores_nulls = null_treatment(function) == Some(ast::NullTreatment::IgnoreNulls);
        if ignores_nulls
            && !["first", "first_value", "last", "last_value", "any_value", "lag", "lead", "nth_value"]
                .contains(&name)
        {
            refuse!("{name} with IGNORE NULLS");
        }
        let filter = filter.map(|filter| binder.condition("FILTER", filter)).transpose()?;
        let call =
            AggregateCall { binder, name, args, is_distinct, filter, ignores_nulls, window, within_group };
        let value =
            windows::call(call.clone())?.map_or_else(|| aggregates::call(call), |value| Ok(Some(value)))?;
        Ok(value.map(|value| Typed { name: value.name + &suffix, ..value }))
    }

    fn lambda(&self, lambda: &ast::LambdaFunction, types: &[DataType]) -> Result<Lambda> {
        if lambda.params.len() > types.len() {
            bail!(
                "INVALID_LAMBDA_FUNCTION_CALL",
                "the lambda has {} parameters, and may have {}",
                lambda.params.len(),
                types.len()
            );
        }
        let names = lambda.params.iter().map(|parameter| &*parameter.name.value).chain(std::iter::repeat(""));
        let parameters =
            Vec::from_iter(names.zip(types).map(|(name, it)| lambdas::parameter(name, it.clone())));
        let mut inner = self.clone();
        inner.parameters.extend(parameters.iter().cloned());
        Ok(Lambda { body: inner.resolve(&lambda.body)?, parameters })
    }

    /// The key, and how its order is spelled in a column's name.
    pub fn sort_key(&self, value: Typed, options: &ast::OrderByOptions) -> Result<(SortExpr, String)> {
        if !types::is_orderable(&value.data_type) {
            return Err(value.mismatch("ORDER BY", "values that can be compared"));
        }
        let is_ascending = options.sort != Some(ast::OrderBySort::Desc);
        let nulls_first = options.nulls_first.unwrap_or(is_ascending);
        let spelled = format!(
            "{} {} NULLS {}",
            value.name,
            if is_ascending { "ASC" } else { "DESC" },
            if nulls_first { "FIRST" } else { "LAST" }
        );
        Ok((value.normalized().expr.sort(is_ascending, nulls_first), spelled))
    }

    fn window(&self, over: &ast::WindowType, own_frame: Option<String>, name: &mut String) -> Result<Window> {
        let mut over = over.clone();
        for _ in 0..=self.windows.len() {
            let wanted = match &over {
                ast::WindowType::NamedWindow(wanted) => wanted,
                ast::WindowType::WindowSpec(spec) if spec.window_name.is_none() => {
                    return self.window_of(spec, own_frame, name);
                }
                ast::WindowType::WindowSpec(_) => {
                    refuse!("a window that builds on a named one; write it out")
                }
            };
            over = match self
                .windows
                .iter()
                .find(|window| same_name(&window.0.value, &wanted.value))
                .map(|window| &window.1)
            {
                Some(ast::NamedWindowExpr::WindowSpec(spec)) => ast::WindowType::WindowSpec(spec.clone()),
                Some(ast::NamedWindowExpr::NamedWindow(next)) => ast::WindowType::NamedWindow(next.clone()),
                None => break,
            };
        }
        bail!("MISSING_WINDOW_SPECIFICATION", "no WINDOW clause defines {over}")
    }

    fn window_of(
        &self,
        spec: &ast::WindowSpec,
        own_frame: Option<String>,
        name: &mut String,
    ) -> Result<Window> {
        let (partition_by, keys) = (
            self.resolve_all(&spec.partition_by)?,
            self.resolve_all(spec.order_by.iter().map(|key| &key.expr))?,
        );
        let frame = spec.window_frame.as_ref().map(|frame| self.frame(frame, &keys)).transpose()?;
        let order_by =
            keys.into_iter().zip(&spec.order_by).map(|(key, given)| self.sort_key(key, &given.options));
        let (order_by, spelled): (Vec<_>, Vec<_>) = order_by.collect::<Result<Vec<_>>>()?.into_iter().unzip();
        let partition_by = partition_by
            .into_iter()
            .map(|key| Ok(self.binder().comparable("PARTITION BY", vec![key])?.remove(0).normalized()));
        let partition_by = partition_by.collect::<Result<Vec<_>>>()?;

        let mut clauses = Vec::from_iter(
            (!partition_by.is_empty())
                .then(|| format!("PARTITION BY {}", crate::expressions::names(&partition_by))),
        );
        clauses.extend((!spelled.is_empty()).then(|| format!("ORDER BY {}", spelled.join(", "))));
        let spell = |frame: &ast::WindowFrame| {
            let bound = |bound: &ast::WindowFrameBound| match bound {
                ast::WindowFrameBound::Preceding(Some(amount)) => {
                    Ok(format!("{} PRECEDING", self.resolve(amount)?.name))
                }
                ast::WindowFrameBound::Following(Some(amount)) => {
                    Ok(format!("{} FOLLOWING", self.resolve(amount)?.name))
                }
                other => Ok::<_, crate::Error>(other.to_string()),
            };
            let end = bound(frame.end_bound.as_ref().unwrap_or(&ast::WindowFrameBound::CurrentRow))?;
            Ok::<_, crate::Error>(format!("{} BETWEEN {} AND {end}", frame.units, bound(&frame.start_bound)?))
        };
        let given = spec.window_frame.as_ref().map(spell).transpose()?;
        if given.is_some() && own_frame.is_some() && given != own_frame {
            bail!(
                "WINDOW_FUNCTION_AND_FRAME_MISMATCH",
                "this function has a frame of its own; leave the frame out"
            );
        }
        clauses.push(match given.or(own_frame) {
            Some(frame) => frame,
            None if spelled.is_empty() => "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING".into(),
            None => "RANGE BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW".into(),
        });
        *name += &format!(" OVER ({})", clauses.join(" "));
        let partition_by =
            partition_by.into_iter().map(|key| key.expr).filter(|key| key.as_literal().is_none()).collect();
        Ok(Window { partition_by, order_by, frame })
    }

    fn frame(&self, frame: &ast::WindowFrame, keys: &[Typed]) -> Result<WindowFrame> {
        let units = match frame.units {
            ast::WindowFrameUnits::Rows => WindowFrameUnits::Rows,
            ast::WindowFrameUnits::Range if !keys.is_empty() => WindowFrameUnits::Range,
            _ => bail!("DATATYPE_MISMATCH", "a frame counts ROWS, or a RANGE of an ORDER BY"),
        };
        let amount = |amount: &Option<Box<Sql>>| {
            let Some(amount) = amount else { return Ok(ScalarValue::UInt64(None)) };
            let amount = self.resolve(amount)?;
            if units == WindowFrameUnits::Rows {
                let rows = amount.constant_integer()?.filter(|rows| (0..=i32::MAX.into()).contains(rows));
                return rows
                    .map(|rows| ScalarValue::from(rows as u64))
                    .ok_or_else(|| amount.mismatch("a frame", "a constant INT that is not negative"));
            }
            self.range_amount(amount, keys)
        };
        let bound = |bound: &ast::WindowFrameBound| {
            Ok::<_, crate::Error>(match bound {
                ast::WindowFrameBound::CurrentRow => WindowFrameBound::CurrentRow,
                ast::WindowFrameBound::Preceding(given) => WindowFrameBound::Preceding(amount(given)?),
                ast::WindowFrameBound::Following(given) => WindowFrameBound::Following(amount(given)?),
            })
        };
        let (start, end) = (
            bound(&frame.start_bound)?,
            frame.end_bound.as_ref().map_or(Ok(WindowFrameBound::CurrentRow), bound)?,
        );
        let is_backwards = match (&start, &end) {
            (WindowFrameBound::Following(from), WindowFrameBound::Following(to)) => {
                from.is_null() || (!to.is_null() && from > to)
            }
            (WindowFrameBound::Preceding(from), WindowFrameBound::Preceding(to)) => {
                to.is_null() || (!from.is_null() && from < to)
            }
            (WindowFrameBound::Following(from), _) => from.is_null(),
            (_, WindowFrameBound::Preceding(to)) => to.is_null(),
            _ => false,
        };
        if is_backwards {
            bail!("DATATYPE_MISMATCH", "the frame starts after it ends");
        }
        Ok(WindowFrame::new_bounds(units, start, end))
    }

    /// DataFusion parses a range's amounts from text, into the type that suits the key.
    fn range_amount(&self, amount: Typed, keys: &[Typed]) -> Result<ScalarValue> {
        let [key] = keys else {
            bail!("DATATYPE_MISMATCH", "a RANGE with an amount needs an ORDER BY of one key")
        };
        let is_utc = self.binder().zone.is_utc() || key.data_type != types::timestamp();
        let text = match (&key.data_type, amount.constant()?) {
            (DataType::Date32, _) if let Some(days) = amount.constant_integer()? => format!("{days} days"),
            (time, Some(ScalarValue::IntervalDayTime(Some(it)))) if types::is_datetime(time) && is_utc => {
                format!("{} days", it.days)
            }
            (time, Some(ScalarValue::IntervalYearMonth(Some(it)))) if types::is_datetime(time) && is_utc => {
                format!("{it} months")
            }
            (DataType::Timestamp(..), Some(ScalarValue::DurationMicrosecond(Some(it))))
                if is_utc || it < 86_400_000_000 =>
            {
                format!("{it} microseconds")
            }
            (number, Some(_)) if number.is_numeric() && amount.data_type.is_numeric() => {
                let as_key = self.binder().cast(amount.clone(), number, CastMode::Ansi)?;
                self.binder()
                    .cast(as_key, &types::STRING, CastMode::Ansi)?
                    .constant_text()?
                    .unwrap_or_default()
            }
            _ => refuse!(
                "a RANGE of {} over a key of {} in this time zone",
                amount.name,
                types::upper(&key.data_type)
            ),
        };
        if text.starts_with('-') {
            refuse!("a RANGE with a negative amount; swap PRECEDING and FOLLOWING");
        }
        Ok(ScalarValue::Utf8(Some(text)))
    }
}
