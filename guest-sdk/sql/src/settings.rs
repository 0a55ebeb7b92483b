//! A session's settings, as `--conf` and `SET` give them.

use std::collections::BTreeMap;

use nmhost_protocol::units::parse_size;

use crate::error::{Result, bail, error, refuse, suggestion};
use crate::expressions::Zone;

const TIME_ZONE: &str = "spark.sql.session.timeZone";
const WAREHOUSE: &str = "spark.sql.warehouse.dir";
const OVERWRITE_MODE: &str = "spark.sql.sources.partitionOverwriteMode";
const BROADCAST_THRESHOLD: &str = "spark.sql.autoBroadcastJoinThreshold";
const PREFER_SORT_MERGE: &str = "spark.sql.join.preferSortMergeJoin";
const PARQUET_CODEC: &str = "spark.sql.parquet.compression.codec";
const TASK_BYTES: &str = "spark.sql.nmhost.taskBytes";
const SINGLE_TASK: &str = "spark.sql.nmhost.singleTask";
const IGNORE_ERRORS: &str = "hive.cli.errors.ignore";

const DEFAULTS: [(&str, &str); 9] = [
    (TIME_ZONE, "UTC"),
    (WAREHOUSE, "spark-warehouse"),
    (OVERWRITE_MODE, "STATIC"),
    (BROADCAST_THRESHOLD, "auto"),
    (PREFER_SORT_MERGE, "false"),
    (PARQUET_CODEC, "snappy"),
    (TASK_BYTES, "auto"),
    (SINGLE_TASK, "false"),
    (IGNORE_ERRORS, "false"),
];

/// Settings that would change answers, and the only value that each may have.
const FIXED: [(&str, &str); 9] = [
    ("spark.sql.legacy.timeParserPolicy", "CORRECTED"),
    ("spark.sql.ansi.enabled", "true"),
    ("spark.sql.caseSensitive", "false"),
    ("spark.sql.storeAssignmentPolicy", "ANSI"),
    ("spark.sql.sources.default", "parquet"),
    ("spark.sql.timestampType", "TIMESTAMP_LTZ"),
    ("spark.sql.mapKeyDedupPolicy", "EXCEPTION"),
    ("spark.sql.crossJoin.enabled", "true"),
    ("spark.sql.parquet.mergeSchema", "true"),
];

/// Settings that only tune Spark, and the starts of such.
const TUNING: [&str; 11] = [
    "spark.sql.adaptive.",
    "spark.sql.cbo.",
    "spark.sql.codegen.",
    "spark.sql.execution.arrow.",
    "spark.sql.inMemoryColumnarStorage.",
    "spark.sql.broadcastTimeout",
    "spark.sql.files.maxPartitionBytes",
    "spark.sql.files.openCostInBytes",
    "spark.sql.parquet.enableVectorizedReader",
    "spark.sql.parquet.filterPushdown",
    "spark.sql.catalogImplementation",
];

/// Settings that PySpark's client asks for, and applies itself. They may have any value.
const OF_CLIENTS: [(&str, &str); 25] = [
    ("spark.app.name", "PySpark"),
    ("spark.connect.session.planCompression.defaultAlgorithm", "NONE"),
    ("spark.connect.session.planCompression.threshold", "-1"),
    ("spark.sql.connect.serverStacktrace.enabled", "false"),
    ("spark.sql.execution.arrow.pyspark.selfDestruct.enabled", "false"),
    ("spark.sql.execution.arrow.useLargeVarTypes", "false"),
    ("spark.sql.execution.pandas.convertToArrowArraySafely", "true"),
    ("spark.sql.execution.pandas.inferPandasDictAsMap", "false"),
    ("spark.sql.execution.pandas.structHandlingMode", "legacy"),
    ("spark.sql.execution.pyspark.binaryAsBytes", "true"),
    ("spark.sql.execution.pythonUDF.arrow.enabled", "false"),
    ("spark.sql.execution.pythonUDTF.arrow.enabled", "false"),
    ("spark.sql.pyspark.inferNestedDictAsStruct.enabled", "false"),
    ("spark.sql.pyspark.jvmStacktrace.enabled", "false"),
    ("spark.sql.pyspark.legacy.inferArrayTypeFromFirstElement.enabled", "false"),
    ("spark.sql.pyspark.legacy.inferMapTypeFromFirstPair.enabled", "false"),
    ("spark.sql.repl.eagerEval.enabled", "false"),
    ("spark.sql.repl.eagerEval.maxNumRows", "20"),
    ("spark.sql.repl.eagerEval.truncate", "20"),
    ("spark.sql.session.localRelationBatchOfChunksSizeBytes", "67108864"),
    ("spark.sql.session.localRelationCacheThreshold", "1048576"),
    ("spark.sql.session.localRelationChunkSizeBytes", "4194304"),
    ("spark.sql.session.localRelationChunkSizeRows", "100000"),
    ("spark.sql.session.localRelationSizeLimit", "268435456"),
    ("spark.sql.shuffle.partitions", "200"),
];

