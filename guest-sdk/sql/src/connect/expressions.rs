//! Turns a client's expressions into sqlparser's. Constants become parameters, and subqueries common tables.

use std::rc::Rc;

use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, Expr as Sql, FunctionArg, FunctionArgExpr, Ident, SelectItem,
};

use super::data_types::from_proto;
use super::proto::expression::window::window_frame::frame_boundary::Boundary;
use super::proto::expression::window::window_frame::{FrameBoundary, FrameType};
use super::proto::expression::{self as of, ExprType};
use super::proto::subquery_expression::SubqueryType;
use super::proto::{Expression, SubqueryExpression};
use super::relations::{Planner, origins};
use super::{given, literals, variant_name};
use crate::analysis::{Analyzer, Attribute, by_id};
use crate::error::{Error, Result, bail, error, refuse};
use crate::expressions::Typed;
use crate::{syntax, types};

const OPERATORS: [(&str, BinaryOperator); 15] = [
    ("+", BinaryOperator::Plus),
    ("-", BinaryOperator::Minus),
    ("*", BinaryOperator::Multiply),
    ("/", BinaryOperator::Divide),
    ("%", BinaryOperator::Modulo),
    ("==", BinaryOperator::Eq),
    ("=", BinaryOperator::Eq),
    ("!=", BinaryOperator::NotEq),
    ("<=>", BinaryOperator::Spaceship),
    ("<", BinaryOperator::Lt),
    ("<=", BinaryOperator::LtEq),
    (">", BinaryOperator::Gt),
    (">=", BinaryOperator::GtEq),
    ("and", BinaryOperator::And),
    ("or", BinaryOperator::Or),
];

/// Translates expressions on some columns. They must then be resolved by its `analyzer`.
pub struct Translator<'t, 'p> {
    planner: &'t Planner<'p>,
    columns: &'t [Attribute],
    pub analyzer: Analyzer<'p>,
}

pub fn column(column: &Attribute) -> Sql {
    Sql::CompoundIdentifier(by_id(column))
}

pub fn aliased(expr: Sql, name: &str) -> SelectItem {
    SelectItem::ExprWithAlias { expr, alias: Ident::new(name) }
}

pub fn python_code(what: &str) -> Error {
    Error::unsupported(&format!(
        "{what}; no Python runs on the cluster, so use pyspark.sql.functions, or toPandas() first"
    ))
}

pub fn call(name: &str, args: impl IntoIterator<Item = Sql>, is_distinct: bool) -> ast::Function {
    let argument = |arg| match arg {
        Sql::Wildcard(_) => FunctionArgExpr::Wildcard,
        Sql::QualifiedWildcard(table, _) => FunctionArgExpr::QualifiedWildcard(table),
        other => FunctionArgExpr::Expr(other),
    };
    ast::Function {
        name: vec![Ident::new(name)].into(),
        uses_odbc_syntax: false,
        parameters: ast::FunctionArguments::None,
        args: ast::FunctionArguments::List(ast::FunctionArgumentList {
            duplicate_treatment: is_distinct.then_some(ast::DuplicateTreatment::Distinct),
            args: args.into_iter().map(argument).map(FunctionArg::Unnamed).collect(),
            clauses: Vec::new(),
        }),
        within_group: Vec::new(),
        filter: None,
        null_treatment: None,
        over: None,
    }
}

impl<'t, 'p> Translator<'t, 'p> {
    pub fn new(planner: &'t Planner<'p>, columns: &'t [Attribute]) -> Self {
        Self { planner, columns, analyzer: planner.analyzer.clone() }
    }

    pub fn constant(&mut self, value: Typed) -> Sql {
        let name = format!("#{}", self.analyzer.arguments.len());
        Rc::make_mut(&mut self.analyzer.arguments).insert(name.clone(), value);
        Sql::Value(ast::Value::Placeholder(name).into())
    }

    pub fn resolve(&mut self, expression: &Expression, clause: &str) -> Result<Typed> {
        let expr = self.one(expression)?;
        self.analyzer.resolve(&expr, self.columns, clause)
    }

    /// The items of a select list.
    pub fn items(&mut self, expressions: &[Expression]) -> Result<Vec<SelectItem>> {
        let mut items = Vec::new();
        for expression in expressions {
            match given(&expression.expr_type, "expression")? {
                ExprType::Alias(alias) => items.push(self.alias(alias)?),
                ExprType::ExpressionString(text) => {
                    items.push(syntax::parse(&text.expression, |parser| Ok(parser.parse_select_item()?))?)
                }
                _ => items.extend(self.several(expression)?.into_iter().map(|expr| match expr {
                    Sql::Wildcard(_) => SelectItem::Wildcard(Default::default()),
                    Sql::QualifiedWildcard(table, _) => SelectItem::QualifiedWildcard(
                        ast::SelectItemQualifiedWildcardKind::ObjectName(table),
                        Default::default(),
                    ),
                    other => SelectItem::UnnamedExpr(other),
                })),
            }
        }
        Ok(items)
    }

