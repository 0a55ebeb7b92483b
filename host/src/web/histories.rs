//! Event logs as far as they have been read, so that a refresh or a scrape reads only what is new.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use nmhost_protocol::ApplicationId;
use nmhost_scheduler::ApplicationReport;
use parking_lot::Mutex;
use serde_json::Value;

use super::{Problem, Reply, Web};
use crate::history::History;
use crate::metrics::Allocator;
use crate::resource_manager::{Extent, View};
use crate::trust::Identity;

const KEPT_WHOLE: usize = 16;
const PIECE: u64 = 1 << 20;

#[derive(Default)]
pub struct Histories {
    /// The one that was used last comes first.
    whole: Mutex<VecDeque<(ApplicationId, Shared)>>,
    /// Without their tasks, of the applications that ran at the last scrape.
    brief: Mutex<BTreeMap<ApplicationId, Shared>>,
}

type Shared = Arc<Mutex<Entry>>;

#[derive(Default)]
struct Entry {
    history: History,
    offset: u64,
}

impl Histories {
    fn whole(&self, id: ApplicationId) -> Shared {
        let mut kept = self.whole.lock();
        let known = kept.iter().position(|(other, _)| *other == id).and_then(|place| kept.remove(place));
        let entry = known.map(|(_, entry)| entry).unwrap_or_default();
        kept.truncate(KEPT_WHOLE - 1);
        kept.push_front((id, entry.clone()));
        entry
    }

    fn brief(&self, id: ApplicationId) -> Shared {
        let new = || Arc::new(Mutex::new(Entry { history: History::without_tasks(), offset: 0 }));
        self.brief.lock().entry(id).or_insert_with(new).clone()
    }
}

impl Entry {
    fn catch_up(&mut self, log: &Extent) -> std::io::Result<&History> {
        if self.offset < log.bytes.end {
            let file = File::open(&log.path)?;
            while self.offset < log.bytes.end {
                let mut piece = vec![0; PIECE.min(log.bytes.end - self.offset) as usize];
                file.read_exact_at(&mut piece, self.offset)?;
                self.history.feed(&piece);
                self.offset += piece.len() as u64;
            }
        }
        Ok(&self.history)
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
        let (view, entry) = (self.view(who, id).await?, self.histories.whole(id));
        self.answer(who, move || read(&view, entry.lock().catch_up(&view.events)?)).await
    }

    /// Of those among `unfinished` that this person may view, and that have an event log. They are sorted by id.
    pub(super) async fn allocators(
        &self,
        who: &Identity,
        unfinished: &[ApplicationReport],
    ) -> Result<BTreeMap<ApplicationId, Allocator>, Problem> {
        self.histories.brief.lock().retain(|id, _| unfinished.binary_search_by_key(id, |it| it.id).is_ok());
        let mut logs = Vec::new();
        for id in unfinished.iter().filter(|it| it.running_containers > 0).map(|it| it.id) {
            let view = self.cluster.view(who, id).await.ok().filter(|view| !view.events.bytes.is_empty());
            logs.extend(view.map(|view| (id, view.events, self.histories.brief(id))));
        }
        let read = |(id, log, entry): (ApplicationId, Extent, Shared)| {
            Some((id, Allocator::of(entry.lock().catch_up(&log).ok()?)))
        };
        self.compute(who, move || Ok(logs.into_iter().filter_map(read).collect())).await
    }
}
