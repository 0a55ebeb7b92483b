//! Every setting that nmhost reads, and the Spark settings that it deliberately ignores.

use std::time::Duration;

use anyhow::{Result, ensure};
use nmhost_protocol::settings::{self as key, Settings};

pub const QUEUE: &str = "spark.yarn.queue";
pub const TOTAL_CORES: &str = "spark.cores.max";
pub const PRIORITY: &str = "spark.yarn.priority";
pub const TAGS: &str = "spark.yarn.tags";
pub const APPLICATION_TYPE: &str = "spark.yarn.applicationType";
pub const LABEL: &str = "spark.yarn.executor.nodeLabelExpression";
pub const MASTER_LABEL: &str = "spark.yarn.am.nodeLabelExpression";
/// The application id that was reserved for a submission over HTTP.
pub const RESERVED_ID: &str = "spark.yarn.app.id";
pub const SUPERVISE: &str = "spark.driver.supervise";
pub const MAX_ATTEMPTS: &str = "spark.yarn.maxAppAttempts";
pub const NETWORK_TIMEOUT: &str = "spark.network.timeout";
pub const SPREAD: [&str; 2] = ["spark.deploy.spreadOutApps", "spark.deploy.spreadOut"];
pub const WAIT: [&str; 2] =
    ["spark.yarn.submit.waitAppCompletion", "spark.standalone.submit.waitAppCompletion"];
/// The settings that name files on the submitter's machine. `--files` and `--archives` replace the first of each pair.
pub const FILE_SETTINGS: [&str; 2] = ["spark.files", "spark.yarn.dist.files"];
pub const ARCHIVE_SETTINGS: [&str; 2] = ["spark.archives", "spark.yarn.dist.archives"];
/// Hadoop's keys for S3, and the variables that they become.
pub const S3: [(&str, &str); 5] = [
    ("spark.hadoop.fs.s3a.access.key", "AWS_ACCESS_KEY_ID"),
    ("spark.hadoop.fs.s3a.secret.key", "AWS_SECRET_ACCESS_KEY"),
    ("spark.hadoop.fs.s3a.session.token", "AWS_SESSION_TOKEN"),
    ("spark.hadoop.fs.s3a.endpoint", "AWS_ENDPOINT_URL"),
    ("spark.hadoop.fs.s3a.endpoint.region", "AWS_REGION"),
];

#[derive(Clone, Copy)]
enum Kind {
    Text,
    Flag,
    Count,
    Integer,
    Ratio,
    Factor,
    Size,
    Duration,
}

const KNOWN: &[(Kind, &[&str])] = &[
    (
        Kind::Text,
        &[
            key::APP_NAME,
            key::MASTER,
            key::DEPLOY_MODE,
            key::CLASS,
            key::SHELL_PROGRAM,
            key::HOSTS,
            key::RACKS,
            QUEUE,
            RESERVED_ID,
            TAGS,
            APPLICATION_TYPE,
            LABEL,
            MASTER_LABEL,
            FILE_SETTINGS[0],
            FILE_SETTINGS[1],
            ARCHIVE_SETTINGS[0],
            ARCHIVE_SETTINGS[1],
            S3[0].0,
            S3[1].0,
            S3[2].0,
            S3[3].0,
            S3[4].0,
            key::VIEW_ACLS,
            "spark.ui.view.acls.groups",
            key::MODIFY_ACLS,
            "spark.modify.acls.groups",
            key::ADMIN_ACLS,
            "spark.admin.acls.groups",
        ],
    ),
    (
        Kind::Flag,
        &[
            key::DYNAMIC_ALLOCATION,
            key::STRICT_PLACEMENT,
            key::SPECULATION,
            key::EXCLUDE_ON_FAILURE,
            SUPERVISE,
            SPREAD[0],
            SPREAD[1],
            WAIT[0],
            WAIT[1],
            key::PROFILER,
            key::SHELL_TAG,
            key::SHELL_HALT,
        ],
    ),
    (
        Kind::Count,
        &[
            key::EXECUTOR_INSTANCES,
            key::EXECUTOR_CORES,
            key::DRIVER_CORES,
            key::DEFAULT_PARALLELISM,
            key::TASK_MAX_FAILURES,
            key::EXECUTOR_MAX_FAILURES,
            key::STAGE_MAX_ATTEMPTS,
            key::MIN_EXECUTORS,
            key::MAX_EXECUTORS,
            key::INITIAL_EXECUTORS,
            key::SHELL_CONTAINERS,
            key::SHELL_CORES,
            key::SHELL_RETRIES,
            TOTAL_CORES,
            MAX_ATTEMPTS,
        ],
    ),
    (Kind::Integer, &[PRIORITY]),
    (Kind::Ratio, &[key::ALLOCATION_RATIO, key::SPECULATION_QUANTILE]),
    (Kind::Factor, &[key::SPECULATION_MULTIPLIER]),
    (
        Kind::Size,
        &[
            key::EXECUTOR_MEMORY,
            key::DRIVER_MEMORY,
            key::MAX_RESULT_SIZE,
            key::SHELL_MEMORY,
            key::MASTER_MEMORY,
        ],
    ),
    (
        Kind::Duration,
        &[
            NETWORK_TIMEOUT,
            key::CONTEXT_WAIT,
            key::LOCALITY_WAIT,
            key::BACKLOG_TIMEOUT,
            key::SUSTAINED_BACKLOG_TIMEOUT,
            key::IDLE_TIMEOUT,
            key::EXCLUSION_TIMEOUT,
            key::SPECULATION_INTERVAL,
            key::SPECULATION_MIN_RUNTIME,
            key::SPECULATION_THRESHOLD,
        ],
    ),
];

