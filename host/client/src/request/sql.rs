//! The submission of `nmhost sql`: a job like any other, with defaults that suit a session.

use anyhow::Result;
use nmhost_protocol::settings::{APP_NAME, DYNAMIC_ALLOCATION, EXECUTOR_INSTANCES};
use nmhost_rpc::messages::FolderGrant;

use super::plan::ApplicationKind;
use super::{Placement, PlanInputs, RunOptions, SubmissionPlan};
use crate::package::Module;

const TIME_ZONE: &str = "spark.sql.session.timeZone";

impl RunOptions {
    /// Plans a session of SQL, which has this name unless it is given one. `time_zone` is the submitter's, or
    /// says why that is not known.
    pub fn sql_plan(
        &self,
        inputs: &PlanInputs,
        name: &str,
        driver: Module,
        time_zone: Result<String>,
    ) -> Result<SubmissionPlan> {
        let mut configuration = inputs.configuration(self, [])?;
        let (settings, warnings) = (&mut configuration.settings.0, &mut configuration.warnings);
        settings.entry(APP_NAME.into()).or_insert(name.into());
        settings.entry(TIME_ZONE.into()).or_insert_with(|| {
            time_zone.unwrap_or_else(|why| {
                warnings
                    .push(format!("warning: {why}, so times are in UTC; give --conf {TIME_ZONE}=AREA/CITY"));
                "UTC".into()
            })
        });
        let mut plan = inputs.plan(self, configuration, ApplicationKind::Job(driver))?;
        match plan.placement {
            Placement::Local { .. } if plan.folders.is_empty() => {
                plan.folders.push(FolderGrant {
                    host: plan.working_directory.clone(),
                    guest: plan.working_directory.clone(),
                    writable: true,
                    rules: Vec::new(),
                });
            }
            // An idle session gives its executors back, so --total-executor-cores is only a maximum.
            Placement::Cluster { .. } if plan.settings.get(EXECUTOR_INSTANCES).is_none() => {
                plan.settings.0.entry(DYNAMIC_ALLOCATION.into()).or_insert("true".into());
            }
            _ => {}
        }
        Ok(plan)
    }
}
