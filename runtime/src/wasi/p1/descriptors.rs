//! The descriptor table, and the calls that act on a descriptor without moving bytes.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::WasiCall;
use crate::Stream;
use crate::files::{
    Errno, FileKind, Folder, GuestPath, Listing, OpenFile, Result, Stat, TimeUpdate, require,
};

pub(super) const RIGHT_READ: u64 = 1 << 1;
pub(super) const RIGHT_WRITE: u64 = 1 << 6;
const ALL_RIGHTS: u64 = (1 << 30) - 1;
/// Seeking, and setting a size by descriptor or by path.
const RIGHTS_OF_FILES: u64 = (1 << 2) | (1 << 19) | (1 << 22);
pub(super) const APPEND: u32 = 1;
pub(super) const NONBLOCK: u32 = 1 << 2;

/// What a fork must know of its parent's descriptors, whose numbers are in its memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct InheritedDescriptors {
    /// A fork opens files from here up, so that a file of its parent's fails and never aliases another.
    pub first_free: u32,
    /// A bit for each of stdin, stdout, stderr and the preopen that is still in its place.
    pub standard: u8,
    /// Whether the parent has entered its working directory.
    pub gives_absolute_paths: bool,
}

impl InheritedDescriptors {
    pub(super) const NOTHING: Self = Self { first_free: 0, standard: 0b1111, gives_absolute_paths: false };
}

pub(super) enum Descriptor {
    Input,
    Output(Stream),
    File { file: Arc<OpenFile>, offset: u64, append: bool },
    Folder { folder: Folder, preopen: bool, listing: Option<Listing> },
}

pub(super) struct Descriptors {
    open: BTreeMap<u32, Descriptor>,
    first_free: u32,
}

impl Descriptors {
    pub fn new(InheritedDescriptors { first_free, standard, .. }: InheritedDescriptors) -> Self {
        let root = Descriptor::Folder { folder: Folder::default(), preopen: true, listing: None };
        let all =
            [Descriptor::Input, Descriptor::Output(Stream::Stdout), Descriptor::Output(Stream::Stderr), root];
        Self { open: (0..).zip(all).filter(|(fd, _)| standard >> fd & 1 == 1).collect(), first_free }
    }

    pub fn inherited(&self, gives_absolute_paths: bool) -> InheritedDescriptors {
        let in_place = |(fd, descriptor): (&u32, &Descriptor)| match (fd, descriptor) {
            (0, Descriptor::Input)
            | (1, Descriptor::Output(Stream::Stdout))
            | (2, Descriptor::Output(Stream::Stderr))
            | (3, Descriptor::Folder { preopen: true, .. }) => 1 << fd,
            _ => 0,
        };
        let first_free = self.open.last_key_value().map_or(0, |(fd, _)| fd + 1);
        InheritedDescriptors {
            first_free,
            standard: self.open.range(..4).map(in_place).sum(),
            gives_absolute_paths,
        }
    }

    pub fn insert(&mut self, descriptor: Descriptor) -> Result<u32> {
        let mut taken = self.open.range(self.first_free..).map(|(fd, _)| *fd);
        let fd =
            (self.first_free..i32::MAX as u32).find(|fd| taken.next() != Some(*fd)).ok_or(Errno::MFILE)?;
        self.open.insert(fd, descriptor);
        Ok(fd)
    }

    pub fn get(&mut self, fd: u32) -> Result<&mut Descriptor> {
        Ok(self.open.get_mut(&fd).ok_or(Errno::BADF)?)
    }

    /// The file, its offset, and whether it appends.
    pub fn file(&mut self, fd: u32) -> Result<(&Arc<OpenFile>, &mut u64, &mut bool)> {
        match self.get(fd)? {
            Descriptor::File { file, offset, append } => Ok((file, offset, append)),
            Descriptor::Folder { .. } => Err(Errno::BADF.into()),
            _ => Err(Errno::SPIPE.into()),
        }
    }

    /// The folder's path, and whether it is the preopen.
    pub fn folder(&mut self, fd: u32) -> Result<(&GuestPath, bool)> {
        match self.get(fd)? {
            Descriptor::Folder { folder, preopen, .. } => Ok((&folder.path, *preopen)),
            _ => Err(Errno::NOTDIR.into()),
        }
    }
}

pub(super) fn file_type(kind: FileKind) -> u8 {
    match kind {
        FileKind::Other => 0,
        FileKind::Folder => 3,
        FileKind::File => 4,
        FileKind::Link => 7,
    }
}

pub(super) fn times(accessed: u64, modified: u64, flags: u32) -> Result<(TimeUpdate, TimeUpdate)> {
    let time = |nanos, flags: u32| match flags & 0b11 {
        0 => Ok(TimeUpdate::Keep),
        1 => Ok(TimeUpdate::Nanos(nanos)),
        2 => Ok(TimeUpdate::Now),
        _ => Err(Errno::INVAL),
    };
    Ok((time(accessed, flags)?, time(modified, flags >> 2)?))
}