    pub fn alias(&mut self, alias: &of::Alias) -> Result<SelectItem> {
        Ok(match (self.bare(given(&alias.expr, "expression")?)?, &alias.name[..]) {
            (expr, [name]) => aliased(expr, name),
            (expr, names) => {
                SelectItem::ExprWithAliases { expr, aliases: names.iter().map(Ident::new).collect() }
            }
        })
    }

    /// Without its aliases.
    pub fn bare(&mut self, expression: &Expression) -> Result<Sql> {
        let mut expr = self.one(expression)?;
        while let Sql::Named { expr: inner, .. } = expr {
            expr = *inner;
        }
        Ok(expr)
    }

    pub fn all(&mut self, expressions: &[Expression]) -> Result<Vec<Sql>> {
        Ok(expressions
            .iter()
            .map(|expression| self.several(expression))
            .collect::<Result<Vec<_>>>()?
            .concat())
    }

    /// An expression, or the columns that a DataFrame's star or a pattern stands for.
    fn several(&mut self, expression: &Expression) -> Result<Vec<Sql>> {
        let visible = self.columns.iter().filter(|it| !it.is_hidden);
        Ok(match given(&expression.expr_type, "expression")? {
            ExprType::UnresolvedStar(of::UnresolvedStar { plan_id: Some(plan_id), .. }) => {
                origins::all_of(self.columns, *plan_id)?.into_iter().map(column).collect()
            }
            ExprType::UnresolvedRegex(pattern) if let Some(quoted) = pattern.col_name.strip_prefix('`') => {
                // `(a|b)?+.+` is the usual way to leave columns out. Its start takes what it can, and gives nothing back.
                let quoted = quoted.trim_end_matches('`');
                let (taken, rest) = quoted
                    .split_once(")?+")
                    .map_or((String::new(), quoted), |(start, rest)| (format!("{start})"), rest));
                let is_match = |name: &str| {
                    let (binder, text) = (&self.analyzer.binder, |text: &str| Typed::literal(text));
                    let name = binder
                        .call("regexp_replace", [text(name), text(&format!("(?i)^{taken}")), text("")])?;
                    binder.call("rlike", [name, text(&format!("(?i)^(?:{rest})$"))])?.constant()
                };
                let chosen =
                    visible.map(|it| Ok((is_match(&it.name)? == Some(true.into())).then(|| column(it))));
                chosen.filter_map(Result::transpose).collect::<Result<_>>()?
            }
            _ => vec![self.one(expression)?],
        })
    }

    fn inner(&mut self, expression: &Option<Box<Expression>>) -> Result<Box<Sql>> {
        self.one(given(expression, "expression")?).map(Box::new)
    }

