//! The calls that take a path.
#![allow(clippy::too_many_arguments, reason = "the signatures are WASI's")]

use super::WasiCall;
use super::descriptors::{APPEND, Descriptor, NONBLOCK, RIGHT_READ, RIGHT_WRITE, times};
use crate::files::{Errno, GuestPath, Handle, OpenRequest, Result, require};
use crate::wasi::GuestMemory;

const FOLLOW: u32 = 1;

fn text<'a>(memory: &'a GuestMemory<'_>, at: u32, len: u32) -> Result<&'a str> {
    let bytes = memory.get(at, len)?;
    require(bytes.len() < GuestPath::MAX, Errno::NAMETOOLONG)?;
    Ok(str::from_utf8(bytes).map_err(|_| Errno::ILSEQ)?)
}

impl WasiCall<'_> {
    fn path(&mut self, fd: u32, at: u32, len: u32) -> Result<GuestPath> {
        let ((folder, is_preopen), text) = (self.wasi.descriptors.folder(fd)?, text(&self.memory, at, len)?);
        // The preopen stands for the working directory too, whose parents may hold grants.
        let leaves_folder = !is_preopen && GuestPath::default().follow(text).leading_parents > 0;
        require(!text.starts_with('/') && !leaves_folder, Errno::PERM)?;
        self.wasi.tree.join(folder, text)
    }

    pub(super) async fn path_open(
        &mut self,
        fd: u32,
        lookup: u32,
        path: u32,
        len: u32,
        how: u32,
        rights: u64,
        _inheriting: u64,
        flags: u32,
        out: u32,
    ) -> Result {
        require(flags & !(APPEND | NONBLOCK) == 0, Errno::NOTSUP)?;
        let [create, folder, exclusive, truncate] = [0, 1, 2, 3].map(|bit| how >> bit & 1 == 1);
        let (read, write, follow) =
            (rights & RIGHT_READ != 0, rights & RIGHT_WRITE != 0, lookup & FOLLOW != 0);
        self.wasi.has_side_effects |= create || truncate;
        let path = self.path(fd, path, len)?;
        let opening = OpenRequest { read, write, create, exclusive, truncate, folder, follow };
        let fd = self.wasi.descriptors.insert(match self.wasi.tree.open(&path, opening)? {
            Handle::File(file) => Descriptor::File { file, offset: 0, append: flags & APPEND != 0 },
            Handle::Folder(folder) => Descriptor::Folder { folder, preopen: false, listing: None },
        })?;
        self.put_u32(out, fd as usize)
    }

    pub(super) async fn path_filestat_get(
        &mut self,
        fd: u32,
        lookup: u32,
        path: u32,
        len: u32,
        out: u32,
    ) -> Result {
        let path = self.path(fd, path, len)?;
        let stat = self.wasi.tree.stat(&path, lookup & FOLLOW != 0)?;
        self.put_stat(out, stat)
    }

    pub(super) async fn path_filestat_set_times(
        &mut self,
        fd: u32,
        lookup: u32,
        path: u32,
        len: u32,
        accessed: u64,
        modified: u64,
        flags: u32,
    ) -> Result {
        let (path, (accessed, modified)) = (self.path(fd, path, len)?, times(accessed, modified, flags)?);
        self.wasi.tree.set_times(&path, lookup & FOLLOW != 0, accessed, modified)
    }

    pub(super) async fn path_readlink(
        &mut self,
        fd: u32,
        path: u32,
        len: u32,
        into: u32,
        room: u32,
        out: u32,
    ) -> Result {
        let path = self.path(fd, path, len)?;
        let mut target = self.wasi.tree.read_link(&path)?;
        target.truncate(room as usize);
        self.memory.put(into, &target)?;
        self.put_u32(out, target.len())
    }

    pub(super) async fn path_create_directory(&mut self, fd: u32, path: u32, len: u32) -> Result {
        let path = self.path(fd, path, len)?;
        self.wasi.tree.create_folder(&path)
    }

    pub(super) async fn path_remove_directory(&mut self, fd: u32, path: u32, len: u32) -> Result {
        let path = self.path(fd, path, len)?;
        self.wasi.tree.remove(&path, true)
    }

    pub(super) async fn path_unlink_file(&mut self, fd: u32, path: u32, len: u32) -> Result {
        let path = self.path(fd, path, len)?;
        self.wasi.tree.remove(&path, false)
    }

    pub(super) async fn path_rename(
        &mut self,
        fd: u32,
        path: u32,
        len: u32,
        to_fd: u32,
        to: u32,
        to_len: u32,
    ) -> Result {
        let (from, to) = (self.path(fd, path, len)?, self.path(to_fd, to, to_len)?);
        self.wasi.tree.rename(&from, &to)
    }

    pub(super) async fn path_link(
        &mut self,
        fd: u32,
        lookup: u32,
        path: u32,
        len: u32,
        to_fd: u32,
        to: u32,
        to_len: u32,
    ) -> Result {
        require(lookup & FOLLOW == 0, Errno::INVAL)?;
        let (from, to) = (self.path(fd, path, len)?, self.path(to_fd, to, to_len)?);
        self.wasi.tree.hard_link(&from, &to)
    }

    pub(super) async fn path_symlink(
        &mut self,
        target: u32,
        target_len: u32,
        fd: u32,
        path: u32,
        len: u32,
    ) -> Result {
        let path = self.path(fd, path, len)?;
        self.wasi.tree.symlink(text(&self.memory, target, target_len)?, &path)
    }
}
