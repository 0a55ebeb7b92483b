//! `CAST` and `TRY_CAST`, in ANSI mode.

use std::sync::Arc;

use datafusion::arrow::array::*;
use datafusion::arrow::compute::{self, kernels::cmp};
use datafusion::arrow::datatypes::{DataType::*, *};
use datafusion::logical_expr::Expr;

use super::kernel::{Kernel, Nulls};
use super::zone::{MICROS_PER_DAY, MICROS_PER_SECOND, day_of};
use super::{Binder, Typed, Zone, decimal, format, parse};
use crate::error::{Result, bail, excerpt, refuse};
use crate::types::{self, DAY_TIME, DAYS, STRING, entry_types, is_datetime, is_interval};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CastMode {
    /// A value that cannot be cast is an error.
    Ansi,
    /// It becomes null.
    Try,
}

impl Binder {
    /// The result keeps the value's name.
    pub fn cast(&self, value: Typed, to: &DataType, mode: CastMode) -> Result<Typed> {
        let (from, name, zone) = (value.data_type.clone(), value.name.clone(), self.zone);
        if from == *to {
            return Ok(value);
        } else if to.is_integer()
            && let Some(seconds) = self.seconds_between(&value)?
        {
            return self.cast(seconds.named(name), to, mode);
        } else if !can_cast(&from, to) {
            let (from_name, to_name) = (types::upper(&from), types::upper(to));
            if is_interval(&from) || is_interval(to) {
                refuse!("a cast from {from_name} to {to_name}");
            }
            bail!("DATATYPE_MISMATCH", "`{name}` cannot be cast from {from_name} to {to_name}");
        }
        // DataFusion can move its own cast from a column to a constant, and then prune files with it.
        if is_widening(&from, to) && !matches!(value.expr, Expr::Literal(..)) {
            return Ok(
                Typed::new(datafusion::logical_expr::cast(value.expr, to.clone()), to.clone()).named(name)
            );
        }
        let (target, label) = (to.clone(), if mode == CastMode::Try { "try_cast" } else { "cast" });
        let convert = move |args: &[ArrayRef]| cast_array(&args[0], &target, mode, zone);
        let kernel = Kernel::new(format!("{label}_to_{}", types::name(to)), to.clone(), convert);
        let is_total = *to == STRING || (from.is_numeric() && to.is_floating());
        let kernel = if is_total { kernel.with_nulls(Nulls::OnlyFromArguments) } else { kernel };
        let cannot_fail = mode == CastMode::Try || is_total;
        Ok(if cannot_fail { kernel.infallible() } else { kernel }.call([value]).named(name))
    }

    /// The cast that Spark applies to the argument of a function.
    pub fn implicit(&self, function: &str, value: Typed, to: &DataType) -> Result<Typed> {
        match &value.data_type {
            from if can_store(from, to) || (*from == STRING && !to.is_nested()) => {
                self.cast(value, to, CastMode::Ansi)
            }
            _ => Err(value.mismatch(function, &types::upper(to))),
        }
    }
}

/// Whether every value of one type has one in the other.
pub fn is_widening(from: &DataType, to: &DataType) -> bool {
    match (decimal::of_type(from), to) {
        (Some(_), Int16 | Int32 | Int64) => {
            from.is_integer() && from.primitive_width() < to.primitive_width()
        }
        (Some(_), Float64) => from.is_integer(),
        (Some((digits, scale)), Decimal128(precision, wider)) => {
            *wider >= scale && *precision as i8 - wider >= digits as i8 - scale
        }
        _ => false,
    }
}

fn can_cast(from: &DataType, to: &DataType) -> bool {
    let is_number = |it: &DataType| it.is_numeric() || *it == Boolean;
    match (from, to) {
        (Utf8View, _) => !to.is_nested() && !is_interval(to) && *to != Null,
        // The text of an interval depends on the fields that it was written with, which only this type keeps.
        (_, Utf8View) => !is_interval(from) || *from == DAYS,
        (Timestamp(_, Some(_)), number) | (number, Timestamp(_, Some(_))) if number.is_numeric() => true,
        _ if is_number(from) && is_number(to) => true,
        _ if *from == DAYS && to.is_integer() => true,
        _ => parts_allow(from, to, can_cast),
    }
}

