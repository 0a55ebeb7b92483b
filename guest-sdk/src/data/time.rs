//! [`Timestamp`] and [`Date`], which each file format stores in its own way.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, Timelike};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::Error;

/// The serde names by which formats recognise these types. A format with native times supplies them as numbers.
pub const TIMESTAMP: &str = "$nmhost::Timestamp";
pub const DATE: &str = "$nmhost::Date";

pub const MICROS_PER_DAY: i64 = 86_400_000_000;

/// A moment of the years 0 to 9999, to the microsecond.
///
/// Parquet holds it as a timestamp, and other formats as RFC 3339 text. One that names no zone is in UTC.
///
/// ```
/// let time: nmhost_sdk::Timestamp = "2031-05-17 09:30:00.25+02".parse()?;
/// assert_eq!(time.to_string(), "2031-05-17T07:30:00.250000Z");
/// assert_eq!(time.date(), "2031-05-17".parse()?);
/// # Ok::<(), nmhost_sdk::Error>(())
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(i64);

/// A day of the years 0 to 9999. Parquet holds it as a date, and other formats as text like `2031-05-17`.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Date(i32);

impl Timestamp {
    /// The moment `micros` microseconds after 1970 began in UTC, or `None` if that is out of range.
    pub fn from_micros(micros: i64) -> Option<Self> {
        Date::from_days(micros.div_euclid(MICROS_PER_DAY)).map(|_| Self(micros))
    }

    /// Microseconds since 1970 began in UTC.
    pub fn micros(self) -> i64 {
        self.0
    }

    /// The moment's day in UTC.
    pub fn date(self) -> Date {
        Date(self.0.div_euclid(MICROS_PER_DAY) as i32)
    }

    pub(crate) fn with_text<R>(self, show: impl FnOnce(&str) -> R) -> R {
        let mut text = *b"0000-00-00T00:00:00.000000Z";
        let date = NaiveDate::from_epoch_days(self.date().0).unwrap_or_default();
        let micros = self.0.rem_euclid(MICROS_PER_DAY);
        let (seconds, fraction) = ((micros / 1_000_000) as u32, (micros % 1_000_000) as u32);
        let parts = [
            date.year() as u32,
            date.month(),
            date.day(),
            seconds / 3600,
            seconds / 60 % 60,
            seconds % 60,
            fraction,
        ];
        for (mut number, mut end) in parts.into_iter().zip([4, 7, 10, 13, 16, 19, 26]) {
            while number > 0 {
                end -= 1;
                text[end] = b'0' + (number % 10) as u8;
                number /= 10;
            }
        }
        // Always write the fraction, because pandas infers a column's format from its first value.
        show(str::from_utf8(&text).unwrap_or_default())
    }
}

impl Date {
    /// The day that is `days` days after 1970-01-01, or `None` if that is out of range.
    pub fn from_days(days: i64) -> Option<Self> {
        (-719_528..=2_932_896).contains(&days).then_some(Self(days as i32))
    }

    /// Days since 1970-01-01.
    pub fn days(self) -> i64 {
        self.0.into()
    }

    /// The start of the day in UTC.
    pub fn midnight(self) -> Timestamp {
        Timestamp(self.days() * MICROS_PER_DAY)
    }

    pub(crate) fn with_text<R>(self, show: impl FnOnce(&str) -> R) -> R {
        self.midnight().with_text(|text| show(&text[..10]))
    }
}

/// Parses a local time and its zone's offset from UTC in seconds. Only forms that start with a four-digit year are
/// accepted, since `01/02/03` could be any of three days.
fn parse(text: &str) -> Result<(NaiveDateTime, i32), Error> {
    let zoned = |time: DateTime<chrono::FixedOffset>| (time.naive_local(), time.offset().local_minus_utc());
    if let Some(date) = plain_date(text.as_bytes()) {
        return Ok((date.and_time(NaiveTime::MIN), 0));
    }
    if let Ok(time) = DateTime::parse_from_rfc3339(text) {
        return Ok(zoned(time));
    }
    let other_forms = || {
        text.as_bytes()
            .get(..5)
            .filter(|year| year[..4].iter().all(u8::is_ascii_digit) && b"-/".contains(&year[4]))?;
        let (date, time) = text.split_once(['T', ' ']).unwrap_or((text, "00:00"));
        let (time, zone) = time.split_at(time.find(['+', '-', 'Z', ' ']).unwrap_or(time.len()));
        let date: NaiveDate =
            if date.contains('/') { date.replace('/', "-").parse() } else { date.parse() }.ok()?;
        let ahead = match zone.trim_start() {
            "" | "Z" | "UTC" => 0,
            zone => {
                DateTime::parse_from_str(&format!("2000-01-01 00:00 {zone}"), "%F %R %#z").map(zoned).ok()?.1
            }
        };
        Some((date.and_time(time.parse::<NaiveTime>().ok()?), ahead))
    };
    other_forms().ok_or_else(|| {
        Error::new(
            "it is not a time like 2031-05-17 or 2031-05-17T09:30:00Z, and other orders of day and month are \
             ambiguous; read it as a String, and parse that",
        )
    })
}

