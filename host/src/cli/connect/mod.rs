//! `nmhost connect`, `nmhost pyspark` and `nmhost submit JOB.py`: a Spark Connect server whose sessions are applications.

mod python;

use std::ffi::OsString;
use std::io::Write;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use nmhost_client::Client;
use nmhost_client::request::{Placement, RunOptions, SubmissionPlan, values};
use nmhost_connect::{Server, Session, StageProgress};
use nmhost_node_manager::guest::SessionChannel;
use nmhost_protocol::ApplicationId;
use nmhost_resource_manager::history::History;
use tokio_util::sync::CancellationToken;

use super::outcome::{bad_options, say};
use super::run::{LocalOptions, run_session};
use super::signals::interruption;
use super::sql::{self, Input, time_zone};

/// How long a released session's driver has to end, before its application is killed.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Args)]
pub struct Connect {
    /// The port on loopback, or 0 for any
    #[arg(long, default_value_t = 0)]
    port: u16,
    /// End a session that has had no call for so long
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = values::time_limit)]
    session_timeout: Duration,
    #[command(flatten)]
    options: RunOptions,
    #[command(flatten)]
    local: LocalOptions,
}

#[derive(Args)]
pub struct PySpark {
    #[command(flatten)]
    options: RunOptions,
    #[command(flatten)]
    local: LocalOptions,
}

/// What each session's application is made from.
struct Sessions<'a> {
    options: &'a RunOptions,
    local: &'a LocalOptions,
    name: String,
}

impl Connect {
    pub async fn run(self) -> Result<()> {
        let sessions = Sessions { options: &self.options, local: &self.local, name: "nmhost connect".into() };
        let (server, interrupt) = (sessions.listen(self.port).await?, interruption()?);
        writeln!(std::io::stdout(), "ready {}", server.url())?;
        let until_interrupted = async {
            interrupt.cancelled().await;
            Ok(())
        };
        sessions.serve(server, self.session_timeout, until_interrupted).await
    }
}

impl PySpark {
    pub async fn run(self) -> Result<()> {
        Sessions { options: &self.options, local: &self.local, name: "PySparkShell".into() }
            .for_python(&[])
            .await
    }
}

/// `command` is the script, and then its arguments.
pub async fn submit(options: &RunOptions, local: &LocalOptions, command: &[OsString]) -> Result<()> {
    let script = std::path::Path::new(&command[0]);
    std::fs::File::open(script)
        .with_context(|| format!("cannot read {}", script.display()))
        .map_err(bad_options)?;
    let name = script.file_name().unwrap_or_default().to_string_lossy().into();
    Sessions { options, local, name }.for_python(command).await
}

impl Sessions<'_> {
    fn plan(&self) -> Result<SubmissionPlan> {
        let (driver, command) =
            (sql::driver(self.options)?, ["sql", nmhost_protocol::connect::ARGUMENT].map(OsString::from));
        self.local.plan(&command, |inputs| {
            self.options.sql_plan(inputs, &self.name, driver, time_zone::of_this_machine())
        })
    }

    /// Bad options are refused now, and not at the first session.
    async fn listen(&self, port: u16) -> Result<Server> {
        if self.options.detach || self.plan()?.placement == (Placement::Cluster { driver_on_node: true }) {
            return Err(bad_options(anyhow!(
                "Python runs on this machine, outside the sandbox, so there is no cluster mode or --detach for it; use --master yarn"
            )));
        } else if self.options.key.is_some() {
            return Err(bad_options(anyhow!("each session is a new application; leave out --key")));
        }
        Server::bind(port).await.map_err(bad_options)
    }

    /// Python's sessions end with Python, so they need no timeout.
    async fn for_python(&self, script: &[OsString]) -> Result<()> {
        let server = self.listen(0).await?;
        let url = server.url();
        self.serve(server, Duration::from_secs(u32::MAX.into()), python::run(&url, script)).await
    }

    /// Serves until `until` has ended, and then ends every session.
    async fn serve(
        &self,
        server: Server,
        idle_timeout: Duration,
        until: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let ((starts, mut started), stop) =
            (tokio::sync::mpsc::unbounded_channel(), CancellationToken::new());
        let (mut serving, mut until, mut running) =
            (pin!(server.serve(starts, idle_timeout)), pin!(until), FuturesUnordered::new());
        let result = loop {
            tokio::select! {
                result = &mut until => break result,
                never = &mut serving => match never {},
                Some(session) = started.recv() => running.push(self.run(session, &stop)),
                Some(()) = running.next() => {}
            }
        };
        stop.cancel();
        running.collect::<()>().await;
        result
    }

    async fn run(&self, session: Arc<Session>, stop: &CancellationToken) {
        let kill = CancellationToken::new();
        let application = async {
            run_session(self.local, self.plan()?, Input::Connect(session.clone()), kill.clone()).await
        };
        let end_it = async {
            if stop.run_until_cancelled(session.released.cancelled()).await.is_none() {
                session.end("the server has stopped");
            }
            tokio::time::sleep(GRACE).await;
            kill.cancel();
            std::future::pending().await
        };
        let ran = tokio::select! {
            ran = application => ran,
            never = end_it => never,
        };
        match ran {
            Err(error) if !session.released.is_cancelled() => {
                say(&format!("{error:#}"));
                session.end(format!("{error:#}"))
            }
            _ => session.end("the session's application has ended"),
        }
    }
}

/// Gives a session's calls to the driver of its application.
pub async fn serve_session(
    session: &Session,
    driver: SessionChannel,
    client: &Client,
    id: ApplicationId,
) -> Result<()> {
    let mut history = History::without_tasks();
    let progress = async || {
        // An unreachable cluster is reported by the code that waits for the application.
        let _ = client.catch_up(id, &mut history).await;
        let stages = history.current_stages().map(|(number, stage)| StageProgress {
            stage_id: number.into(),
            num_tasks: stage.tasks.into(),
            num_completed_tasks: stage.succeeded.min(stage.tasks).into(),
            done: stage.ended.is_some(),
        });
        stages.collect()
    };
    session.serve(driver, progress).await
}
