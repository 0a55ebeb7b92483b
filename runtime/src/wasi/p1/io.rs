//! The calls that move bytes, straight between the guest's memory and the file or stream.

use std::future::poll_fn;

use super::WasiCall;
use super::descriptors::{Descriptor, file_type};
use crate::Stream;
use crate::files::{Errno, FileKind, Result};
use crate::wasi::MAX_FILE_CALL;
use crate::wasi::stdio::MAX_PIECE;

const MAX_VECTORS: u32 = 1024;

impl WasiCall<'_> {
    /// The non-empty buffers of an `iovec` array, cut to `most` bytes in all.
    fn buffers(&self, vectors: u32, count: u32, most: usize) -> Result<Vec<(u32, u32)>> {
        let (mut buffers, mut room) = (Vec::new(), most as u32);
        for vector in self.memory.records::<8>(vectors, count.min(MAX_VECTORS))? {
            let vector = u64::from_le_bytes(*vector);
            let (at, len) = (vector as u32, room.min((vector >> 32) as u32));
            if len > 0 {
                self.memory.get(at, len)?;
                buffers.push((at, len));
                room -= len;
            }
        }
        Ok(buffers)
    }

    pub(super) async fn fd_read(&mut self, fd: u32, vectors: u32, count: u32, out: u32) -> Result {
        let read = match *self.wasi.descriptors.get(fd)? {
            Descriptor::Input => self.read_input(vectors, count).await?,
            Descriptor::Output(_) => return Err(Errno::BADF.into()),
            Descriptor::Folder { .. } => return Err(Errno::ISDIR.into()),
            Descriptor::File { offset, .. } => {
                let read = self.read_file(fd, vectors, count, offset)?;
                *self.wasi.descriptors.file(fd)?.1 += read as u64;
                read
            }
        };
        self.put_u32(out, read)
    }

    pub(super) async fn fd_pread(
        &mut self,
        fd: u32,
        vectors: u32,
        count: u32,
        offset: u64,
        out: u32,
    ) -> Result {
        let read = self.read_file(fd, vectors, count, offset)?;
        self.put_u32(out, read)
    }

    fn read_file(&mut self, fd: u32, vectors: u32, count: u32, offset: u64) -> Result<usize> {
        let buffers = self.buffers(vectors, count, MAX_FILE_CALL)?;
        let (file, mut total) = (self.wasi.descriptors.file(fd)?.0, 0);
        for (at, len) in buffers {
            let read = file.read_at(self.memory.get_mut(at, len)?, offset.saturating_add(total as u64))?;
            total += read;
            if read < len as usize {
                break;
            }
        }
        Ok(total)
    }

    async fn read_input(&mut self, vectors: u32, count: u32) -> Result<usize> {
        let Some(&(at, len)) = self.buffers(vectors, count, MAX_PIECE)?.first() else { return Ok(0) };
        let (into, input) = (self.memory.get_mut(at, len)?, &self.wasi.input);
        let mut copy = |waiting: &[u8]| {
            let len = waiting.len().min(into.len());
            into[..len].copy_from_slice(&waiting[..len]);
            len
        };
        Ok(poll_fn(|cx| input.poll_take(cx, &mut copy)).await?)
    }

    pub(super) async fn fd_write(&mut self, fd: u32, vectors: u32, count: u32, out: u32) -> Result {
        let written = match *self.wasi.descriptors.get(fd)? {
            Descriptor::Output(stream) => self.write_output(stream, vectors, count).await?,
            Descriptor::File { offset, append, .. } => {
                let (written, end) = self.write_file(fd, vectors, count, (!append).then_some(offset))?;
                *self.wasi.descriptors.file(fd)?.1 = end.unwrap_or(offset);
                written
            }
            _ => return Err(Errno::BADF.into()),
        };
        self.put_u32(out, written)
    }

    pub(super) async fn fd_pwrite(
        &mut self,
        fd: u32,
        vectors: u32,
        count: u32,
        offset: u64,
        out: u32,
    ) -> Result {
        // As on Linux, a file that appends ignores the offset.
        let append = *self.wasi.descriptors.file(fd)?.2;
        let (written, _) = self.write_file(fd, vectors, count, (!append).then_some(offset))?;
        self.put_u32(out, written)
    }

    /// Returns how much was written, and if anything was, the offset after it.
    fn write_file(
        &mut self,
        fd: u32,
        vectors: u32,
        count: u32,
        offset: Option<u64>,
    ) -> Result<(usize, Option<u64>)> {
        let buffers = self.buffers(vectors, count, MAX_FILE_CALL)?;
        let (file, mut total, mut end) = (self.wasi.descriptors.file(fd)?.0, 0, None);
        for (at, len) in buffers {
            end = Some(file.write_at(self.memory.get(at, len)?, offset.and(end.or(offset)))?);
            total += len as usize;
        }
        Ok((total, end))
    }

    async fn write_output(&mut self, stream: Stream, vectors: u32, count: u32) -> Result<usize> {
        // Gathered, so that a line which libc hands over in two buffers stays whole.
        let mut piece = Vec::new();
        for (at, len) in self.buffers(vectors, count, MAX_PIECE)? {
            piece.extend_from_slice(self.memory.get(at, len)?);
        }
        if !piece.is_empty() {
            self.wasi.output.ready().await;
            self.wasi.output.write(stream, &piece);
        }
        Ok(piece.len())
    }

    /// A cookie is an index into the listing that was taken when the guest began.
    pub(super) async fn fd_readdir(&mut self, fd: u32, into: u32, len: u32, cookie: u64, out: u32) -> Result {
        let Descriptor::Folder { folder, listing, .. } = self.wasi.descriptors.get(fd)? else {
            return Err(Errno::NOTDIR.into());
        };
        let listing = match listing.take().filter(|_| cookie > 0) {
            Some(kept) => listing.insert(kept),
            None => listing.insert(self.wasi.tree.list(&folder.path)?),
        };
        let own = if cookie < 2 { self.wasi.tree.stat(&folder.path, true)?.inode } else { 0 };
        let dots = [(&b"."[..], FileKind::Folder, own), (&b".."[..], FileKind::Folder, own)];
        let entries = listing.entries.iter().map(|entry| (&entry.name[..], entry.kind, entry.inode));

        let (into, mut used) = (self.memory.get_mut(into, len)?, 0);
        for (next, (name, kind, inode)) in
            (cookie.saturating_add(1)..u64::MAX).zip(dots.into_iter().chain(entries).skip(cookie as usize))
        {
            let header =
                [next, inode, name.len() as u64 | u64::from(file_type(kind)) << 32].map(u64::to_le_bytes);
            for part in [header.as_flattened(), name] {
                let fits = part.len().min(into.len() - used);
                into[used..used + fits].copy_from_slice(&part[..fits]);
                used += fits;
            }
            if used == into.len() {
                break;
            }
        }
        self.put_u32(out, used)
    }
}
