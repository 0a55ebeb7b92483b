//! Packs archives, also with names and kinds that ordinary tools refuse to write.

use std::io::{Cursor, Write};

use tar::EntryType;

#[derive(Clone, Copy)]
pub enum Entry<'a> {
    File(&'a str, &'a [u8]),
    /// A symbolic link, and its target.
    Link(&'a str, &'a str),
}

/// The same entries in each format, by the file's name.
pub fn in_each_format(entries: &[Entry]) -> [(&'static str, Vec<u8>); 3] {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&tar(entries)).unwrap();
    [("a.zip", zip(entries)), ("a.tar", tar(entries)), ("a.tar.gz", gzip.finish().unwrap())]
}

pub fn tar(entries: &[Entry]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for entry in entries {
        let (kind, name, target, content) = match *entry {
            Entry::File(name, content) => (EntryType::Regular, name, "", content),
            Entry::Link(name, target) => (EntryType::Symlink, name, target, &[][..]),
        };
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_link_name_literal(target).unwrap();
        header.set_entry_type(kind);
        header.set_mode(0o644);
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, content).unwrap();
    }
    builder.into_inner().unwrap()
}

fn zip(entries: &[Entry]) -> Vec<u8> {
    let (mut writer, options) =
        (zip::ZipWriter::new(Cursor::new(Vec::new())), zip::write::SimpleFileOptions::default());
    for entry in entries {
        match *entry {
            Entry::File(name, content) => {
                writer.start_file(name, options).unwrap();
                writer.write_all(content).unwrap();
            }
            Entry::Link(name, target) => writer.add_symlink(name, target, options).unwrap(),
        }
    }
    writer.finish().unwrap().into_inner()
}
