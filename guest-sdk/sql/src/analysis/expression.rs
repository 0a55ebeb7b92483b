//! Resolves operators, predicates and subqueries.

use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{self as logical, Expr, Operator};
use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, BinaryOperator, Expr as Sql, Spanned, Subscript, UnaryOperator, Value,
};

use super::literals;
use super::scope::Scope;
use crate::error::{Result, bail, error, excerpt, refuse};
use crate::expressions::{Arithmetic, Binder, CastMode, Typed, connect, names};
use crate::{syntax, types};

/// DataFusion recurses through expressions. Chains of `AND`, `OR` and `||` count as one level.
const MAX_DEPTH: usize = 256;
/// Some functions use an argument twice, so nesting them doubles the size each time.
const MAX_NODES: usize = 200_000;

impl Scope<'_> {
    pub fn binder(&self) -> &Binder {
        &self.analyzer.binder
    }

    pub fn resolve(&self, expr: &Sql) -> Result<Typed> {
        self.depth.set(self.depth.get() + 1);
        let resolved = match self.depth.get() > MAX_DEPTH {
            true => Err(too_complex()),
            false if self.depth.get() == 1 => literals::check_interval_fields(expr)
                .and_then(|()| self.resolve_unchecked(expr))
                .and_then(bounded),
            false => self.resolve_unchecked(expr).and_then(bounded),
        };
        self.depth.set(self.depth.get() - 1);
        // Finding a span walks the whole expression, which may be deep.
        resolved.map_err(|error| {
            if error.place().is_some() || error.class() == "STATEMENT_TOO_COMPLEX" {
                error
            } else {
                error.at(expr.span())
            }
        })
    }

    pub fn resolve_all<'e>(&self, exprs: impl IntoIterator<Item = &'e Sql>) -> Result<Vec<Typed>> {
        exprs.into_iter().map(|expr| self.resolve(expr)).collect()
    }

    fn resolve_unchecked(&self, expr: &Sql) -> Result<Typed> {
        let binder = self.binder();
        match expr {
            Sql::Identifier(name) => self.identifier(name),
            Sql::CompoundIdentifier(parts) => self.name(parts),
            Sql::Value(ast::ValueWithSpan { value: Value::Placeholder(name), .. }) => {
                self.analyzer.arguments.get(name).cloned().ok_or_else(|| {
                    error!(
                        "UNBOUND_SQL_PARAMETER",
                        "the parameter {name} has no value; write one, or give it to spark.sql"
                    )
                })
            }
            Sql::Value(value) => literals::value(binder, &value.value),
            Sql::Nested(inner) => self.resolve(inner),
            Sql::BinaryOp { left, op, right } => self.binary(expr, left, op, right),
            Sql::UnaryOp { op, expr } => self.unary(*op, expr),
            Sql::Function(function) => self.function(function),
            Sql::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain),
            Sql::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())
            }
            Sql::Subquery(query) => self.scalar_subquery(query),
            other => self.predicate(other).transpose().unwrap_or_else(|| self.special_syntax(other)),
        }
    }

    /// The syntax that stands for a cast, a constructor or a function.
    fn special_syntax(&self, expr: &Sql) -> Result<Typed> {
        let binder = self.binder();
        let call = |name: &str, args: &[Option<&Box<Sql>>]| {
            binder.call(name, self.resolve_all(args.iter().flatten().map(|arg| &***arg))?)
        };
        match expr {
            Sql::Cast { kind, expr, data_type, format: None } => {
                let (value, to) = (self.resolve(expr)?, syntax::parse_type(&data_type.to_string())?);
                let (word, mode) = if *kind == ast::CastKind::TryCast {
                    ("TRY_CAST", CastMode::Try)
                } else {
                    ("CAST", CastMode::Ansi)
                };
                let name = format!("{word}({} AS {})", value.name, types::upper(&to));
                Ok(binder.cast(value, &to, mode)?.named(name))
            }
            Sql::Prefixed { prefix, value } => match &**value {
                Sql::Value(ast::ValueWithSpan { value: Value::SingleQuotedString(text), .. }) => {
                    literals::prefixed(binder, &prefix.value, text).map_err(|error| error.at(prefix.span))
                }
                _ => refuse!("the literal {expr}"),
            },
            Sql::Struct { values, .. } => self.structure(values),
            Sql::Tuple(values) => {
                let fields = self.fields(values)?;
                let pairs = fields
                    .into_iter()
                    .flat_map(|(name, value)| [Typed::literal(name.as_str()).named(name), value]);
                binder.call("named_struct", Vec::from_iter(pairs))
            }
            Sql::Extract { field, expr, .. } => {
                let (field, value) = (field.to_string().trim_matches('\'').to_owned(), self.resolve(expr)?);
                let name = format!("extract({field} FROM {})", value.name);
                Ok(binder.call("date_part", [Typed::literal(field.as_str()), value])?.named(name))
            }
            Sql::Substring { expr, substring_from, substring_for, shorthand, .. } => call(
                if *shorthand { "substr" } else { "substring" },
                &[Some(expr), substring_from.as_ref(), substring_for.as_ref()],
            ),
            Sql::Position { expr, r#in } => call("locate", &[Some(expr), Some(r#in)]),
            Sql::Overlay { expr, overlay_what, overlay_from, overlay_for } => {
                call("overlay", &[Some(expr), Some(overlay_what), Some(overlay_from), overlay_for.as_ref()])
            }
            Sql::Trim { trim_where, trim_what, expr, trim_characters: None } => {
                let name = match trim_where {
                    Some(ast::TrimWhereField::Leading) => "ltrim",
                    Some(ast::TrimWhereField::Trailing) => "rtrim",
                    _ => "trim",
                };
                call(name, &[trim_what.as_ref(), Some(expr)])
            }
            Sql::Named { expr, name } => self
                .resolve(expr)
                .map(|value| Typed { name: format!("{} AS {}", value.name, name.value), ..value }),
            Sql::Lambda(_) => bail!(
                "INVALID_LAMBDA_FUNCTION_CALL",
                "a lambda can only be an argument of a function such as transform"
            ),
            Sql::Collate { .. } => refuse!("COLLATE; compare lower(...) of both sides"),
            Sql::JsonAccess { .. } => refuse!("the path operator `:`; use get_json_object"),
            other => refuse!("the expression `{}`", excerpt(&other.to_string(), 100)),
        }
    }

    fn structure(&self, values: &[Sql]) -> Result<Typed> {
        let fields = self.fields(values)?;
        let spelled = Vec::from_iter(fields.iter().map(|(_, value)| &*value.name)).join(", ");
        let fields = fields.into_iter().map(|(name, value)| value.named(name)).collect();
        Ok(self.binder().structure(fields).named(format!("struct({spelled})")))
    }

    /// A struct's fields, each with its name. It keeps that of its column or alias.
    fn fields(&self, values: &[Sql]) -> Result<Vec<(String, Typed)>> {
        let (mut fields, own_name) = (Vec::new(), |value: Typed| (value.name.clone(), value));
        for (place, value) in values.iter().enumerate() {
            match value {
                Sql::Named { name, .. } => fields.push((name.value.clone(), self.resolve(value)?)),
                Sql::Wildcard(_) => fields.extend(self.star(&[])?.into_iter().map(own_name)),
                Sql::QualifiedWildcard(table, _) => {
                    fields.extend(self.star(&super::parts(table))?.into_iter().map(own_name))
                }
                other => fields.push((
                    column_name(other).unwrap_or_else(|| format!("col{}", place + 1)),
                    self.resolve(other)?,
                )),
            }
        }
        Ok(fields)
    }

    fn access(&self, root: &Sql, chain: &[AccessExpr]) -> Result<Typed> {
        // In `t.a.b[0]` the parser does not know which of the first names are the column's.
        let dotted = chain.iter().map_while(|step| {
            if let AccessExpr::Dot(Sql::Identifier(name)) = step { Some(name.clone()) } else { None }
        });
        let (start, used) = match root {
            Sql::Identifier(first) => {
                let parts = Vec::from_iter([first.clone()].into_iter().chain(dotted));
                (self.name(&parts)?, parts.len() - 1)
            }
            other => (self.resolve(other)?, 0),
        };
        chain[used..].iter().try_fold(start, |value, step| match step {
            AccessExpr::Dot(Sql::Identifier(field)) => self.binder().field(value, &field.value),
            AccessExpr::Subscript(Subscript::Index { index }) => {
                self.binder().subscript(value, self.resolve(index)?)
            }
            other => refuse!("the access {other}"),
        })
    }

    fn unary(&self, operator: UnaryOperator, operand: &Sql) -> Result<Typed> {
        let binder = self.binder();
        match (operator, operand) {
            (
                UnaryOperator::Minus,
                Sql::Value(ast::ValueWithSpan { value: Value::Number(digits, _), .. }),
            ) => literals::number(binder, &format!("-{digits}")),
            (UnaryOperator::Minus, _) => binder.negate(self.resolve(operand)?),
            (UnaryOperator::Plus, _) => binder.call("positive", [self.resolve(operand)?]),
            (UnaryOperator::Not | UnaryOperator::BangNot, _) => binder.not(self.resolve(operand)?),
            (UnaryOperator::BitwiseNot, _) => binder.call("~", [self.resolve(operand)?]),
            _ => refuse!("the operator {operator}"),
        }
    }

    fn binary(&self, whole: &Sql, left: &Sql, operator: &BinaryOperator, right: &Sql) -> Result<Typed> {
        use BinaryOperator::*;
        if let And | Or | StringConcat = operator {
            return self.chain(whole, operator);
        }
        let (binder, left, right) = (self.binder(), self.resolve(left)?, self.resolve(right)?);
        match operator {
            Eq => binder.compare(Operator::Eq, left, right),
            NotEq => binder.compare(Operator::NotEq, left, right),
            Lt => binder.compare(Operator::Lt, left, right),
            LtEq => binder.compare(Operator::LtEq, left, right),
            Gt => binder.compare(Operator::Gt, left, right),
            GtEq => binder.compare(Operator::GtEq, left, right),
            Spaceship => binder.compare(Operator::IsNotDistinctFrom, left, right),
            Plus => binder.arithmetic(Arithmetic::Add, left, right),
            Minus => binder.arithmetic(Arithmetic::Subtract, left, right),
            Multiply => binder.arithmetic(Arithmetic::Multiply, left, right),
            Divide => binder.arithmetic(Arithmetic::Divide, left, right),
            MyIntegerDivide => binder.arithmetic(Arithmetic::IntegerDivide, left, right),
            Modulo => binder.arithmetic(Arithmetic::Remainder, left, right),
            other => binder.call(&other.to_string(), [left, right]),
        }
    }

    /// Resolves `a OR b OR c` in a loop, however long it is.
    fn chain(&self, whole: &Sql, operator: &BinaryOperator) -> Result<Typed> {
        let (mut operands, mut first) = (Vec::new(), whole);
        while let Sql::BinaryOp { left, op, right } = first
            && op == operator
        {
            operands.push(&**right);
            first = left;
        }
        let operands = self.resolve_all([first].into_iter().chain(operands.into_iter().rev()))?;
        let opening = if *operator == BinaryOperator::StringConcat { "concat(" } else { "(" };
        let between =
            if *operator == BinaryOperator::StringConcat { ",".into() } else { format!(" {operator}") };
        let mut name = opening.repeat(operands.len() - 1) + &operands[0].name;
        operands[1..].iter().for_each(|operand| name += &format!("{between} {})", operand.name));
        let connective = match operator {
            BinaryOperator::And => Operator::And,
            BinaryOperator::Or => Operator::Or,
            _ => return Ok(self.binder().call("concat", operands)?.named(name)),
        };
        let conditions =
            operands.into_iter().map(|operand| self.binder().condition(&operator.to_string(), operand));
        Ok(Typed::boolean(connect(connective, conditions.collect::<Result<_>>()?).expect("there are two"))
            .named(name))
    }

    fn case(
        &self,
        operand: Option<&Sql>,
        branches: &[ast::CaseWhen],
        otherwise: Option<&Sql>,
    ) -> Result<Typed> {
        let operand = operand.map(|operand| self.resolve(operand)).transpose()?;
        let branch = |ast::CaseWhen { condition, result }: &ast::CaseWhen| {
            let when = match (operand.clone(), self.resolve(condition)?) {
                (Some(operand), value) => self.binder().compare(Operator::Eq, operand, value)?,
                (None, condition) => condition,
            };
            Ok((when, self.resolve(result)?))
        };
        self.binder().case(
            branches.iter().map(branch).collect::<Result<_>>()?,
            otherwise.map(|it| self.resolve(it)).transpose()?,
        )
    }

    /// Gives `None` if the expression is no predicate.
    fn predicate(&self, expr: &Sql) -> Result<Option<Typed>> {
        let binder = self.binder();
        let is = |operand: &Sql, truth: bool| {
            let operand = binder.implicit(
                "IS",
                self.resolve(operand)?,
                &datafusion::arrow::datatypes::DataType::Boolean,
            )?;
            binder.compare(
                Operator::IsNotDistinctFrom,
                operand,
                Typed::literal(truth).named(truth.to_string()),
            )
        };
        let (positive, is_negated) = match expr {
            Sql::IsNull(operand) | Sql::IsUnknown(operand) => {
                (binder.call("isnull", [self.resolve(operand)?])?, false)
            }
            Sql::IsNotNull(operand) | Sql::IsNotUnknown(operand) => {
                (binder.call("isnotnull", [self.resolve(operand)?])?, false)
            }
            Sql::IsTrue(operand) | Sql::IsNotTrue(operand) => {
                (is(operand, true)?, matches!(expr, Sql::IsNotTrue(_)))
            }
            Sql::IsFalse(operand) | Sql::IsNotFalse(operand) => {
                (is(operand, false)?, matches!(expr, Sql::IsNotFalse(_)))
            }
            Sql::IsDistinctFrom(left, right) => {
                (binder.compare(Operator::IsDistinctFrom, self.resolve(left)?, self.resolve(right)?)?, false)
            }
            Sql::IsNotDistinctFrom(left, right) => (
                binder.compare(Operator::IsNotDistinctFrom, self.resolve(left)?, self.resolve(right)?)?,
                false,
            ),
            Sql::InList { expr, list, negated } => {
                (binder.in_list(self.resolve(expr)?, self.resolve_all(list)?)?, *negated)
            }
            Sql::Between { expr, negated, low, high } => {
                let (value, low, high) = (self.resolve(expr)?, self.resolve(low)?, self.resolve(high)?);
                let name = format!("between({}, {}, {})", value.name, low.name, high.name);
                if value.expr.is_volatile() {
                    refuse!("BETWEEN on a random value; select it in a subquery");
                }
                let above = binder.compare(Operator::GtEq, value.clone(), low)?.expr;
                (
                    Typed::boolean(above.and(binder.compare(Operator::LtEq, value, high)?.expr)).named(name),
                    *negated,
                )
            }
            Sql::Like { negated, any, expr: text, pattern, escape_char }
            | Sql::ILike { negated, any, expr: text, pattern, escape_char } => {
                return self
                    .like(
                        text,
                        pattern,
                        escape_char.as_deref(),
                        *any,
                        matches!(expr, Sql::ILike { .. }),
                        *negated,
                    )
                    .map(Some);
            }
            Sql::RLike { negated, expr, pattern, .. } => {
                (binder.call("rlike", self.resolve_all([&**expr, pattern])?)?, *negated)
            }
            Sql::Exists { subquery, negated } => {
                let exists = if *negated { logical::not_exists } else { logical::exists };
                (Typed::boolean(exists(Arc::new(self.subquery(subquery)?.plan))).named("exists()"), false)
            }
            Sql::InSubquery { expr, subquery, negated } => {
                (self.in_subquery(expr, subquery, *negated)?, false)
            }
            _ => return Ok(None),
        };
        Ok(Some(if is_negated { binder.not(positive)? } else { positive }))
    }

    fn like(
        &self,
        text: &Sql,
        pattern: &Sql,
        escape: Option<&Sql>,
        is_any: bool,
        ignores_case: bool,
        is_negated: bool,
    ) -> Result<Typed> {
        let escape = match escape.map(|escape| self.resolve(escape)?.constant_text()).transpose()? {
            None => '\\',
            Some(Some(text)) if text.chars().count() == 1 => text.chars().next().expect("it has one"),
            Some(_) => bail!("INVALID_ESC", "ESCAPE takes one character"),
        };
        let (connective, patterns) = match pattern {
            Sql::Tuple(patterns) if is_any => (Operator::Or, self.resolve_all(patterns)?),
            Sql::Function(all) if all.name.to_string().eq_ignore_ascii_case("all") => {
                (Operator::And, self.arguments(all)?)
            }
            Sql::Function(some) if some.name.to_string().eq_ignore_ascii_case("some") => {
                (Operator::Or, self.arguments(some)?)
            }
            one => (Operator::Or, vec![self.resolve(one)?]),
        };
        let text = self.resolve(text)?;
        let matches = patterns.into_iter().map(|pattern| {
            let like = self.binder().like(text.clone(), pattern, escape, ignores_case)?;
            if is_negated { self.binder().not(like) } else { Ok(like) }
        });
        let matches = matches.collect::<Result<Vec<_>>>()?;
        let name = names(&matches);
        let Some(all) = connect(connective, matches.into_iter().map(|it| it.expr).collect()) else {
            bail!("PARSE_SYNTAX_ERROR", "LIKE needs a pattern")
        };
        Ok(Typed::boolean(all).named(name))
    }
}

/// The name that a column or a field keeps when it is selected without an alias.
pub fn column_name(expr: &Sql) -> Option<String> {
    match expr {
        Sql::Identifier(name) => Some(name.value.clone()),
        Sql::CompoundIdentifier(parts) => parts.last().map(|last| last.value.clone()),
        Sql::Nested(inner) => column_name(inner),
        _ => None,
    }
}

/// The parts of `(a, b)`, or else the expression itself.
pub fn members(expr: &Sql) -> &[Sql] {
    if let Sql::Tuple(parts) = expr { parts } else { std::slice::from_ref(expr) }
}

fn too_complex() -> crate::Error {
    error!(
        "STATEMENT_TOO_COMPLEX",
        "an expression may nest {MAX_DEPTH} deep, and have {MAX_NODES} parts; compute some in a subquery"
    )
}

fn bounded(value: Typed) -> Result<Typed> {
    let mut count = 0;
    value.expr.apply(|_: &Expr| {
        count += 1;
        Ok(if count > MAX_NODES { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    })?;
    if count > MAX_NODES { Err(too_complex()) } else { Ok(value) }
}
