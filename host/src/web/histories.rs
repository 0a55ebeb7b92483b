//! Event logs as far as they have been read, so that a refresh or a scrape reads only what is new.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use nmhost_protocol::ApplicationId;
use nmhost_scheduler::{ApplicationReport, Scheduler, Time};
use parking_lot::Mutex;
use serde_json::Value;

use super::{Problem, Reply, Web};
use crate::history::History;
use crate::metrics::Allocator;
use crate::resource_manager::{Extent, View};
use crate::trust::Identity;

const KEPT_WHOLE: usize = 16;

#[derive(Default)]
pub struct Histories {
    /// The one that was used last comes first.
    whole: Mutex<VecDeque<(Key, Shared)>>,
    /// Without their tasks, of the applications that ran at the last scrape.
    brief: Mutex<BTreeMap<Key, Shared>>,
}

/// With the start of the ResourceManager's term, since the next may restore a log that is shorter.
type Key = (ApplicationId, Time);
type Shared = Arc<Mutex<History>>;

impl Histories {
    fn whole(&self, key: Key) -> Shared {
        let mut kept = self.whole.lock();
        let known = kept.iter().position(|(other, _)| *other == key).and_then(|place| kept.remove(place));
        let entry = known.map(|(_, entry)| entry).unwrap_or_default();
        kept.truncate(KEPT_WHOLE - 1);
        kept.push_front((key, entry.clone()));
        entry
    }

    fn brief(&self, key: Key) -> Shared {
        self.brief.lock().entry(key).or_insert_with(|| Arc::new(History::without_tasks().into())).clone()
    }
}

impl Web {
    /// For the application's viewers only.
    pub(super) async fn answer_from_history(
        &self,
        who: &Identity,
        id: ApplicationId,
        read: impl FnOnce(&View, &History) -> Result<Value, Problem> + Send + 'static,
    ) -> Reply {
        let view = self.view(who, id).await?;
        let history = self.histories.whole((id, self.cluster.read(Scheduler::started_at)));
        let answer = move || read(&view, history.lock().catch_up(&view.events.path, view.events.bytes.end)?);
        self.answer(who, answer).await
    }

    /// Of those among `unfinished` that this person may view, and that have an event log. They are sorted by id.
    pub(super) async fn allocators(
        &self,
        who: &Identity,
        unfinished: &[ApplicationReport],
    ) -> Result<BTreeMap<ApplicationId, Allocator>, Problem> {
        let term = self.cluster.read(Scheduler::started_at);
        let is_unfinished = |id: &ApplicationId| unfinished.binary_search_by_key(id, |it| it.id).is_ok();
        self.histories.brief.lock().retain(|(id, its_term), _| *its_term == term && is_unfinished(id));
        let mut logs = Vec::new();
        for id in unfinished.iter().filter(|it| it.running_containers > 0).map(|it| it.id) {
            let view = self.cluster.view(who, id).await.ok().filter(|view| !view.events.bytes.is_empty());
            logs.extend(view.map(|view| (id, view.events, self.histories.brief((id, term)))));
        }
        let read = |(id, log, history): (ApplicationId, Extent, Shared)| {
            Some((id, Allocator::of(history.lock().catch_up(&log.path, log.bytes.end).ok()?)))
        };
        self.compute(who, move || Ok(logs.into_iter().filter_map(read).collect())).await
    }
}
