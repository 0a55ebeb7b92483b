//! `format_number`, and `format_string` with Java's conversions.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use datafusion::arrow::datatypes::{DataType::*, *};

use super::building::within_limit;
use super::rounding::{Rounding, shortest_digits};
use super::{Call, Scalar};
use crate::error::{Error, Result, error, refuse};
use crate::expressions::kernel::Kernel;
use crate::expressions::rows::Argument;
use crate::expressions::{Typed, Zone, format};
use crate::types::{self, STRING};

pub const FUNCTIONS: &[Scalar] = &[
    ("format_number", 2..=2, format_number),
    ("format_string printf", 1..=usize::MAX, |call| {
        let mut takes = Vec::from_iter(call.args.iter().map(|arg| arg.data_type.clone()));
        // Spark shows its own inner form of these, such as a date's number.
        if let Some(other) =
            takes.iter().find(|it| !it.is_numeric() && !matches!(it, Utf8View | Boolean | Null))
        {
            refuse!("{} of {}; cast it to STRING", call.name, types::upper(other));
        }
        takes[0] = STRING;
        let run = |args: &[ArrayRef]| {
            let patterns = args[0].as_string_view().iter().enumerate();
            let texts = patterns
                .map(|(row, pattern)| pattern.map(|it| format_string(it, &args[1..], row)).transpose());
            Ok(Arc::new(texts.collect::<Result<StringViewArray>>()?) as ArrayRef)
        };
        call.with_kernel(&takes, Kernel::new("format_string", STRING, run))
    }),
];

enum Number {
    /// Digits, and how many of them are after the point.
    Exact(i128, i32),
    Double(f64),
}

fn number(array: &dyn Array, row: usize) -> Option<Number> {
    let integer = |number: i64| Number::Exact(number.into(), 0);
    Some(match array.data_type() {
        _ if array.is_null(row) => return None,
        Int8 => integer(array.as_primitive::<Int8Type>().value(row).into()),
        Int16 => integer(array.as_primitive::<Int16Type>().value(row).into()),
        Int32 => integer(array.as_primitive::<Int32Type>().value(row).into()),
        Int64 => integer(array.as_primitive::<Int64Type>().value(row)),
        Decimal128(_, scale) => {
            Number::Exact(array.as_primitive::<Decimal128Type>().value(row), (*scale).into())
        }
        Float32 => Number::Double(array.as_primitive::<Float32Type>().value(row).into()),
        Float64 => Number::Double(array.as_primitive::<Float64Type>().value(row)),
        _ => return None,
    })
}

/// The digits before and after the point, without a sign.
fn fixed((digits, scale): (i128, i32), places: usize, rounding: Rounding) -> (String, String) {
    let extra = i64::from(scale) - places as i64;
    let mut text = rounding.drop_digits(digits.abs(), extra.max(0) as u32).to_string()
        + &"0".repeat((-extra).max(0) as usize);
    text.insert_str(0, &"0".repeat((places + 1).saturating_sub(text.len())));
    let fraction = text.split_off(text.len() - places);
    (text, fraction)
}

fn grouped(digits: &str, size: usize) -> String {
    let groups = digits.as_bytes().rchunks(size).rev().map(String::from_utf8_lossy);
    Vec::from_iter(groups).join(",")
}

fn with_point((whole, fraction): (String, String)) -> String {
    if fraction.is_empty() { whole } else { format!("{whole}.{fraction}") }
}

/// What a pattern of Java's `DecimalFormat` asks for.
struct Layout {
    least_digits: usize,
    group: usize,
    least_places: usize,
    most_places: usize,
}

impl Layout {
    /// Java shows no more.
    const MAX_PLACES: usize = 340;

    fn with_places(places: usize) -> Result<Self> {
        if places > Self::MAX_PLACES {
            refuse!("format_number with more than {} places", Self::MAX_PLACES);
        }
        Ok(Self { least_digits: 1, group: 3, least_places: places, most_places: places })
    }

    fn parse(pattern: &str) -> Result<Self> {
        let (whole, fraction) = pattern.split_once('.').unwrap_or((pattern, ""));
        let optional = fraction.trim_start_matches('0');
        let is_plain = whole.trim_start_matches(['#', ',']).trim_matches(['0', ',']).is_empty()
            && optional.trim_matches('#').is_empty();
        if !is_plain || whole.is_empty() || whole.ends_with(',') || pattern.ends_with('.') {
            refuse!(
                "the pattern '{pattern}' of format_number; use one like #,##0.00, and concat for the rest"
            );
        }
        Ok(Self {
            least_digits: whole.matches('0').count().max(usize::from(!pattern.contains('0'))),
            group: whole.rsplit_once(',').map_or(usize::MAX, |(_, last)| last.len()),
            least_places: fraction.len() - optional.len(),
            ..Self::with_places(fraction.len())?
        })
    }

