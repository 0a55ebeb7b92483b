use std::time::Duration;

use nmhost_protocol::Resources;
use nmhost_protocol::master::Locality;
use nmhost_protocol::settings::{self, BadSetting, Settings};
use nmhost_protocol::units::{GIB, MIB};

const DEFAULT_EXECUTORS: u32 = 2;
/// A maximum is often far above what a job ever gets.
const MOST_PLANNED_FOR: u32 = 32;

/// The settings that the master goes by, with Spark's defaults where those suit containers that start in
/// a millisecond.
pub struct Config {
    /// How many default partition counts are made for. It never depends on how many there are.
    pub executors: u32,
    pub elasticity: Elasticity,
    pub placement: Locality,
    pub locality_wait: Duration,
    pub executor_size: Resources,
    pub max_task_failures: u32,
    pub max_executor_failures: u32,
    /// How often one input may be lost while one stage tries to read it.
    pub max_losses: u32,
    /// How long a bad node is avoided, if at all.
    pub exclusion: Option<Duration>,
    pub speculation: Option<Speculation>,
    /// Whether the driver may outlive this master, and go on with the next.
    pub driver_outlives: bool,
    /// `None` in client mode, where the driver holds nothing of the cluster's while it dawdles.
    pub context_wait: Option<Duration>,
}

/// How the number of executors follows the work. A fixed number is `least`, `initial` and `most` at once.
#[derive(Clone, Copy)]
pub struct Elasticity {
    pub least: u32,
    pub initial: u32,
    pub most: u32,
    pub ratio: f64,
    pub backlog_timeout: Duration,
    pub sustained_backlog_timeout: Duration,
    pub idle_timeout: Duration,
}

/// When a task counts as slow.
#[derive(Clone, Copy)]
pub struct Speculation {
    pub interval: Duration,
    pub quantile: f64,
    pub multiplier: f64,
    pub min_runtime: Duration,
    /// Slow whatever the others take, which is the only measure for a stage of one task.
    pub threshold: Option<Duration>,
}

impl Speculation {
    fn read(settings: &Settings) -> Result<Self, BadSetting> {
        let (millisecond, usual) = (Duration::from_millis(1), Duration::from_millis(100));
        let time = |key| settings.duration(key, millisecond);
        Ok(Self {
            interval: time(settings::SPECULATION_INTERVAL)?.unwrap_or(usual).max(millisecond),
            quantile: settings.number(settings::SPECULATION_QUANTILE)?.unwrap_or(0.75),
            multiplier: settings.number(settings::SPECULATION_MULTIPLIER)?.unwrap_or(1.5),
            min_runtime: time(settings::SPECULATION_MIN_RUNTIME)?.unwrap_or(usual),
            threshold: time(settings::SPECULATION_THRESHOLD)?,
        })
    }
}

impl Elasticity {
    fn read(settings: &Settings) -> Result<Self, BadSetting> {
        let time = |key, default| Ok(settings.duration(key, Duration::from_secs(1))?.unwrap_or(default));
        let instances: Option<u32> = settings.number(settings::EXECUTOR_INSTANCES)?;
        let (least, initial, most) = if settings.flag(settings::DYNAMIC_ALLOCATION)? == Some(true) {
            let most = settings.number(settings::MAX_EXECUTORS)?.unwrap_or(u32::MAX).max(1);
            let least = settings.number(settings::MIN_EXECUTORS)?.unwrap_or(0).min(most);
            let initial = settings.number(settings::INITIAL_EXECUTORS)?.max(instances);
            (least, initial.unwrap_or(DEFAULT_EXECUTORS).clamp(least, most), most)
        } else {
            [instances.unwrap_or(DEFAULT_EXECUTORS).max(1); 3].into()
        };
        let backlog_timeout = time(settings::BACKLOG_TIMEOUT, Duration::from_millis(20))?;
        Ok(Self {
            least,
            initial,
            most,
            ratio: settings.number(settings::ALLOCATION_RATIO)?.filter(|ratio| *ratio > 0.0).unwrap_or(1.0),
            backlog_timeout,
            sustained_backlog_timeout: time(settings::SUSTAINED_BACKLOG_TIMEOUT, backlog_timeout)?,
            idle_timeout: time(settings::IDLE_TIMEOUT, Duration::from_secs(3))?,
        })
    }
}

impl Config {
    pub fn read(settings: &Settings) -> Result<Self, BadSetting> {
        let count = |key, default| Ok(settings.number(key)?.map_or(default, std::num::NonZeroU32::get));
        let elasticity = Elasticity::read(settings)?;
        let executors = match elasticity.most {
            u32::MAX => elasticity.initial.max(DEFAULT_EXECUTORS),
            most => most.min(elasticity.initial.max(MOST_PLANNED_FOR)),
        };
        let locality_wait = settings.duration(settings::LOCALITY_WAIT, Duration::from_millis(1))?;
        let local = settings.get(settings::MASTER).is_some_and(|master| master.starts_with("local"));
        let context_wait = settings.duration(settings::CONTEXT_WAIT, Duration::from_millis(1))?;
        let in_cluster = settings.get(settings::DEPLOY_MODE) == Some("cluster");
        let exclusion = settings.duration(settings::EXCLUSION_TIMEOUT, Duration::from_millis(1))?;
        Ok(Self {
            executors,
            elasticity,
            placement: settings.locality()?,
            locality_wait: locality_wait.unwrap_or(Duration::from_millis(10)),
            executor_size: Resources::new(
                settings.size(settings::EXECUTOR_MEMORY, MIB)?.unwrap_or(GIB),
                count(settings::EXECUTOR_CORES, 1)?,
            ),
            max_task_failures: count(settings::TASK_MAX_FAILURES, if local { 1 } else { 4 })?,
            max_executor_failures: count(
                settings::EXECUTOR_MAX_FAILURES,
                executors.saturating_mul(2).max(3),
            )?,
            max_losses: count(settings::STAGE_MAX_ATTEMPTS, 4)?,
            exclusion: (settings.flag(settings::EXCLUDE_ON_FAILURE)?.unwrap_or(!local))
                .then(|| exclusion.unwrap_or(Duration::from_secs(60))),
            speculation: (settings.flag(settings::SPECULATION)?.unwrap_or(false))
                .then_some(Speculation::read(settings)?),
            driver_outlives: !in_cluster && !local,
            context_wait: in_cluster.then(|| context_wait.unwrap_or(Duration::from_secs(100))),
        })
    }
}
