//! Reads values from text, as Spark's casts do.

use chrono::NaiveDate;

use super::Zone;
use super::zone::{MICROS_PER_DAY, MICROS_PER_SECOND};

fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c <= ' ' || c == '\u{7f}')
}

pub fn boolean(text: &str) -> Option<bool> {
    match &*trim(text).to_ascii_lowercase() {
        "t" | "true" | "y" | "yes" | "1" => Some(true),
        "f" | "false" | "n" | "no" | "0" => Some(false),
        _ => None,
    }
}

pub fn integer<N: std::str::FromStr>(text: &str) -> Option<N> {
    trim(text).parse().ok()
}

pub fn float<N: std::str::FromStr>(text: &str) -> Option<N> {
    let text = trim(text);
    let without_suffix =
        || text.strip_suffix(['d', 'D', 'f', 'F']).filter(|rest| !rest.ends_with(char::is_alphabetic));
    text.parse().ok().or_else(|| without_suffix()?.parse().ok())
}

/// The digits of a decimal, rounded half up to `scale`, if there are at most `precision`.
pub fn decimal(text: &str, precision: u8, scale: i8) -> Option<i128> {
    let text = trim(text);
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (digits, exponent) = match unsigned.split_once(['e', 'E']) {
        Some((digits, exponent)) => (digits, i64::from(exponent.parse::<i32>().ok()?)),
        None => (unsigned, 0),
    };
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let all = || whole.bytes().chain(fraction.bytes());
    if all().next().is_none() || !all().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let kept = whole.len() as i64 + exponent + i64::from(scale);
    let (mut value, mut count) = (0i128, 0);
    for digit in all().take(kept.clamp(0, i32::MAX.into()) as usize) {
        (value, count) = (value.checked_mul(10)?.checked_add(i128::from(digit - b'0'))?, count + 1);
    }
    if kept > count && value != 0 {
        value = value.checked_mul(10i128.checked_pow((kept - count).try_into().ok()?)?)?;
    }
    let rounds_up =
        usize::try_from(kept).ok().and_then(|kept| all().nth(kept)).is_some_and(|digit| digit >= b'5');
    let value =
        value.checked_add(rounds_up.into()).filter(|value| *value < super::decimal::power(precision))?;
    Some(if text.starts_with('-') { -value } else { value })
}

/// Takes a number of `least..=most` digits from the start of a text.
fn digits(text: &mut &str, least: usize, most: usize) -> Option<u32> {
    let count = text.bytes().take_while(u8::is_ascii_digit).count();
    let number;
    (number, *text) = text.split_at(count);
    (least..=most).contains(&count).then(|| number.parse().ok())?
}

fn skip(text: &mut &str, mark: char) -> bool {
    text.strip_prefix(mark).map(|rest| *text = rest).is_some()
}

/// Takes `yyyy`, `yyyy-m` or `yyyy-m-d`. Only the last may be followed by more.
fn take_date(text: &mut &str) -> Option<i32> {
    let sign = if !skip(text, '+') && skip(text, '-') { -1 } else { 1 };
    let year = digits(text, 4, 7)? as i32 * sign;
    let mut next = || match text.is_empty() {
        true => Some(1),
        false => skip(text, '-').then(|| digits(text, 1, 2))?,
    };
    Some(NaiveDate::from_ymd_opt(year, next()?, next()?)?.to_epoch_days())
}

pub fn date(text: &str) -> Option<i32> {
    let mut rest = trim(text);
    take_date(&mut rest).filter(|_| rest.is_empty() || rest.starts_with([' ', 'T']))
}

/// A local time in microseconds, and the zone that the text names.
pub fn local_time(text: &str) -> Option<(i64, Option<Zone>)> {
    let text = &mut trim(text);
    let midnight = i64::from(take_date(text)?).checked_mul(MICROS_PER_DAY)?;
    if text.is_empty() {
        return Some((midnight, None));
    }
    let hours = (skip(text, ' ') || skip(text, 'T')).then(|| digits(text, 1, 2))??;
    let mut next = || match text.is_empty() {
        true => Some(0),
        false => skip(text, ':').then(|| digits(text, 1, 2))?,
    };
    let (minutes, seconds) = (next()?, next()?);
    let mut micros = 0;
    if skip(text, '.') {
        let fraction;
        (fraction, *text) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        micros = fraction
            .bytes()
            .chain([b'0'; 6])
            .take(6)
            .fold(0, |sum, digit| 10 * sum + i64::from(digit - b'0'));
    }
    let zone = if text.is_empty() { None } else { Some(Zone::parse(text.trim()).ok()?) };
    let time = i64::from((hours * 60 + minutes) * 60 + seconds) * MICROS_PER_SECOND + micros;
    (hours < 24 && minutes < 60 && seconds < 60).then_some((midnight.checked_add(time)?, zone))
}

pub fn timestamp(text: &str, session: Zone) -> Option<i64> {
    local_time(text).map(|(local, zone)| zone.unwrap_or(session).to_instant(local))
}