    fn write(&self, number: Number) -> String {
        let places = self.most_places;
        let (is_negative, (whole, mut fraction)) = match number {
            Number::Exact(digits, scale) => (digits < 0, fixed((digits, scale), places, Rounding::HalfEven)),
            Number::Double(number) if number.is_nan() => return "NaN".into(),
            Number::Double(number) if number.is_infinite() => {
                return if number < 0.0 { "-∞" } else { "∞" }.into();
            }
            // Java rounds the exact value, but shows no more than the shortest digits.
            Number::Double(number) => (
                number.is_sign_negative(),
                match shortest_digits(number) {
                    shortest if shortest.1 <= places as i32 => fixed(shortest, places, Rounding::HalfEven),
                    _ => {
                        let text = format!("{:.places$}", number.abs());
                        let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
                        (whole.into(), fraction.into())
                    }
                },
            ),
        };
        fraction.truncate(fraction.trim_end_matches('0').len().max(self.least_places));
        let whole = whole.trim_start_matches('0');
        let zeros = self.least_digits.max(fraction.is_empty().into()).saturating_sub(whole.len());
        let whole = grouped(&("0".repeat(zeros) + whole), self.group);
        format!("{}{}", if is_negative { "-" } else { "" }, with_point((whole, fraction)))
    }
}

fn format_number(call: Call) -> Result<Typed> {
    let number_type = call.binder.number(call.name, call.args[0].clone())?.data_type;
    let layout_type = if call.args[1].data_type == STRING { STRING } else { Int32 };
    let run = |args: &[ArrayRef]| {
        let layout = |row| match args[1].data_type() {
            Int32 => {
                i32::reader(&args[1])(row).and_then(|places| places.try_into().ok()).map(Layout::with_places)
            }
            _ => <&str>::reader(&args[1])(row).map(Layout::parse),
        };
        let texts = (0..args[0].len()).map(|row| {
            Ok(layout(row).transpose()?.zip(number(&args[0], row)).map(|(layout, it)| layout.write(it)))
        });
        Ok(Arc::new(texts.collect::<Result<StringViewArray>>()?) as ArrayRef)
    };
    call.with_kernel(&[number_type, layout_type], Kernel::new("format_number", STRING, run))
}

/// `%[index$][flags][width][.precision]letter`
struct Conversion<'p> {
    spelled: &'p str,
    index: Option<usize>,
    flags: &'p str,
    width: usize,
    precision: Option<usize>,
    letter: char,
}

fn format_string(pattern: &str, args: &[ArrayRef], row: usize) -> Result<String> {
    let (mut text, mut rest, mut places) = (String::new(), pattern, 0..);
    while let Some((before, after)) = rest.split_once('%') {
        let end =
            after.find(|it: char| it.is_ascii_alphabetic() || it == '%').map_or(after.len(), |it| it + 1);
        let conversion = Conversion::parse(&after[..end])?;
        rest = &after[end..];
        text += before;
        text += &conversion.padded(match conversion.letter {
            '%' => "%".into(),
            'n' => "\n".into(),
            _ => {
                let arg = conversion.index.or_else(|| places.next()).and_then(|index| args.get(index));
                conversion.write(arg.ok_or_else(|| invalid(conversion.spelled, "has no argument"))?, row)?
            }
        });
        within_limit(text.len() as u64)?;
    }
    Ok(text + rest)
}

fn invalid(conversion: &str, why: &str) -> Error {
    error!("INVALID_FORMAT", "the conversion %{conversion} of format_string {why}")
}