/// Whether `INSERT` may put a value in a column of another type. Implicit casts allow the same.
pub fn can_store(from: &DataType, to: &DataType) -> bool {
    (from.is_numeric() && to.is_numeric())
        || (*to == STRING && !from.is_nested())
        || parts_allow(from, to, can_store)
}

fn parts_allow(from: &DataType, to: &DataType, allows: fn(&DataType, &DataType) -> bool) -> bool {
    match (from, to) {
        (List(from), List(to)) => from == to || allows(from.data_type(), to.data_type()),
        (Map(from, _), Map(to, _)) => allows(from.data_type(), to.data_type()),
        (Struct(from), Struct(to)) => {
            from.len() == to.len()
                && from.iter().zip(to).all(|(from, to)| allows(from.data_type(), to.data_type()))
        }
        _ => {
            from == to
                || *from == Null
                || (is_datetime(from) && is_datetime(to))
                || (from, to) == (&DAYS, &DAY_TIME)
        }
    }
}

/// It also takes Arrow's other types, as files and DataFusion's functions give them.
pub fn cast_array(array: &ArrayRef, to: &DataType, mode: CastMode, zone: Zone) -> Result<ArrayRef> {
    let inner = |array: &ArrayRef, to: &DataType| cast_array(array, to, mode, zone);
    let converted: ArrayRef = match (array.data_type(), to) {
        (from, to) if from == to => return Ok(array.clone()),
        (Null, _) => return Ok(new_null_array(to, array.len())),
        (List(_), List(field)) => {
            let list = super::nested::without_hidden_items(array)?;
            let (_, offsets, items, nulls) = list.as_list::<i32>().clone().into_parts();
            Arc::new(ListArray::try_new(field.clone(), offsets, inner(&items, field.data_type())?, nulls)?)
        }
        (Map(..), Map(field, _)) => {
            let map = super::nested::without_hidden_items(array)?;
            let (map, (key, value), Struct(fields)) = (map.as_map(), entry_types(field), field.data_type())
            else {
                unreachable!()
            };
            let columns =
                vec![cast_array(map.keys(), key, CastMode::Ansi, zone)?, inner(map.values(), value)?];
            let entries = StructArray::try_new(fields.clone(), columns, None)?;
            Arc::new(MapArray::try_new(
                field.clone(),
                map.offsets().clone(),
                entries,
                map.nulls().cloned(),
                false,
            )?)
        }
        (Struct(_), Struct(fields)) => {
            let (_, columns) = array.as_struct().flatten();
            let columns = columns.iter().zip(fields).map(|(column, field)| inner(column, field.data_type()));
            let columns = columns.collect::<Result<_>>()?;
            Arc::new(StructArray::try_new_with_length(
                fields.clone(),
                columns,
                array.nulls().cloned(),
                array.len(),
            )?)
        }
        (from, _) if !from.is_nested() && *from != DAYS && types::canonical(from)? != *from => {
            return inner(&to_canonical(array)?, to);
        }
        (LargeList(field) | FixedSizeList(field, _), _) => {
            return inner(&compute::cast(array, &List(field.clone()))?, to);
        }
        (Utf8View, _) => from_text(array.as_string_view(), to, zone)?,
        (Binary, Utf8View) => match compute::cast(array, to)? {
            text if text.null_count() > array.null_count() => {
                refuse!("a STRING that is not UTF-8; keep it as BINARY")
            }
            text => text,
        },
        (_, Utf8View) => Arc::new(to_text(array, zone)),
        _ => convert(array, to, zone)?,
    };
    if mode == CastMode::Ansi && converted.null_count() > array.null_count() {
        let row = (0..array.len())
            .find(|row| array.is_valid(*row) && converted.is_null(*row))
            .expect("one is null");
        let (from, to) = (types::upper(array.data_type()), types::upper(to));
        let value = format::to_string(array, row, zone);
        let (value, remedy) = (excerpt(&value, 200), "correct it, or use try_cast to get NULL");
        match array.data_type() {
            Utf8View => bail!("CAST_INVALID_INPUT", "the text '{value}' is not a valid {to}; {remedy}"),
            _ => bail!("CAST_OVERFLOW", "the {from} value {value} does not fit in {to}; {remedy}"),
        }
    }
    Ok(converted)
}

