//! gzip, zstd and bzip2, with every member of a concatenated file.

use std::fmt;
use std::io::{self, BufRead, Read, Write};
use std::mem::take;

use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};
use ruzstd::encoding::{CompressionLevel, compress_to_vec};

/// How [`Output::compression`](crate::Output::compression) packs files.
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

/// Takes the next bytes, or `None` at the end, and gives what is ready to be stored.
pub type Encoder = Box<dyn FnMut(Option<&[u8]>) -> io::Result<Vec<u8>>>;

impl Compression {
    pub(super) fn of_name(path: &str) -> Option<Self> {
        let extension = path.as_bytes().rchunks(4).next()?.to_ascii_lowercase();
        [Self::Gzip, Self::Zstd, Self::Bzip2]
            .into_iter()
            .find(|compression| extension.ends_with(compression.extension().as_bytes()))
    }

    pub(super) fn of_content(start: &[u8]) -> Option<Self> {
        match start {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            // Text could start with the letters, but not go on with the mark of a block or of the end.
            [b'B', b'Z', b'h', b'1'..=b'9', rest @ ..] => {
                (rest.starts_with(b"1AY&SY") || rest.starts_with(b"\x17rE8P\x90")).then_some(Self::Bzip2)
            }
            _ => None,
        }
    }

    pub(super) fn extension(self) -> &'static str {
        match self {
            Self::Gzip => ".gz",
            Self::Zstd => ".zst",
            Self::Bzip2 => ".bz2",
        }
    }

    pub(super) fn decoder<'r>(self, stored: impl BufRead + 'r) -> Box<dyn Read + 'r> {
        match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(stored)),
            Self::Zstd => Box::new(ZstdFrames { stored, frame: FrameDecoder::new(), is_open: false }),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(stored)),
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
            // This encoder cannot be fed bit by bit, so each write is a frame.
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

/// The library's own reader stops after one frame, and does not compare its checksum.
struct ZstdFrames<R> {
    stored: R,
    frame: FrameDecoder,
    is_open: bool,
}

impl<R: BufRead> ZstdFrames<R> {
    fn open_frame(&mut self) -> io::Result<()> {
        match self.frame.reset(&mut self.stored) {
            Ok(()) => self.is_open = true,
            Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                length, ..
            })) => {
                if io::copy(&mut (&mut self.stored).take(length.into()), &mut io::sink())? < length.into() {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
            }
            Err(error) => return Err(io::Error::other(error)),
        }
        Ok(())
    }
}

impl<R: BufRead> Read for ZstdFrames<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        loop {
            if !self.is_open {
                if self.stored.fill_buf()?.is_empty() {
                    return Ok(0);
                }
                self.open_frame()?;
            } else if self.frame.can_collect() > 0 {
                return self.frame.read(into);
            } else if self.frame.is_finished() {
                self.is_open = false;
                let stored = self.frame.get_checksum_from_data();
                if stored.is_some() && stored != self.frame.get_calculated_checksum() {
                    return Err(io::Error::other("a frame does not match its checksum"));
                }
            } else {
                let block = BlockDecodingStrategy::UptoBlocks(1);
                self.frame.decode_blocks(&mut self.stored, block).map_err(io::Error::other)?;
            }
        }
    }
}
