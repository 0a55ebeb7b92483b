//! Makes a seeded series of WASI preview 1 calls in the empty folder `work`, and prints each with its result.

#[link(wasm_import_module = "wasi_snapshot_preview1")]
unsafe extern "C" {
    safe fn fd_advise(fd: u32, offset: u64, len: u64, advice: u32) -> u32;
    safe fn fd_allocate(fd: u32, offset: u64, len: u64) -> u32;
    safe fn fd_close(fd: u32) -> u32;
    safe fn fd_fdstat_get(fd: u32, out: &mut [u64; 3]) -> u32;
    safe fn fd_fdstat_set_flags(fd: u32, flags: u32) -> u32;
    safe fn fd_fdstat_set_rights(fd: u32, base: u64, inheriting: u64) -> u32;
    safe fn fd_filestat_get(fd: u32, out: &mut [u64; 8]) -> u32;
    safe fn fd_filestat_set_size(fd: u32, size: u64) -> u32;
    safe fn fd_pread(fd: u32, vector: &[u32; 2], count: u32, offset: u64, out: &mut u32) -> u32;
    safe fn fd_pwrite(fd: u32, vector: &[u32; 2], count: u32, offset: u64, out: &mut u32) -> u32;
    safe fn fd_read(fd: u32, vector: &[u32; 2], count: u32, out: &mut u32) -> u32;
    safe fn fd_readdir(fd: u32, into: &mut [u8; 1024], len: u32, cookie: u64, out: &mut u32) -> u32;
    safe fn fd_seek(fd: u32, offset: i64, whence: u32, out: &mut u64) -> u32;
    safe fn fd_write(fd: u32, vector: &[u32; 2], count: u32, out: &mut u32) -> u32;
    safe fn path_create_directory(fd: u32, path: u32, len: u32) -> u32;
    safe fn path_filestat_get(fd: u32, follow: u32, path: u32, len: u32, out: &mut [u64; 8]) -> u32;
    safe fn path_filestat_set_times(fd: u32, follow: u32, path: u32, len: u32, a: u64, m: u64, flags: u32) -> u32;
    safe fn path_link(fd: u32, follow: u32, path: u32, len: u32, to_fd: u32, to: u32, to_len: u32) -> u32;
    safe fn path_open(fd: u32, follow: u32, path: u32, len: u32, how: u32, rights: u64, _: u64, flags: u32, out: &mut u32) -> u32;
    safe fn path_readlink(fd: u32, path: u32, len: u32, into: &mut [u8; 1024], room: u32, out: &mut u32) -> u32;
    safe fn path_remove_directory(fd: u32, path: u32, len: u32) -> u32;
    safe fn path_rename(fd: u32, path: u32, len: u32, to_fd: u32, to: u32, to_len: u32) -> u32;
    safe fn path_symlink(target: u32, target_len: u32, fd: u32, path: u32, len: u32) -> u32;
    safe fn path_unlink_file(fd: u32, path: u32, len: u32) -> u32;
    safe fn sock_shutdown(fd: u32, how: u32) -> u32;
}

const READ: u64 = 1 << 1;
const WRITE: u64 = 1 << 6;
const SEEK_AND_SIZES: u64 = (1 << 2) | (1 << 19) | (1 << 22);
const CREATE: u32 = 1;
const FOLDER: u32 = 2;
const EXCLUSIVE: u32 = 4;
const TRUNCATE: u32 = 8;
const NOT_OPEN: u32 = 999;
/// Any time before this was set by the series.
const LONG_AGO: u64 = 1 << 50;

const PATHS: [&str; 7] = ["a", "b", "c", "d", "d/a", "d/b", "a/c"];
const ODD_PATHS: [&str; 8] = ["a/", "d/", "./b", "d//a", "/a", "../work/a", "", "a\0"];

struct Random(u64);

impl Random {
    fn below(&mut self, count: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % count
    }

    fn pick<T: Copy>(&mut self, among: &[T]) -> T {
        among[self.below(among.len())]
    }
}

fn raw(text: &str) -> (u32, u32) {
    (text.as_ptr() as u32, text.len() as u32)
}

fn described([_, _, kind, links, size, _, modified, _]: [u64; 8]) -> String {
    let sizes = (kind as u8 != 3).then_some((links, size));
    format!("type {} {sizes:?} {:?}", kind as u8, (modified < LONG_AGO).then_some(modified))
}

fn names(mut entries: &[u8]) -> String {
    let mut names = Vec::new();
    while let Some((header, rest)) = entries.split_at_checked(24) {
        let (name, rest) = rest.split_at(header[16].into());
        names.push((String::from_utf8_lossy(name), header[20]));
        entries = rest;
    }
    names.sort();
    format!("{names:?}")
}