#[derive(Clone, Debug)]
pub struct Settings {
    given: BTreeMap<String, String>,
    pub zone: Zone,
    pub warehouse: String,
    pub overwrites_dynamically: bool,
    /// `None` leaves it to the sizes of the join's sides and of a task's memory.
    pub broadcast_threshold: Option<u64>,
    pub prefers_sort_merge: bool,
    pub parquet_codec: String,
    /// How many bytes of input one task takes. `None` leaves it to the cores and their memory.
    pub task_bytes: Option<u64>,
    pub is_single_task: bool,
    pub ignores_errors: bool,
}

impl Settings {
    /// The settings that the job was given.
    pub fn of_job(sc: &nmhost_sdk::SparkContext) -> Result<Self> {
        let is_own = |(key, _): &(String, String)| {
            key.starts_with("spark.sql.") || key.starts_with("hive.") || key == "spark.app.name"
        };
        Self::new(nmhost_sdk::engine::settings(sc).0.clone().into_iter().filter(is_own).collect())
    }

    fn new(given: BTreeMap<String, String>) -> Result<Self> {
        given.iter().try_for_each(|(key, value)| check_key(key, value))?;
        let text = |key| value(&given, key).expect("it has a default");
        let invalid = |key: &'static str, wanted: &str| {
            error!("INVALID_CONF_VALUE", "{key} is {wanted}, and cannot be '{}'", text(key))
        };
        let flag = |key| text(key).to_lowercase().parse().map_err(|_| invalid(key, "true or false"));
        let size = |key| match text(key) {
            "auto" => Ok(None),
            "-1" => Ok(Some(0)),
            size => parse_size(size, 1).map(Some).map_err(|_| invalid(key, "a size, such as 10m")),
        };
        Ok(Self {
            zone: Zone::parse(text(TIME_ZONE))?,
            warehouse: nmhost_sdk::engine::absolute(text(WAREHOUSE).trim_end_matches('/')),
            overwrites_dynamically: is_dynamic(text(OVERWRITE_MODE))?,
            broadcast_threshold: size(BROADCAST_THRESHOLD)?,
            prefers_sort_merge: flag(PREFER_SORT_MERGE)?,
            parquet_codec: text(PARQUET_CODEC).into(),
            task_bytes: size(TASK_BYTES)?.map(|bytes| bytes.max(1)),
            is_single_task: flag(SINGLE_TASK)?,
            ignores_errors: flag(IGNORE_ERRORS)?,
            given,
        })
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        value(&self.given, key)
    }

    pub fn zone_name(&self) -> &str {
        self.get(TIME_ZONE).unwrap_or_default()
    }

    pub fn given(&self) -> &BTreeMap<String, String> {
        &self.given
    }

    /// These settings with one more, or with one back at its default.
    pub fn with(&self, key: &str, value: Option<&str>) -> Result<Self> {
        if !is_modifiable(key) {
            bail!("CANNOT_MODIFY_CONFIG", "{key} cannot change while a session runs; give it with --conf");
        }
        let mut given = self.given.clone();
        match value {
            Some(value) => given.insert(key.into(), value.into()),
            None => given.remove(key),
        };
        Self::new(given)
    }

    pub fn with_time_zone(&self, zone: &str) -> Result<Self> {
        self.with(TIME_ZONE, Some(zone))
    }
}

pub fn is_modifiable(key: &str) -> bool {
    key != WAREHOUSE
        && (!key.starts_with("spark.") || key.starts_with("spark.sql.") || key == "spark.app.name")
}

pub fn is_dynamic(overwrite_mode: &str) -> Result<bool> {
    match &*overwrite_mode.to_lowercase() {
        "static" => Ok(false),
        "dynamic" => Ok(true),
        _ => bail!(
            "INVALID_CONF_VALUE",
            "partitionOverwriteMode is static or dynamic, and cannot be '{overwrite_mode}'"
        ),
    }
}

fn value<'s>(given: &'s BTreeMap<String, String>, key: &str) -> Option<&'s str> {
    let default = || {
        DEFAULTS
            .iter()
            .chain(&FIXED)
            .chain(&OF_CLIENTS)
            .find(|(known, _)| *known == key)
            .map(|(_, value)| *value)
    };
    given.get(key).map(String::as_str).or_else(default)
}

/// A key of Spark SQL that is not known here might change an answer there, so it is refused and not ignored.
fn check_key(key: &str, value: &str) -> Result<()> {
    if let Some((_, only)) =
        FIXED.iter().find(|(known, only)| *known == key && !only.eq_ignore_ascii_case(value))
    {
        refuse!("{key}={value}; it is always {only}");
    }
    let known = DEFAULTS.iter().chain(&FIXED).chain(&OF_CLIENTS).map(|(key, _)| *key);
    if !key.starts_with("spark.sql.")
        || known.clone().any(|it| it == key)
        || TUNING.iter().any(|it| key.starts_with(it))
    {
        return Ok(());
    }
    let ends = known.chain(TUNING).filter(|known| strsim::osa_distance(known, key) < 5);
    refuse!("the setting {key}{}", suggestion(key, ends).unwrap_or_default())
}