    pub fn one(&mut self, expression: &Expression) -> Result<Sql> {
        Ok(match given(&expression.expr_type, "expression")? {
            ExprType::Literal(literal) => self.constant(literals::value(&self.analyzer.binder, literal)?),
            ExprType::UnresolvedAttribute(it) => self.name(&it.unparsed_identifier, it.plan_id)?,
            ExprType::UnresolvedRegex(it) => self.name(&it.col_name, it.plan_id)?,
            ExprType::UnresolvedFunction(it) => {
                self.function(&it.function_name, &it.arguments, it.is_distinct)?
            }
            ExprType::CallFunction(it) => self.function(&it.function_name, &it.arguments, false)?,
            ExprType::ExpressionString(it) => match syntax::parse(&it.expression, |parser| {
                Ok(parser.parse_select_item()?)
            })? {
                SelectItem::UnnamedExpr(expr) => expr,
                SelectItem::ExprWithAlias { expr, alias } => Sql::Named { expr: Box::new(expr), name: alias },
                SelectItem::Wildcard(options) if options == Default::default() => {
                    Sql::Wildcard(AttachedToken::empty())
                }
                other => bail!("PARSE_SYNTAX_ERROR", "`{other}` can only be selected"),
            },
            ExprType::UnresolvedStar(it) => match it.unparsed_target().strip_suffix(".*") {
                Some(table) => {
                    Sql::QualifiedWildcard(syntax::column_name(table)?.into(), AttachedToken::empty())
                }
                None => Sql::Wildcard(AttachedToken::empty()),
            },
            ExprType::Alias(it) => {
                Sql::Named { expr: self.inner(&it.expr)?, name: Ident::new(it.name.join(", ")) }
            }
            ExprType::Cast(it) => self.cast(it)?,
            ExprType::LambdaFunction(it) => {
                let parameter = |it: &of::UnresolvedNamedLambdaVariable| ast::LambdaFunctionParameter {
                    name: Ident::new(it.name_parts.join(".")),
                    data_type: None,
                };
                let params = ast::OneOrManyWithParens::Many(it.arguments.iter().map(parameter).collect());
                Sql::Lambda(ast::LambdaFunction {
                    params,
                    body: self.inner(&it.function)?,
                    syntax: ast::LambdaSyntax::Arrow,
                })
            }
            ExprType::UnresolvedNamedLambdaVariable(it) => {
                Sql::Nested(Box::new(Sql::Identifier(Ident::new(it.name_parts.join(".")))))
            }
            ExprType::Window(it) => self.window(it)?,
            ExprType::UnresolvedExtractValue(it) => {
                let step =
                    ast::AccessExpr::Subscript(ast::Subscript::Index { index: *self.inner(&it.extraction)? });
                Sql::CompoundFieldAccess { root: self.inner(&it.child)?, access_chain: vec![step] }
            }
            ExprType::UpdateFields(it) => {
                let value = it.value_expression.as_ref().map(|value| self.bare(value)).transpose()?;
                let args = [
                    *self.inner(&it.struct_expression)?,
                    self.constant(Typed::literal(it.field_name.as_str())),
                ];
                Sql::Function(call("update_fields", args.into_iter().chain(value), false))
            }
            ExprType::SubqueryExpression(it) => self.subquery(it)?,
            ExprType::SortOrder(_) => {
                bail!("UNSUPPORTED_EXPR_FOR_OPERATOR", "asc and desc are only for orderBy and sort")
            }
            ExprType::CommonInlineUserDefinedFunction(it) => {
                return Err(python_code(&format!("the UDF `{}`", it.function_name)));
            }
            other => refuse!("the expression {}", variant_name(other)),
        })
    }

    fn name(&self, spelled: &str, plan_id: Option<i64>) -> Result<Sql> {
        let parts = syntax::column_name(spelled)?;
        let scopes = [self.columns].into_iter().chain(self.analyzer.outer.iter().rev().map(|outer| &**outer));
        Ok(Sql::CompoundIdentifier(match origins::find_column(scopes, &parts, plan_id)? {
            Some((found, used)) => [&by_id(found)[..1], &parts[used - 1..]].concat(),
            None => parts,
        }))
    }

    fn cast(&mut self, cast: &of::Cast) -> Result<Sql> {
        let to = match given(&cast.cast_to_type, "type")? {
            of::cast::CastToType::Type(to) => from_proto(to)?,
            of::cast::CastToType::TypeStr(to) => syntax::parse_type(to)?,
        };
        let kind = match cast.eval_mode() {
            of::cast::EvalMode::Try => ast::CastKind::TryCast,
            of::cast::EvalMode::Legacy => refuse!("a cast in the legacy mode; use try_cast"),
            _ => ast::CastKind::Cast,
        };
        let data_type = ast::DataType::Custom(vec![Ident::new(types::ddl(&to))].into(), Vec::new());
        Ok(Sql::Cast { kind, expr: self.inner(&cast.expr)?, data_type, format: None })
    }

    /// Clients send operators as calls too.
    fn function(&mut self, name: &str, arguments: &[Expression], is_distinct: bool) -> Result<Sql> {
        let (name, mut args) = (name.to_lowercase(), self.all(arguments)?);
        let count = args.len();
        let mut first = || Box::new(args.remove(0));
        Ok(match (&*name, count) {
            (_, 2) if let Some((_, op)) = OPERATORS.iter().find(|(known, _)| *known == name) => {
                Sql::BinaryOp { left: first(), op: op.clone(), right: first() }
            }
            ("not" | "!", 1) => Sql::UnaryOp { op: ast::UnaryOperator::Not, expr: first() },
            ("in", 1..) => Sql::InList { expr: first(), list: args, negated: false },
            ("struct", _) => Sql::Struct { values: args, fields: Vec::new() },
            ("when", 2..) => {
                let conditions =
                    (0..count / 2).map(|_| ast::CaseWhen { condition: *first(), result: *first() }).collect();
                let (case_token, end_token) = (AttachedToken::empty(), AttachedToken::empty());
                Sql::Case {
                    case_token,
                    end_token,
                    operand: None,
                    conditions,
                    else_result: args.pop().map(Box::new),
                }
            }
            ("distributed_sequence_id", 0) => {
                syntax::parse("row_number() OVER (ORDER BY 1) - 1L", |parser| Ok(parser.parse_expr()?))?
            }

            ("like" | "ilike", 3) => {
                let (negated, any, expr, pattern, escape_char) =
                    (false, false, first(), first(), Some(first()));
                if name == "like" {
                    Sql::Like { negated, any, expr, pattern, escape_char }
                } else {
                    Sql::ILike { negated, any, expr, pattern, escape_char }
                }
            }
            ("nth_value", 3) => {
                let ignores_nulls =
                    self.analyzer.resolve(&args.remove(2), &[], &name)?.constant()? == Some(true.into());
                let null_treatment = ignores_nulls.then_some(ast::NullTreatment::IgnoreNulls);
                Sql::Function(ast::Function { null_treatment, ..call(&name, args, false) })
            }
            _ => Sql::Function(call(&name, args, is_distinct)),
        })
    }

