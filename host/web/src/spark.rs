//! Spark's `/api/v1`: applications, and their jobs, stages, tasks and executors.
//!
//! A stage that runs again has a new number here, so each has one attempt, 0.

use axum::extract::{Path, State};
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use nmhost_protocol::events::TaskMetrics;
use nmhost_resource_manager::ApplicationView;
use nmhost_resource_manager::history::{Executor, History, Job, Stage, Status, Task};
use nmhost_rpc::auth::wall_clock;
use nmhost_scheduler::ApplicationReport;
use serde_json::{Value, json};

use super::access::User;
use super::error::PlainApiError;
use super::json_fields::{date, joined, parse_date};
use super::request::{Parameters, parse, passes};
use super::{ApiError, Shared};

type Answer = Result<Json<Value>, PlainApiError>;

const JOB_STATUSES: [&str; 4] = ["RUNNING", "SUCCEEDED", "FAILED", "UNKNOWN"];
const STAGE_STATUSES: [&str; 5] = ["ACTIVE", "COMPLETE", "FAILED", "PENDING", "SKIPPED"];
const TASK_STATUSES: [&str; 5] = ["RUNNING", "SUCCESS", "FAILED", "KILLED", "UNKNOWN"];

/// One application's work, and whether it is over.
struct Work<'a> {
    view: &'a ApplicationView,
    history: &'a History,
    over: bool,
}

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/version", get(async |_: User| Json(json!({ "spark": nmhost_common::RELEASE }))))
        .route("/applications", get(applications))
        .route("/applications/{id}", get(application))
        .route("/applications/{id}/{*route}", get(of_work))
}

async fn applications(User(who): User, State(web): State<Shared>, query: Parameters) -> Answer {
    let statuses = query.choices("status", &["COMPLETED", "RUNNING"])?;
    let moment = |key| {
        let wrong = || ApiError::bad(format!("write {key} like 2015-02-03 or 2015-02-03T16:42:40.000GMT"));
        query.text(key).map(|text| parse_date(text).ok_or_else(wrong)).transpose()
    };
    let period = moment("minDate")?.unwrap_or(0)..=moment("maxDate")?.unwrap_or(u64::MAX);
    let ended = moment("minEndDate")?.unwrap_or(0)..=moment("maxEndDate")?.unwrap_or(u64::MAX);
    // As in Spark, a running application matches any period that is not over, since it may yet end in it.
    let ends_in_time = |end: Option<u64>| end.map_or(*ended.end() > wall_clock(), |end| ended.contains(&end));
    let (limit, all) = (query.get("limit")?.unwrap_or(usize::MAX), web.applications(&who).await);
    let status =
        |report: &ApplicationReport| if report.finished_at.is_some() { "COMPLETED" } else { "RUNNING" };
    let found = all.iter().rev().filter(|it| {
        passes(&statuses, status(it)) && period.contains(&it.submitted_at) && ends_in_time(it.finished_at)
    });
    Ok(Json(found.take(limit).map(of_application).collect()))
}

async fn application(User(who): User, State(web): State<Shared>, Path(id): Path<String>) -> Answer {
    Ok(Json(of_application(&web.report(&who, parse(&id)?)?)))
}

async fn of_work(
    User(who): User,
    State(web): State<Shared>,
    Path((id, route)): Path<(String, String)>,
    query: Parameters,
) -> Result<Response, PlainApiError> {
    let answer = move |view: &ApplicationView, history: &History| {
        let work = Work { view, history, over: view.report.finished_at.is_some() };
        // On YARN, Spark's routes may name the attempt.
        let attempt = format!("{}/", view.report.attempt.number);
        let route = route.strip_prefix(&attempt).unwrap_or(&route).trim_end_matches('/');
        work.answer(&Vec::from_iter(route.split('/')), &query)
    };
    Ok(web.answer_from_history(&who, parse(&id)?, answer).await?)
}

fn moment(micros: u64) -> String {
    date(micros / 1000, "GMT")
}

fn of_application(report: &ApplicationReport) -> Value {
    let updated = report.finished_at.unwrap_or_else(wall_clock);
    let attempt = json!({
        "attemptId": report.attempt.number.to_string(),
        "startTime": date(report.submitted_at, "GMT"),
        "startTimeEpoch": report.submitted_at,
        "endTime": report.finished_at.map_or("1969-12-31T23:59:59.999GMT".into(), |time| date(time, "GMT")),
        "endTimeEpoch": report.finished_at.map_or(-1, |time| time as i64),
        "lastUpdated": date(updated, "GMT"),
        "lastUpdatedEpoch": updated,
        "duration": updated.saturating_sub(report.submitted_at),
        "sparkUser": report.user,
        "completed": report.finished_at.is_some(),
        "appSparkVersion": nmhost_common::RELEASE,
    });
    json!({ "id": report.id, "name": report.name, "attempts": [attempt] })
}

