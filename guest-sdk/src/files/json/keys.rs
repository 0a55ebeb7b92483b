//! Looks for [near misses](crate::files::near_miss) among a file's keys.
//!
//! Writers omit the keys of nulls, so a missing key alone is no error. A key that is near a field's name counts as a
//! separate column only if some object has both keys.

use std::cell::RefCell;
use std::collections::HashSet;
use std::hash::BuildHasher;
use std::sync::Arc;

use nmhost_protocol::table::partition_columns;
use nmhost_protocol::units::MIB;
use serde_json::Value;

use super::adapter::JsonLine;
use super::non_finite;
use crate::files::input_file::InputFile;
use crate::files::lines::{LineChunks, LineReader, Lines, without_counting_input};
use crate::files::near_miss::{self, is_near};

use crate::files::record_type::{PartitionField, RecordType};
use crate::files::shape::Shape;
use crate::hash::FastState;

/// How many bytes at the start of a file are searched for an object that has both keys.
const MAX_SEARCHED: u64 = 8 * MIB;
/// The most checked keys that are remembered. Keys that are data, such as ids, may never repeat.
const MAX_REMEMBERED: usize = 1 << 16;

pub struct KeyChecker {
    file: InputFile,
    record_type: Arc<RecordType>,
    pub partition_fields: Vec<PartitionField>,
    /// A hash of each pair of struct and key that has been checked.
    checked: RefCell<HashSet<u64, FastState>>,
}

impl KeyChecker {
    pub fn new(file: InputFile, record_type: Arc<RecordType>) -> Self {
        let partition_fields = record_type.partition_fields(&file, &[""; 0]);
        Self { file, record_type, partition_fields, checked: RefCell::default() }
    }

    /// Whether a record's keys must be inspected even if its type is not a plain struct.
    #[inline]
    pub fn needs_record_keys(&self) -> bool {
        self.record_type.is_flattened() || !self.partition_fields.is_empty()
    }

    /// Checks the partition columns for near misses, since they stand in for keys that the file does not have.
    pub fn check_folders(&self, first: &JsonLine) {
        let fields = match self.record_type.shape.without_option() {
            Shape::Struct(fields) => Vec::from_iter(fields.iter().map(|field| field.name)),
            _ => Vec::new(),
        };
        for column in partition_columns(&self.file.info.path) {
            if let Some(field) = self
                .fields_near(&column.name, &fields, true)
                .find(|field| !self.has_object_with(&[field], first))
            {
                self.file.fail("its folder", near_miss::error(field, &column.name))
            }
        }
    }

    /// Fails the job if `key` is a near miss. `fields` are those of the struct that reads the key's object.
    #[inline]
    pub fn check(&self, key: &str, fields: &'static [&'static str], is_record: bool, line: &JsonLine) {
        let hash = FastState.hash_one((fields.as_ptr().addr(), key));
        if !self.checked.borrow().contains(&hash) {
            self.check_new(key, fields, is_record, line);
            let mut checked = self.checked.borrow_mut();
            if checked.len() == MAX_REMEMBERED {
                checked.clear();
            }
            checked.insert(hash);
        }
    }

    #[inline(never)]
    fn check_new(&self, key: &str, fields: &[&'static str], is_record: bool, line: &JsonLine) {
        if let Some(field) =
            self.fields_near(key, fields, is_record).find(|field| !self.has_object_with(&[key, field], line))
        {
            self.file.fail(self.file.line_at(line.offset), near_miss::error(field, key))
        }
    }

    /// For a key that no field reads, the fields with nearly that name which are not partition
    /// fields or allowed to be missing.
    fn fields_near(
        &self,
        key: &str,
        fields: &[&'static str],
        is_record: bool,
    ) -> impl Iterator<Item = &'static str> {
        let needs_key = move |field: &str| {
            let is_filled = is_record && self.partition_fields.iter().any(|filled| filled.is_named(field));
            !is_filled && self.file.options.may_be_missing.iter().all(|name| name != field)
        };
        let unread = if fields.contains(&key) { &[] } else { fields };
        let flattened = is_record
            .then(|| self.record_type.flattened_field_near(key, |field| field != key && needs_key(field)));
        unread
            .iter()
            .copied()
            .filter(move |field| is_near(field, key) && needs_key(field))
            .chain(flattened.flatten())
    }

    /// Whether an object with all these keys is in this line, or near the file's start.
    fn has_object_with(&self, keys: &[&str], line: &JsonLine) -> bool {
        let is_in = |text: &str| {
            let text = non_finite::mark(text.trim_start_matches('\u{feff}'));
            serde_json::from_str(&text).is_ok_and(|value| holds_object_with(&value, keys))
        };
        is_in(line.text)
            || without_counting_input(|| {
                let mut lines = Lines::new(LineChunks::open(self.file.clone(), 0..MAX_SEARCHED));
                std::iter::from_fn(|| Some(is_in(&String::from_utf8_lossy(lines.next_line()?.content()))))
                    .any(|is_found| is_found)
            })
    }
}

fn holds_object_with(value: &Value, keys: &[&str]) -> bool {
    match value {
        Value::Object(object) => {
            keys.iter().all(|key| object.contains_key(*key))
                || object.values().any(|part| holds_object_with(part, keys))
        }
        Value::Array(items) => items.iter().any(|item| holds_object_with(item, keys)),
        _ => false,
    }
}