    pub fn sort_key(&mut self, order: &of::SortOrder) -> Result<ast::OrderByExpr> {
        let is_descending = order.direction() == of::sort_order::SortDirection::Descending;
        let nulls_first = match order.null_ordering() {
            of::sort_order::NullOrdering::SortNullsUnspecified => None,
            given => Some(given == of::sort_order::NullOrdering::SortNullsFirst),
        };
        let options =
            ast::OrderByOptions { sort: is_descending.then_some(ast::OrderBySort::Desc), nulls_first };
        // In brackets, so that a number is not taken for a place in the select list.
        Ok(ast::OrderByExpr { expr: Sql::Nested(self.inner(&order.child)?), options, with_fill: None })
    }

    fn window(&mut self, window: &of::Window) -> Result<Sql> {
        let Sql::Function(function) = self.bare(given(&window.window_function, "function")?)? else {
            bail!("UNSUPPORTED_EXPR_FOR_WINDOW", "over() must follow an aggregate or a window function")
        };
        let order_by = window.order_spec.iter().map(|key| self.sort_key(key)).collect::<Result<Vec<_>>>()?;
        let mut window_frame = None;
        if let Some(frame) =
            window.frame_spec.as_ref().filter(|frame| frame.frame_type() != FrameType::Undefined)
        {
            use ast::WindowFrameBound::{Following, Preceding};
            let (start, end) =
                (self.bound(&frame.lower, Preceding(None))?, self.bound(&frame.upper, Following(None))?);
            let is_rows = frame.frame_type() == FrameType::Row
                || (&start, &end) == (&Preceding(None), &Following(None));
            let units = if is_rows { ast::WindowFrameUnits::Rows } else { ast::WindowFrameUnits::Range };
            window_frame = Some(ast::WindowFrame { units, start_bound: start, end_bound: Some(end) });
        }
        let spec = ast::WindowSpec {
            window_name: None,
            partition_by: self.all(&window.partition_spec)?,
            order_by,
            window_frame,
        };
        Ok(Sql::Function(ast::Function { over: Some(ast::WindowType::WindowSpec(spec)), ..function }))
    }

    fn bound(
        &mut self,
        bound: &Option<Box<FrameBoundary>>,
        unbounded: ast::WindowFrameBound,
    ) -> Result<ast::WindowFrameBound> {
        let amount = match given(&given(bound, "bound")?.boundary, "bound")? {
            Boundary::CurrentRow(_) => return Ok(ast::WindowFrameBound::CurrentRow),
            Boundary::Unbounded(_) => return Ok(unbounded),
            Boundary::Value(amount) => self.resolve(amount, "a frame")?,
        };
        let rows =
            amount.constant_integer()?.ok_or_else(|| amount.mismatch("a frame", "a constant integer"))?;
        let size =
            rows.checked_abs().ok_or_else(|| error!("ARITHMETIC_OVERFLOW", "the frame is too wide"))?;
        let size = Some(Box::new(self.constant(Typed::literal(size).named(size.to_string()))));
        Ok(if rows < 0 {
            ast::WindowFrameBound::Preceding(size)
        } else {
            ast::WindowFrameBound::Following(size)
        })
    }

    fn subquery(&mut self, subquery: &SubqueryExpression) -> Result<Sql> {
        let (name, inner) = (format!("#{}", subquery.plan_id), self.planner.within(self.columns));
        self.analyzer.define(&name, inner.plan(self.planner.reference(subquery.plan_id)?)?);
        let query = syntax::parse_query(&format!("TABLE `{name}`"))?;
        Ok(match subquery.subquery_type() {
            SubqueryType::Scalar => Sql::Subquery(query),
            SubqueryType::Exists => Sql::Exists { subquery: query, negated: false },
            SubqueryType::In => {
                let expr = match <[Sql; 1]>::try_from(self.all(&subquery.in_subquery_values)?) {
                    Ok([Sql::Struct { values, .. }]) | Err(values) => Sql::Tuple(values),
                    Ok([one]) => one,
                };
                Sql::InSubquery { expr: Box::new(expr), subquery: query, negated: false }
            }
            _ => return Err(python_code("a DataFrame as the argument of a table function")),
        })
    }
}
