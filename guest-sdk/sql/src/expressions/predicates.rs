//! Comparisons, `IN`, `LIKE`, `CASE`, and the logical operators.

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::expr::{Case, Like};
use datafusion::logical_expr::{Expr, Operator, binary_expr};

use super::{Binder, CastMode, Typed, names};
use crate::error::{Result, bail};
use crate::types::{self, STRING};

/// Joins conditions with `AND` or `OR` in a balanced tree, so that thousands of them need little stack.
pub fn connect(operator: Operator, mut conditions: Vec<Expr>) -> Option<Expr> {
    if conditions.len() <= 1 {
        return conditions.pop();
    }
    let right = conditions.split_off(conditions.len().div_ceil(2));
    Some(binary_expr(connect(operator, conditions)?, operator, connect(operator, right)?))
}

impl Binder {
    pub fn condition(&self, user: &str, value: Typed) -> Result<Expr> {
        Ok(self.implicit(user, value, &DataType::Boolean)?.expr)
    }

    /// Casts values to one type that can be compared.
    pub fn comparable(&self, user: &str, mut values: Vec<Typed>) -> Result<Vec<Typed>> {
        // Structs are compared by position, whatever their fields are called.
        if let Some(DataType::Struct(first)) = values.first().map(|value| value.data_type.clone()) {
            for value in &mut values {
                if let DataType::Struct(own) = value.data_type.clone()
                    && own.len() == first.len()
                {
                    let renamed = first
                        .iter()
                        .zip(&own)
                        .map(|(named, typed)| (named.name(), typed.data_type().clone()));
                    *value = self.cast(value.clone(), &types::structure(renamed), CastMode::Ansi)?;
                }
            }
        }
        let values = self.unify(user, values)?;
        match values.first().filter(|value| !types::is_orderable(&value.data_type)) {
            Some(value) => Err(value.mismatch(user, "values that can be compared")),
            None => Ok(values),
        }
    }

    pub fn compare(&self, operator: Operator, left: Typed, right: Typed) -> Result<Typed> {
        let (left_type, right_type) = (left.data_type.clone(), right.data_type.clone());
        let name = match operator {
            Operator::NotEq => format!("(NOT ({} = {}))", left.name, right.name),
            Operator::IsDistinctFrom => format!("(NOT ({} <=> {}))", left.name, right.name),
            Operator::IsNotDistinctFrom => format!("({} <=> {})", left.name, right.name),
            _ => format!("({} {operator} {})", left.name, right.name),
        };
        let sides = self.comparable(
            &format!("`{name}`"),
            vec![self.beside(left, &right_type)?, self.beside(right, &left_type)?],
        )?;
        let [left, right] = <[Typed; 2]>::try_from(sides).expect("there are two");
        Ok(Typed::boolean(binary_expr(left.expr, operator, right.expr)).named(name))
    }

    pub fn not(&self, value: Typed) -> Result<Typed> {
        let name = format!("(NOT {})", value.name);
        Ok(Typed::boolean(!self.condition("NOT", value)?).named(name))
    }

    pub fn in_list(&self, value: Typed, list: Vec<Typed>) -> Result<Typed> {
        let name = format!("({} IN ({}))", value.name, names(&list));
        let mut all =
            self.comparable("IN", [value].into_iter().chain(list).collect())?.into_iter().map(|it| it.expr);
        Ok(Typed::boolean(all.next().expect("the value is first").in_list(all.collect(), false)).named(name))
    }

    pub fn like(&self, text: Typed, pattern: Typed, escape: char, ignores_case: bool) -> Result<Typed> {
        let name = if ignores_case {
            format!("ilike({}, {})", text.name, pattern.name)
        } else {
            format!("{} LIKE {}", text.name, pattern.name)
        };
        let name = if escape == '\\' { name } else { format!("{name} ESCAPE '{escape}'") };
        let pattern = self.rows(&format!("like_pattern_{escape}"), [pattern], move |pattern: &str| {
            with_backslashes(pattern, escape)
        })?;
        let (text, pattern) = (Box::new(self.implicit("LIKE", text, &STRING)?.expr), Box::new(pattern.expr));
        Ok(Typed::boolean(Expr::Like(Like::new(false, text, pattern, None, ignores_case))).named(name))
    }

    /// `CASE WHEN`, which evaluates each result only on its own rows.
    pub fn case(&self, branches: Vec<(Typed, Typed)>, otherwise: Option<Typed>) -> Result<Typed> {
        let mut name = String::from("CASE");
        branches.iter().for_each(|(when, then)| name += &format!(" WHEN {} THEN {}", when.name, then.name));
        otherwise.iter().for_each(|otherwise| name += &format!(" ELSE {}", otherwise.name));
        let (conditions, mut results): (Vec<_>, Vec<_>) = branches.into_iter().unzip();
        results.extend(otherwise);
        let results = self.unify("CASE", results)?;
        let (data_type, mut results) =
            (results[0].data_type.clone(), results.into_iter().map(|result| Box::new(result.expr)));
        let branches = conditions
            .into_iter()
            .zip(&mut results)
            .map(|(when, then)| Ok((Box::new(self.condition("WHEN", when)?), then)));
        let branches = branches.collect::<Result<_>>()?;
        Ok(Typed::new(Expr::Case(Case::new(None, branches, results.next())), data_type).named(name + " END"))
    }
}

/// Arrow's patterns are escaped with backslashes, and allow any character after one.
fn with_backslashes(pattern: &str, escape: char) -> Result<String> {
    let (mut rewritten, mut letters) = (String::new(), pattern.chars());
    while let Some(letter) = letters.next() {
        let literal = match letter == escape {
            false => (letter == '\\').then_some(letter),
            true => match letters.next() {
                next @ Some('%' | '_') => next,
                next if next == Some(escape) => next,
                _ => bail!(
                    "INVALID_FORMAT",
                    "in the pattern '{pattern}', {escape} may only come before %, _ or itself"
                ),
            },
        };
        rewritten.extend(literal.filter(|it| "%_\\".contains(*it)).map(|_| '\\'));
        rewritten.push(literal.unwrap_or(letter));
    }
    Ok(rewritten)
}
