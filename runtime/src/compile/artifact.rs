//! One file of the compile cache. It appears by rename and never changes.
//!
//! ```text
//! code    Wasmtime's ELF image
//! data    the module's initial memory, from a 64 KiB boundary, for instances to map
//! source  the module as it was compiled, if it has line tables
//! footer  six u64, little-endian: see `Footer`; the last is the format's version
//! sum     a checksum of all that: see `integrity`
//! ```

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::integrity::{self, CHECKSUM_BYTES, damaged};
use crate::memory::WASM_PAGE;
use crate::module::Segment;
use crate::snapshot::Heap;

/// The format's version. Raise it when the layout or the module rewriter changes.
pub(crate) const VERSION: u64 = 2;
pub(crate) const EXTENSION: &str = "cwasm";
/// Data up to this size is copied into each instance, which is quicker than a mapping and saves two.
const SMALL_DATA: u64 = 32 << 10;

#[derive(Clone, Copy)]
struct Footer {
    is_component: bool,
    /// Where address `data_start`, rounded down to 64 KiB, lies in the file.
    data_offset: u64,
    data_start: u64,
    data_end: u64,
    source_len: u64,
}

const FOOTER: u64 = 48;

impl Footer {
    fn mapped(&self) -> std::ops::Range<usize> {
        self.data_start as usize / WASM_PAGE * WASM_PAGE..(self.data_end as usize).next_multiple_of(WASM_PAGE)
    }

    fn offset_of(&self, address: usize) -> u64 {
        self.data_offset + (address - self.mapped().start) as u64
    }

    fn source_offset(&self) -> u64 {
        self.offset_of(self.mapped().end)
    }
}

pub(super) fn write(
    path: &Path,
    code: &[u8],
    is_component: bool,
    data: &[Segment<'_>],
    source: &[u8],
) -> io::Result<File> {
    let footer = Footer {
        is_component,
        data_offset: code.len().next_multiple_of(WASM_PAGE) as u64,
        data_start: data.iter().map(|(at, _)| *at).min().unwrap_or(0) as u64,
        data_end: data.iter().map(|(at, bytes)| at + bytes.len()).max().unwrap_or(0) as u64,
        source_len: source.len() as u64,
    };
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(code)?;
    for (address, bytes) in data {
        file.as_file().write_all_at(bytes, footer.offset_of(*address))?;
    }
    file.as_file().write_all_at(source, footer.source_offset())?;
    let Footer { data_offset, data_start, data_end, source_len, .. } = footer;
    let words = [is_component.into(), data_offset, data_start, data_end, source_len, VERSION];
    file.as_file()
        .write_all_at(words.map(u64::to_le_bytes).as_flattened(), footer.source_offset() + source_len)?;
    integrity::append_checksum(file.as_file(), path)?;
    // It is not synced, since its checksum is verified after a reboot.
    Ok(file.persist(path)?)
}

pub(crate) struct Artifact {
    pub(crate) file: File,
    footer: Footer,
    small_data: Option<Vec<u8>>,
}

impl Artifact {
    pub(crate) fn read(file: File) -> io::Result<Self> {
        let end = file.metadata()?.len().checked_sub(FOOTER + CHECKSUM_BYTES).ok_or_else(damaged)?;
        let mut words = [[0; 8]; 6];
        file.read_exact_at(words.as_flattened_mut(), end)?;
        let [component, data_offset, data_start, data_end, source_len, version] =
            words.map(u64::from_le_bytes);
        let footer = Footer { is_component: component == 1, data_offset, data_start, data_end, source_len };
        let plausible = data_start <= data_end && data_end <= 1 << 32 && data_offset.max(source_len) <= end;
        if version != VERSION || !plausible || footer.source_offset() + source_len != end {
            return Err(damaged());
        }
        let mut small_data =
            (data_end - data_start <= SMALL_DATA).then(|| vec![0; (data_end - data_start) as usize]);
        if let Some(data) = &mut small_data {
            file.read_exact_at(data, footer.offset_of(data_start as usize))?;
        }
        Ok(Self { file, footer, small_data })
    }

    pub(crate) fn is_component(&self) -> bool {
        self.footer.is_component
    }

    pub(crate) fn has_source(&self) -> bool {
        self.footer.source_len > 0
    }

    pub(super) fn source(&self) -> io::Result<Vec<u8>> {
        let mut source = vec![0; self.footer.source_len as usize];
        self.file.read_exact_at(&mut source, self.footer.source_offset())?;
        Ok(source)
    }

    /// Puts the module's data in a new memory. Returns the range, if it was mapped and not copied.
    pub fn initialize(&self, heap: &mut Heap) -> io::Result<Option<std::ops::Range<usize>>> {
        match &self.small_data {
            Some(data) => heap.write(self.footer.data_start as usize, data),
            None => heap.map(self.footer.mapped(), &self.file, self.footer.data_offset)?,
        }
        Ok(self.small_data.is_none().then(|| self.footer.mapped()))
    }
}
