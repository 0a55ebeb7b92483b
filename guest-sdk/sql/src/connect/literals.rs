//! The constants in a client's plan.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;

use super::data_types::from_proto;
use super::proto::expression::Literal;
use super::proto::expression::literal::LiteralType;
use super::{given, variant_name};
use crate::error::{Result, refuse};
use crate::expressions::{Binder, CastMode, Typed, format};
use crate::{syntax, types};

/// A constant, with the name that Spark gives its column.
pub fn value(binder: &Binder, literal: &Literal) -> Result<Typed> {
    let value = unnamed(binder, literal)?;
    let array = value.constant()?.unwrap_or(ScalarValue::Null).to_array()?;
    let text = format::shown(&array, 0, binder.zone);
    let name = match &value.data_type {
        _ if format::is_null(&array, 0) => text,
        DataType::Binary => format!("X'{}'", text.replace(['[', ' ', ']'], "")),
        DataType::List(_) => format!("ARRAY({})", &text[1..text.len() - 1]),
        time if types::is_datetime(time) => format!("{} '{text}'", types::upper(time)),
        _ => text,
    };
    Ok(value.named(name))
}

fn unnamed(binder: &Binder, literal: &Literal) -> Result<Typed> {
    use LiteralType::*;
    let cast = |value: Typed, to: &DataType| binder.cast(value, to, CastMode::Ansi);
    Ok(match given(&literal.literal_type, "literal")? {
        Null(data_type) => Typed::null(&from_proto(data_type)?)?,
        Binary(bytes) => Typed::literal(ScalarValue::Binary(Some(bytes.to_vec()))),
        Boolean(truth) => Typed::literal(*truth),
        Byte(number) => cast(Typed::literal(*number), &DataType::Int8)?,
        Short(number) => cast(Typed::literal(*number), &DataType::Int16)?,
        Integer(number) => Typed::literal(*number),
        Long(number) => Typed::literal(*number),
        Float(number) => binder.canonical(Typed::literal(*number))?,
        Double(number) => binder.canonical(Typed::literal(*number))?,
        Decimal(number) => {
            let own = crate::analysis::number(binder, &format!("{}BD", number.value))?;
            let DataType::Decimal128(digits, places) = own.data_type else { return Ok(own) };
            let (precision, scale) =
                (number.precision().max(digits.into()), number.scale().max(places.into()));
            let precision = precision.max(i32::from(digits) - i32::from(places) + scale);
            cast(own, &syntax::parse_type(&format!("decimal({precision}, {scale})"))?)?
        }
        String(text) => Typed::literal(text.as_str()),
        Date(days) => Typed::literal(ScalarValue::Date32(Some(*days))),
        Timestamp(micros) => {
            Typed::literal(ScalarValue::TimestampMicrosecond(Some(*micros), Some("UTC".into())))
        }
        TimestampNtz(micros) => Typed::literal(ScalarValue::TimestampMicrosecond(Some(*micros), None)),
        YearMonthInterval(months) => Typed::literal(ScalarValue::IntervalYearMonth(Some(*months))),
        DayTimeInterval(micros) => Typed::literal(ScalarValue::DurationMicrosecond(Some(*micros))),
        Array(array) => {
            let items =
                array.elements.iter().map(|item| unnamed(binder, item)).collect::<Result<Vec<_>>>()?;
            #[allow(deprecated)]
            let declared = match (&literal.data_type, &array.element_type) {
                (Some(whole), _) => Some(from_proto(whole)?),
                (_, element) => element.as_ref().map(from_proto).transpose()?.map(types::array),
            };
            declared.iter().try_fold(binder.call("array", items)?, cast)?
        }
        other => refuse!("a literal of the type {}", variant_name(other)),
    })
}
