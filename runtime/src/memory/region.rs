//! The address space of one linear memory.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::ops::Range;

use rustix::mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags};

use super::mapping::Mapping;
use super::{ADDRESS_SPACE, WASM_PAGE};
use crate::kernel::MAPPINGS;
use nmhost_runtime_base::Charge;

/// Inaccessible bytes after the 4 GiB. Compiled code relies on them in place of bounds checks.
pub(crate) const GUARD: usize = 32 << 20;
pub(crate) const HUGE_PAGE: usize = 2 << 20;
const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
const REPLACE: MapFlags = MapFlags::PRIVATE.union(MapFlags::FIXED).union(MapFlags::NORESERVE);

/// The first `size` bytes are readable and writable. The rest are inaccessible, and zero once opened.
pub(crate) struct Region {
    mapping: Mapping,
    /// Where the memory starts in the mapping: past a guard, on a huge page's boundary.
    offset: usize,
    size: usize,
    /// Growth past this gets huge pages. Small guests stay below it, and never clear 2 MiB at a time.
    huge_from: usize,
    /// The charge for the extra mappings that the huge page advice splits off.
    huge: Option<Charge>,
}

impl Region {
    pub fn new() -> io::Result<Self> {
        // The kernel would align a whole number of huge pages, and the gap would keep guards from merging.
        let mapping = Mapping::reserve(HUGE_PAGE + ADDRESS_SPACE + GUARD + WASM_PAGE)?;
        let offset = HUGE_PAGE - mapping.start.addr() % HUGE_PAGE;
        Ok(Self { mapping, offset, size: 0, huge_from: ADDRESS_SPACE, huge: None })
    }

    pub fn base(&self) -> *mut u8 {
        self.mapping.start.wrapping_add(self.offset)
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Whether a replacement has failed. See [`check`](Self::check).
    pub fn is_lost(&self) -> bool {
        self.mapping.len == 0
    }

    /// The guest must not be running.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the range is readable, and only the guest or `&mut self` changes it.
        unsafe { std::slice::from_raw_parts(self.base(), self.size) }
    }

    fn address(&self, range: &Range<usize>) -> *mut c_void {
        assert!(range.start <= range.end && range.end <= ADDRESS_SPACE && self.mapping.len > 0);
        self.base().wrapping_add(range.start).cast()
    }

    /// Sets the size that a guest starts with, and how far it can grow on small pages.
    pub fn begin(&mut self, size: usize, small_growth: usize) -> io::Result<()> {
        self.shrink(size)?;
        self.huge_from = (size + small_growth).next_multiple_of(HUGE_PAGE);
        self.grow(size)
    }

    pub fn grow(&mut self, size: usize) -> io::Result<()> {
        if size <= self.size {
            return Ok(());
        }
        if size > ADDRESS_SPACE {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        if size > self.huge_from
            && self.huge.is_none()
            && let Ok(mappings_charge) = MAPPINGS.take(2)
        {
            self.huge = Some(mappings_charge);
            let rest = self.huge_from..ADDRESS_SPACE;
            // SAFETY: the range is ours, and the advice changes no contents. A kernel may lack it.
            let _ = unsafe { mm::madvise(self.address(&rest), rest.len(), Advice::LinuxHugepage) };
        }
        let added = self.size..size;
        let access = MprotectFlags::READ | MprotectFlags::WRITE;
        // SAFETY: the range is ours, and was inaccessible, so nothing refers to it.
        unsafe { mm::mprotect(self.address(&added), added.len(), access) }?;
        self.size = size;
        Ok(())
    }

    /// Releases all memory past `size`.
    pub fn shrink(&mut self, size: usize) -> io::Result<()> {
        if size >= self.size {
            return Ok(());
        }
        let rest = size..if self.huge.take().is_some() { ADDRESS_SPACE } else { self.size };
        self.size = size;
        // SAFETY: the range is ours, and `&mut self` shows that we have lent none of it.
        let mapped =
            unsafe { mm::mmap_anonymous(self.address(&rest), rest.len(), ProtFlags::empty(), REPLACE) };
        self.check(mapped)
    }

    /// Replaces a range by zeroes, or by a copy-on-write view of a file from an offset.
    pub fn replace(&mut self, range: Range<usize>, file: Option<(&File, u64)>) -> io::Result<()> {
        if range.is_empty() {
            return Ok(());
        }
        assert!(range.end <= self.size);
        let (address, len) = (self.address(&range), range.len());
        // SAFETY: the range is ours, and `&mut self` shows that we have lent none of it. If the guest is in a host
        // call, that has done with its request, and the file has the same bytes.
        let mapped = unsafe {
            match file {
                Some((file, offset)) => mm::mmap(address, len, READ_WRITE, REPLACE, file, offset),
                None => mm::mmap_anonymous(address, len, READ_WRITE, REPLACE),
            }
        };
        self.check(mapped)
    }

    /// A failed replacement may leave a hole that the kernel gives to someone else. The caller must
    /// end the guest, and the region is never touched or unmapped again.
    fn check(&mut self, mapped: rustix::io::Result<*mut c_void>) -> io::Result<()> {
        if mapped.is_err() {
            (self.mapping.len, self.size) = (0, 0);
        }
        Ok(mapped.map(drop)?)
    }

    /// The guest must not be running, and no host call may hold a slice of its memory.
    pub fn write(&mut self, at: usize, bytes: &[u8]) {
        assert!(at <= self.size && bytes.len() <= self.size - at);
        // SAFETY: the range is writable, and nothing else refers to it.
        unsafe { self.base().add(at).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
    }
}
