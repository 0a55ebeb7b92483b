//! Options that narrow a listing.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use nmhost_scheduler::Time;

/// A duration before now, or a date or a time in UTC.
pub fn past_time(text: &str) -> Result<Time> {
    let moment = ["", ":00", "T00:00:00"]
        .iter()
        .find_map(|rest| humantime::parse_rfc3339_weak(&format!("{text}{rest}")).ok());
    let moment = moment.or_else(|| SystemTime::now().checked_sub(super::values::duration(text).ok()?));
    let moment = moment.context(
        "give a duration such as 2h or 7d, or a time in UTC such as 2031-05-17 or 2031-05-17T09:30",
    )?;
    Ok(moment.duration_since(SystemTime::UNIX_EPOCH).unwrap_or(Duration::ZERO).as_millis() as Time)
}

/// Words separated by commas, in any case. `ALL`, or none, admits everything.
#[derive(Clone, Default)]
pub struct WordFilter(Vec<String>);

impl WordFilter {
    pub fn of_any(text: &str) -> Result<Self> {
        let words = text.split(',').map(str::trim).filter(|word| !word.is_empty());
        Ok(Self(words.map(str::to_uppercase).collect()))
    }

    pub fn among(known: &[&'static str]) -> impl Fn(&str) -> Result<Self> + Clone + use<> {
        let known = known.to_vec();
        move |text| {
            let choice = Self::of_any(text)?;
            for word in &choice.0 {
                let is_known = known.iter().chain(&["ALL"]).any(|it| it.eq_ignore_ascii_case(word));
                ensure!(is_known, "choose among {}, or ALL", known.join(", "));
            }
            Ok(choice)
        }
    }

    pub fn admits(&self, word: impl ToString) -> bool {
        self.admits_any([word])
    }

    pub fn admits_any(&self, words: impl IntoIterator<Item: ToString>) -> bool {
        self.0.is_empty()
            || self.0.iter().any(|word| word == "ALL")
            || words.into_iter().any(|word| self.0.contains(&word.to_string().to_uppercase()))
    }
}
