//! Sizes and durations as people type them: Spark's spellings, and `1.5g` or `1 GiB` too.

use std::fmt;
use std::time::Duration;

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadAmount {
    #[error("{0:?} is not a size; write it like 512m, 1.5g or 2GiB")]
    Size(String),
    #[error("{0:?} is not a duration; write it like 500ms, 30s, 10min or 2h")]
    Duration(String),
}

/// Reads a size in bytes. Units are powers of 1024, and a bare number counts in `bare`.
pub fn parse_size(text: &str, bare: u64) -> Result<u64, BadAmount> {
    let unit = |suffix: &str| match suffix {
        "" => Some(bare),
        "b" => Some(1),
        _ => {
            let (letter, rest) = suffix.split_at_checked(1)?;
            let power = "kmgtp".find(letter)? + 1;
            matches!(rest, "" | "b" | "i" | "ib").then(|| 1 << (10 * power))
        }
    };
    scale(text, unit).ok_or_else(|| BadAmount::Size(text.into()))
}

/// Reads a duration. A bare number counts in `bare`.
pub fn parse_duration(text: &str, bare: Duration) -> Result<Duration, BadAmount> {
    let microseconds = |suffix: &str| match suffix {
        "" => Some(bare.as_micros() as u64),
        "us" => Some(1),
        "ms" => Some(1_000),
        "s" | "sec" => Some(1_000_000),
        "m" | "min" => Some(60_000_000),
        "h" => Some(3_600_000_000),
        "d" => Some(86_400_000_000),
        _ => None,
    };
    scale(text, microseconds).map(Duration::from_micros).ok_or_else(|| BadAmount::Duration(text.into()))
}

fn scale(text: &str, unit: impl Fn(&str) -> Option<u64>) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, suffix) = text.split_at(digits);
    let amount = number.parse::<f64>().ok()? * unit(suffix.trim_start())? as f64;
    (amount < i64::MAX as f64).then_some(amount.round() as u64)
}

/// Shows a number of bytes for people: `512 MiB`, `1.5 GiB`.
#[derive(Clone, Copy, Debug)]
pub struct Size(pub u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let power = self.0.max(1).ilog2() / 10;
        let unit = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize];
        let amount = format!("{:.2}", self.0 as f64 / (1u64 << (10 * power)) as f64);
        f.pad(&format!("{} {unit}", amount.trim_end_matches('0').trim_end_matches('.')))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_in_every_usual_spelling() {
        for text in ["1536m", "1536", "1.5g", "1.5G", " 1.5 GiB ", "1.5gb", "1.5Gi", "1572864k"] {
            assert_eq!(parse_size(text, MIB), Ok(1536 * MIB), "{text}");
        }
        for text in ["", "g", "-1", "1,5g", "1x", "1gg", "1e3", "1é", "99999999999p"] {
            assert_eq!(parse_size(text, MIB), Err(BadAmount::Size(text.into())));
        }
    }

    #[test]
    fn durations_read_in_every_usual_spelling() {
        for text in ["90", "90s", "1.5m", "1.5 min", "90000MS", "0.025h"] {
            assert_eq!(parse_duration(text, Duration::from_secs(1)), Ok(Duration::from_secs(90)));
        }
        assert!(parse_duration("soon", Duration::from_secs(1)).is_err());
    }

    #[test]
    fn sizes_print_short() {
        let shown = [0, 100, 1536 * MIB, 512 * MIB, u64::MAX].map(|bytes| Size(bytes).to_string());
        assert_eq!(shown, ["0 B", "100 B", "1.5 GiB", "512 MiB", "16 EiB"]);
    }
}