fn to_canonical(array: &ArrayRef) -> Result<ArrayRef> {
    let exact = compute::CastOptions { safe: false, ..Default::default() };
    let to = types::canonical(array.data_type())?;
    Ok(match array.data_type() {
        // Arrow would round times before 1970 towards it.
        Timestamp(TimeUnit::Nanosecond, _) => {
            let nanos = array.as_primitive::<TimestampNanosecondType>();
            Arc::new(
                nanos.unary::<_, TimestampMicrosecondType>(|nanos| nanos.div_euclid(1000)).with_data_type(to),
            )
        }
        // Arrow would multiply each by one, which is a library call in wasm.
        Decimal32(..) => Arc::new(
            array.as_primitive::<Decimal32Type>().unary::<_, Decimal128Type>(i128::from).with_data_type(to),
        ),
        Decimal64(..) => Arc::new(
            array.as_primitive::<Decimal64Type>().unary::<_, Decimal128Type>(i128::from).with_data_type(to),
        ),
        _ => compute::cast_with_options(array, &to, &exact)?,
    })
}

fn to_text(array: &ArrayRef, zone: Zone) -> StringViewArray {
    let (mut texts, mut text) = (StringViewBuilder::with_capacity(array.len()), String::new());
    for row in 0..array.len() {
        text.clear();
        let value = array.is_valid(row).then(|| format::value(array, row, zone, &mut text));
        texts.append_option(value.map(|()| &text));
    }
    texts.finish()
}

/// Gives null for what is not valid.
fn from_text(texts: &StringViewArray, to: &DataType, zone: Zone) -> Result<ArrayRef> {
    fn each<T: ArrowPrimitiveType>(
        texts: &StringViewArray,
        to: &DataType,
        parse: impl Fn(&str) -> Option<T::Native>,
    ) -> ArrayRef {
        Arc::new(
            PrimitiveArray::<T>::from_iter(texts.iter().map(|text| parse(text?))).with_data_type(to.clone()),
        )
    }
    Ok(match *to {
        Boolean => Arc::new(BooleanArray::from_iter(texts.iter().map(|text| parse::boolean(text?)))),
        Int8 => each::<Int8Type>(texts, to, parse::integer),
        Int16 => each::<Int16Type>(texts, to, parse::integer),
        Int32 => each::<Int32Type>(texts, to, parse::integer),
        Int64 => each::<Int64Type>(texts, to, parse::integer),
        Float32 => with_canonical_nans(each::<Float32Type>(texts, to, parse::float)),
        Float64 => with_canonical_nans(each::<Float64Type>(texts, to, parse::float)),
        Decimal128(precision, scale) => {
            each::<Decimal128Type>(texts, to, |text| parse::decimal(text, precision, scale))
        }
        Date32 => each::<Date32Type>(texts, to, parse::date),
        Timestamp(_, None) => {
            each::<TimestampMicrosecondType>(texts, to, |text| Some(parse::local_time(text)?.0))
        }
        Timestamp(..) => each::<TimestampMicrosecondType>(texts, to, |text| parse::timestamp(text, zone)),
        _ => compute::cast(texts, to)?,
    })
}

