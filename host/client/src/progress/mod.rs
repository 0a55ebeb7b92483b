//! Shows an application's progress: live bars on a terminal, and an occasional line elsewhere. At the end it
//! says what the application wrote.
//!
//! The client polls once for each frame that it draws. So the cluster keeps no state for it, it survives a change of
//! ResourceManager, and a job that ends before the first frame pays for only one request.

mod lines;
mod written;

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Result, anyhow};
use nmhost_protocol::{ApplicationId, Exit};
use nmhost_resource_manager::history::History;
use nmhost_rpc::messages::{Progress, RmRequest};
use nmhost_scheduler::ApplicationReport;
use tokio_util::sync::CancellationToken;

use super::{Client, Console};

const FRAME: Duration = Duration::from_millis(150);
const BETWEEN_LINES: Duration = Duration::from_secs(10);
/// How long the cluster has to send the end of the event log, and how long it has after Ctrl-C.
const LOG_TIMEOUT: Duration = Duration::from_secs(30);
const INTERRUPTED_LOG_TIMEOUT: Duration = Duration::from_millis(500);

impl Client {
    /// Shows the application's progress until `end` gives its outcome, and then says what it wrote.
    pub async fn showing_progress(
        &self,
        id: ApplicationId,
        console: &Console,
        interrupt: &CancellationToken,
        end: impl Future<Output = Result<Exit>>,
    ) -> Result<Exit> {
        let mut history = History::without_tasks();
        let exit = tokio::select! {
            biased;
            exit = end => exit,
            never = self.show_progress(id, console, &mut history) => match never {},
        };
        console.set_footer(Vec::new());
        // A cluster that could not give the outcome is not waited for a second time.
        let read = if exit.is_ok() { self.read_to_end(id, interrupt, &mut history).await } else { Ok(()) };
        for line in written::lines(&history.outputs.saves, history.outputs.unlisted) {
            console.say(&line);
        }
        match read {
            Err(error) => console.say(&format!("cannot tell all that {id} wrote: {error:#}")),
            Ok(()) if history.is_cut => {
                console.say(&format!("cannot tell all that {id} wrote: its event log ends early"))
            }
            Ok(()) => {}
        }
        exit
    }

    /// An application finishes only after its nodes have delivered their logs, so this misses nothing of one that has.
    async fn read_to_end(
        &self,
        id: ApplicationId,
        interrupt: &CancellationToken,
        history: &mut History,
    ) -> Result<()> {
        let too_late = async {
            interrupt.run_until_cancelled(tokio::time::sleep(LOG_TIMEOUT)).await;
            tokio::time::sleep(INTERRUPTED_LOG_TIMEOUT).await;
        };
        tokio::select! {
            report = self.catch_up(id, history) => report.map(drop),
            () = too_late => Err(anyhow!("the cluster does not answer; see its page in `nmhost ui`")),
        }
    }

    async fn show_progress(&self, id: ApplicationId, console: &Console, history: &mut History) -> Infallible {
        let mut said = Vec::new();
        loop {
            console.until_busy().await;
            tokio::time::sleep(if console.has_footer() { FRAME } else { BETWEEN_LINES }).await;
            // Ignore errors, since the code that waits for the application reports an unreachable cluster.
            let report = self.catch_up(id, history).await.ok().filter(|report| report.exit.is_none());
            let Some(elapsed) = console.busy_for() else { continue };
            if console.has_footer() {
                console.set_footer(report.map_or(Vec::new(), |it| lines::live(&it, history, elapsed)));
            } else {
                let lines = report.map_or(Vec::new(), |report| lines::plain(&report, history));
                lines.iter().filter(|line| !said.contains(*line)).for_each(|line| console.say(line));
                said = lines;
            }
        }
    }

    /// Adds the events that `history` lacks.
    pub async fn catch_up(
        &self,
        application: ApplicationId,
        history: &mut History,
    ) -> Result<ApplicationReport> {
        loop {
            let question = RmRequest::Progress { application, events_from: history.offset() };
            let Progress { report, events } = self.ask(&question).await?;
            history.feed(&events);
            if events.len() < Progress::MAX_EVENT_BYTES {
                return Ok(report);
            }
        }
    }
}
