//! What an application has saved. Published output outlasts its attempt, so this covers every attempt.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use serde::Serialize;

pub(super) const MAX_SAVES: usize = 1000;

/// An application's first saves, in the order in which they were first published.
#[derive(Default, Serialize)]
pub struct Outputs {
    pub saves: Vec<Save>,
    /// How many later saves were only counted.
    pub unlisted: u64,
    /// Where each save is in `saves`, by its path and its ordinal.
    #[serde(skip)]
    places: BTreeMap<(String, u32), usize>,
    /// How many saves of the latest attempt were only counted.
    #[serde(skip)]
    unlisted_in_attempt: u64,
}

#[derive(Serialize)]
pub struct Save {
    pub path: String,
    pub published: u64,
    pub rows: u64,
    pub files: u64,
    pub bytes: u64,
    /// How many `key=value` folders it wrote.
    pub partitions: u64,
}

impl Outputs {
    pub(super) fn begin_attempt(&mut self) {
        self.unlisted_in_attempt = 0;
    }

    /// A save that a later attempt repeats has the same path and ordinal, and takes the earlier one's place.
    pub(super) fn add(&mut self, save: Save, ordinal: u32) {
        match self.places.entry((save.path.clone(), ordinal)) {
            Entry::Occupied(place) => self.saves[*place.get()] = save,
            Entry::Vacant(place) if self.saves.len() < MAX_SAVES => {
                place.insert(self.saves.len());
                self.saves.push(save);
            }
            Entry::Vacant(_) => {
                self.unlisted_in_attempt += 1;
                self.unlisted = self.unlisted.max(self.unlisted_in_attempt);
            }
        }
    }
}
