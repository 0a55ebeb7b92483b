//! Arithmetic on dates, timestamps and intervals.

use datafusion::arrow::datatypes::{DataType::*, IntervalUnit};
use datafusion::logical_expr::Expr;

use super::arithmetic::{Arithmetic, divided_by_zero, wrong_operands};
use super::rows::{Date, Days, Instant, Local, Micros, Months};
use super::zone::{self, MICROS_PER_DAY, MICROS_PER_SECOND};
use super::{Binder, CastMode, Typed, Zone};
use crate::error::{Result, error, refuse};
use crate::types::{self, DAYS, YEAR_MONTH, is_datetime, is_interval};

pub fn in_range<T>(value: Option<T>) -> Result<T> {
    value.ok_or_else(|| error!("DATETIME_OVERFLOW", "a date, a time or an interval is out of range"))
}

/// The last day of the month stands in for a day that it lacks.
pub fn add_months(days: i32, months: i32) -> Option<i32> {
    let (date, count) = (zone::date(days)?, chrono::Months::new(months.unsigned_abs()));
    Some(
        if months < 0 { date.checked_sub_months(count) } else { date.checked_add_months(count) }?
            .to_epoch_days(),
    )
}

/// Months and whole days move the local date, and the rest moves the instant.
pub fn add_to_time(zone: Zone, instant: i64, months: i32, micros: i64) -> Option<i64> {
    let (days, rest) = (micros / MICROS_PER_DAY, micros % MICROS_PER_DAY);
    if (months, days) == (0, 0) {
        return instant.checked_add(rest);
    }
    let local = zone.to_local(instant);
    let day = i64::from(add_months(zone::day_of(local), months)?) + days;
    let moved = day.checked_mul(MICROS_PER_DAY)?.checked_add(local.rem_euclid(MICROS_PER_DAY))?;
    zone.to_instant_like(moved, instant).checked_add(rest)
}

/// The kernel for the difference of two times, whose fields are known to be DAY TO SECOND.
const TIME_BETWEEN: &str = "time_between";

/// Spark names these after what it rewrites them to.
pub(super) fn name(operator: Arithmetic, left: &Typed, right: &Typed) -> Option<String> {
    use Arithmetic::*;
    let is_swapped = match operator {
        Add => {
            !is_datetime(&left.data_type)
                && (is_datetime(&right.data_type) || right.data_type == types::STRING)
        }
        Multiply => !is_interval(&left.data_type),
        _ => false,
    };
    let (left, right) = if is_swapped { (right, left) } else { (left, right) };
    let (one, other) = (&left.name, &right.name);
    Some(match (operator, &left.data_type, &right.data_type) {
        (Add, Date32, days) if days.is_integer() => format!("date_add({one}, {other})"),
        (Subtract, Date32, days) if days.is_integer() => format!("date_sub({one}, {other})"),
        (Add, Date32, &DAYS) => format!("date_add({one}, extractansiintervaldays({other}))"),
        (Subtract, Date32, &DAYS) => format!("date_add({one}, (- extractansiintervaldays({other})))"),
        (Multiply, ..) => format!("({one} * {other})"),
        (Add | Subtract, time, interval) if !is_interval(time) && is_interval(interval) => {
            format!("{one} {} {other}", operator.symbol())
        }
        _ => return None,
    })
}

impl Binder {
    /// The whole seconds of an interval, if it is the difference of two times. Another may count in a longer unit.
    pub(super) fn seconds_between(&self, interval: &Typed) -> Result<Option<Typed>> {
        let is_between = matches!(&interval.expr, Expr::ScalarFunction(call) if call.name() == TIME_BETWEEN);
        let seconds = || {
            self.rows("seconds_between", [interval.clone()], |micros: Micros| micros.0 / MICROS_PER_SECOND)
        };
        is_between.then(seconds).transpose()
    }

