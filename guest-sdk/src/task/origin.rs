//! Which record of which file an item came from, so that a closure's failure can name it.
//!
//! A reader sets the current origin for each record. [`Items`](crate::Items) keeps the origin of each item of a batch,
//! and makes it current again when the item is taken.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

const ORDINAL_BITS: u32 = 40;

/// A source's number, counted from 1, and a record's ordinal within it.
#[derive(Clone, Copy, Default)]
pub struct Origin(u64);

/// A split of a file.
pub trait Source {
    /// The number of the line or row with this ordinal, if that is known.
    fn number(&self, ordinal: u64) -> Option<u64>;

    /// It is called while a task panics, so it must not fail.
    fn describe(&self, ordinal: u64) -> String;
}

thread_local! {
    static CURRENT: Cell<Origin> = const { Cell::new(Origin(0)) };
    static IS_TRACKED: Cell<bool> = const { Cell::new(false) };
    static SOURCES: RefCell<Vec<Rc<dyn Source>>> = const { RefCell::new(Vec::new()) };
}

/// From now on, this task keeps the origins of its items.
pub fn track() {
    IS_TRACKED.set(true);
}

#[inline]
pub fn is_tracked() -> bool {
    IS_TRACKED.get()
}

#[inline]
pub fn get() -> Origin {
    CURRENT.get()
}

#[inline]
pub fn set(origin: Origin) {
    CURRENT.set(origin);
}

/// Makes this the source of the next records, at ordinal 0.
pub fn open(source: impl Source + 'static) {
    SOURCES.with_borrow_mut(|sources| {
        sources.push(Rc::new(source));
        set(Origin((sources.len() as u64) << ORDINAL_BITS));
    });
}

#[inline]
pub fn advance() {
    set(Origin(get().0.wrapping_add(1)));
}

#[inline]
pub fn move_to(ordinal: u64) {
    set(Origin(get().0 >> ORDINAL_BITS << ORDINAL_BITS | ordinal & ((1 << ORDINAL_BITS) - 1)));
}

fn current() -> Option<(Rc<dyn Source>, u64)> {
    let Origin(origin) = get();
    let index = ((origin >> ORDINAL_BITS) as usize).checked_sub(1)?;
    let source = SOURCES.try_with(|sources| sources.try_borrow().ok()?.get(index).cloned()).ok()??;
    Some((source, origin & ((1 << ORDINAL_BITS) - 1)))
}

/// The number of the current line or row in its file.
pub fn number() -> Option<u64> {
    current().and_then(|(source, ordinal)| source.number(ordinal))
}

/// What to add to an error's text. It is empty if the current item is not known to come from a file.
#[cold]
pub fn explain() -> String {
    current()
        .map(|(source, ordinal)| format!("\nThe record came from {}", source.describe(ordinal)))
        .unwrap_or_default()
}
