//! The command's stdout and stderr, which containers and a client-mode driver share.

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use nmhost_common::byte_queue::{ByteQueue, ByteQueueReceiver};
use nmhost_protocol::ContainerId;
use nmhost_rpc::messages::{LogChunk, LogStream};
use nmhost_runtime::{Output, Stream};
use parking_lot::Mutex;
use rustix::fs::FileType;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::footer::Footer;

/// The reader of the output has stalled if it takes fewer than `STEP_BYTES` in `STALL`.
const STEP_BYTES: usize = 64 << 10;
const STALL: Duration = Duration::from_secs(1);

/// Writes on a thread of its own, so that a slow reader never holds up the network.
pub struct Console {
    queue: ByteQueue<Item>,
    printer: Arc<Printer>,
    given_up: CancellationToken,
    has_footer: bool,
    is_quiet: bool,
    /// When the work whose progress is shown began. `None` while the user is at a prompt.
    busy_since: watch::Sender<Option<Instant>>,
    /// Whether containers' control characters are escaped, on stdout and on stderr.
    escapes: [bool; 2],
}

/// The state of the console thread's writes, which other threads can read.
#[derive(Default)]
struct Printer {
    failure: OnceLock<io::Error>,
    stdout_closed: CancellationToken,
    writing_since: Mutex<Option<Instant>>,
}

impl Printer {
    fn write(&self, mut to: impl Write, text: &[u8]) -> io::Result<()> {
        let written = text.chunks(STEP_BYTES).try_for_each(|step| {
            *self.writing_since.lock() = Some(Instant::now());
            to.write_all(step).and_then(|()| to.flush())
        });
        *self.writing_since.lock() = None;
        written
    }
}

enum Item {
    Piece(Piece),
    Footer(Vec<String>),
}

struct Piece {
    stream: Stream,
    author: Author,
    bytes: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
enum Author {
    Command,
    Driver,
    Container(ContainerId),
}

/// Returns untrusted text with no control characters left that a terminal would act on.
pub fn plain(text: &str) -> String {
    nmhost_common::terminal::escape_controls(text, &['\n', '\t'])
}

impl Console {
    /// A console for the user's own application, which may use the terminal as it likes.
    /// A quiet one shows no progress, and none of the command's messages except its complaints.
    pub fn new(is_quiet: bool) -> Arc<Self> {
        Self::start([false; 2], is_quiet)
    }

    /// A console that escapes output on a terminal, since an administrator may be reading another user's application.
    pub fn for_any_author() -> Arc<Self> {
        Self::start([io::stdout().is_terminal(), io::stderr().is_terminal()], false)
    }

    fn start(escapes: [bool; 2], is_quiet: bool) -> Arc<Self> {
        let ((queue, drain), printer) = (ByteQueue::new(), Arc::<Printer>::default());
        let (tokio, own) = (tokio::runtime::Handle::current(), printer.clone());
        std::thread::spawn(move || tokio.block_on(print(drain, &own)));
        let given_up = CancellationToken::new();
        let busy_since = watch::Sender::new(Some(Instant::now()));
        Arc::new(Self {
            queue,
            printer,
            given_up,
            has_footer: !is_quiet && Footer::is_possible(),
            is_quiet,
            busy_since,
            escapes,
        })
    }

    /// Prints one of the command's own messages on stderr.
    pub fn say(&self, line: &str) {
        if !self.is_quiet {
            self.complain(line);
        }
    }

    /// As [`Self::say`], for an error.
    pub fn complain(&self, line: &str) {
        self.push(Stream::Stderr, Author::Command, format!("nmhost: {}\n", plain(line)).into_bytes());
    }

    /// Whether stderr is a terminal that can keep lines beneath the output.
    pub(crate) fn has_footer(&self) -> bool {
        self.has_footer
    }

    /// Shows `lines` beneath the output, until the next output.
    pub(crate) fn set_footer(&self, lines: Vec<String>) {
        // Skip frames while the reader is behind, so that they do not pile up. The final, empty one is always sent.
        if self.has_footer && (lines.is_empty() || self.queue.is_short() && self.busy_for().is_some()) {
            let size = lines.iter().map(String::len).sum();
            self.queue.push(Item::Footer(lines), size);
        }
    }

    /// Erases the footer, and shows no progress until [`Self::restart_progress`].
    pub fn pause_progress(&self) {
        self.busy_since.send_replace(None);
        self.set_footer(Vec::new());
    }

    /// Shows progress, and counts its time from now.
    pub fn restart_progress(&self) {
        self.busy_since.send_replace(Some(Instant::now()));
    }

