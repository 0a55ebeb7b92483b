//! `nmhost user add` and `nmhost node add`

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::{Args, Subcommand};

use super::connection::ClusterOption;
use super::outcome::{bad_options, say};
use crate::messages::RmRequest;
use crate::storage::shell_word;
use crate::trust::{ClusterFile, Identity};

#[derive(Subcommand)]
pub enum UserCommand {
    /// Write a tenant's cluster file
    Add {
        name: String,
        #[command(flatten)]
        file: NewFile,
    },
}

#[derive(Args)]
pub struct NewFile {
    /// The file to write. It holds a key, and only its owner can read it
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    cluster: ClusterOption,
}

impl UserCommand {
    pub async fn run(self) -> Result<()> {
        let Self::Add { name, file } = self;
        Identity::user(&name).map_err(bad_options)?;
        file.write(RmRequest::AddUser(name), "nmhost app list --cluster").await
    }
}

impl NewFile {
    pub async fn write(self, request: RmRequest, command: &str) -> Result<()> {
        let out = shell_word(&self.out.to_string_lossy());
        let replaceable = |file: std::fs::Metadata| {
            file.is_file() && (file.len() == 0 || ClusterFile::read(&self.out).is_ok())
        };
        if !self.out.metadata().map_or(true, replaceable) {
            return Err(bad_options(anyhow!(
                "{out} exists, and is not a cluster file; choose another --out"
            )));
        }
        self.cluster.ask::<ClusterFile>(request).await?.write(&self.out)?;
        say(&format!("wrote {out}; use it like `{command} {out}`"));
        Ok(())
    }
}
