//! Object files, which hold items in the engine's own encoding for a later job to read.
//!
//! ```text
//! file  = MAGIC, version: u8, frame..., index
//! frame = encoded items, CRC-32
//! index = the end of each frame: u64..., CRC-32, their count: u64, MAGIC
//! ```
//!
//! Numbers are little-endian. The index lets several tasks read one file, and shows that the file is complete.

use std::hash::BuildHasher;
use std::io::Read;
use std::ops::Range;

use nmhost_protocol::abi::FileInfo;
use serde::Serialize;

use super::output::{BUFFER, FileFormat, PartFile};
use super::source::{ByteSource, read_range};
use super::splits::FileSplit;
use crate::hash::FastState;
use crate::task::{self, fail_fatally};
use crate::{Data, Error, Input, Output, Rdd, Result, SparkContext, codec};

pub const MAGIC: &[u8] = b"\x89nmhost objects";
const VERSION: u8 = 1;
const HEAD: u64 = MAGIC.len() as u64 + 1;
const TAIL: u64 = MAGIC.len() as u64 + 8;
const CRC: usize = 4;

impl SparkContext {
    /// The items that [`save_as_object_file`](Rdd::save_as_object_file) wrote. Fields and variants are stored
    /// with their names, so `T` may since have gained an `Option` field.
    #[track_caller]
    pub fn object_file<T: Data>(&self, input: impl Into<Input>) -> Rdd<'static, T> {
        self.read("object_file", input.into(), |FileSplit { file, range, .. }| {
            frames(file.info.clone(), range).flat_map(move |(offset, frame)| {
                let (file, mut used) = (file.clone(), 0);
                std::iter::from_fn(move || {
                    let mut rest = frame.get(used..).filter(|rest| !rest.is_empty())?;
                    let item = codec::decode(&mut rest).unwrap_or_else(|error| {
                        file.fail(format_args!("offset {}", offset + used as u64), error)
                    });
                    used = frame.len() - rest.len();
                    Some(item)
                })
            })
        })
    }
}

/// The frames that start within the range, with their offsets.
fn frames(info: FileInfo, range: Range<u64>) -> impl Iterator<Item = (u64, Vec<u8>)> {
    let mut frames = index(&info).unwrap_or_else(|why| fail_fatally(format_args!("{} {why}", info.path)));
    frames.retain(|frame| range.contains(&frame.start));
    let ours = frames.first().zip(frames.last());
    let mut source =
        ours.map(|(first, last)| ByteSource::raw(&FileInfo { bytes: last.end, ..info.clone() }, first.start));
    frames.into_iter().filter_map(move |Range { start, end }| {
        let mut frame = vec![0; (end - start) as usize];
        task::with(|task| task.metrics.input_bytes += end - start);
        let frame = source.as_mut()?.read_exact(&mut frame).ok().and_then(|()| checked(frame));
        let path = &info.path;
        let damaged = || {
            fail_fatally(format_args!("{path} is damaged: its bytes from offset {start} fail their checksum"))
        };
        Some((start, frame.unwrap_or_else(damaged)))
    })
}

fn index(info: &FileInfo) -> Result<Vec<Range<u64>>, String> {
    match read_range(info, 0..info.bytes.min(HEAD)).strip_prefix(MAGIC) {
        Some([VERSION]) => {}
        Some([version]) => {
            return Err(format!("holds objects of version {version}; build the job with a newer SDK"));
        }
        _ => return Err("was not written by save_as_object_file; use the reader of its format".into()),
    }
    let read = || {
        let tail = info.bytes.checked_sub(TAIL)?;
        let count =
            u64::from_le_bytes(read_range(info, tail..info.bytes).strip_suffix(MAGIC)?.try_into().ok()?);
        let start = tail.checked_sub(count.checked_mul(8)?)?.checked_sub(CRC as u64)?;
        let ends = checked(read_range(info, start..tail))?;
        let (mut frames, mut at) = (Vec::new(), HEAD);
        for end in ends.as_chunks().0.iter().map(|end| u64::from_le_bytes(*end)) {
            frames.push(at..(end > at).then_some(end)?);
            at = end;
        }
        (at == start).then_some(frames)
    };
    read().ok_or_else(|| "is damaged or cut short: it does not end with the index of its objects".into())
}

fn checked(mut bytes: Vec<u8>) -> Option<Vec<u8>> {
    let (content, crc) = bytes.split_last_chunk::<CRC>()?;
    (crc32fast::hash(content).to_le_bytes() == *crc).then_some(())?;
    bytes.truncate(bytes.len() - CRC);
    Some(bytes)
}

/// Moves `bytes` to the file, followed by their checksum. Returns how many bytes were written.
fn write_checked(file: &mut PartFile, bytes: &mut Vec<u8>) -> u64 {
    bytes.extend(crc32fast::hash(bytes).to_le_bytes());
    file.write(bytes);
    bytes.drain(..).len() as u64
}

impl<'a, T: Serialize + 'a> Rdd<'a, T> {
    /// Writes any items that could be shuffled, exactly, to `part-00000.objects` and so on. Only
    /// [`object_file`](SparkContext::object_file) reads them. See [`Output`].
    ///
    /// ```
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// # let dir = tempfile::tempdir()?;
    /// # let out = dir.path().join("out");
    /// sc.parallelize(vec![Some(None), Some(Some(1))], 2).save_as_object_file(&out)?;
    /// assert_eq!(sc.object_file::<Option<Option<i32>>>(&out).collect()?, [Some(None), Some(Some(1))]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn save_as_object_file(&self, output: impl Into<Output>) -> Result<()> {
        let output = output.into();
        if output.compression.is_some() {
            return Err(Error::new(
                "object files cannot be compressed; leave out the option, or save Parquet",
            ));
        }
        self.save("save_as_object_file", &output, FileFormat::OBJECTS, |mut items, file| {
            file.write(&[MAGIC, &[VERSION]].concat());
            let (mut frame, mut index, mut end) = (Vec::new(), Vec::new(), HEAD);
            loop {
                while frame.len() < BUFFER
                    && let Some(item) = items.next()
                {
                    let start = frame.len();
                    codec::encode(&item, &mut frame).unwrap_or_else(fail_fatally);
                    file.count_row(|| FastState.hash_one(&frame[start..]));
                }
                if frame.is_empty() {
                    break;
                }
                end += write_checked(file, &mut frame);
                index.extend(end.to_le_bytes());
            }
            let count = index.len() as u64 / 8;
            write_checked(file, &mut index);
            file.write(&[&count.to_le_bytes(), MAGIC].concat());
        })
    }
}
