//! Tests of reading an event log into a history.

use nmhost_protocol::events::{self, Event, QueryOperator, QueryStage, Record, SnapshotSize, TaskMetrics};
use nmhost_protocol::{NodeId, wire};

use super::History;
use super::outputs::MAX_SAVES;
use super::queries::{MAX_BYTES, MAX_PLAN_ITEMS, MAX_QUERIES, MAX_TEXT};
use super::reader::{MAX_JOBS, MAX_NAME, MAX_PATH, MAX_RUNNING};

fn log(events: impl IntoIterator<Item = Event>) -> Vec<u8> {
    let mut bytes = Vec::new();
    (1..).zip(events).for_each(|(at, event)| wire::encode_frame(&Record { at, event }, &mut bytes));
    bytes
}

fn job(job: u32, name: &str) -> Event {
    Event::JobStarted { job, name: name.into(), snapshot: SnapshotSize::default() }
}

fn task(partition: u32, failure: Option<&str>) -> Event {
    let (failure, metrics) = (failure.map(String::from), TaskMetrics { run_micros: 1, ..Default::default() });
    Event::TaskEnded(events::Task {
        stage: 0,
        partition,
        attempt: 0,
        executor: 1,
        failure,
        cause: None,
        metrics,
    })
}

fn running(partition: u32, executor: u32) -> Event {
    Event::TaskRunning { stage: 0, partition, attempt: 0, executor, run_micros: 1 }
}

fn save(path: &str, ordinal: u32, rows: u64) -> Event {
    Event::OutputPublished { job: 0, path: path.into(), ordinal, rows, files: 1, bytes: 1, partitions: 0 }
}

fn one_stage() -> Vec<u8> {
    log([
        Event::LogStarted { version: 1 },
        job(0, "count"),
        Event::StageStarted { job: 0, stage: 0, name: "map".into(), tasks: 9, parents: Vec::new() },
        task(0, None),
        task(1, Some("boom")),
        Event::StageProgressed { stage: 0, succeeded: 7 },
    ])
}

#[test]
fn a_log_reads_the_same_in_pieces_of_any_size() {
    let bytes = one_stage();
    for size in 1..=bytes.len() {
        let mut history = History::default();
        bytes.chunks(size).for_each(|piece| history.feed(piece));
        let stage = &history.stages[&0];
        assert_eq!((stage.succeeded, stage.failed, stage.unfinished()), (7, 1, 2));
        assert_eq!((history.counts.succeeded_tasks, history.counts.failed_tasks), (7, 1));
        assert_eq!(history.tasks[1].failure.as_deref(), Some("boom"));
    }
}

#[test]
fn a_new_attempt_starts_afresh() {
    let mut history = History::without_tasks();
    history.feed(&[one_stage(), one_stage()].concat());
    assert_eq!((history.counts.jobs, history.counts.failed_tasks, history.tasks.len()), (1, 1, 0));
    assert_eq!(history.offset(), 2 * one_stage().len() as u64);
    assert_eq!(history.summary().jobs.len(), 1);
}

#[test]
fn saves_outlast_their_attempt_and_a_repeated_one_counts_once() {
    let (mut history, start) = (History::default(), || Event::LogStarted { version: 1 });
    history.feed(&log([start(), save("a", 0, 1), save("b", 0, 2), save("a", 1, 3)]));
    history.feed(&log([start(), save("a", 0, 4), save("c", 0, 5), save("a", 2, 6)]));
    let saves = Vec::from_iter(history.outputs.saves.iter().map(|save| (save.path.as_str(), save.rows)));
    assert_eq!(saves, [("a", 4), ("b", 2), ("a", 3), ("c", 5), ("a", 6)]);
}

#[test]
fn saves_past_the_limit_are_only_counted() {
    let (mut history, long) = (History::default(), "é".repeat(MAX_PATH));
    for _ in 0..2 {
        history.feed(&log([Event::LogStarted { version: 1 }]));
        history.feed(&log((0..MAX_SAVES as u32 + 7).map(|ordinal| save(&long, ordinal, 1))));
        assert_eq!((history.outputs.saves.len(), history.outputs.unlisted), (MAX_SAVES, 7));
    }
    assert!(history.outputs.saves.iter().all(|save| save.path.len() == MAX_PATH));
}

#[test]
fn a_stage_is_current_until_its_job_ends() {
    let mut history = History::default();
    history.feed(&one_stage());
    history.feed(&log([Event::StageEnded { stage: 0, failure: None, totals: TaskMetrics::default() }]));
    assert_eq!(history.current_stages().count(), 1);
    history.feed(&log([Event::JobEnded { job: 0, failure: None }]));
    assert_eq!(history.current_stages().count(), 0);
}

