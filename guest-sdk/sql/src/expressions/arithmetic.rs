//! The arithmetic operators. An overflow or a division by zero is an error.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, ArrowNativeTypeOp, AsArray, PrimitiveArray};
use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::compute::try_binary;
use datafusion::arrow::datatypes::{DataType::*, *};
use datafusion::arrow::error::ArrowError;

use super::kernel::{Kernel, Nulls};
use super::{Binder, CastMode, Typed, coercion, datetime_arithmetic, decimal};
use crate::error::{Error, Result, bail, error};
use crate::types::{self, STRING, is_datetime, is_interval};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    IntegerDivide,
    Remainder,
}

impl Arithmetic {
    pub fn symbol(self) -> &'static str {
        ["+", "-", "*", "/", "div", "%"][self as usize]
    }

    pub(super) fn label(self, nulls_errors: bool) -> String {
        format!("{}{self:?}", if nulls_errors { "try_" } else { "" }).to_lowercase()
    }

    pub(super) fn divides(self) -> bool {
        matches!(self, Self::Divide | Self::IntegerDivide | Self::Remainder)
    }
}

pub(super) fn divided_by_zero(operator: Arithmetic) -> Error {
    match operator {
        Arithmetic::Remainder => {
            error!("REMAINDER_BY_ZERO", "the divisor of % is zero; use try_mod to get NULL")
        }
        _ => error!("DIVIDE_BY_ZERO", "the divisor is zero; use try_divide to get NULL"),
    }
}

impl Binder {
    pub fn arithmetic(&self, operator: Arithmetic, left: Typed, right: Typed) -> Result<Typed> {
        let name = format!("({} {} {})", left.name, operator.symbol(), right.name);
        let is_temporal = |value: &Typed| is_datetime(&value.data_type) || is_interval(&value.data_type);
        if !is_temporal(&left) && !is_temporal(&right) {
            return Ok(self.numeric(operator, left, right, false)?.named(name));
        }
        let name = datetime_arithmetic::name(operator, &left, &right).unwrap_or(name);
        Ok(self.datetime_arithmetic(operator, left, right)?.named(name))
    }

    /// With `nulls_errors`, an overflow or a division by zero gives null.
    pub fn numeric(
        &self,
        operator: Arithmetic,
        left: Typed,
        right: Typed,
        nulls_errors: bool,
    ) -> Result<Typed> {
        let common = match coercion::wider(&left.data_type, &right.data_type) {
            Some(Null) if operator == Arithmetic::IntegerDivide => Int64,
            Some(Null) => Float64,
            Some(common)
                if common.is_numeric()
                    && !(operator == Arithmetic::IntegerDivide && common.is_floating()) =>
            {
                common
            }
            _ => return Err(wrong_operands(operator, &left, &right)),
        };
        if let Decimal128(..) = common {
            let (left_type, right_type) = (left.data_type.clone(), right.data_type.clone());
            let as_decimal = |value: Typed, other: &DataType| {
                let value = self.beside(value, other)?;
                let digits = decimal::of_type(&value.data_type)
                    .or(decimal::of_type(&common))
                    .expect("one is a decimal");
                Ok::<_, Error>((self.cast(value, &Decimal128(digits.0, digits.1), CastMode::Ansi)?, digits))
            };
            let ((left, left_digits), (right, right_digits)) =
                (as_decimal(left, &right_type)?, as_decimal(right, &left_type)?);
            let result =
                decimal::kernel(operator, left_digits, right_digits, nulls_errors).call([left, right]);
            return if operator == Arithmetic::IntegerDivide {
                self.cast(result, &Int64, CastMode::Ansi)
            } else {
                Ok(result)
            };
        }
        let operand = match operator {
            Arithmetic::Divide => Float64,
            Arithmetic::IntegerDivide => Int64,
            _ => common.clone(),
        };
        let mode = if nulls_errors { CastMode::Try } else { CastMode::Ansi };
        let convert = |value: Typed| match value.data_type == STRING {
            true => self.cast(self.cast(value, &common, mode)?, &operand, mode),
            false => self.cast(value, &operand, mode),
        };
        let run = move |args: &[ArrayRef]| match args[0].data_type() {
            Int8 => apply::<Int8Type>(operator, args, nulls_errors),
            Int16 => apply::<Int16Type>(operator, args, nulls_errors),
            Int32 => apply::<Int32Type>(operator, args, nulls_errors),
            Int64 => apply::<Int64Type>(operator, args, nulls_errors),
            Float32 => apply::<Float32Type>(operator, args, nulls_errors),
            _ => apply::<Float64Type>(operator, args, nulls_errors),
        };
        let nulls = if nulls_errors || operator.divides() { Nulls::Any } else { Nulls::OnlyFromArguments };
        let kernel = Kernel::new(operator.label(nulls_errors), operand.clone(), run).with_nulls(nulls);
        let cannot_fail = nulls_errors || (operand.is_floating() && !operator.divides());
        Ok(if cannot_fail { kernel.infallible() } else { kernel }.call([convert(left)?, convert(right)?]))
    }

