//! The files of a submission over HTTP. They are all that it can read of the ResourceManager's machine.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use nmhost_client::request::{ARCHIVE_SETTINGS, FILE_SETTINGS, SubmitterEnvironment};
use nmhost_client::{Module, PackagedFile};
use nmhost_protocol::Exit;
use nmhost_protocol::settings::Settings;
use nmhost_rpc::messages::Visibility;

use super::command::{FileRole, RemoteFile};

/// What a node has fetched for the submitter, under its exports and their access lists.
pub struct FetchedFiles<'a> {
    pub dir: PathBuf,
    /// The files, by their names in `dir`.
    pub files: &'a BTreeMap<String, RemoteFile>,
}

impl SubmitterEnvironment for FetchedFiles<'_> {
    fn names_a_cluster(&self) -> bool {
        true
    }

    fn default_settings(&self) -> Result<Settings> {
        Ok(Settings::default())
    }

    fn variable(&self, name: &str) -> Result<OsString> {
        bail!("write --env {name}=VALUE")
    }

    /// A submission over REST has no working folder of its own. Relative paths reach the application's files, and beyond
    /// those only a grant that happens to contain this temporary folder.
    fn working_directory(&self) -> Result<String> {
        Ok(self.dir.to_string_lossy().into())
    }

    fn split_grant<'a>(&self, given: &'a str) -> Result<(&'a str, &'a str)> {
        ensure!(given.starts_with('/'), "--dir or --dir-rw needs an absolute path, not {given:?}");
        Ok(given.rsplit_once("::").unwrap_or((given, given)))
    }

    fn module(&self, _: &OsStr, visibility: Visibility) -> Result<Module, Exit> {
        let module = self.files.iter().find(|(_, file)| file.role == FileRole::Module);
        let (name, _) = module.ok_or_else(|| Exit::module_not_found("the command names no module"))?;
        Module::read_in_place(&self.dir.join(name), visibility)
    }

    fn files(&self, settings: &Settings, visibility: Visibility) -> Result<Vec<PackagedFile>> {
        if let Some(key) =
            FILE_SETTINGS.iter().chain(&ARCHIVE_SETTINGS).find(|key| settings.get(key).is_some())
        {
            bail!("{key} cannot be used here; list them under local-resources");
        }
        let pack = |(name, file): (&String, &RemoteFile)| match file.role {
            FileRole::Module => None,
            FileRole::File => Some(PackagedFile::file(&self.dir.join(name), name, visibility)),
            FileRole::Archive => Some(PackagedFile::archive(&self.dir.join(name), name, visibility)),
        };
        self.files.iter().filter_map(pack).collect()
    }
}
