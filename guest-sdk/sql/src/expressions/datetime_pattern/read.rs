//! Reads a time by a pattern, strictly.

use chrono::{Datelike, NaiveDate};

use super::{Item, MONTHS, OffsetStyle, Pattern};
use crate::error::{Result, refuse};
use crate::expressions::Zone;
use crate::expressions::zone::MICROS_PER_SECOND;

#[derive(Clone, Copy, Default)]
struct Reader<'t> {
    rest: &'t str,
    year: Option<i64>,
    month: Option<i64>,
    day: Option<i64>,
    day_of_year: Option<i64>,
    hour: Option<i64>,
    hour_of_half: Option<i64>,
    /// 1 after noon.
    half: Option<i64>,
    minute: Option<i64>,
    second: Option<i64>,
    nanos: Option<i64>,
    /// In seconds.
    offset: Option<i64>,
    zone: Option<&'t str>,
}

impl Pattern {
    /// The local time. It is `None` if the text does not fit.
    pub fn read_local(&self, text: &str) -> Option<i64> {
        self.read(text)?.local()
    }

    pub fn read_instant(&self, text: &str, session: Zone) -> Result<Option<i64>> {
        let Some((read, local)) = self.read(text).and_then(|read| Some((read, read.local()?))) else {
            return Ok(None);
        };
        Ok(match (read.offset, read.zone) {
            (Some(seconds), _) => Some(local - seconds * MICROS_PER_SECOND),
            // Java takes these for regions, by tables of its own.
            (_, Some(name))
                if name.bytes().all(|it| it.is_ascii_alphabetic())
                    && !["UTC", "GMT", "UT", "Z"].contains(&name) =>
            {
                refuse!("parsing the zone name {name}; replace it with an offset or a region")
            }
            (_, Some(name)) => Zone::parse(name).ok().map(|zone| zone.to_instant(local)),
            _ => Some(session.to_instant(local)),
        })
    }

    fn read<'t>(&self, text: &'t str) -> Option<Reader<'t>> {
        Reader { rest: text, ..Reader::default() }.items(&self.0).filter(|read| read.rest.is_empty())
    }
}

/// How many digits an item takes, if that is fixed.
fn fixed_width(item: &Item) -> Option<usize> {
    match *item {
        Item::Field('y' | 'M' | 'L' | 'd' | 'H' | 'h' | 'K' | 'k' | 'm' | 's', 2) => Some(2),
        Item::Field('D', 3) => Some(3),
        Item::Field('S', 1) => Some(1),
        _ => None,
    }
}

impl<'t> Reader<'t> {
    fn items(mut self, items: &[Item]) -> Option<Self> {
        for (index, item) in items.iter().enumerate() {
            match item {
                Item::Literal(letter) => self.skip(letter.encode_utf8(&mut [0; 4])).then_some(())?,
                Item::Field(letter, count) => {
                    self.field(*letter, *count, items[index + 1..].iter().map_while(fixed_width).sum())?
                }
                Item::Optional(inner) => self = self.items(inner).unwrap_or(self),
            }
        }
        Some(self)
    }

    fn skip(&mut self, word: &str) -> bool {
        let split =
            self.rest.split_at_checked(word.len()).filter(|(start, _)| start.eq_ignore_ascii_case(word));
        split.map(|(_, rest)| self.rest = rest).is_some()
    }

    /// Takes `least` to `most` digits, and leaves `reserved` for the fields that follow. It also gives their number.
    fn digits(&mut self, least: usize, most: usize, reserved: usize) -> Option<(i64, usize)> {
        let available = self.rest.bytes().take_while(u8::is_ascii_digit).count();
        let count = available.saturating_sub(reserved).clamp(least, most);
        let digits;
        (digits, self.rest) = self.rest.split_at((count <= available).then_some(count)?);
        Some((digits.parse().ok()?, count))
    }

