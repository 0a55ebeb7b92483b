//! Folders whose files are not their content: tables that have a log, and outputs that are half published.

use std::borrow::Cow;
use std::path::Path;

use super::{Result, Tree, invalid, is_hidden};
use crate::abi::HostError;

/// The file that comes last into a published output.
pub const SUCCESS: &str = "_SUCCESS";
/// The prefix of the journals that release 1 left on S3, in the output's own folder.
pub const JOURNAL_PREFIX: &str = "_publishing-";
/// The prefix of the names of the hidden folders beside an output.
pub const STAGING_PREFIX: &str = ".nmhost-";
/// The suffix of the hidden folder that briefly holds the old output during an overwrite.
pub const ASIDE_SUFFIX: &str = ".old";
/// The names, or beginnings of names, that say what a folder is.
pub const MARKS: [&str; 6] =
    [FORMATS[0].log, FORMATS[1].log, FORMATS[2].log, FORMATS[3].log, JOURNAL_PREFIX, SUCCESS];

const ICEBERG_LOG: &str = "metadata";
const SINK_LOG: &str = "_spark_metadata";
const FORMATS: [Format; 4] = [
    Format { name: "a Delta Lake table", log: "_delta_log" },
    Format { name: "an Apache Hudi table", log: ".hoodie" },
    Format { name: "an Apache Iceberg table", log: ICEBERG_LOG },
    Format { name: "the output of a Spark streaming query", log: SINK_LOG },
];

/// A kind of table whose log says which of its files count.
#[derive(Clone, Copy)]
pub struct Format {
    name: &'static str,
    log: &'static str,
}

impl Format {
    /// The kind of table that has its root in this folder.
    pub fn of(tree: &mut impl Tree, folder: &Path, names: &[impl AsRef<str>]) -> Result<Option<Self>> {
        for format in FORMATS {
            // Any folder may be called `metadata`, so Iceberg is known by what is in it.
            if names.iter().any(|name| name.as_ref() == format.log)
                && (format.log != ICEBERG_LOG
                    || tree.peek(&folder.join(ICEBERG_LOG))?.iter().any(|name| is_iceberg_metadata(name)))
            {
                return Ok(Some(format));
            }
        }
        Ok(None)
    }

    /// Whether a folder of this name in the table's root may hold its data files.
    fn keeps_data_in(self, name: &str) -> bool {
        name != self.log && (self.log != SINK_LOG || name.contains('='))
    }

    pub fn refusal(self, path: &str) -> HostError {
        let Self { name, log } = self;
        invalid(format!(
            "{path} is part or all of {name}, where only the log in {log} says which files and rows count; \
             nmhost does not read that log, so export the table as plain files, or name each file to read"
        ))
    }
}

/// Whether it is one of Iceberg's table versions, manifest lists or manifests.
fn is_iceberg_metadata(name: &str) -> bool {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    if let Some(stem) = name.strip_suffix(".avro") {
        let is_manifest =
            stem.rsplit_once("-m").is_some_and(|(id, count)| id.len() >= 36 && is_number(count));
        return is_manifest || stem.starts_with("snap-") && stem.len() > 36;
    }
    // These are `v3.metadata.json` or `00003-UUID.metadata.json`, and may be compressed.
    let is_version = match name.strip_prefix('v') {
        Some(rest) => rest.split_once('.').is_some_and(|(number, _)| is_number(number)),
        None => name.split_once('-').is_some_and(|(number, rest)| is_number(number) && rest.len() > 36),
    };
    name == "version-hint.text" || is_version && name.trim_end_matches(".gz").ends_with(".metadata.json")
}

/// Refuses a folder that has a publisher's journal and no `_SUCCESS`.
pub fn check_published(shown: &str, names: &[impl AsRef<str>]) -> Result<()> {
    // The names with a dot are the journal's copies of old files, which mean nothing once it has gone.
    let is_journal = |name: &&str| name.starts_with(JOURNAL_PREFIX) && !name.contains('.');
    let names = || names.iter().map(AsRef::as_ref);
    match names().find(is_journal) {
        Some(journal) if !names().any(|name| name == SUCCESS) => Err(invalid(format!(
            "{shown} is only partly published: its output has the journal {journal} and no {SUCCESS}; wait for \
             the job that writes it, or if that has ended, run it again"
        ))),
        _ => Ok(()),
    }
}

/// Refuses a folder from which an overwrite has moved an output aside, as it must where two names cannot be
/// swapped. The output would be missed without a word.
pub fn check_none_moved_aside(shown: &str, names: &[impl AsRef<str>]) -> Result<()> {
    let is_aside = |name: &&str| name.starts_with(STAGING_PREFIX) && name.ends_with(ASIDE_SUFFIX);
    names.iter().map(AsRef::as_ref).find(is_aside).map_or(Ok(()), |name| {
        Err(invalid(format!(
            "{shown} holds {name}, an old output that an overwrite moved aside; wait for that job, or if it has \
             ended, rename that folder back, or remove it if the new output is there"
        )))
    })
}

/// The folders above one, each with the name in it that leads there.
pub fn enclosing_folders(real: &Path) -> impl Iterator<Item = (&Path, Cow<'_, str>)> {
    let names = real.ancestors().map(|inner| inner.file_name().unwrap_or_default().to_string_lossy());
    // What lies in a hidden folder, such as a table's log, is not the data of any folder above.
    real.ancestors().skip(1).zip(names).take_while(|(_, name)| !is_hidden(name))
}

/// Looks at the folders above one that a listing starts in, and gives the table that it is a part of.
pub fn enclosing_table(tree: &mut impl Tree, real: &Path, shown: &str) -> Result<Option<Format>> {
    for (folder, name) in enclosing_folders(real) {
        let names = tree.peek(folder)?;
        check_published(shown, &names)?;
        if let Some(format) = Format::of(tree, folder, &names)?.filter(|format| format.keeps_data_in(&name)) {
            return Ok(Some(format));
        }
    }
    Ok(None)
}
