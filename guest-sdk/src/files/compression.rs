//! Compresses output with gzip, zstd or bzip2.

use std::fmt;
use std::io::{self, Write};
use std::mem::take;

use ruzstd::encoding::{CompressionLevel, compress_to_vec};

/// How [`Output::compression`](crate::Output::compression) compresses files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// `.gz`
    Gzip,
    /// `.zst`
    Zstd,
    /// `.bz2`
    Bzip2,
}

/// A streaming compressor. It takes the next bytes, or `None` at the end, and returns the output that is ready.
pub type Encoder = Box<dyn FnMut(Option<&[u8]>) -> io::Result<Vec<u8>> + Send>;

impl Compression {
    pub(super) fn extension(self) -> &'static str {
        match self {
            Self::Gzip => ".gz",
            Self::Zstd => ".zst",
            Self::Bzip2 => ".bz2",
        }
    }

    pub(super) fn encoder(self) -> Encoder {
        macro_rules! drained {
            ($encoder:expr) => {{
                let mut encoder = $encoder;
                Box::new(move |bytes| {
                    match bytes {
                        Some(bytes) => encoder.write_all(bytes)?,
                        None => encoder.try_finish()?,
                    }
                    Ok(take(encoder.get_mut()))
                })
            }};
        }
        match self {
            Self::Gzip => drained!(flate2::write::GzEncoder::new(Vec::new(), Default::default())),
            Self::Bzip2 => drained!(bzip2::write::BzEncoder::new(Vec::new(), Default::default())),
            // The zstd encoder cannot stream, so each write becomes a frame of its own.
            Self::Zstd => Box::new(|bytes| {
                Ok(bytes.map(|bytes| compress_to_vec(bytes, CompressionLevel::Fastest)).unwrap_or_default())
            }),
        }
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
            Self::Bzip2 => "bzip2",
        })
    }
}