/// Key prefixes, each of which is followed by a name of the user's choice.
const FAMILIES: [&str; 3] = [key::EXECUTOR_ENV, key::MASTER_ENV, key::LIMIT_PREFIX];

/// The SQL engine checks these keys itself.
const SQL_PREFIX: &str = "spark.sql.";

/// What follows `spark.` in keys that tune the JVM, Hadoop, or parts of Spark that nmhost does not have.
const IGNORED: &str = "acls. app.id authenticate blacklist. blockManager. broadcast. buffer. checkpoint. cleaner. \
    decommission. deploy. driver.bindAddress driver.blockManager driver.defaultJavaOptions driver.extra driver.host driver.log \
    driver.memoryOverhead driver.port driver.resource driver.userClassPathFirst dynamicAllocation.cachedExecutorIdleTimeout \
    dynamicAllocation.shuffleTracking eventLog. excludeOnFailure. executor.defaultJavaOptions executor.extra \
    executor.failuresValidityInterval executor.heartbeat executor.logs executor.memoryOverhead executor.metrics executor.pyspark \
    executor.resource executor.userClassPathFirst extraListeners files. hadoop. history. hive. io. jars kerberos. kryo \
    kubernetes. locality.wait. log. logConf local.dir memory. mesos. metrics. network. plugins port. pyspark. python. r. rdd. \
    redaction. reducer. rpc. scheduler. security. serializer shuffle. speculation ssl. stage. storage. streaming. \
    submit.pyFiles task.cpus task.reaper task.resource ui. worker. yarn.";

fn known() -> impl Iterator<Item = (Kind, &'static str)> {
    KNOWN.iter().flat_map(|(kind, keys)| keys.iter().map(|key| (*kind, *key)))
}

/// Refuses a value of the wrong type. Returns the keys that have no effect, and a warning for each likely typo. Any
/// other key is the job's own.
pub fn check(settings: &Settings) -> Result<(Vec<String>, Vec<String>)> {
    let (mut ignored, mut warnings) = (Vec::new(), Vec::new());
    for given in settings.0.keys() {
        let rest = given.strip_prefix("spark.").unwrap_or("");
        if let Some((kind, key)) = known().find(|(_, key)| key == given) {
            check_value(settings, kind, key)?;
        } else if given.starts_with(SQL_PREFIX) || FAMILIES.iter().any(|family| given.starts_with(family)) {
        } else if let Some(meant) = nearest(given) {
            warnings.push(format!("warning: {given} is not a setting; did you mean {meant}?"));
        } else if IGNORED.split(' ').any(|start| rest.starts_with(start)) {
            ignored.push(given.clone());
        }
    }
    Ok((ignored, warnings))
}

fn check_value(settings: &Settings, kind: Kind, key: &str) -> Result<()> {
    match kind {
        Kind::Text => {}
        Kind::Flag => _ = settings.flag(key)?,
        Kind::Count => _ = settings.number::<u32>(key)?,
        Kind::Integer => _ = settings.number::<i32>(key)?,
        Kind::Size => _ = settings.size(key, 1)?,
        Kind::Duration => _ = settings.duration(key, Duration::from_millis(1))?,
        Kind::Factor => {
            ensure!(
                settings.number::<f64>(key)?.is_some_and(|factor| factor >= 0.0),
                "{key} must be at least 0"
            )
        }
        Kind::Ratio => {
            let ratio = settings.number::<f64>(key)?;
            ensure!(
                ratio.is_some_and(|ratio| ratio > 0.0 && ratio <= 1.0),
                "{key} must be above 0 and at most 1"
            );
        }
    }
    Ok(())
}

fn nearest(given: &str) -> Option<String> {
    let distance = |a: &str, b: &str| strsim::osa_distance(&a.to_lowercase(), &b.to_lowercase());
    if given.len() > 200 {
        return None;
    }
    let whole = known().map(|(_, key)| {
        let without_prefix = if key.strip_prefix("spark.") == Some(given) { 0 } else { usize::MAX };
        (distance(given, key).min(without_prefix), key.to_owned())
    });
    let (start, name) = given.rsplit_once('.').unwrap_or_default();
    let families =
        FAMILIES.iter().map(|family| (distance(&format!("{start}."), family), format!("{family}{name}")));
    whole.chain(families).min().filter(|(distance, _)| *distance <= 2).map(|(_, key)| key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_read_or_ignored_or_nearly_right_or_the_jobs_own() {
        let keys = "spark.executor.memroy spark.executorenv.A executor.cores spark.yarn.queu spark.sql.shuffle.partitions \
                    spark.executor.extraJavaOptions spark.executor.memoryOverhead spark.executorEnv.B spark.mine.x my.key spark.yarn.queue \
                    hive.cli.errors.ignore";
        let (ignored, warnings) =
            check(&Settings(keys.split(' ').map(|key| (key.into(), "1".into())).collect())).unwrap();
        assert_eq!(ignored, ["spark.executor.extraJavaOptions", "spark.executor.memoryOverhead"]);
        let meant = Vec::from_iter(warnings.iter().filter_map(|warning| warning.rsplit(' ').next()));
        assert_eq!(
            meant,
            ["spark.executor.cores?", "spark.executor.memory?", "spark.executorEnv.A?", "spark.yarn.queue?"]
        );
    }

    #[test]
    fn the_docs_have_every_setting() {
        let docs = include_str!("../../../../docs/reference/settings.md");
        let all = known().map(|(_, key)| key).chain(FAMILIES).filter(|key| *key != key::SHELL_PROGRAM);
        assert_eq!(Vec::from_iter(all.filter(|key| !docs.contains(&format!("`{key}")))), [""; 0]);
    }
}