/// Converts among numbers and times. It gives null for what does not fit.
fn convert(array: &ArrayRef, to: &DataType, zone: Zone) -> Result<ArrayRef> {
    type Time = TimestampMicrosecondType;
    fn each<F: ArrowPrimitiveType, T: ArrowPrimitiveType>(
        array: &ArrayRef,
        to: &DataType,
        convert: impl Fn(F::Native) -> Option<T::Native>,
    ) -> ArrayRef {
        Arc::new(array.as_primitive::<F>().unary_opt::<_, T>(convert).with_data_type(to.clone()))
    }
    let via = |middle: DataType| convert(&convert(array, &middle, zone)?, to, zone);
    let seconds = Decimal128(25, 6);
    Ok(match (array.data_type(), to) {
        (from, to) if from == to => array.clone(),
        (Date32, Timestamp(_, None)) => {
            each::<Date32Type, Time>(array, to, |days| i64::from(days).checked_mul(MICROS_PER_DAY))
        }
        (Timestamp(_, None), Date32) => each::<Time, Date32Type>(array, to, |local| Some(day_of(local))),
        (Timestamp(_, None), Timestamp(..)) => {
            each::<Time, Time>(array, to, |local| Some(zone.to_instant(local)))
        }
        (Timestamp(..), Timestamp(_, None)) => {
            each::<Time, Time>(array, to, |instant| Some(zone.to_local(instant)))
        }
        (Date32, _) | (_, Date32) => via(types::TIMESTAMP_NTZ)?,
        (Timestamp(..), Int64) => {
            each::<Time, Int64Type>(array, to, |micros| Some(micros.div_euclid(MICROS_PER_SECOND)))
        }
        (Timestamp(..), Int8 | Int16 | Int32) => via(Int64)?,
        (Timestamp(..), _) => {
            convert(&each::<Time, Decimal128Type>(array, &seconds, |micros| Some(micros.into())), to, zone)?
        }
        (Float64, Timestamp(..)) => each::<Float64Type, Time>(array, to, |seconds| {
            (seconds.abs() < 9.2e12).then_some((seconds * 1e6) as i64)
        }),
        (Float32, Timestamp(..) | Decimal128(..)) => via(Float64)?,
        (Decimal128(_, scale), Timestamp(..)) => each::<Decimal128Type, Time>(array, to, |digits| {
            let micros = match *scale as u8 {
                scale @ 6.. => digits / decimal::power(scale - 6),
                scale => digits.checked_mul(decimal::power(6 - scale))?,
            };
            micros.try_into().ok()
        }),
        (_, Timestamp(..)) => via(Decimal128(20, 0))?,
        (Interval(_), Duration(_)) => each::<IntervalDayTimeType, DurationMicrosecondType>(array, to, |it| {
            i64::from(it.days).checked_mul(MICROS_PER_DAY)
        }),
        (Interval(_), _) => {
            convert(&each::<IntervalDayTimeType, Int32Type>(array, &Int32, |it| Some(it.days)), to, zone)?
        }
        // Spark starts from the shortest digits that read back as the number, and not from its exact value.
        (Float64, Decimal128(precision, scale)) => each::<Float64Type, Decimal128Type>(array, to, |number| {
            parse::decimal(&format!("{number:e}"), *precision, *scale)
        }),
        (Decimal128(_, scale), Float64) => {
            each::<Decimal128Type, Float64Type>(array, to, |it| Some(decimal::to_double(it, *scale)))
        }
        (Decimal128(..), Float32) => from_text(&to_text(array, zone), to, zone)?,
        (Decimal128(..), Boolean) => {
            let zero = Decimal128Array::from(vec![0]).with_data_type(array.data_type().clone());
            Arc::new(cmp::neq(array, &Scalar::new(zero))?)
        }
        (Boolean, Decimal128(..)) => via(Int32)?,
        (Float64, Float32) => each::<Float64Type, Float32Type>(array, to, |number| Some(number as f32)),
        _ => compute::cast(array, to)?,
    })
}

/// Arrow orders NaNs by their bits, with some below every number. Spark has one NaN, above all numbers.
pub fn with_canonical_nans(array: ArrayRef) -> ArrayRef {
    fn fix<T: ArrowPrimitiveType>(array: ArrayRef, nan: T::Native) -> ArrayRef {
        let (numbers, is_nan) =
            (array.as_primitive::<T>(), |number: &T::Native| number.partial_cmp(number).is_none());
        match numbers.values().iter().fold(false, |any, number| any | is_nan(number)) {
            true => Arc::new(numbers.unary::<_, T>(|number| if is_nan(&number) { nan } else { number })),
            false => array,
        }
    }
    match array.data_type() {
        Float32 => fix::<Float32Type>(array, f32::NAN),
        Float64 => fix::<Float64Type>(array, f64::NAN),
        _ => array,
    }
}