    fn field(&mut self, letter: char, count: usize, reserved: usize) -> Option<()> {
        let most = match (letter, count) {
            (_, 1) => 18,
            ('D', _) => 3,
            _ => count,
        };
        let mut number = |range: std::ops::RangeInclusive<i64>| {
            self.digits(count, most, reserved).map(|it| it.0).filter(|it| range.contains(it))
        };
        let (value, field) = match (letter, count) {
            ('y', 2) => (2000 + number(0..=99)?, &mut self.year),
            ('y', _) => (self.year(count, reserved)?, &mut self.year),
            ('M' | 'L', 3..) => {
                let place =
                    MONTHS.iter().position(|name| self.skip(if count == 4 { name } else { &name[..3] }))?;
                (place as i64 + 1, &mut self.month)
            }
            ('M' | 'L', _) => (number(1..=12)?, &mut self.month),
            ('d', _) => (number(1..=31)?, &mut self.day),
            ('D', _) => (number(1..=366)?, &mut self.day_of_year),
            ('H', _) => (number(0..=23)?, &mut self.hour),
            ('k', _) => (number(1..=24)? % 24, &mut self.hour),
            ('h', _) => (number(1..=12)? % 12, &mut self.hour_of_half),
            ('K', _) => (number(0..=11)?, &mut self.hour_of_half),
            ('m', _) => (number(0..=59)?, &mut self.minute),
            ('s', _) => (number(0..=59)?, &mut self.second),
            ('a', _) => (["AM", "PM"].iter().position(|name| self.skip(name))? as i64, &mut self.half),
            ('S', _) => {
                let (fraction, places) = self.digits(1, count, 0)?;
                (fraction * 10i64.pow(9 - places as u32), &mut self.nanos)
            }
            ('V' | 'z', _) => return self.zone(),
            _ => (self.offset(OffsetStyle::of(letter, count))?, &mut self.offset),
        };
        (*field.get_or_insert(value) == value).then_some(())
    }

    /// With four letters or more, a year has a `+` exactly if it has more digits than that.
    fn year(&mut self, count: usize, reserved: usize) -> Option<i64> {
        let is_negative = self.skip("-");
        let has_plus = !is_negative && self.skip("+");
        let (year, digits) = self.digits(count, 18, reserved)?;
        if is_negative {
            (year > 0).then_some(-year)
        } else {
            (has_plus == (count >= 4 && digits > count)).then_some(year)
        }
    }

    fn offset(&mut self, style: OffsetStyle) -> Option<i64> {
        if style.zero_is_z && self.skip("Z") {
            return Some(0);
        }
        let sign = if self.skip("-") { -1 } else { self.skip("+").then_some(1)? };
        let hours = self.digits(2, 2, 0)?.0;
        let mut part = || {
            let mut ahead = *self;
            let part = ahead.skip(style.separator).then(|| ahead.digits(2, 2, 0))??.0;
            *self = ahead;
            Some(part)
        };
        let minutes = part().or((!style.needs_minutes).then_some(0))?;
        let seconds = style.has_seconds.then(part).flatten().unwrap_or(0);
        let total = hours * 3600 + minutes * 60 + seconds;
        (minutes < 60 && seconds < 60 && total <= 18 * 3600).then_some(sign * total)
    }

    fn zone(&mut self) -> Option<()> {
        let end = self.rest.find(|it: char| !it.is_ascii_alphanumeric() && !"/_+-:".contains(it));
        let name;
        (name, self.rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
        self.zone = Some(name);
        (!name.is_empty()).then_some(())
    }

    fn local(&self) -> Option<i64> {
        let year = self.year.unwrap_or(1970).try_into().ok()?;
        let agrees = |given: Option<i64>, found: i64| given.is_none_or(|given| given == found);
        let date = match self.day_of_year {
            Some(day) => NaiveDate::from_yo_opt(year, day as u32).filter(|date| {
                agrees(self.month, date.month().into()) && agrees(self.day, date.day().into())
            }),
            None => {
                NaiveDate::from_ymd_opt(year, self.month.unwrap_or(1) as u32, self.day.unwrap_or(1) as u32)
            }
        };
        let hour = self.hour.unwrap_or(12 * self.half.unwrap_or(0) + self.hour_of_half.unwrap_or(0));
        let seconds = (hour * 60 + self.minute.unwrap_or(0)) * 60 + self.second.unwrap_or(0);
        let seconds = i64::from(date?.to_epoch_days()) * 86_400 + seconds;
        (agrees(self.half, hour / 12) && agrees(self.hour_of_half, hour % 12))
            .then_some(seconds * MICROS_PER_SECOND + self.nanos.unwrap_or(0) / 1000)
    }
}
