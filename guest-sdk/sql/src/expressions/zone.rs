//! Time zones, and the conversions between instants, local times and dates.

use chrono::{DateTime, NaiveDate, NaiveDateTime, Offset, TimeDelta, TimeZone};
use datafusion::arrow::array::timezone::Tz;

use crate::error::{Result, error};

pub const MICROS_PER_SECOND: i64 = 1_000_000;
pub const MICROS_PER_MINUTE: i64 = 60 * MICROS_PER_SECOND;
pub const MICROS_PER_HOUR: i64 = 60 * MICROS_PER_MINUTE;
pub const MICROS_PER_DAY: i64 = 24 * MICROS_PER_HOUR;

/// The abbreviations that Java knows.
const SHORT_NAMES: [(&str, &str); 28] = [
    ("ACT", "Australia/Darwin"),
    ("AET", "Australia/Sydney"),
    ("AGT", "America/Argentina/Buenos_Aires"),
    ("ART", "Africa/Cairo"),
    ("AST", "America/Anchorage"),
    ("BET", "America/Sao_Paulo"),
    ("BST", "Asia/Dhaka"),
    ("CAT", "Africa/Harare"),
    ("CNT", "America/St_Johns"),
    ("CST", "America/Chicago"),
    ("CTT", "Asia/Shanghai"),
    ("EAT", "Africa/Addis_Ababa"),
    ("ECT", "Europe/Paris"),
    ("EST", "-05:00"),
    ("HST", "-10:00"),
    ("IET", "America/Indiana/Indianapolis"),
    ("IST", "Asia/Kolkata"),
    ("JST", "Asia/Tokyo"),
    ("MIT", "Pacific/Apia"),
    ("MST", "-07:00"),
    ("NET", "Asia/Yerevan"),
    ("NST", "Pacific/Auckland"),
    ("PLT", "Asia/Karachi"),
    ("PNT", "America/Phoenix"),
    ("PRT", "America/Puerto_Rico"),
    ("PST", "America/Los_Angeles"),
    ("SST", "Pacific/Guadalcanal"),
    ("VST", "Asia/Ho_Chi_Minh"),
];

#[derive(Clone, Copy, Debug)]
pub enum Zone {
    /// By one of its names. It needs no lookups.
    Utc(&'static str),
    Other(Tz),
}

impl Zone {
    pub const UTC: Self = Self::Utc("UTC");

    /// Takes a region such as `Europe/Paris`, or an offset such as `+01:00` or `UTC+1`.
    pub fn parse(name: &str) -> Result<Self> {
        let name = SHORT_NAMES.iter().find(|(short, _)| *short == name).map_or(name, |(_, full)| full);
        let offset = ["UTC", "GMT", "UT"].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
        if let Some(known) = ["UTC", "Z", "GMT", "UT", "Etc/UTC"].into_iter().find(|known| *known == name) {
            return Ok(Self::Utc(known));
        }
        let spelled = match offset.split_at_checked(1) {
            Some((sign @ ("+" | "-"), digits)) => match digits.split_once(':') {
                Some((hours, minutes)) => format!("{sign}{hours:0>2}:{minutes:0>2}"),
                None => format!("{sign}{digits:0>2}"),
            },
            _ => name.into(),
        };
        let invalid = |_| {
            error!(
                "INVALID_TIMEZONE",
                "'{name}' is not a time zone; use a region such as Europe/Paris, or an offset such as +01:00"
            )
        };
        spelled.parse().map(Self::Other).map_err(invalid)
    }

    pub fn is_utc(self) -> bool {
        self.rules().is_none()
    }

    fn rules(self) -> Option<Tz> {
        if let Self::Other(zone) = self { Some(zone) } else { None }
    }

    /// The microseconds by which local time is ahead of UTC at an instant.
    pub fn offset_at(self, instant: i64) -> i64 {
        let offset = |zone: Tz| {
            Some(zone.offset_from_utc_datetime(&with_rules(date_time(instant)?)).fix().local_minus_utc())
        };
        i64::from(self.rules().and_then(offset).unwrap_or(0)) * MICROS_PER_SECOND
    }

    pub fn to_local(self, instant: i64) -> i64 {
        instant.saturating_add(self.offset_at(instant))
    }

    /// As in Java, a time that happens twice is the earlier, and one that is skipped keeps the offset from before.
    pub fn to_instant(self, local: i64) -> i64 {
        let offset = |zone: Tz| {
            let local = with_rules(date_time(local)?);
            let before =
                || Some(zone.offset_from_utc_datetime(&local.checked_sub_signed(TimeDelta::days(1))?));
            Some(zone.offset_from_local_datetime(&local).earliest().or_else(before)?.fix().local_minus_utc())
        };
        local.saturating_sub(i64::from(self.rules().and_then(offset).unwrap_or(0)) * MICROS_PER_SECOND)
    }

    /// Of two times with the same local time, it gives the one with the offset of another instant.
    pub fn to_instant_like(self, local: i64, other: i64) -> i64 {
        let same_offset =
            local.checked_sub(self.offset_at(other)).filter(|instant| self.to_local(*instant) == local);
        same_offset.unwrap_or_else(|| self.to_instant(local))
    }
}

impl std::fmt::Display for Zone {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Other(zone) => zone.fmt(f),
            Self::Utc(name) => f.write_str(name),
        }
    }
}

/// The zones' tables end with 2099, and their rules go on. So a later time is looked up in a year with the same calendar.
fn with_rules(time: NaiveDateTime) -> NaiveDateTime {
    use chrono::Datelike;
    let is_alike = |other: &NaiveDateTime| {
        other.weekday() == time.weekday() && other.date().leap_year() == time.date().leap_year()
    };
    if time.year() < 2100 {
        time
    } else {
        (2070..2099).filter_map(|year| time.with_year(year)).find(is_alike).unwrap_or(time)
    }
}

pub fn date_time(micros: i64) -> Option<NaiveDateTime> {
    DateTime::from_timestamp_micros(micros).map(|time| time.naive_utc())
}

pub fn date(days: i32) -> Option<NaiveDate> {
    NaiveDate::from_epoch_days(days)
}

/// The calendar repeats every 400 years, which reaches the years that the library does not. This gives the same day
/// before 2400, and the years to add to it.
pub fn in_cycle(days: i32) -> (NaiveDate, i32) {
    const DAYS_IN_400_YEARS: i32 = 146_097;
    (
        date(days.rem_euclid(DAYS_IN_400_YEARS)).expect("it is before 2400"),
        400 * days.div_euclid(DAYS_IN_400_YEARS),
    )
}

pub fn day_of(local: i64) -> i32 {
    local.div_euclid(MICROS_PER_DAY) as i32
}
