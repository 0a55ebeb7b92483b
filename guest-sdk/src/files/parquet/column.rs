//! Decodes one column of a row group, a batch of rows at a time, and interprets its values by their logical type.

use parquet::basic::{ConvertedType, LogicalType, TimeUnit};
use parquet::column::page::PageReader;
use parquet::column::reader::{ColumnReader, get_column_reader};
use parquet::data_type::{ByteArray, FixedLenByteArray, Int96};
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor};

use super::calendar::Calendar;
use super::scalar::Scalar;
use crate::data::utf8::as_text;
use crate::files::record_error::{RecordError, Result};

#[derive(Clone, Copy)]
enum ValueType {
    Plain,
    Unsigned,
    Text,
    /// Holds the nanoseconds in one unit of the column, as `Time` does.
    Timestamp(i32),
    Time(i32),
    Date,
    Decimal(u32),
    Uuid,
    Half,
    Unsupported,
}

impl ValueType {
    fn of(column: &ColumnDescriptor) -> Self {
        use ConvertedType as Old;
        let nanos = |unit: &TimeUnit| match unit {
            TimeUnit::MILLIS => 1_000_000,
            TimeUnit::MICROS => 1000,
            TimeUnit::NANOS => 1,
        };
        match (column.logical_type_ref(), column.converted_type()) {
            (Some(LogicalType::Timestamp(time)), _) => Self::Timestamp(nanos(&time.unit)),
            (Some(LogicalType::Time(time)), _) => Self::Time(nanos(&time.unit)),
            (Some(LogicalType::Uuid), _) => Self::Uuid,
            (Some(LogicalType::Float16), _) => Self::Half,
            (_, Old::INTERVAL) => Self::Unsupported,
            (_, Old::TIMESTAMP_MILLIS) => Self::Timestamp(1_000_000),
            (_, Old::TIMESTAMP_MICROS) => Self::Timestamp(1000),
            (_, Old::TIME_MILLIS) => Self::Time(1_000_000),
            (_, Old::TIME_MICROS) => Self::Time(1000),
            (_, Old::DATE) => Self::Date,
            (_, Old::DECIMAL) => column
                .type_scale()
                .try_into()
                .ok()
                .filter(|scale| *scale <= 38)
                .map_or(Self::Unsupported, Self::Decimal),
            (_, Old::UTF8 | Old::ENUM | Old::JSON) => Self::Text,
            (_, Old::UINT_8 | Old::UINT_16 | Old::UINT_32 | Old::UINT_64) => Self::Unsigned,
            _ => Self::Plain,
        }
    }

    #[inline]
    fn of_integer(self, number: i64, unsigned: u64) -> Result<Scalar<'static>> {
        Ok(match self {
            Self::Plain => Scalar::Signed(number),
            Self::Unsigned => Scalar::Unsigned(unsigned),
            Self::Timestamp(unit) => Scalar::Timestamp(i128::from(number) * i128::from(unit)),
            Self::Time(unit) => Scalar::Time(i128::from(number) * i128::from(unit)),
            Self::Date => Scalar::Date(number),
            Self::Decimal(scale) => Scalar::Decimal(number.into(), scale),
            _ => return Err(unsupported()),
        })
    }

    #[inline]
    fn of_bytes(self, bytes: &[u8]) -> Result<Scalar<'_>> {
        Ok(match self {
            Self::Plain => Scalar::Bytes(bytes),
            Self::Text => as_text(bytes).map_or(Scalar::Bytes(bytes), Scalar::Text),
            Self::Decimal(scale) if bytes.len() <= 16 => {
                let sign = bytes.first().map_or(0, |first| -i128::from(first >> 7));
                Scalar::Decimal(
                    bytes.iter().fold(sign, |number, byte| number << 8 | i128::from(*byte)),
                    scale,
                )
            }
            Self::Half => {
                Scalar::F32(half::f16::from_le_bytes(bytes.try_into().map_err(|_| unsupported())?).to_f32())
            }
            Self::Uuid => Scalar::Uuid(u128::from_be_bytes(bytes.try_into().map_err(|_| unsupported())?)),
            _ => return Err(unsupported()),
        })
    }
}

fn unsupported() -> RecordError {
    RecordError::new("intervals and decimals of more than 38 digits cannot be read; leave the field out")
}

/// The decoded values of a batch. Only the vector for the column's physical type is used.
#[derive(Default)]
struct Values {
    bools: Vec<bool>,
    i32s: Vec<i32>,
    i64s: Vec<i64>,
    i96s: Vec<Int96>,
    f32s: Vec<f32>,
    f64s: Vec<f64>,
    bytes: Vec<ByteArray>,
    fixed: Vec<FixedLenByteArray>,
}

pub struct ColumnCursor {
    reader: ColumnReader,
    value_type: ValueType,
    calendar: Calendar,
    /// The definition level of an entry that has a value.
    max_definition: i16,
    /// The batch's definition and repetition levels. A vector is empty if all its levels are 0.
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
    values: Values,
    next_entry: usize,
    next_value: usize,
}

impl ColumnCursor {
    pub fn new(column: ColumnDescPtr, pages: Box<dyn PageReader>, calendar: Calendar) -> Self {
        let (value_type, max_definition) = (ValueType::of(&column), column.max_def_level());
        let (definitions, repetitions, values, next_entry, next_value) = Default::default();
        let reader = get_column_reader(column, pages);
        Self {
            reader,
            value_type,
            calendar,
            max_definition,
            definitions,
            repetitions,
            values,
            next_entry,
            next_value,
        }
    }

