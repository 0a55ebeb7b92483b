//! Helps to build YARN's and Spark's JSON.

use std::time::{Duration, SystemTime};

use nmhost_scheduler::Time;
use serde_json::Value;

/// Merges the objects' fields. Null fields are left out, as in both APIs.
pub fn joined<const N: usize>(objects: [Value; N]) -> Value {
    let fields = objects.into_iter().flat_map(|object| match object {
        Value::Object(fields) => fields,
        _ => serde_json::Map::new(),
    });
    Value::Object(fields.filter(|(_, value)| !value.is_null()).collect())
}

/// Formats a time as `2015-02-03T16:42:40.000` followed by `zone`, which must be a name of UTC.
pub fn date(time: Time, zone: &str) -> String {
    const YEAR_9999: Time = 253_370_000_000_000;
    let moment = SystemTime::UNIX_EPOCH + Duration::from_millis(time.min(YEAR_9999));
    humantime::format_rfc3339_millis(moment).to_string().replace('Z', zone)
}

/// Reads a day, or a moment in ISO 8601. Without an offset it is in UTC.
pub fn parse_date(text: &str) -> Option<Time> {
    let (day, rest) = text.split_at_checked(10)?;
    let rest = rest.trim_end_matches("GMT").trim_end_matches('Z');
    let (clock, offset) = rest.split_at(rest.find(['+', '-']).unwrap_or(rest.len()));
    let moment = humantime::parse_rfc3339_weak(&format!(
        "{day}{}",
        if clock.is_empty() { "T00:00:00" } else { clock }
    ));
    let local = moment.ok()?.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_millis() as Time;
    // The offset's minutes may be left out.
    let offset = Some(offset.replace(':', "")).filter(|offset| matches!(offset.len(), 0 | 3 | 5))?;
    let offset: i16 = format!("{offset:0<5}").parse().ok()?;
    if offset.abs() > 1800 || offset.abs() % 100 > 59 {
        return None;
    }
    local.checked_add_signed(-60_000 * i64::from(offset / 100 * 60 + offset % 100))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_read_as_yarn_and_spark_write_them() {
        let noon = 1_422_964_800_000;
        assert_eq!(date(noon + 7, "GMT"), "2015-02-03T12:00:00.007GMT");
        for text in
            ["T12:00:00.000GMT", "T12:00:00Z", "T17:30:00.000+0530", "T08:30:00-03:30", "T14:00:00+02"]
        {
            assert_eq!(parse_date(&format!("2015-02-03{text}")), Some(noon), "{text}");
        }
        assert_eq!(parse_date("2015-02-03"), Some(noon - 12 * 3_600_000));
        assert_eq!([parse_date("soon"), parse_date("2015-02-03Tnoon")], [None; 2]);
        for offset in ["+5", "+530", "+2500", "-01:75"] {
            assert_eq!(parse_date(&format!("2015-02-03T12:00:00{offset}")), None, "{offset}");
        }
        assert!(date(Time::MAX, "GMT").starts_with("999"));
    }
}
