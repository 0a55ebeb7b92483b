//! The name of this machine's time zone, which a guest cannot find out.

use std::path::Path;

use anyhow::{Context, Result};

/// The zones of the IANA database whose names look like POSIX rules.
const RULE_LIKE: [&str; 5] = ["EST5EDT", "CST6CDT", "MST7MDT", "PST8PDT", "GMT0"];

pub fn of_this_machine() -> Result<String> {
    match std::env::var("TZ") {
        Ok(value) => {
            named_by(&value).with_context(|| format!("TZ={value} names no zone of the IANA database"))
        }
        // A machine that has chosen no zone is in UTC.
        Err(_) => Ok(iana_time_zone::get_timezone().unwrap_or("UTC".into())),
    }
}

/// Reads `TZ` as the C library does: a name, a file, or rules such as `CET-1CEST`, which have no name.
fn named_by(value: &str) -> Option<String> {
    let value = value.strip_prefix(':').unwrap_or(value);
    if value.starts_with('/') {
        let target = Path::new(value).canonicalize().unwrap_or(value.into());
        return named_by(target.to_str()?.rsplit_once("zoneinfo/")?.1);
    }
    let name = value.trim_start_matches("posix/");
    let has_offset = name.contains(|c: char| c.is_ascii_digit()) && !name.starts_with("Etc/");
    match name {
        "" | "UTC0" => Some("UTC".into()),
        _ => (!has_offset || RULE_LIKE.contains(&name)).then(|| name.into()),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn tz_gives_a_name_unless_it_holds_rules() {
        for (value, name) in [
            (":Europe/Berlin", Some("Europe/Berlin")),
            ("/nowhere/zoneinfo/posix/Asia/Tokyo", Some("Asia/Tokyo")),
            ("Etc/GMT+5", Some("Etc/GMT+5")),
            ("EST5EDT", Some("EST5EDT")),
            ("", Some("UTC")),
            ("UTC+3", None),
            ("CET-1CEST,M3.5.0,M10.5.0/3", None),
        ] {
            assert_eq!(super::named_by(value).as_deref(), name, "{value}");
        }
    }
}
