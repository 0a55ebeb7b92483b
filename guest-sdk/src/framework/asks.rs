//! Turns "so many more" into the running totals that the ResourceManager takes, one ask to a size.

use nmhost_protocol::Resources;
use nmhost_protocol::master::{Ask, Locality};

#[derive(Default)]
pub struct Asks {
    open: Vec<Open>,
    last_id: u32,
}

struct Open {
    ask: Ask,
    granted: u64,
    changed: bool,
}

impl Asks {
    fn of(&mut self, resources: Resources) -> &mut Open {
        let place = self.open.iter().position(|open| open.ask.resources == resources).unwrap_or_else(|| {
            self.last_id += 1;
            self.open.push(Open {
                ask: Ask { id: self.last_id, resources, total: 0, locality: Locality::default() },
                granted: 0,
                changed: false,
            });
            self.open.len() - 1
        });
        &mut self.open[place]
    }

    pub fn prefer(&mut self, resources: Resources, locality: Locality) {
        let open = self.of(resources);
        open.changed |= locality != open.ask.locality && open.ask.total > open.granted;
        open.ask.locality = locality;
    }

    /// Sets how many are still wanted, given how many were.
    pub fn change(&mut self, resources: Resources, wanted: impl FnOnce(u64) -> u64) {
        let open = self.of(resources);
        let total = open.granted.saturating_add(wanted(open.ask.total.saturating_sub(open.granted)));
        open.changed |= total != open.ask.total;
        open.ask.total = total;
    }

    pub fn handle_grant(&mut self, id: u32) {
        if let Some(open) = self.open.iter_mut().find(|open| open.ask.id == id) {
            open.granted += 1;
        }
    }

    pub fn handle_refusal(&mut self, id: u32) -> Option<Resources> {
        let place = self.open.iter().position(|open| open.ask.id == id)?;
        Some(self.open.remove(place).ask.resources)
    }

    pub fn poll_change(&mut self) -> Option<Ask> {
        let open = self.open.iter_mut().find(|open| open.changed)?;
        open.changed = false;
        Some(open.ask.clone())
    }
}