    pub(crate) async fn until_busy(&self) {
        let _ = self.busy_since.subscribe().wait_for(Option::is_some).await;
    }

    pub(crate) fn busy_for(&self) -> Option<Duration> {
        self.busy_since.borrow().map(|since| since.elapsed())
    }

    pub async fn show(&self, chunk: LogChunk) {
        self.ready().await;
        let author = Author::Container(chunk.container);
        let text = || String::from_utf8_lossy(&chunk.bytes);
        let (stream, escapes) = match chunk.stream {
            LogStream::Stdout => (Stream::Stdout, self.escapes[0]),
            LogStream::Stderr => (Stream::Stderr, self.escapes[1]),
            LogStream::Notices => return self.say(&text()),
            LogStream::Events | LogStream::Profile | LogStream::Fetched => return,
        };
        self.push(stream, author, if escapes { plain(&text()).into_bytes() } else { chunk.bytes.into_vec() });
    }

    pub async fn flush(&self) -> Result<()> {
        self.given_up.run_until_cancelled(self.queue.drained()).await;
        match self.printer.failure.get() {
            Some(error) => bail!("the output is incomplete, since stdout cannot be written: {error}"),
            None => Ok(()),
        }
    }

    /// Returns when the reader of stdout or stderr has stalled.
    pub async fn stalled(&self) {
        while self.printer.writing_since.lock().is_none_or(|since| since.elapsed() < STALL) {
            tokio::time::sleep(STALL / 4).await;
        }
    }

    /// Is cancelled once a write to stdout has failed, as it does when the reader has gone.
    pub fn stdout_closed(&self) -> &CancellationToken {
        &self.printer.stdout_closed
    }

    /// Stops waiting for the reader, and drops all further output.
    pub fn give_up(&self) {
        self.given_up.cancel();
    }

    pub fn has_given_up(&self) -> bool {
        self.given_up.is_cancelled()
    }

    fn push(&self, stream: Stream, author: Author, bytes: Vec<u8>) {
        if self.has_given_up() {
            return;
        }
        let size = bytes.len();
        self.queue.push(Item::Piece(Piece { stream, author, bytes }), size);
    }
}

#[async_trait::async_trait]
impl Output for Console {
    async fn ready(&self) {
        self.given_up.run_until_cancelled(self.queue.has_room()).await;
    }

    fn write(&self, stream: Stream, bytes: &[u8]) {
        self.push(stream, Author::Driver, bytes.into());
    }
}

async fn print(mut drain: ByteQueueReceiver<Item>, printer: &Printer) {
    // For each stream, the author of its unfinished line.
    let mut open_lines = [None, None];
    let mut footer = Footer::default();
    // A file never reaches the screen. A pipe may, through `tee` or `head`.
    let stdout_may_show =
        !rustix::fs::fstat(io::stdout()).is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_file());
    while let Some(items) = drain.next().await {
        let (mut pieces, mut next_footer) = (Vec::new(), None);
        for item in items {
            match item {
                Item::Piece(piece) => pieces.push(piece),
                Item::Footer(lines) => next_footer = Some(lines),
            }
        }
        if pieces.iter().any(|piece| piece.stream == Stream::Stderr || stdout_may_show) {
            footer.erase();
        }
        for run in pieces.chunk_by(|a, b| a.stream == b.stream) {
            let (stream, mut text) = (run[0].stream, Vec::new());
            let open_line = &mut open_lines[usize::from(stream == Stream::Stderr)];
            for Piece { author, bytes, .. } in run {
                text.extend(open_line.is_some_and(|other| other != *author).then_some(b'\n'));
                text.extend(bytes);
                *open_line = (!bytes.ends_with(b"\n")).then_some(*author);
            }
            match stream {
                Stream::Stderr => drop(printer.write(io::stderr(), &text)),
                Stream::Stdout => {
                    let Err(error) = printer.write(io::stdout(), &text) else { continue };
                    // A broken pipe is no failure: a reader such as `head` has had enough.
                    if error.kind() != ErrorKind::BrokenPipe {
                        let _ = printer.failure.set(error);
                    }
                    printer.stdout_closed.cancel();
                }
            }
        }
        // The footer would overwrite an unfinished line, such as a prompt.
        let is_clear = open_lines[1].is_none() && (open_lines[0].is_none() || !stdout_may_show);
        if let Some(lines) = next_footer.filter(|_| is_clear) {
            footer.draw(&lines);
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_terminal_finds_nothing_to_act_on() {
        assert_eq!(super::plain("é\t\u{1b}[2J\r\u{9b}\n"), "é\t\\u{1b}[2J\\r\\u{9b}\n");
    }
}
