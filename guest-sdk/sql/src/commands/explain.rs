//! `EXPLAIN`: a statement's stages and their operators.

use std::fmt::Write;

use nmhost_protocol::events::QueryStage;

use crate::analysis::{Analyzer, Relation};
use crate::error::Result;
use crate::session::SparkSession;
use crate::syntax::Statement;

impl SparkSession {
    /// Without `analyzes` nothing runs, so estimates decide the joins and the numbers of tasks.
    pub(super) fn explain(
        &self,
        analyzer: &Analyzer,
        statement: Statement,
        analyzes: bool,
    ) -> Result<Relation> {
        let stages = match statement {
            Statement::Query(query) => self.stages_of(&analyzer.query(&query)?, analyzes)?,
            other => {
                let (target, rows) = self.plan_write(analyzer, other)?;
                let written =
                    self.with_stages(!analyzes, |execution| target.write(execution, &analyzer.binder, rows));
                if analyzes {
                    self.invalidate_caches();
                }
                written?.1
            }
        };
        super::texts("plan", [plan_text(&stages, analyzes)])
    }

    pub(crate) fn stages_of(&self, relation: &Relation, runs: bool) -> Result<Vec<QueryStage>> {
        Ok(self.with_stages(!runs, |execution| execution.discard(&execution.prepare(&relation.plan)?))?.1)
    }
}

pub fn plan_text(stages: &[QueryStage], has_run: bool) -> String {
    let mut text = String::new();
    for QueryStage { name, tasks, operators } in stages {
        let name = name.split_once(" stage ").map_or(&**name, |(_, rest)| rest);
        let _ = writeln!(text, "Stage {name} ({tasks} task{})", if *tasks == 1 { "" } else { "s" });
        for operator in operators {
            let _ = write!(text, "{}{}", "  ".repeat(operator.depth as usize + 1), operator.name);
            if has_run {
                let _ = write!(text, " ({} rows, {:.1} ms)", operator.rows, operator.micros as f64 / 1000.0);
            }
            let _ =
                writeln!(text, "{}{}", if operator.detail.is_empty() { "" } else { ": " }, operator.detail);
        }
    }
    text.trim_end().into()
}
