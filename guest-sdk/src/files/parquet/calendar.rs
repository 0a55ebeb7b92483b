//! Rebases old dates: Spark 2, Spark's legacy mode and Hive use the Julian calendar before October 1582.

use chrono::NaiveDate;
use parquet::basic::{ConvertedType, LogicalType, Type as Physical};
use parquet::file::metadata::FileMetaData;
use parquet::schema::types::ColumnDescriptor;

use super::scalar::Scalar;
use crate::data::time::{MICROS_PER_DAY, OUT_OF_RANGE};
use crate::files::record_error::{RecordError, Result};

/// 1582-10-15, from which the calendars agree.
const FIRST_GREGORIAN_DAY: i64 = -141_427;
/// 1900-01-01. Before it, the writer's old time zone rules differ from today's as well.
const FIRST_DAY_OF_1900: i64 = -25_567;
const NANOS_PER_DAY: i128 = MICROS_PER_DAY as i128 * 1000;

#[derive(Clone, Copy, PartialEq)]
pub enum Calendar {
    Gregorian,
    /// Julian before October 1582, and Gregorian since. A timestamp's day depends on the zone that it was written in.
    Hybrid {
        is_utc: bool,
    },
}

impl Calendar {
    pub fn of(column: &ColumnDescriptor, file: &FileMetaData) -> Self {
        let property = |key: &str| {
            let entry = file.key_value_metadata()?.iter().find(|entry| entry.key == key)?;
            Some(entry.value.as_deref().unwrap_or_default())
        };
        // The metadata key that marks legacy mode, and the first Spark version that also had another mode.
        let (legacy_key, since) =
            match (column.physical_type(), column.logical_type_ref(), column.converted_type()) {
                (Physical::INT96, ..) => ("org.apache.spark.legacyINT96", (3, 1)),
                (_, Some(LogicalType::Timestamp(time)), _) if !time.is_adjusted_to_u_t_c => {
                    return Self::Gregorian;
                }
                (
                    ..,
                    ConvertedType::DATE | ConvertedType::TIMESTAMP_MILLIS | ConvertedType::TIMESTAMP_MICROS,
                ) => ("org.apache.spark.legacyDateTime", (3, 0)),
                _ => return Self::Gregorian,
            };
        let is_old_spark = match property("org.apache.spark.version") {
            Some(version) => major_and_minor(version).is_some_and(|version| version < since),
            // Other writers copy Spark's schema key for compatibility, but they are not built on parquet-mr.
            None => {
                property("org.apache.spark.sql.parquet.row.metadata").is_some()
                    && file.created_by().is_some_and(|writer| writer.starts_with("parquet-mr"))
            }
        };
        if !is_old_spark
            && property(legacy_key).is_none()
            && property("writer.date.proleptic") != Some("false")
        {
            return Self::Gregorian;
        }
        Self::Hybrid {
            is_utc: matches!(property("org.apache.spark.timeZone"), Some("UTC" | "Etc/UTC" | "GMT" | "Z")),
        }
    }

    /// Rebases a date, or with `is_time` the microseconds of a timestamp.
    pub fn rebase_number(self, number: i64, is_time: bool) -> std::result::Result<i64, String> {
        let scalar =
            if is_time { Scalar::Timestamp(i128::from(number) * 1000) } else { Scalar::Date(number) };
        match self.rebase(scalar).map_err(|error| error.to_string())? {
            Scalar::Timestamp(nanos) => Ok((nanos / 1000) as i64),
            Scalar::Date(days) => Ok(days),
            _ => Ok(number),
        }
    }

    /// Converts a date or a time to the same year, month and day in the Gregorian calendar, as Spark does.
    pub(super) fn rebase(self, scalar: Scalar<'_>) -> Result<Scalar<'_>> {
        Ok(match (self, scalar) {
            (Self::Hybrid { .. }, Scalar::Date(days)) => Scalar::Date(gregorian_day(days)?),
            (Self::Hybrid { is_utc }, Scalar::Timestamp(nanos)) => {
                let days = nanos.div_euclid(NANOS_PER_DAY) as i64;
                if !is_utc && days < FIRST_DAY_OF_1900 {
                    return Err(RecordError::new(
                        "it is before 1900, in the Julian calendar and local time of Spark's legacy mode or of Hive; \
                         write the file again with Spark's datetimeRebaseModeInWrite and int96RebaseModeInWrite \
                         set to CORRECTED",
                    ));
                }
                Scalar::Timestamp(nanos + i128::from(gregorian_day(days)? - days) * NANOS_PER_DAY)
            }
            _ => scalar,
        })
    }
}

fn major_and_minor(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.split('.').map(|number| number.parse().ok());
    Some((numbers.next()??, numbers.next()??))
}

fn gregorian_day(days: i64) -> Result<i64> {
    /// The Julian 0000-03-01. In years that start with March, the leap day comes last.
    const MARCH_OF_YEAR_0: i64 = -719_470;
    if days >= FIRST_GREGORIAN_DAY {
        return Ok(days);
    }
    let since = days - MARCH_OF_YEAR_0;
    let year = (4 * since + 3).div_euclid(1461);
    let day_of_year = since - (1461 * year).div_euclid(4);
    // A leap day that only the Julian calendar has becomes the first of March, as it does in Spark.
    let march = i32::try_from(year).ok().and_then(|year| NaiveDate::from_ymd_opt(year, 3, 1));
    march
        .map(|march| i64::from(march.to_epoch_days()) + day_of_year)
        .ok_or_else(|| RecordError::new(OUT_OF_RANGE))
}