impl WasiCall<'_> {
    pub(super) fn put_stat(&mut self, out: u32, stat: Stat) -> Result {
        let Stat { kind, device, inode, links, size, times: [accessed, modified, changed] } = stat;
        self.put_words(out, [device, inode, file_type(kind).into(), links, size, accessed, modified, changed])
    }

    pub(super) async fn fd_close(&mut self, fd: u32) -> Result {
        require(self.wasi.descriptors.open.remove(&fd).is_some(), Errno::BADF)
    }

    pub(super) async fn fd_renumber(&mut self, from: u32, to: u32) -> Result {
        let open = &mut self.wasi.descriptors.open;
        require(open.contains_key(&to), Errno::BADF)?;
        let moved = open.remove(&from).ok_or(Errno::BADF)?;
        open.insert(to, moved);
        Ok(())
    }

    pub(super) async fn fd_advise(&mut self, fd: u32, _offset: u64, _len: u64, _advice: u32) -> Result {
        self.wasi.descriptors.file(fd).map(drop)
    }

    pub(super) async fn fd_allocate(&mut self, fd: u32, _offset: u64, _len: u64) -> Result {
        self.wasi.descriptors.file(fd).and(Err(Errno::NOTSUP.into()))
    }

    /// Refuses a call that nothing supports, unless its descriptor is not even open.
    pub(super) fn refuse(&mut self, fd: u32, errno: Errno) -> Result {
        self.wasi.descriptors.get(fd).and(Err(errno.into()))
    }

    pub(super) async fn fd_fdstat_set_rights(&mut self, fd: u32, _base: u64, _inheriting: u64) -> Result {
        self.refuse(fd, Errno::NOTSUP)
    }

    pub(super) async fn fd_sync(&mut self, fd: u32) -> Result {
        match self.wasi.descriptors.get(fd)? {
            Descriptor::File { file, .. } => file.clone().sync().await,
            _ => Ok(()),
        }
    }

    pub(super) async fn fd_datasync(&mut self, fd: u32) -> Result {
        self.fd_sync(fd).await
    }

    pub(super) async fn fd_fdstat_get(&mut self, fd: u32, out: u32) -> Result {
        let (kind, flags, rights) = match self.wasi.descriptors.get(fd)? {
            Descriptor::Input => (FileKind::Other, 0, RIGHT_READ),
            Descriptor::Output(_) => (FileKind::Other, 0, RIGHT_WRITE),
            Descriptor::Folder { .. } => {
                (FileKind::Folder, 0, ALL_RIGHTS & !(RIGHT_READ | RIGHT_WRITE | RIGHTS_OF_FILES))
            }
            Descriptor::File { file, append, .. } => {
                let lacking =
                    (RIGHT_READ * u64::from(!file.readable)) | (RIGHT_WRITE * u64::from(!file.writable));
                (FileKind::File, u64::from(*append), ALL_RIGHTS & !lacking)
            }
        };
        let inheriting = if kind == FileKind::Folder { ALL_RIGHTS } else { rights };
        self.put_words(out, [u64::from(file_type(kind)) | flags << 16, rights, inheriting])
    }

    pub(super) async fn fd_fdstat_set_flags(&mut self, fd: u32, flags: u32) -> Result {
        let Descriptor::File { append, .. } = self.wasi.descriptors.get(fd)? else {
            return Err(Errno::BADF.into());
        };
        require(flags & !(APPEND | NONBLOCK) == 0, Errno::INVAL)?;
        *append = flags & APPEND != 0;
        Ok(())
    }

    pub(super) async fn fd_filestat_get(&mut self, fd: u32, out: u32) -> Result {
        let stat = match self.wasi.descriptors.get(fd)? {
            Descriptor::File { file, .. } => file.stat()?,
            Descriptor::Folder { folder, .. } => self.wasi.tree.stat(&folder.path, true)?,
            _ => Stat::default(),
        };
        self.put_stat(out, stat)
    }

    pub(super) async fn fd_filestat_set_size(&mut self, fd: u32, size: u64) -> Result {
        self.wasi.descriptors.file(fd)?.0.set_len(size)
    }

    pub(super) async fn fd_filestat_set_times(
        &mut self,
        fd: u32,
        accessed: u64,
        modified: u64,
        flags: u32,
    ) -> Result {
        let (accessed, modified) = times(accessed, modified, flags)?;
        match self.wasi.descriptors.get(fd)? {
            Descriptor::File { file, .. } => file.set_times(accessed, modified),
            Descriptor::Folder { folder, .. } => {
                self.wasi.tree.set_times(&folder.path, true, accessed, modified)
            }
            _ => Err(Errno::BADF.into()),
        }
    }

    fn require_preopen(&mut self, fd: u32) -> Result {
        require(
            matches!(self.wasi.descriptors.get(fd)?, Descriptor::Folder { preopen: true, .. }),
            Errno::BADF,
        )
    }

    pub(super) async fn fd_prestat_get(&mut self, fd: u32, out: u32) -> Result {
        self.require_preopen(fd)?;
        self.put_words(out, [1 << 32]) // A folder, whose name has one byte.
    }

    pub(super) async fn fd_prestat_dir_name(&mut self, fd: u32, into: u32, len: u32) -> Result {
        self.require_preopen(fd)?;
        require(len > 0, Errno::NAMETOOLONG)?;
        Ok(self.memory.put(into, b"/")?)
    }

    pub(super) async fn fd_seek(&mut self, fd: u32, distance: u64, whence: u32, out: u32) -> Result {
        let (file, offset, _) = self.wasi.descriptors.file(fd)?;
        let from = match whence {
            0 => 0,
            1 => *offset,
            2 => file.stat()?.size,
            _ => return Err(Errno::INVAL.into()),
        };
        let to = from.checked_add_signed(distance.cast_signed()).filter(|to| i64::try_from(*to).is_ok());
        *offset = to.ok_or(Errno::INVAL)?;
        let offset = *offset;
        self.put_words(out, [offset])
    }

    pub(super) async fn fd_tell(&mut self, fd: u32, out: u32) -> Result {
        self.fd_seek(fd, 0, 1, out).await
    }
}