    /// Decodes up to `rows` more rows, and returns how many there were.
    pub fn load(&mut self, rows: usize) -> parquet::errors::Result<usize> {
        let Self { definitions, repetitions, values, .. } = self;
        definitions.clear();
        repetitions.clear();
        (self.next_entry, self.next_value) = (0, 0);
        macro_rules! read {
            ($($kind:ident $values:ident)*) => {
                match &mut self.reader {$(
                    ColumnReader::$kind(reader) => {
                        values.$values.clear();
                        reader.read_records(rows, Some(definitions), Some(repetitions), &mut values.$values)
                    }
                )*}
            };
        }
        let read = read! {
            BoolColumnReader bools Int32ColumnReader i32s Int64ColumnReader i64s Int96ColumnReader i96s
            FloatColumnReader f32s DoubleColumnReader f64s ByteArrayColumnReader bytes
            FixedLenByteArrayColumnReader fixed
        };
        read.map(|(rows, ..)| rows)
    }

    #[inline]
    pub fn definition(&self) -> i16 {
        self.definitions.get(self.next_entry).copied().unwrap_or(0)
    }

    #[inline]
    pub fn repetition(&self) -> i16 {
        self.repetitions.get(self.next_entry).copied().unwrap_or(0)
    }

    #[inline]
    pub fn skip(&mut self) {
        self.next_value += usize::from(self.definition() == self.max_definition);
        self.next_entry += 1;
    }

    /// Skips the entries of one value, whose own repetition level is `level`.
    pub fn skip_value(&mut self, level: i16) {
        self.skip();
        while self.repetition() > level {
            self.skip();
        }
    }

    /// Moves to the start of a row of the batch, to recover after a bad row was partly read.
    pub fn seek(&mut self, row: usize) {
        (self.next_entry, self.next_value) = (0, 0);
        (0..row).for_each(|_| self.skip_value(0));
    }

    /// Takes the next value, if there is one and `get` finds it. The commonest types are read this way, since
    /// [`take`](Self::take) costs several times as much.
    #[inline(always)]
    fn take_with<'c, T>(
        &'c mut self,
        get: impl FnOnce(ValueType, &'c Values, usize) -> Option<T>,
    ) -> Option<T> {
        let has_value = self.definition() == self.max_definition;
        let value = get(self.value_type, &self.values, self.next_value).filter(|_| has_value)?;
        (self.next_entry, self.next_value) =
            (self.next_entry.wrapping_add(1), self.next_value.wrapping_add(1));
        Some(value)
    }

    #[inline(always)]
    pub fn take_integer(&mut self) -> Option<i64> {
        self.take_with(|value_type, Values { i32s, i64s, .. }, at| {
            let number = i64s.get(at).copied().or_else(|| i32s.get(at).map(|number| i64::from(*number)))?;
            (matches!(value_type, ValueType::Plain)
                || matches!(value_type, ValueType::Unsigned) && number >= 0)
                .then_some(number)
        })
    }

    #[inline(always)]
    pub fn take_double(&mut self) -> Option<f64> {
        self.take_with(|_, values, at| values.f64s.get(at).copied())
    }

    #[inline(always)]
    pub fn take_micros(&mut self) -> Option<i64> {
        let is_gregorian = self.calendar == Calendar::Gregorian;
        self.take_with(|value_type, values, at| {
            values
                .i64s
                .get(at)
                .copied()
                .filter(|_| is_gregorian && matches!(value_type, ValueType::Timestamp(1000)))
        })
    }

    #[inline(always)]
    pub fn take_text(&mut self) -> Option<&str> {
        self.take_with(|value_type, values, at| {
            as_text(values.bytes.get(at).filter(|_| matches!(value_type, ValueType::Text))?.data())
        })
    }

    pub fn take(&mut self) -> Result<Scalar<'_>> {
        let (at, has_value) = (self.next_value, self.definition() == self.max_definition);
        self.skip();
        let (Values { bools, i32s, i64s, i96s, f32s, f64s, bytes, fixed }, value_type) =
            (&self.values, self.value_type);
        let scalar = match self.reader {
            _ if !has_value => None,
            ColumnReader::BoolColumnReader(_) => bools.get(at).map(|value| Ok(Scalar::Bool(*value))),
            ColumnReader::Int32ColumnReader(_) => i32s
                .get(at)
                .map(|&number| value_type.of_integer(number.into(), number.cast_unsigned().into())),
            ColumnReader::Int64ColumnReader(_) => {
                i64s.get(at).map(|&number| value_type.of_integer(number, number.cast_unsigned()))
            }
            ColumnReader::Int96ColumnReader(_) => i96s.get(at).map(|time| Ok(int96_timestamp(time.data()))),
            ColumnReader::FloatColumnReader(_) => f32s.get(at).map(|number| Ok(Scalar::F32(*number))),
            ColumnReader::DoubleColumnReader(_) => f64s.get(at).map(|number| Ok(Scalar::F64(*number))),
            ColumnReader::ByteArrayColumnReader(_) => {
                bytes.get(at).map(|bytes| value_type.of_bytes(bytes.data()))
            }
            ColumnReader::FixedLenByteArrayColumnReader(_) => {
                fixed.get(at).map(|bytes| value_type.of_bytes(bytes.data()))
            }
        };
        let scalar =
            scalar.unwrap_or_else(|| Err(RecordError::new("the file is damaged: the column lacks a value")));
        if self.calendar == Calendar::Gregorian { scalar } else { self.calendar.rebase(scalar?) }
    }
}

/// Decodes an INT96 timestamp as Spark writes it: the nanoseconds of the day, and the Julian day.
fn int96_timestamp(words: &[u32]) -> Scalar<'static> {
    let (nanos, days) =
        (i128::from(words[1]) << 32 | i128::from(words[0]), i128::from(words[2].cast_signed()) - 2_440_588);
    Scalar::Timestamp(days * 86_400_000_000_000 + nanos)
}