impl<'p> Conversion<'p> {
    fn parse(spelled: &'p str) -> Result<Self> {
        let read = || {
            let letter = spelled.chars().last().filter(|it| it.is_ascii_alphabetic() || *it == '%')?;
            let body = &spelled[..spelled.len() - 1];
            let (index, body) = match body.split_once('$') {
                Some((index, body)) => (Some(index.parse::<usize>().ok()?.checked_sub(1)?), body),
                None => (None, body),
            };
            let (flags, sizes) =
                body.split_at(body.find(|it| !"-+ 0,#(<".contains(it)).unwrap_or(body.len()));
            let (width, precision) = match sizes.split_once('.') {
                Some((width, precision)) => (width, Some(precision.parse().ok()?)),
                None => (sizes, None),
            };
            let width =
                if width.is_empty() && !flags.contains(['-', '0']) { 0 } else { width.parse().ok()? };
            Some(Self { spelled, index, flags, width, precision, letter })
        };
        let parsed = read().ok_or_else(|| invalid(spelled, "is not valid; write %% for a percent sign"))?;
        let known_flags = match parsed.letter {
            's' | 'S' | 'b' | 'B' | 'c' | '%' | 'n' => "-",
            'x' | 'X' | 'o' => "-0",
            'e' | 'E' => "-+ 0",
            'd' | 'f' => "-+ 0,",
            _ => refuse!("the conversion %{spelled} of format_string"),
        };
        if !parsed.flags.chars().all(|flag| known_flags.contains(flag)) {
            refuse!("the conversion %{spelled} of format_string");
        }
        within_limit(parsed.width.max(parsed.precision.unwrap_or(0)) as u64).map(|_| parsed)
    }

    fn padded(&self, text: String) -> String {
        let text = if self.letter.is_uppercase() { text.to_uppercase() } else { text };
        let spaces = " ".repeat(self.width.saturating_sub(text.encode_utf16().count()));
        if self.flags.contains('-') { text + &spaces } else { spaces + &text }
    }

    fn signed(&self, is_negative: bool, digits: String) -> String {
        let sign = if is_negative {
            "-"
        } else {
            ["+", " "].into_iter().find(|it| self.flags.contains(it)).unwrap_or("")
        };
        let has_zeros = self.flags.contains('0') && digits != "Infinity";
        let zeros = if has_zeros { self.width.saturating_sub(sign.len() + digits.len()) } else { 0 };
        [sign, &"0".repeat(zeros), &digits].concat()
    }

    fn write(&self, array: &dyn Array, row: usize) -> Result<String> {
        let (data_type, is_null) = (array.data_type(), format::is_null(array, row));
        let group = |digits: &str| grouped(digits, if self.flags.contains(',') { 3 } else { usize::MAX });
        let cut = |text: &str| String::from_iter(text.chars().take(self.precision.unwrap_or(usize::MAX)));
        let (places, is_whole) =
            (self.precision.unwrap_or(6), data_type.is_integer() && self.precision.is_none());
        Ok(match (self.letter.to_ascii_lowercase(), number(array, row)) {
            ('b', _) => cut(&(!is_null && array.as_boolean_opt().is_none_or(|it| it.value(row))).to_string()),
            _ if is_null => cut("null"),
            ('s', _) => cut(&format::to_string(array, row, Zone::UTC)),
            ('d', Some(Number::Exact(number, _))) if is_whole => {
                self.signed(number < 0, group(&number.abs().to_string()))
            }
            (letter @ ('x' | 'o'), Some(Number::Exact(number, _))) if is_whole => {
                let bits = number.rem_euclid(1 << (8 * data_type.primitive_width().unwrap_or(8)));
                self.signed(false, if letter == 'x' { format!("{bits:x}") } else { format!("{bits:o}") })
            }
            ('c', Some(Number::Exact(code, _)))
                if is_whole
                    && *data_type != Int64
                    && let Some(letter) = char::from_u32(code as u32) =>
            {
                letter.into()
            }
            ('e' | 'f', Some(Number::Double(number))) if number.is_nan() => "NaN".into(),
            ('e' | 'f', Some(Number::Double(number))) if number.is_infinite() => {
                self.signed(number < 0.0, "Infinity".into())
            }
            ('f', Some(Number::Double(number))) => {
                let (whole, fraction) = fixed(shortest_digits(number), places, Rounding::HalfUp);
                self.signed(number.is_sign_negative(), with_point((group(&whole), fraction)))
            }
            ('e', Some(Number::Double(number))) => {
                self.signed(number.is_sign_negative(), scientific(number, places))
            }
            _ => {
                return Err(invalid(
                    self.spelled,
                    &format!("cannot take {}; cast it", types::upper(data_type)),
                ));
            }
        })
    }
}

fn scientific(number: f64, places: usize) -> String {
    let (digits, scale) = shortest_digits(number);
    let after_first = digits.abs().checked_ilog10().unwrap_or(0) as i32;
    let (mut whole, fraction) = fixed((digits, after_first), places, Rounding::HalfUp);
    // 9.99 may have become 10.0.
    let exponent = after_first - scale + whole.len() as i32 - 1;
    whole.truncate(1);
    format!("{}e{exponent:+03}", with_point((whole, fraction)))
}
