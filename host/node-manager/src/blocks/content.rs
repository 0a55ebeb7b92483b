//! Where a block's bytes are.
//!
//! A wide shuffle has many sections of a few bytes, and a system call for each would be most of its cost. So small
//! writes are gathered, and a block of many chunks stays in memory if it is small, or else keeps its file open. Each is
//! done only while the process has some of its budget for that left.

use std::fs::{self, File};
use std::io::{self, IoSliceMut, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{LazyLock, OnceLock};

use rustix::io::{ReadWriteFlags, preadv2};
use rustix::process::{Resource, getrlimit};
use tokio::sync::{Semaphore, SemaphorePermit};

const SMALL_WRITE: usize = 4 << 10;
const MAX_BUFFER: usize = 256 << 10;
const MANY_CHUNKS: usize = 32;

static BUFFER_BYTES: Semaphore = Semaphore::const_new(64 << 20);
static OPEN_FILES: LazyLock<Semaphore> = LazyLock::new(|| {
    Semaphore::new((getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 8).min(1 << 14) as usize)
});

/// Whether a read may block on the disk.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ReadMode {
    ForDisk,
    /// The read fails unless all the data is in the page cache, and the file system can report that.
    Never,
}

#[derive(Default)]
pub(super) struct ContentWriter {
    content: Content,
    file: Option<File>,
}

#[derive(Default)]
pub(super) struct Content {
    /// `None` if all the bytes are in `buffer`.
    path: Option<PathBuf>,
    buffer: Vec<u8>,
    buffer_permit: Option<SemaphorePermit<'static>>,
    keeps_file_open: bool,
    open_file: OnceLock<(File, SemaphorePermit<'static>)>,
}

impl ContentWriter {
    /// `path` gives the file, if one is needed.
    pub fn write(&mut self, bytes: &[u8], path: impl FnOnce() -> io::Result<PathBuf>) -> io::Result<()> {
        if bytes.len() < SMALL_WRITE && self.content.reserve(bytes.len()) {
            self.content.buffer.extend_from_slice(bytes);
            return Ok(());
        }
        self.flush(path)?.write_all(bytes)
    }

    pub fn finish(
        mut self,
        chunks: usize,
        path: impl FnOnce() -> io::Result<PathBuf>,
    ) -> io::Result<Content> {
        self.content.keeps_file_open = chunks >= MANY_CHUNKS;
        if self.file.is_some() || (1..MANY_CHUNKS).contains(&chunks) {
            self.flush(path)?;
            (self.content.buffer, self.content.buffer_permit) = Default::default();
        }
        Ok(self.content)
    }

    fn flush(&mut self, path: impl FnOnce() -> io::Result<PathBuf>) -> io::Result<&mut File> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(File::create_new(self.content.path.insert(path()?))?),
        };
        file.write_all(&self.content.buffer)?;
        self.content.buffer.clear();
        Ok(file)
    }
}

impl Content {
    /// Makes room for more bytes in the buffer, if it may have them.
    fn reserve(&mut self, more: usize) -> bool {
        let (needed, held) =
            (self.buffer.len() + more, self.buffer_permit.as_ref().map_or(0, |it| it.num_permits()));
        if needed <= held {
            return true;
        }
        let capacity = needed.max(SMALL_WRITE).next_power_of_two();
        let added =
            (capacity <= MAX_BUFFER).then(|| BUFFER_BYTES.try_acquire_many((capacity - held) as u32).ok());
        let Some(mut permit) = added.flatten() else { return false };
        self.buffer_permit.take().into_iter().for_each(|earlier| permit.merge(earlier));
        self.buffer_permit = Some(permit);
        self.buffer.reserve_exact(capacity - self.buffer.len());
        true
    }

    /// `own` is where a reader keeps the file, if the block does not.
    pub fn read(
        &self,
        offset: u64,
        into: &mut [u8],
        own: &mut Option<File>,
        wait: ReadMode,
    ) -> io::Result<()> {
        let Some(path) = &self.path else {
            into.copy_from_slice(&self.buffer[offset as usize..][..into.len()]);
            return Ok(());
        };
        let file = match (self.open_file.get(), own) {
            (Some((file, _)), _) => file,
            (None, Some(file)) => file,
            (None, own) => {
                match (File::open(path)?, OPEN_FILES.try_acquire().ok().filter(|_| self.keeps_file_open)) {
                    (file, Some(permit)) => &self.open_file.get_or_init(|| (file, permit)).0,
                    (file, None) => own.insert(file),
                }
            }
        };
        if wait == ReadMode::ForDisk {
            file.read_exact_at(into, offset)
        } else if preadv2(file, &mut [IoSliceMut::new(into)], offset, ReadWriteFlags::NOWAIT)? < into.len() {
            Err(io::ErrorKind::WouldBlock.into())
        } else {
            Ok(())
        }
    }
}

impl Drop for Content {
    fn drop(&mut self) {
        if let Some(path) = &self.path {
            // If this fails, the file is removed with the attempt's folder.
            let _ = fs::remove_file(path);
        }
    }
}