/// Reads exactly `2031-05-17`, many times as fast as the general parser. A partition's date is read for every row.
#[inline]
fn plain_date(text: &[u8]) -> Option<NaiveDate> {
    let &[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2] = text else { return None };
    NaiveDate::from_ymd_opt(number([y1, y2, y3, y4])? as i32, number([m1, m2])?, number([d1, d2])?)
}

/// Likewise for the times that programs write: in UTC, with no fraction or one of three or six digits.
fn plain_time(text: &[u8]) -> Option<Timestamp> {
    let (date, time) = text.strip_suffix(b"Z").unwrap_or(text).split_at_checked(10)?;
    let &[b'T' | b' ', h1, h2, b':', m1, m2, b':', s1, s2, ref fraction @ ..] = time else { return None };
    let micros = match *fraction {
        [] => 0,
        [b'.', a, b, c] => 1000 * number([a, b, c])?,
        [b'.', a, b, c, d, e, f] => number([a, b, c, d, e, f])?,
        _ => return None,
    };
    let time = NaiveTime::from_hms_opt(number([h1, h2])?, number([m1, m2])?, number([s1, s2])?)?;
    let seconds =
        i64::from(plain_date(date)?.to_epoch_days()) * 86_400 + i64::from(time.num_seconds_from_midnight());
    Some(Timestamp(seconds * 1_000_000 + i64::from(micros)))
}

#[inline(always)]
fn number<const N: usize>(digits: [u8; N]) -> Option<u32> {
    let value = |number: u32, digit: &u8| number.wrapping_mul(10).wrapping_add(u32::from(digit & 0xf));
    digits.iter().all(u8::is_ascii_digit).then(|| digits.iter().fold(0, value))
}

pub const TOO_FINE: &str = "it is finer than a Timestamp's microseconds; read it as a String";
pub const OUT_OF_RANGE: &str = "it is not within the years 0 to 9999";

impl FromStr for Timestamp {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        plain_time(text.as_bytes()).map_or_else(|| Self::from_any_form(text), Ok)
    }
}

impl Timestamp {
    fn from_any_form(text: &str) -> Result<Self, Error> {
        let (clock, ahead) = parse(text)?;
        if clock.nanosecond() % 1000 != 0 {
            return Err(Error::new(TOO_FINE));
        }
        Self::from_micros(clock.and_utc().timestamp_micros() - i64::from(ahead) * 1_000_000)
            .ok_or_else(|| Error::new(OUT_OF_RANGE))
    }
}

impl FromStr for Date {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (clock, _) = parse(text)?;
        if clock.time() != NaiveTime::MIN {
            return Err(Error::new("it has a time of day; read it as a Timestamp"));
        }
        Self::from_days(clock.date().to_epoch_days().into()).ok_or_else(|| Error::new(OUT_OF_RANGE))
    }
}

/// The content of a time's serde newtype: text in a human-readable format, and otherwise a number.
struct TimeRepr<T>(T);

/// Deserializes a time from its newtype, or from the number that a format with native times supplies.
struct TimeVisitor<T>(PhantomData<T>);

macro_rules! stored_as {
    ($type:ident, $name:ident, $to_number:ident, $from_number:ident, $expecting:literal) => {
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                self.with_text(|text| f.pad(text))
            }
        }

        impl fmt::Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.serialize_newtype_struct($name, &TimeRepr(*self))
            }
        }

        impl Serialize for TimeRepr<$type> {
            fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                if to.is_human_readable() {
                    self.0.with_text(|text| to.serialize_str(text))
                } else {
                    to.serialize_i64(self.0.$to_number())
                }
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                from.deserialize_newtype_struct($name, TimeVisitor::<Self>(PhantomData))
            }
        }

        impl<'de> de::Visitor<'de> for TimeVisitor<$type> {
            type Value = $type;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str($expecting)
            }

            fn visit_newtype_struct<D: Deserializer<'de>>(self, from: D) -> Result<$type, D::Error> {
                if from.is_human_readable() {
                    from.deserialize_str(self)
                } else {
                    self.visit_i64(i64::deserialize(from)?)
                }
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<$type, E> {
                text.parse().map_err(E::custom)
            }

            fn visit_i64<E: de::Error>(self, number: i64) -> Result<$type, E> {
                $type::$from_number(number).ok_or_else(|| E::custom(OUT_OF_RANGE))
            }
        }
    };
}

stored_as!(Timestamp, TIMESTAMP, micros, from_micros, "a time like 2031-05-17T09:30:00Z");
stored_as!(Date, DATE, days, from_days, "a date like 2031-05-17");

#[test]
fn a_plain_time_reads_as_the_general_parser_reads_it() {
    let mut plain = 0;
    for clean in ["0000-01-01T00:00:00", "2032-02-29 23:59:59.999Z", "9999-12-31T19:50:09.012345Z"] {
        for (at, other) in
            (0..clean.len()).flat_map(|at| "0123469 :.-+TZ/".chars().map(move |other| (at, other)))
        {
            let text = format!("{}{other}{}", &clean[..at], &clean[at + 1..]);
            if let Some(time) = plain_time(text.as_bytes()) {
                assert_eq!(Timestamp::from_any_form(&text).ok(), Some(time), "{text}");
                plain += 1;
            }
        }
    }
    assert!(plain > 200, "{plain}");
}
