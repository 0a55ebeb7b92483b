//! `nmhost logs`

use std::collections::BTreeMap;
use std::io::{self, Write};

use anyhow::Result;
use clap::Args;
use nmhost_protocol::{ApplicationId, ContainerId};

use super::connection::ClusterOption;
use crate::client::plain;
use crate::messages::{LogStream, OutputChunk, Update};

/// So much is held back, to be sorted by container.
const SORTED_BYTES: usize = 64 << 20;

#[derive(Args)]
pub struct Options {
    id: ApplicationId,
    /// Go on until the application has finished
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    cluster: ClusterOption,
}

type Source = (ContainerId, LogStream);

#[derive(Default)]
struct Printer {
    held: BTreeMap<Source, Vec<u8>>,
    held_bytes: usize,
    current: Option<Source>,
    inside_a_line: bool,
}

impl Options {
    pub async fn run(self) -> Result<()> {
        let client = self.cluster.connect().await?;
        let (mut updates, mut printer) =
            (client.logs(self.id, self.follow, false).await?, Printer::default());
        while let Update::Output(OutputChunk { container, stream, bytes, .. }) = updates.reply().await? {
            if stream == LogStream::Profile {
                continue;
            }
            printer.held_bytes += bytes.len();
            printer.held.entry((container, stream)).or_default().extend_from_slice(&bytes);
            if self.follow || printer.held_bytes > SORTED_BYTES {
                printer.print()?;
            }
        }
        client.close().await;
        Ok(printer.print()?)
    }
}

impl Printer {
    fn print(&mut self) -> io::Result<()> {
        let mut out = io::stdout().lock();
        self.held_bytes = 0;
        for (source @ (container, stream), bytes) in std::mem::take(&mut self.held) {
            if self.current.replace(source) != Some(source) {
                let stream = if stream == LogStream::Stdout { "stdout" } else { "stderr" };
                writeln!(out, "{}==> {container} {stream} <==", if self.inside_a_line { "\n" } else { "" })?;
            }
            self.inside_a_line = !bytes.ends_with(b"\n");
            // The reader may be an administrator, and the writer a stranger.
            match super::stdout_is_terminal() {
                true => out.write_all(plain(&String::from_utf8_lossy(&bytes)).as_bytes())?,
                false => out.write_all(&bytes)?,
            }
        }
        out.flush()
    }
}
