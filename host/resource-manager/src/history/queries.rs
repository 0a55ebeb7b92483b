//! An application's latest SQL statements, with their plans.

use std::collections::BTreeMap;

use nmhost_protocol::events::{QueryOperator, QueryStage};
use serde::Serialize;

use super::reader::{MAX_NAME, cut};

pub(super) const MAX_QUERIES: usize = 1000;
/// The most bytes of all texts and plans together. The oldest queries make room.
pub(super) const MAX_BYTES: usize = 8 << 20;
pub(super) const MAX_TEXT: usize = 64 << 10;
/// The most stages and operators of one plan together.
pub(super) const MAX_PLAN_ITEMS: usize = 2000;
const MAX_DETAIL: usize = 2000;

#[derive(Default, Serialize)]
pub struct Queries {
    pub latest: BTreeMap<u32, Query>,
    /// How many have started, which includes those that are no longer kept.
    pub count: u64,
    /// The query that new jobs belong to.
    #[serde(skip)]
    pub(super) running: Option<u32>,
    #[serde(skip)]
    bytes: usize,
}

#[derive(Serialize)]
pub struct Query {
    /// The start of the text, for lists.
    pub name: String,
    pub started: u64,
    pub ended: Option<u64>,
    pub failure: Option<String>,
    #[serde(skip)]
    pub details: QueryDetails,
}

/// What only a query's own page shows.
#[derive(Serialize)]
pub struct QueryDetails {
    pub text: String,
    pub is_text_cut: bool,
    /// Empty until the query has ended.
    pub plan: Vec<QueryStage>,
    pub is_plan_cut: bool,
}

impl Queries {
    pub(super) fn start(&mut self, number: u32, at: u64, text: &str) {
        self.count += 1;
        self.running = Some(number);
        let text = text.trim();
        let details = QueryDetails {
            text: cut(text, MAX_TEXT),
            is_text_cut: text.len() > MAX_TEXT,
            plan: Vec::new(),
            is_plan_cut: false,
        };
        let name = cut(&Vec::from_iter(details.text.split_whitespace().take(MAX_NAME)).join(" "), MAX_NAME);
        self.remove(number);
        self.insert(number, Query { name, started: at, ended: None, failure: None, details });
    }

    pub(super) fn end(&mut self, number: u32, at: u64, failure: Option<String>, stages: &[QueryStage]) {
        self.running.take_if(|running| *running == number);
        if let Some(mut query) = self.remove(number) {
            (query.ended, query.failure) = (Some(at), failure);
            query.details.set_plan(stages);
            self.insert(number, query);
        }
    }

    fn remove(&mut self, number: u32) -> Option<Query> {
        self.latest.remove(&number).inspect(|query| self.bytes -= query.details.bytes())
    }

    fn insert(&mut self, number: u32, query: Query) {
        self.bytes += query.details.bytes();
        self.latest.insert(number, query);
        while (self.latest.len() > MAX_QUERIES || self.bytes > MAX_BYTES)
            && let Some((&oldest, _)) = self.latest.first_key_value()
        {
            self.remove(oldest);
        }
    }
}

impl QueryDetails {
    fn set_plan(&mut self, stages: &[QueryStage]) {
        let mut room = MAX_PLAN_ITEMS;
        let bounded = |operator: &QueryOperator| QueryOperator {
            name: cut(&operator.name, MAX_NAME),
            detail: cut(&operator.detail, MAX_DETAIL),
            ..*operator
        };
        let kept = stages.iter().map_while(|QueryStage { name, tasks, operators }| {
            room = room.checked_sub(1)?;
            let operators = Vec::from_iter(operators.iter().take(room).map(bounded));
            room -= operators.len();
            Some(QueryStage { name: cut(name, MAX_NAME), tasks: *tasks, operators })
        });
        self.plan = kept.collect();
        self.is_plan_cut =
            stages.iter().map(|stage| 1 + stage.operators.len()).sum::<usize>() > MAX_PLAN_ITEMS;
    }

    fn bytes(&self) -> usize {
        let of_operator = |it: &QueryOperator| size_of::<QueryOperator>() + it.name.len() + it.detail.len();
        let of_stage = |it: &QueryStage| {
            size_of::<QueryStage>() + it.name.len() + it.operators.iter().map(of_operator).sum::<usize>()
        };
        self.text.len() + self.plan.iter().map(of_stage).sum::<usize>()
    }
}
