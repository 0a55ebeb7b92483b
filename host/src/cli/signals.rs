//! The signals that end a command.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use nmhost_protocol::Cause;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

/// Lets a prompt take a Ctrl-C that would otherwise end the command.
#[derive(Clone, Default)]
pub struct CtrlC(Arc<Mutex<Option<oneshot::Sender<()>>>>);

impl CtrlC {
    /// Takes the next Ctrl-C, unless the receiver has been dropped by then.
    pub fn catch(&self) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        *self.0.lock().expect("no holder panics") = Some(sender);
        receiver
    }

    fn is_caught(&self) -> bool {
        self.0.lock().expect("no holder panics").take().is_some_and(|catcher| catcher.send(()).is_ok())
    }
}

/// The first Ctrl-C or SIGTERM asks for a clean shutdown, and a second ends the process at once. SIGHUP always asks for
/// a clean shutdown, since a closing terminal sends it twice.
pub fn interruption() -> Result<CancellationToken> {
    interruption_unless_caught(CtrlC::default())
}

pub fn interruption_unless_caught(ctrl_c: CtrlC) -> Result<CancellationToken> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let token = CancellationToken::new();
    if !is_hangup_ignored() {
        let (mut hangup, interrupted) = (signal(SignalKind::hangup())?, token.clone());
        tokio::spawn(async move { hangup.recv().await.map(|()| interrupted.cancel()) });
    }
    let interrupted = token.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = interrupt.recv() => if ctrl_c.is_caught() { continue },
                _ = terminate.recv() => {}
            }
            if interrupted.is_cancelled() {
                std::process::exit(Cause::Killed.exit_code());
            }
            interrupted.cancel();
        }
    });
    Ok(token)
}

/// Whether SIGHUP is ignored, as it is under `nohup`.
fn is_hangup_ignored() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored =
        status.lines().find_map(|line| u128::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_some_and(|mask| mask & (1 << (libc::SIGHUP - 1)) != 0)
}
