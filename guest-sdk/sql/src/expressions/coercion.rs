//! The type that several values are brought to before they are compared or combined, in ANSI mode.

use datafusion::arrow::datatypes::DataType::{self, *};
use datafusion::logical_expr::Expr;

use super::{Binder, CastMode, Typed, decimal};
use crate::error::{Result, error};
use crate::types::{self, DAY_TIME, DAYS, entry_types, is_interval, same_name};

pub fn wider(one: &DataType, other: &DataType) -> Option<DataType> {
    Some(match (one, other) {
        _ if one == other => one.clone(),
        (Null, known) | (known, Null) => known.clone(),
        (Utf8View, typed) | (typed, Utf8View) => match typed {
            _ if typed.is_integer() => Int64,
            _ if typed.is_numeric() => Float64,
            _ if typed.is_nested() || is_interval(typed) => return None,
            _ => typed.clone(),
        },
        _ if one.is_integer() && other.is_integer() => {
            if one.primitive_width() > other.primitive_width() {
                one.clone()
            } else {
                other.clone()
            }
        }
        _ if one.is_numeric() && other.is_numeric() => {
            match decimal::of_type(one).zip(decimal::of_type(other)) {
                Some((one, other)) => decimal::wider(one, other),
                None => Float64,
            }
        }
        (time @ Timestamp(..), Date32) | (Date32, time @ Timestamp(..)) => time.clone(),
        (Timestamp(..), Timestamp(..)) => types::timestamp(),
        _ if [one, other].iter().all(|it| [DAYS, DAY_TIME].contains(it)) => DAY_TIME,
        (List(one), List(other)) => types::array(wider(one.data_type(), other.data_type())?),
        (Map(one, _), Map(other, _)) => {
            let (one, other) = (entry_types(one), entry_types(other));
            types::map(wider(one.0, other.0)?, wider(one.1, other.1)?)
        }
        (Struct(one), Struct(other)) if one.len() == other.len() => {
            let fields = one.iter().zip(other).map(|(one, other)| {
                let data_type =
                    wider(one.data_type(), other.data_type()).filter(|_| same_name(one.name(), other.name()));
                Some((one.name(), data_type?))
            });
            types::structure(fields.collect::<Option<Vec<_>>>()?)
        }
        _ => return None,
    })
}

impl Binder {
    pub fn common_type<'t>(
        &self,
        user: &str,
        all: impl IntoIterator<Item = &'t DataType>,
    ) -> Result<DataType> {
        all.into_iter().try_fold(Null, |common, next| {
            wider(&common, next).ok_or_else(|| {
                let (common, next) = (types::upper(&common), types::upper(next));
                error!(
                    "DATATYPE_MISMATCH",
                    "{user} needs values of one type, and has {common} and {next}; cast one"
                )
            })
        })
    }

    /// Casts values to their common type.
    pub fn unify(&self, user: &str, values: Vec<Typed>) -> Result<Vec<Typed>> {
        let common = self.common_type(user, values.iter().map(|value| &value.data_type))?;
        values.into_iter().map(|value| self.cast(value, &common, CastMode::Ansi)).collect()
    }

    /// Beside a decimal, an operator takes an integer that is written out as a decimal with just its digits.
    pub(super) fn beside(&self, value: Typed, other: &DataType) -> Result<Typed> {
        match (value.constant_integer_literal(), other) {
            (Some(number), Decimal128(..)) => {
                let digits = number.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1;
                self.cast(value, &Decimal128(digits, 0), CastMode::Ansi)
            }
            _ => Ok(value),
        }
    }
}

impl Typed {
    /// A constant that was computed has a longer name.
    fn constant_integer_literal(&self) -> Option<i64> {
        let is_literal =
            matches!(self.expr, Expr::Literal(..)) && matches!(self.data_type, Int16 | Int32 | Int64);
        self.name.parse().ok().filter(|_| is_literal)
    }
}
