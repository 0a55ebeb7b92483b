//! What applications have used, which is kept after they are forgotten.

use std::collections::{BTreeMap, HashMap};

use nmhost_protocol::wire;
use nmhost_rpc::messages::{UsageGroup, UsageTotal};
use nmhost_scheduler::{ApplicationReport, ResourceSeconds, Time};
use serde::{Deserialize, Serialize};

use super::{Journal, records};

const DAY: Time = 24 * 3600 * 1000;
const DAYS_KEPT: u64 = 400;
/// Past this many records in a day, applications are counted without their tags.
const MAX_RECORDS_A_DAY: usize = 500;
const MAX_TOTALS: usize = 10_000;

/// The applications of one user, queue and set of tags that ended on one day, or a single application.
#[derive(Clone, Serialize, Deserialize)]
pub struct UsageRecord {
    user: String,
    queue: String,
    tags: Vec<String>,
    from: Time,
    until: Time,
    applications: u64,
    consumed: ResourceSeconds,
}

/// The usage of forgotten applications, by day and then by a hash of user, queue and tags.
#[derive(Default)]
pub struct PastUsage(BTreeMap<u64, HashMap<String, UsageRecord>>);

impl UsageRecord {
    pub fn of(report: &ApplicationReport, now: Time) -> Self {
        let ApplicationReport { user, queue, mut tags, consumed, submitted_at, finished_at, .. } =
            report.clone();
        tags.sort();
        tags.dedup();
        let until = finished_at.unwrap_or(now).max(submitted_at + 1);
        Self { user, queue, tags, from: submitted_at, until, applications: 1, consumed }
    }

    fn hash(&self) -> String {
        blake3::hash(&wire::encode(&(&self.user, &self.queue, &self.tags))).to_hex()[..32].into()
    }

    fn key(&self) -> String {
        format!("{}-{}", self.until / DAY, self.hash())
    }
}

impl PastUsage {
    pub fn insert(&mut self, record: UsageRecord) {
        self.0.entry(record.until / DAY).or_default().insert(record.hash(), record);
    }

    pub fn add(&mut self, mut record: UsageRecord, now: Time, journal: &mut Journal) {
        let day = self.0.entry(record.until / DAY).or_default();
        if day.len() >= MAX_RECORDS_A_DAY && !day.contains_key(&record.hash()) {
            record.tags.clear();
        }
        if let Some(earlier) = day.get(&record.hash()) {
            (record.from, record.until) = (record.from.min(earlier.from), record.until.max(earlier.until));
            record.applications += earlier.applications;
            add_share(&mut record.consumed, earlier.consumed, 1.0);
        }
        journal.write(|| records::usage(&record.key(), Some(&record)));
        self.insert(record);
        while let Some(oldest) = self.0.first_entry().filter(|day| day.key() + DAYS_KEPT < now / DAY) {
            oldest.remove().values().for_each(|old| journal.write(|| records::usage(&old.key(), None)));
        }
    }

    pub fn records(&self) -> impl Iterator<Item = &UsageRecord> {
        self.0.values().flat_map(HashMap::values)
    }
}

fn add_share(sum: &mut ResourceSeconds, more: ResourceSeconds, share: f64) {
    sum.core_seconds += share * more.core_seconds;
    sum.memory_byte_seconds += share * more.memory_byte_seconds;
}

/// The largest come first. A record that lies partly outside the period counts in proportion.
pub fn totals<'a>(
    records: impl Iterator<Item = &'a UsageRecord>,
    only_user: Option<&str>,
    (since, until): (Time, Time),
    by: UsageGroup,
) -> Vec<UsageTotal> {
    let (mut totals, untagged) = (BTreeMap::<&str, UsageTotal>::new(), &String::new());
    for record in records.filter(|record| only_user.is_none_or(|user| user == record.user)) {
        let inside = record.until.min(until).saturating_sub(record.from.max(since));
        let names = match by {
            _ if inside == 0 => continue,
            UsageGroup::User => std::slice::from_ref(&record.user),
            UsageGroup::Queue => std::slice::from_ref(&record.queue),
            UsageGroup::Tag if record.tags.is_empty() => std::slice::from_ref(untagged),
            UsageGroup::Tag => &record.tags,
        };
        for name in names {
            let total =
                totals.entry(name).or_insert_with(|| UsageTotal { name: name.clone(), ..Default::default() });
            total.applications += record.applications;
            add_share(
                &mut total.consumed,
                record.consumed,
                inside as f64 / (record.until - record.from) as f64,
            );
        }
    }
    let mut totals = Vec::from_iter(totals.into_values());
    totals.sort_by(|a, b| b.consumed.core_seconds.total_cmp(&a.consumed.core_seconds));
    totals.truncate(MAX_TOTALS);
    totals
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(user: &str, tags: &[&str], from: Time, until: Time, core_seconds: f64) -> UsageRecord {
        let (user, tags) = (user.into(), tags.iter().map(|tag| tag.to_string()).collect());
        let consumed = ResourceSeconds { core_seconds, memory_byte_seconds: 0.0 };
        UsageRecord { user, queue: "q".into(), tags, from, until, applications: 1, consumed }
    }

    fn seen(past: &PastUsage, user: Option<&str>, period: (Time, Time), by: UsageGroup) -> String {
        let line = |it: &UsageTotal| format!("{}:{}:{} ", it.name, it.applications, it.consumed.core_seconds);
        totals(past.records(), user, period, by).iter().map(line).collect()
    }

    #[test]
    fn a_period_takes_its_share_and_old_days_go() {
        let (mut past, journal) = (PastUsage::default(), &mut Journal::new(true));
        past.add(record("ann", &["a", "b"], 0, 100, 8.0), 100, journal);
        past.add(record("ann", &["a", "b"], 100, 200, 8.0), 200, journal);
        past.add(record("bob", &[], DAY, DAY + 10, 1.0), DAY, journal);
        assert_eq!(seen(&past, None, (0, Time::MAX), UsageGroup::Tag), "a:2:16 b:2:16 :1:1 ");
        assert_eq!(seen(&past, None, (150, DAY), UsageGroup::User), "ann:2:4 ");
        assert_eq!(seen(&past, Some("bob"), (0, Time::MAX), UsageGroup::Queue), "q:1:1 ");
        past.add(record("cy", &[], 401 * DAY, 401 * DAY + 1, 2.0), 401 * DAY, journal);
        assert_eq!(seen(&past, None, (0, Time::MAX), UsageGroup::User), "cy:1:2 bob:1:1 ");
    }

    #[test]
    fn tags_cannot_make_records_without_bound_and_nothing_goes_uncounted() {
        let (mut past, journal) = (PastUsage::default(), &mut Journal::default());
        (0..2000).for_each(|run| past.add(record("ann", &[&run.to_string()], 0, 1, 1.0), 1, journal));
        assert_eq!(past.records().count(), MAX_RECORDS_A_DAY + 1);
        assert_eq!(seen(&past, None, (0, 1), UsageGroup::User), "ann:2000:2000 ");
    }
}