    pub(super) fn datetime_arithmetic(
        &self,
        operator: Arithmetic,
        left: Typed,
        right: Typed,
    ) -> Result<Typed> {
        use Arithmetic::*;
        let label = format!("{}_time", operator.label(false));
        let (left_type, right_type) = (left.data_type.clone(), right.data_type.clone());
        let sign = if operator == Subtract { -1 } else { 1 };
        let wide_sign = i64::from(sign);
        let is_number =
            |it: &datafusion::arrow::datatypes::DataType| it.is_numeric() || matches!(it, Null | Utf8View);
        match (operator, &left_type, &right_type) {
            (Add, other, time) if is_datetime(time) && !is_datetime(other) => {
                self.datetime_arithmetic(Add, right, left)
            }
            (Multiply, number, interval) if is_number(number) && is_interval(interval) => {
                self.datetime_arithmetic(Multiply, right, left)
            }
            (Add, interval, Utf8View) if is_interval(interval) => self.datetime_arithmetic(Add, right, left),
            (Add | Subtract, Utf8View, interval) if is_interval(interval) && *interval != YEAR_MONTH => {
                self.cast(self.move_time(&label, left, right, sign)?, &types::STRING, CastMode::Ansi)
            }
            (Add | Subtract, Utf8View, _) | (Add | Subtract, _, Utf8View) => {
                refuse!("arithmetic between text and a date, a time or an interval; cast the text")
            }
            (Subtract, Date32, Date32 | Null) | (Subtract, Null, Date32) => {
                self.rows(&label, [left, right], |a: Date, b: Date| in_range(a.0.checked_sub(b.0).map(Days)))
            }
            (Add | Subtract, Date32, Int8 | Int16 | Int32 | Null) => {
                self.rows(&label, [left, right], move |date: Date, days: i32| {
                    in_range(days.checked_mul(sign).and_then(|days| date.0.checked_add(days)).map(Date))
                })
            }
            (Add | Subtract, Date32, Interval(IntervalUnit::DayTime)) => {
                self.datetime_arithmetic(operator, left, self.cast(right, &Int32, CastMode::Ansi)?)
            }
            (Add | Subtract, Date32, Interval(_)) => {
                self.rows(&label, [left, right], move |date: Date, months: Months| {
                    in_range(
                        months.0.checked_mul(sign).and_then(|months| add_months(date.0, months)).map(Date),
                    )
                })
            }
            (Subtract, a, b) if is_datetime(a) && is_datetime(b) => {
                self.rows(TIME_BETWEEN, [left, right], |a: Local, b: Local| {
                    in_range(a.0.checked_sub(b.0).map(Micros))
                })
            }
            (Add | Subtract, Timestamp(_, None), interval) if is_interval(interval) => {
                let utc = Self { zone: Zone::UTC, ..*self };
                let as_instant = self.rows("as_instant", [left], |time: Local| Instant(time.0))?;
                let moved = utc.move_time(&format!("{label}_ntz"), as_instant, right, sign)?;
                self.rows("as_local", [moved], |time: Instant| Local(time.0))
            }
            (Add | Subtract, time, interval) if is_datetime(time) && is_interval(interval) => {
                self.move_time(&label, left, right, sign)
            }
            (Add | Subtract, a, b) if *a == YEAR_MONTH && *b == YEAR_MONTH => {
                self.rows(&label, [left, right], move |a: Months, b: Months| {
                    in_range(b.0.checked_mul(sign).and_then(|b| a.0.checked_add(b)).map(Months))
                })
            }
            (Add | Subtract, a, b) if *a == DAYS && *b == DAYS => {
                self.rows(&label, [left, right], move |a: Days, b: Days| {
                    in_range(b.0.checked_mul(sign).and_then(|b| a.0.checked_add(b)).map(Days))
                })
            }
            (Add | Subtract, a, b) if [a, b].iter().all(|it| is_interval(it) && **it != YEAR_MONTH) => self
                .rows(&label, [left, right], move |a: Micros, b: Micros| {
                    in_range(b.0.checked_mul(wide_sign).and_then(|b| a.0.checked_add(b)).map(Micros))
                }),
            (Multiply | Divide, interval, number) if is_interval(interval) && is_number(number) => {
                self.scale_interval(operator, left, right)
            }
            (_, Null, _) | (_, _, Null) => refuse!(
                "arithmetic between {} and {}; cast the NULL",
                types::upper(&left_type),
                types::upper(&right_type)
            ),
            _ => Err(wrong_operands(operator, &left, &right)),
        }
    }

    fn move_time(&self, label: &str, time: Typed, interval: Typed, sign: i32) -> Result<Typed> {
        let zone = self.zone;
        match interval.data_type == YEAR_MONTH {
            true => self.rows(label, [time, interval], move |time: Instant, months: Months| {
                in_range(
                    months
                        .0
                        .checked_mul(sign)
                        .and_then(|months| add_to_time(zone, time.0, months, 0))
                        .map(Instant),
                )
            }),
            false => self.rows(label, [time, interval], move |time: Instant, micros: Micros| {
                in_range(
                    micros
                        .0
                        .checked_mul(sign.into())
                        .and_then(|micros| add_to_time(zone, time.0, 0, micros))
                        .map(Instant),
                )
            }),
        }
    }

    fn scale_interval(&self, operator: Arithmetic, interval: Typed, number: Typed) -> Result<Typed> {
        let scale = move |amount: i64, factor: f64| match operator {
            Arithmetic::Divide if factor == 0.0 => Err(divided_by_zero(operator)),
            Arithmetic::Multiply if factor.fract() == 0.0 && factor.abs() < 9e18 => {
                in_range(amount.checked_mul(factor as i64))
            }
            _ => {
                let scaled = if operator == Arithmetic::Divide {
                    amount as f64 / factor
                } else {
                    amount as f64 * factor
                };
                in_range((scaled.abs() < 9e18).then_some(scaled.round() as i64))
            }
        };
        let label = format!("{}_interval", operator.label(false));
        match interval.data_type == YEAR_MONTH {
            true => self.rows(&label, [interval, number], move |months: Months, factor: f64| {
                in_range(scale(months.0.into(), factor)?.try_into().ok().map(Months))
            }),
            false => self.rows(&label, [interval, number], move |micros: Micros, factor: f64| {
                scale(micros.0, factor).map(Micros)
            }),
        }
    }
}
