//! `nmhost usage`

use anyhow::{Result, anyhow};
use clap::{Args, ValueEnum};
use nmhost_protocol::units::GIB;
use nmhost_rpc::messages::{RmRequest, UsageGroup, UsageTotal};
use nmhost_scheduler::Time;
use serde::Serialize;

use super::filter::past_time;
use super::listing::{ListOptions, table};
use super::outcome::bad_options;

#[derive(Args)]
pub struct Options {
    /// What to add up by. An application counts under each of its tags
    #[arg(long, default_value = "user")]
    by: Group,
    /// The period's start: a duration ago, or a date or time in UTC
    #[arg(long, value_name = "WHEN", default_value = "30d", value_parser = past_time)]
    since: Time,
    /// Its end [default: now]
    #[arg(long, value_name = "WHEN", value_parser = past_time)]
    until: Option<Time>,
    #[command(flatten)]
    listing: ListOptions,
}

#[derive(Clone, Copy, ValueEnum)]
enum Group {
    User,
    Queue,
    Tag,
}

#[derive(Serialize)]
struct Row {
    /// `None` for the applications that have no tag.
    name: Option<String>,
    applications: u64,
    core_hours: f64,
    memory_gib_hours: f64,
}

impl Options {
    pub async fn run(self) -> Result<()> {
        let (by, title) = match self.by {
            Group::User => (UsageGroup::User, "USER"),
            Group::Queue => (UsageGroup::Queue, "QUEUE"),
            Group::Tag => (UsageGroup::Tag, "TAG"),
        };
        let (since, until) = (self.since, self.until.unwrap_or(Time::MAX));
        if until <= since {
            return Err(bad_options(anyhow!("the period ends before it starts; give an earlier --since")));
        }
        let totals: Vec<UsageTotal> = self.listing.source.ask(RmRequest::Usage { since, until, by }).await?;
        let rows =
            Vec::from_iter(totals.into_iter().map(|UsageTotal { name, applications, consumed }| Row {
                name: Some(name).filter(|name| !name.is_empty()),
                applications,
                core_hours: consumed.core_seconds / 3600.0,
                memory_gib_hours: consumed.memory_byte_seconds / GIB as f64 / 3600.0,
            }));
        let cells = |row: &Row| {
            let name = row.name.clone().unwrap_or("(none)".into());
            [
                name,
                row.applications.to_string(),
                format!("{:.3}", row.core_hours),
                format!("{:.3}", row.memory_gib_hours),
            ]
        };
        self.listing.print(&rows, |rows| {
            table([title, "APPLICATIONS", "CORE-HOURS", "GIB-HOURS"], rows.iter().map(cells))
        })
    }
}
