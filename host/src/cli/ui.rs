//! `nmhost ui`

use std::io::Write;

use anyhow::Result;
use clap::Args;
use nmhost_protocol::ApplicationId;

use super::connection::ClusterOption;
use crate::web::sign_in_link;

#[derive(Args)]
pub struct Options {
    /// Lead to this application's page
    id: Option<ApplicationId>,
    #[command(flatten)]
    cluster: ClusterOption,
}

impl Options {
    pub fn run(self) -> Result<()> {
        Ok(writeln!(std::io::stdout(), "{}", sign_in_link(&self.cluster.file()?, self.id))?)
    }
}