    pub fn negate(&self, value: Typed) -> Result<Typed> {
        let (name, value) = (format!("(- {})", value.name), self.number_or_interval("-", value)?);
        let negate = |args: &[ArrayRef]| match numeric::neg(&args[0]) {
            Ok(negated) => Ok(negated),
            Err(_) => bail!(
                "ARITHMETIC_OVERFLOW",
                "the least {} cannot be negated",
                types::upper(args[0].data_type())
            ),
        };
        Ok(Kernel::new("negative", value.data_type.clone(), negate)
            .with_nulls(Nulls::OnlyFromArguments)
            .call([value])
            .named(name))
    }

    /// Text and null count as doubles.
    pub fn number(&self, user: &str, value: Typed) -> Result<Typed> {
        match &value.data_type {
            Null | Utf8View => self.cast(value, &Float64, CastMode::Ansi),
            number if number.is_numeric() => Ok(value),
            _ => Err(value.mismatch(user, "a number")),
        }
    }

    pub fn number_or_interval(&self, user: &str, value: Typed) -> Result<Typed> {
        if is_interval(&value.data_type) { Ok(value) } else { self.number(user, value) }
    }
}

pub(super) fn wrong_operands(operator: Arithmetic, left: &Typed, right: &Typed) -> Error {
    let (symbol, left_type, right_type) =
        (operator.symbol(), types::upper(&left.data_type), types::upper(&right.data_type));
    error!(
        "DATATYPE_MISMATCH",
        "`{} {symbol} {}` cannot take {left_type} and {right_type}; cast one", left.name, right.name
    )
}

fn apply<T: ArrowPrimitiveType>(
    operator: Arithmetic,
    args: &[ArrayRef],
    nulls_errors: bool,
) -> Result<ArrayRef> {
    let (left, right) = (args[0].as_primitive::<T>(), args[1].as_primitive::<T>());
    let remainder = |a: T::Native, b: T::Native| {
        if b.is_zero() { Err(ArrowError::DivideByZero) } else { Ok(a.mod_wrapping(b)) }
    };
    let one = |a: T::Native, b| match operator {
        Arithmetic::Add => a.add_checked(b),
        Arithmetic::Subtract => a.sub_checked(b),
        Arithmetic::Multiply => a.mul_checked(b),
        Arithmetic::Divide | Arithmetic::IntegerDivide => a.div_checked(b),
        Arithmetic::Remainder => remainder(a, b),
    };
    if nulls_errors {
        return Ok(Arc::new(PrimitiveArray::<T>::from_iter(
            left.iter().zip(right).map(|(a, b)| one(a?, b?).ok()),
        )));
    }
    let result = match operator {
        Arithmetic::Add => numeric::add(left, right),
        Arithmetic::Subtract => numeric::sub(left, right),
        Arithmetic::Multiply => numeric::mul(left, right),
        _ => try_binary::<_, _, _, T>(left, right, one).map(|array| Arc::new(array) as ArrayRef),
    };
    result.map_err(|error| match error {
        ArrowError::DivideByZero => divided_by_zero(operator),
        _ => {
            let (symbol, type_name) = (operator.symbol(), types::upper(&T::DATA_TYPE));
            error!(
                "ARITHMETIC_OVERFLOW",
                "a result of {symbol} does not fit in {type_name}; cast to a wider type first"
            )
        }
    })
}
