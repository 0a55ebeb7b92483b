//! What a failing disk does to the blocks that a node keeps.

use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::files_under;

#[derive(Clone, Copy, Debug)]
pub enum Damage {
    Removed,
    Truncated,
    Corrupted,
}

pub const DAMAGES: [Damage; 3] = [Damage::Removed, Damage::Truncated, Damage::Corrupted];

pub fn block_files(state_dir: &Path) -> Vec<PathBuf> {
    let is_block =
        |file: &PathBuf| file.file_name().is_some_and(|name| name.to_string_lossy().starts_with("block-"));
    files_under(state_dir).into_iter().filter(is_block).collect()
}

impl Damage {
    pub fn inflict(self, path: &Path) -> io::Result<()> {
        let file = OpenOptions::new().read(true).write(true).open(path)?;
        let (middle, mut byte) = (file.metadata()?.len() / 2, [0]);
        match self {
            Self::Removed => fs::remove_file(path),
            Self::Truncated => file.set_len(middle),
            Self::Corrupted => {
                file.read_exact_at(&mut byte, middle).and_then(|()| file.write_all_at(&[byte[0] ^ 1], middle))
            }
        }
    }
}
