//! Joins web logs with a table of users, cuts each user's requests into sessions, and saves those as Parquet.

use nmhost_sdk::{SparkContext, Timestamp};
use serde::{Deserialize, Serialize};

pub const USAGE: &str = r#"sessions LOGS USERS OUTPUT
  LOGS   JSON Lines, such as {"time": "2031-05-17T09:30:00Z", "user": "ada", "path": "/"}
  USERS  CSV, with the columns user and country"#;

/// A longer pause ends a session.
const PAUSE_MICROS: i64 = 30 * 60 * 1_000_000;

/// A line of the logs, which are JSON Lines and may be compressed.
#[derive(Deserialize)]
struct Request {
    time: Timestamp,
    user: String,
    path: String,
}

/// A row of the CSV table.
#[derive(Deserialize)]
struct User {
    user: String,
    country: String,
}

#[derive(Serialize, Deserialize)]
struct Session {
    user: String,
    /// `None` for a user who is not in the table.
    country: Option<String>,
    started: Timestamp,
    ended: Timestamp,
    paths: Vec<String>,
}

pub fn run(logs: &str, users: &str, output: &str) -> anyhow::Result<()> {
    let sc = SparkContext::new()?;
    let countries = sc.csv_file(users).map(|User { user, country }| (user, country));
    let requests = sc.json_file(logs).map(|Request { time, user, path }| (user, (time, path)));
    let sessions = requests.cogroup(&countries).flat_map(|(user, (requests, countries))| {
        cut(&user, countries.into_iter().min(), Vec::from_iter(requests))
    });
    sessions.save_as_parquet(output)?;
    println!("{} sessions", sessions.count()?);
    Ok(())
}

fn cut(user: &str, country: Option<String>, mut requests: Vec<(Timestamp, String)>) -> Vec<Session> {
    requests.sort();
    let runs = requests.chunk_by(|(before, _), (after, _)| after.micros() - before.micros() <= PAUSE_MICROS);
    let sessions = runs.map(|run| Session {
        user: user.into(),
        country: country.clone(),
        started: run[0].0,
        ended: run[run.len() - 1].0,
        paths: run.iter().map(|(_, path)| path.clone()).collect(),
    });
    sessions.collect()
}