impl Work<'_> {
    fn answer(&self, route: &[&str], query: &Parameters) -> Result<Value, ApiError> {
        let History { jobs, stages, executors, .. } = self.history;
        let with_status = |all: Vec<Value>, allowed: &[&str]| {
            let wanted = query.choices("status", allowed)?;
            let status = |item: &Value| item["status"].as_str().is_some_and(|status| passes(&wanted, status));
            Ok::<_, ApiError>(Vec::from_iter(all.into_iter().filter(status)))
        };
        let unknown = |what: &str, number: &str| ApiError::not_found(format!("unknown {what}: {number}"));
        let stage = |number: &str| {
            let found = number.parse::<u32>().ok().and_then(|number| stages.get_key_value(&number));
            found.ok_or_else(|| unknown("stage", number))
        };
        let detailed = query.get("details")?;
        Ok(match *route {
            ["jobs"] => {
                with_status(jobs.iter().rev().map(|job| self.job(job)).collect(), &JOB_STATUSES)?.into()
            }
            ["jobs", number] => {
                let found = number.parse::<u32>().ok().and_then(|number| jobs.get_key_value(&number));
                self.job(found.ok_or_else(|| unknown("job", number))?)
            }
            ["stages"] => {
                let all = stages.iter().rev().map(|stage| self.stage(stage, detailed.unwrap_or(false)));
                with_status(all.collect(), &STAGE_STATUSES)?.into()
            }
            ["stages", number] => json!([self.stage(stage(number)?, detailed.unwrap_or(true))]),
            ["stages", number, "0"] => self.stage(stage(number)?, detailed.unwrap_or(true)),
            ["stages", number, "0", "taskList"] => {
                let mut tasks = Vec::from_iter(self.tasks(*stage(number)?.0));
                let wanted = query.choices("status", &TASK_STATUSES)?;
                tasks.retain(|(_, task)| passes(&wanted, task_status(task)));
                match query.text("sortBy") {
                    None | Some("ID") => {}
                    Some("runtime") => tasks.sort_by_key(|(_, task)| task.metrics.run_micros),
                    Some("-runtime") => tasks.sort_by_key(|(_, task)| !task.metrics.run_micros),
                    Some(_) => return Err(ApiError::bad("sortBy is ID, runtime or -runtime")),
                }
                let page = tasks.into_iter().skip(query.get("offset")?.unwrap_or(0));
                page.take(query.get("length")?.unwrap_or(20)).map(|task| self.task(task)).collect()
            }
            [which @ ("executors" | "allexecutors")] => {
                let shown = executors.iter().filter(|(_, it)| which == "allexecutors" || self.is_active(it));
                shown.map(|executor| self.executor(executor)).collect()
            }
            ["environment"] => json!({ "sparkProperties": Vec::from_iter(&self.view.submitted.settings) }),
            _ => return Err(unknown("route", &route.join("/"))),
        })
    }

    fn is_active(&self, executor: &Executor) -> bool {
        !self.over && executor.removed.is_none()
    }

    /// Estimates the running tasks from the executors' cores, since the log lists a task only once it has ended.
    fn active_tasks(&self, stage: &Stage) -> u64 {
        if stage.unfinished() == 0 {
            return 0;
        }
        let active = self.history.executors.values().filter(|executor| self.is_active(executor));
        active.map(|executor| u64::from(executor.resources.cores)).sum::<u64>().min(stage.unfinished().into())
    }

    fn stage_status(&self, stage: &Stage) -> &'static str {
        match (stage.ended, &stage.failure) {
            (None, _) if !self.over => "ACTIVE",
            (Some(_), None) => "COMPLETE",
            _ => "FAILED",
        }
    }

    fn tasks(&self, stage: u32) -> impl Iterator<Item = (usize, &Task)> {
        self.history.tasks.iter().enumerate().filter(move |(_, task)| task.stage == stage)
    }

    fn job(&self, (id, job): (&u32, &Job)) -> Value {
        let stages = Vec::from_iter(self.history.stages.iter().filter(|(_, stage)| stage.job == *id));
        let sum = |of: &dyn Fn(&Stage) -> u64| stages.iter().map(|(_, stage)| of(stage)).sum::<u64>();
        let count = |status: &str| sum(&|stage| (self.stage_status(stage) == status).into());
        let status = match (job.ended, &job.failure) {
            (None, _) if !self.over => "RUNNING",
            (Some(_), None) => "SUCCEEDED",
            _ => "FAILED",
        };
        joined([json!({
            "jobId": id,
            "name": job.name,
            "status": status,
            "submissionTime": moment(job.started),
            "completionTime": job.ended.map(moment),
            "stageIds": Vec::from_iter(stages.iter().map(|(number, _)| number)),
            "numTasks": sum(&|stage| stage.tasks.into()),
            "numActiveTasks": sum(&|stage| self.active_tasks(stage)),
            "numCompletedTasks": sum(&|stage| stage.succeeded.into()),
            "numFailedTasks": sum(&|stage| stage.failed.into()),
            "numSkippedTasks": 0,
            "numKilledTasks": sum(&|stage| stage.killed.into()),
            "numActiveStages": count("ACTIVE"),
            "numCompletedStages": count("COMPLETE"),
            "numFailedStages": count("FAILED"),
            "numSkippedStages": 0,
        })])
    }

    fn stage(&self, (id, stage): (&u32, &Stage), detailed: bool) -> Value {
        let tasks = || self.tasks(*id).map(|task| (task.0.to_string(), self.task(task))).collect();
        let totals = &stage.totals;
        joined([json!({
            "stageId": id,
            "attemptId": 0,
            "name": stage.name,
            "status": self.stage_status(stage),
            "numTasks": stage.tasks,
            "numActiveTasks": self.active_tasks(stage),
            "numCompleteTasks": stage.succeeded,
            "numFailedTasks": stage.failed,
            "numKilledTasks": stage.killed,
            "submissionTime": moment(stage.started),
            "completionTime": stage.ended.map(moment),
            "failureReason": stage.failure,
            "executorRunTime": totals.run_micros / 1000,
            "inputBytes": totals.input_bytes,
            "inputRecords": totals.input_records,
            "outputBytes": totals.output_bytes,
            "outputRecords": totals.output_records,
            "shuffleReadBytes": shuffle_read(totals),
            "shuffleReadRecords": totals.shuffle_read_records,
            "shuffleWriteBytes": totals.shuffle_written_bytes,
            "shuffleWriteRecords": totals.shuffle_written_records,
            "diskBytesSpilled": totals.spilled_bytes,
            "resultSize": totals.result_bytes,
            "tasks": detailed.then(|| Value::Object(tasks())),
        })])
    }

    fn task(&self, (id, task): (usize, &Task)) -> Value {
        let metrics = &task.metrics;
        let measured = json!({
            "executorRunTime": metrics.run_micros / 1000,
            "resultSize": metrics.result_bytes,
            "diskBytesSpilled": metrics.spilled_bytes,
            "inputMetrics": { "bytesRead": metrics.input_bytes, "recordsRead": metrics.input_records },
            "outputMetrics": {
                "bytesWritten": metrics.output_bytes,
                "recordsWritten": metrics.output_records,
            },
            "shuffleWriteMetrics": {
                "bytesWritten": metrics.shuffle_written_bytes,
                "recordsWritten": metrics.shuffle_written_records,
            },
            "shuffleReadMetrics": {
                "localBytesRead": metrics.shuffle_local_bytes,
                "remoteBytesRead": metrics.shuffle_remote_bytes,
                "recordsRead": metrics.shuffle_read_records,
            },
        });
        joined([json!({
            "taskId": id,
            "index": task.partition,
            "partitionId": task.partition,
            "attempt": task.attempt,
            "launchTime": moment(task.started()),
            "duration": metrics.run_micros / 1000,
            "executorId": task.executor.to_string(),
            "host": self.history.executors.get(&task.executor).map(|executor| executor.node.host()),
            "status": task_status(task),
            "errorMessage": task.failure,
            "taskMetrics": measured,
        })])
    }

    fn executor(&self, (id, executor): (&u32, &Executor)) -> Value {
        joined([json!({
            "id": id.to_string(),
            "hostPort": executor.node,
            "isActive": self.is_active(executor),
            "totalCores": executor.resources.cores,
            "maxTasks": executor.resources.cores,
            "maxMemory": executor.resources.memory,
            "completedTasks": executor.succeeded,
            "failedTasks": executor.failed,
            "totalTasks": executor.succeeded + executor.failed + executor.killed,
            "totalDuration": executor.totals.run_micros / 1000,
            "totalInputBytes": executor.totals.input_bytes,
            "totalShuffleRead": shuffle_read(&executor.totals),
            "totalShuffleWrite": executor.totals.shuffle_written_bytes,
            "addTime": moment(executor.added),
            "removeTime": executor.removed.map(moment),
            "removeReason": executor.removal,
            "attributes": { "CONTAINER_ID": executor.container },
        })])
    }
}

fn task_status(task: &Task) -> &'static str {
    match task.status {
        Status::Succeeded => "SUCCESS",
        status if status.is_killed() => "KILLED",
        _ => "FAILED",
    }
}

fn shuffle_read(metrics: &TaskMetrics) -> u64 {
    metrics.shuffle_local_bytes.saturating_add(metrics.shuffle_remote_bytes)
}
