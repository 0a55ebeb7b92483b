//! Writes a time by a pattern.

use std::fmt::Write;

use chrono::{Datelike, NaiveDateTime, Timelike};

use super::{Item, MONTHS, OffsetStyle, Pattern, WEEKDAYS};
use crate::error::{Result, refuse};
use crate::expressions::Zone;
use crate::expressions::datetime_arithmetic::in_range;
use crate::expressions::zone::{self, MICROS_PER_SECOND};

struct Writer {
    time: NaiveDateTime,
    zone: Zone,
    /// In seconds.
    offset: i64,
    has_era: bool,
    text: String,
}

impl Pattern {
    pub fn write(&self, instant: i64, zone: Zone) -> Result<String> {
        let offset = zone.offset_at(instant);
        let time = in_range(zone::date_time(instant.saturating_add(offset)))?;
        let has_era = self.0.iter().any(|item| matches!(item, Item::Field('G', _)));
        let mut writer =
            Writer { time, zone, offset: offset / MICROS_PER_SECOND, has_era, text: String::new() };
        writer.items(&self.0).map(|()| writer.text)
    }
}

impl Writer {
    fn items(&mut self, items: &[Item]) -> Result<()> {
        for item in items {
            match item {
                Item::Literal(letter) => self.text.push(*letter),
                Item::Field(letter, count) => self.field(*letter, *count)?,
                Item::Optional(inner) => self.items(inner)?,
            }
        }
        Ok(())
    }

    fn number(&mut self, number: u32, width: usize) {
        let _ = write!(self.text, "{number:0width$}");
    }

    fn field(&mut self, letter: char, count: usize) -> Result<()> {
        let time = self.time;
        let (name, quarter) =
            (|name: &'static str| if count == 4 { name } else { &name[..3] }, time.month0() as usize / 3);
        match (letter, count) {
            ('G', 4) => self.text += if time.year() > 0 { "Anno Domini" } else { "Before Christ" },
            ('G', _) => self.text += if time.year() > 0 { "AD" } else { "BC" },
            ('y', _) => self.year(count),
            ('M' | 'L', 3..) => self.text += name(MONTHS[time.month0() as usize]),
            ('M' | 'L', _) => self.number(time.month(), count),
            ('Q' | 'q', 4) => self.text.extend([["1st", "2nd", "3rd", "4th"][quarter], " quarter"]),
            ('Q' | 'q', 3) => self.text += ["Q1", "Q2", "Q3", "Q4"][quarter],
            ('Q' | 'q', _) => self.number(quarter as u32 + 1, count),
            ('E', _) => self.text += name(WEEKDAYS[time.weekday() as usize]),
            ('F', _) => self.number(time.day0() % 7 + 1, count),
            ('D', _) => self.number(time.ordinal(), count),
            ('d', _) => self.number(time.day(), count),
            ('a', _) => self.text += if time.hour() < 12 { "AM" } else { "PM" },
            ('H', _) => self.number(time.hour(), count),
            ('k', _) => self.number((time.hour() + 23) % 24 + 1, count),
            ('h', _) => self.number(time.hour12().1, count),
            ('K', _) => self.number(time.hour() % 12, count),
            ('m', _) => self.number(time.minute(), count),
            ('s', _) => self.number(time.second(), count),
            ('S', _) => self.number(time.nanosecond() / 10u32.pow(9 - count as u32), count),
            ('z', _) if !self.zone.is_utc() => refuse!("the pattern letter z outside UTC; use VV or XXX"),
            ('z', _) => self.text += self.zone.to_string().trim_start_matches("Etc/"),
            ('V', _) => self.text += &self.zone.to_string(),
            _ => self.offset(OffsetStyle::of(letter, count)),
        }
        Ok(())
    }

    fn year(&mut self, count: usize) {
        let year = if self.has_era { self.time.year_ce().1 as i32 } else { self.time.year() };
        if count == 2 {
            return self.number(year.unsigned_abs() % 100, 2);
        } else if year < 0 {
            self.text.push('-');
        } else if count >= 4 && year >= 10i32.pow(count as u32) {
            self.text.push('+');
        }
        self.number(year.unsigned_abs(), count)
    }

    fn offset(&mut self, style: OffsetStyle) {
        if self.offset == 0 && style.zero_is_z {
            return self.text.push('Z');
        }
        let seconds = self.offset.unsigned_abs() as u32;
        self.text.push(if self.offset < 0 { '-' } else { '+' });
        self.number(seconds / 3600, 2);
        let (minutes, seconds) = (seconds / 60 % 60, seconds % 60);
        for (part, is_shown) in
            [(minutes, style.needs_minutes || minutes > 0), (seconds, style.has_seconds && seconds > 0)]
        {
            if is_shown {
                self.text += style.separator;
                self.number(part, 2);
            }
        }
    }
}