fn main() {
    let random = &mut Random(std::env::args().nth(1).unwrap().parse().unwrap());
    let (mut work, (name, len)) = (0, raw("work"));
    assert_eq!(path_open(3, 1, name, len, FOLDER, READ, 0, 0, &mut work), 0);
    let mut slots = [NOT_OPEN; 3];
    for step in 0..120 {
        let is_odd = random.below(5) == 0;
        let (path, other) = (random.pick(if is_odd { &ODD_PATHS[..] } else { &PATHS }), random.pick(&PATHS));
        let ((at, len), (to, to_len)) = (raw(path), raw(other));
        let (slot, follow, small) = (random.below(4), random.pick(&[0, 1]), random.below(12) as u64);
        let fd = *slots.get(slot).unwrap_or(&work);
        let (mut count, mut position, mut stat, mut buffer) = (0, 0, [0; 8], [b'a' + step % 26; 1024]);
        let vector = [buffer.as_mut_ptr() as u32, 5];
        let text = |buffer: &[u8], count| format!("{:?}", String::from_utf8_lossy(&buffer[..count as usize]));
        let (call, errno, result) = match random.below(29) {
            0..=4 if slot < slots.len() => {
                let (how, rights) = random.pick(&[
                    (0, READ),
                    (0, WRITE),
                    (CREATE, READ | WRITE),
                    (CREATE | TRUNCATE, WRITE),
                    (CREATE | EXCLUSIVE, READ | WRITE),
                    (TRUNCATE, READ | WRITE),
                ]);
                let (append, mut opened) = (u32::from(small < 3), NOT_OPEN);
                let errno = path_open(work, follow, at, len, how, rights, 0, append, &mut opened);
                // An open folder is known by its path, so none stays open while folders move.
                if errno == 0 && fd_filestat_get(opened, &mut stat) == 0 && stat[2] as u8 == 4 {
                    std::mem::swap(&mut slots[slot], &mut opened);
                }
                fd_close(opened);
                (format!("open {slot} {path:?} {follow} {how} {rights} {append}"), errno, described(stat))
            }
            0..=5 => {
                let (rights, mut opened, mut about) = (random.pick(&[READ, READ, READ | WRITE]), NOT_OPEN, [0; 3]);
                let errno = path_open(work, follow, at, len, FOLDER, rights, 0, 0, &mut opened);
                fd_readdir(opened, &mut buffer, 1024, 0, &mut count);
                fd_fdstat_get(opened, &mut about);
                fd_close(opened);
                let listed = format!("{} {}", names(&buffer[..count as usize]), about[1] & SEEK_AND_SIZES);
                (format!("list {path:?} {follow} {rights}"), errno, listed)
            }
            6 | 7 => (format!("mkdir {path:?}"), path_create_directory(work, at, len), String::new()),
            8 => (format!("rmdir {path:?}"), path_remove_directory(work, at, len), String::new()),
            9 => (format!("unlink {path:?}"), path_unlink_file(work, at, len), String::new()),
            10 => (format!("rename {path:?} {other}"), path_rename(work, at, len, work, to, to_len), String::new()),
            11 => (format!("link {path:?} {other}"), path_link(work, 0, at, len, work, to, to_len), String::new()),
            12 => (format!("symlink {other} {path:?}"), path_symlink(to, to_len, work, at, len), String::new()),
            13 => {
                let errno = path_readlink(work, at, len, &mut buffer, 1024, &mut count);
                (format!("readlink {path:?}"), errno, text(&buffer, count))
            }
            14 | 15 => {
                let follow = follow | u32::from(path.ends_with('/'));
                let errno = path_filestat_get(work, follow, at, len, &mut stat);
                (format!("stat {path:?} {follow}"), errno, described(stat))
            }
            16 => {
                let errno = path_filestat_set_times(work, follow, at, len, 0, small << 32, 4);
                (format!("set-times {path:?} {follow}"), errno, String::new())
            }
            17 | 18 => (format!("write {slot}"), fd_write(fd, &vector, 1, &mut count), count.to_string()),
            19 => (format!("pwrite {slot} {small}"), fd_pwrite(fd, &vector, 1, small, &mut count), count.to_string()),
            20 if fd != work => (format!("read {slot}"), fd_read(fd, &vector, 1, &mut count), text(&buffer, count)),
            20 | 21 => (format!("pread {slot} {small}"), fd_pread(fd, &vector, 1, small, &mut count), text(&buffer, count)),
            22 => {
                let (offset, whence) = (small as i64 - 3, random.pick(&[0, 1, 2]));
                (format!("seek {slot} {offset} {whence}"), fd_seek(fd, offset, whence, &mut position), position.to_string())
            }
            23 => (format!("set-size {slot} {small}"), fd_filestat_set_size(fd, small), String::new()),
            24 => (format!("fstat {slot}"), fd_filestat_get(fd, &mut stat), described(stat)),
            25 => (format!("set-flags {slot} {follow}"), fd_fdstat_set_flags(fd, follow), String::new()),
            26 => {
                let others = [fd_allocate(fd, 0, 1), fd_fdstat_set_rights(fd, 0, 0), sock_shutdown(fd, 1)];
                (format!("advise and others {slot}"), 0, format!("{} {others:?}", fd_advise(fd, 0, 1, 0)))
            }
            27 => {
                let mut about = [0; 3];
                let errno = fd_fdstat_get(fd, &mut about);
                let rights = about[1] & (SEEK_AND_SIZES | WRITE);
                (format!("fdstat {slot}"), errno, format!("{} {} {rights}", about[0] as u8, (about[0] >> 16) as u16))
            }
            _ => {
                let fd = slots.get_mut(slot).map_or(NOT_OPEN, |fd| std::mem::replace(fd, NOT_OPEN));
                (format!("close {slot}"), fd_close(fd), String::new())
            }
        };
        let may_be_wrong_twice = is_odd && ["link", "rename", "symlink"].iter().any(|name| call.starts_with(name));
        match errno {
            0 => println!("{call}: {result}"),
            _ if may_be_wrong_twice => println!("{call}: an errno"),
            _ => println!("{call}: errno {errno}"),
        }
    }
}