#[test]
fn a_task_runs_until_it_or_its_executor_or_its_stage_ends() {
    let (container, node) = ("container_1_0001_01_000002".parse().unwrap(), NodeId::new("a:1"));
    let added = Event::ExecutorAdded { executor: 3, container, node, resources: Default::default() };
    let mut history = History::default();
    history.feed(&log([added, running(0, 1), running(0, 2), running(1, 1), running(1, 2), running(2, 3)]));
    for (event, left) in [
        (task(0, None), &[(1, 1), (1, 2), (2, 3)][..]),
        (task(1, Some("boom")), &[(1, 2), (2, 3)]),
        (Event::ExecutorRemoved { executor: 3, reason: String::new(), cause: None }, &[(1, 2)]),
        (Event::StageEnded { stage: 0, failure: None, totals: TaskMetrics::default() }, &[]),
    ] {
        history.feed(&log([event]));
        assert_eq!(Vec::from_iter(history.running_tasks().map(|it| (it.partition, it.executor))), left);
    }
}

#[test]
fn what_is_kept_of_a_log_is_bounded() {
    let (mut history, long) = (History::default(), "é".repeat(MAX_NAME));
    history.feed(&log((0..2 * MAX_JOBS as u32).map(|number| job(number, &long))));
    assert_eq!((history.jobs.len(), history.counts.jobs), (MAX_JOBS, 2 * MAX_JOBS as u64));
    assert!(history.jobs.values().all(|job| job.name.len() == MAX_NAME));

    history.feed(&log((0..=MAX_RUNNING as u32).map(|partition| running(partition, 0))));
    assert_eq!(history.running.len(), MAX_RUNNING);

    history.feed(&u32::MAX.to_le_bytes());
    history.feed(&one_stage());
    assert!(history.stages.is_empty());
}

fn query(query: u32, text: &str, operators: usize) -> [Event; 2] {
    let operator =
        QueryOperator { depth: 0, name: "Scan".into(), detail: "a.csv".into(), rows: 7, micros: 1 };
    let stage = QueryStage { name: "scan".into(), tasks: 1, operators: vec![operator; operators] };
    [
        Event::QueryStarted { query, text: text.into() },
        Event::QueryEnded { query, failure: None, stages: vec![stage; 2] },
    ]
}

#[test]
fn a_query_has_the_jobs_that_start_while_it_runs() {
    let (mut history, [started, ended]) = (History::default(), query(4, "\nSELECT\n  1", 1));
    let stage =
        |job| Event::StageStarted { job, stage: job, name: "scan".into(), tasks: 1, parents: Vec::new() };
    history.feed(&log([
        job(0, "before"),
        started,
        job(1, "its own"),
        stage(0),
        stage(1),
        ended,
        job(2, "after"),
    ]));
    assert_eq!(Vec::from_iter(history.jobs.values().map(|job| job.query)), [None, Some(4), None]);
    assert_eq!(Vec::from_iter(history.stages.values().map(|stage| stage.query)), [None, Some(4)]);
    let kept = &history.queries.latest[&4];
    assert_eq!((&*kept.name, &*kept.details.text, kept.ended), ("SELECT 1", "SELECT\n  1", Some(6)));
    assert_eq!((kept.details.plan[1].operators[0].rows, kept.details.is_plan_cut), (7, false));
}

#[test]
fn what_is_kept_of_queries_is_bounded() {
    let mut history = History::default();
    history.feed(&log((0..2 * MAX_QUERIES as u32).flat_map(|number| query(number, "SELECT 1", 1))));
    assert_eq!((history.queries.latest.len(), history.queries.count), (MAX_QUERIES, 2 * MAX_QUERIES as u64));

    let long = "é".repeat(MAX_TEXT);
    (5000..5200).for_each(|number| history.feed(&log(query(number, &long, 1))));
    assert!((100..=MAX_BYTES / MAX_TEXT).contains(&history.queries.latest.len()));

    // A number that is used again takes no more room.
    (0..200).for_each(|_| history.feed(&log(query(5199, &long, 1))));
    history.feed(&log(query(5199, &long, MAX_PLAN_ITEMS)));
    let kept = &history.queries.latest[&5199].details;
    assert!(history.queries.latest.len() >= 100 && kept.is_text_cut && kept.is_plan_cut);
    assert_eq!(
        (kept.text.len(), kept.plan.len(), kept.plan[0].operators.len()),
        (MAX_TEXT, 1, MAX_PLAN_ITEMS - 1)
    );
}
