//! Cuts a script into statements as it arrives, so that one of any length runs in little memory.

use anyhow::{Result, anyhow};
use nmhost_protocol::Exit;
use nmhost_protocol::session::{MAX_STATEMENT_BYTES, Splitter, without_leading_comments};
use nmhost_protocol::units::Size;
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

use crate::cli::outcome::{CommandFailed, bad_options};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// A script in cluster mode is an argument, which the ResourceManager keeps in memory.
const MAX_SUBMITTED_BYTES: usize = 1 << 20;

pub struct Script {
    name: String,
    source: BufReader<Box<dyn AsyncRead + Send + Unpin>>,
    /// The line that the next statement starts on.
    line: u32,
    bytes_read: u64,
    follows_return: bool,
    /// The state within a statement that is too long, whose rest is yet to be skipped.
    skipped: Option<Splitter>,
}

/// A statement, with the spaces and comments before it. It may be blank.
pub struct Statement {
    pub text: String,
    pub line: u32,
    /// It has no text then.
    pub is_too_long: bool,
}

impl Statement {
    pub fn last_line(&self) -> u32 {
        line_after(self.line, self.text.trim_end().as_bytes())
    }
}

pub fn is_exit(statement: &str) -> bool {
    is_one_of(statement, &["exit", "quit"])
}

pub fn is_help(statement: &str) -> bool {
    is_one_of(statement, &["help", "?", "\\?", ".help"])
}

fn is_one_of(statement: &str, words: &[&str]) -> bool {
    let code = without_leading_comments(statement).trim_end_matches(';').trim_end();
    words.iter().any(|word| code.eq_ignore_ascii_case(word))
}

pub fn too_long() -> String {
    format!("is longer than {}; put its data in a file, and query that", Size(MAX_STATEMENT_BYTES as u64))
}

impl Script {
    pub fn new(name: &str, source: impl AsyncRead + Send + Unpin + 'static) -> Self {
        let source = BufReader::with_capacity(64 << 10, Box::new(source) as Box<_>);
        Self { name: name.into(), source, line: 1, bytes_read: 0, follows_return: false, skipped: None }
    }

    /// Gives `None` at the end of the script, or at `exit`. It waits for nothing after a statement's semicolon.
    pub async fn next(&mut self) -> Result<Option<Statement>> {
        let bytes = self.read_statement().await?;
        let (line, next_line) = (self.line, line_after(self.line, &bytes));
        if bytes.len() > MAX_STATEMENT_BYTES {
            self.line = next_line;
            let line = line_after(line, &bytes[..bytes.len() - bytes.trim_ascii_start().len()]);
            return Ok(Some(Statement { text: String::new(), line, is_too_long: true }));
        }
        let text = String::from_utf8(bytes)
            .map_err(|error| self.not_utf8(&error.as_bytes()[..error.utf8_error().valid_up_to()]))?;
        self.line = next_line;
        Ok((!text.is_empty() && !is_exit(&text)).then_some(Statement { text, line, is_too_long: false }))
    }

    /// Reads all of the script, for a driver in cluster mode.
    pub async fn whole(mut self) -> Result<String> {
        let mut whole = String::new();
        while let Some(statement) = self.next().await? {
            if statement.is_too_long {
                return Err(failed(format!(
                    "the statement on line {} of {} {}",
                    statement.line,
                    self.name,
                    too_long()
                )));
            }
            whole += &statement.text;
            if whole.len() > MAX_SUBMITTED_BYTES {
                let most = Size(MAX_SUBMITTED_BYTES as u64);
                return Err(bad_options(anyhow!(
                    "a script in cluster mode may have {most}, and {} has more; use --master yarn in client mode",
                    self.name
                )));
            }
        }
        Ok(whole)
    }

    /// Every kind of line ending becomes `\n`, as in Spark.
    async fn read_statement(&mut self) -> Result<Vec<u8>> {
        let (mut text, mut splitter) = (Vec::new(), Splitter::default());
        loop {
            if self.source.buffer().is_empty() {
                match self.source.fill_buf().await {
                    Ok([]) => return Ok(text),
                    Ok(_) => {}
                    Err(error) => return Err(failed(format!("cannot read {}: {error}", self.name))),
                }
            }
            let byte = self.source.buffer()[0];
            self.source.consume(1);
            self.bytes_read += 1;
            let byte = match (byte, std::mem::replace(&mut self.follows_return, byte == b'\r')) {
                (b'\n', true) => continue,
                (b'\r', _) => b'\n',
                // UTF-16 is full of these, and one would end an argument early.
                (0, _) => return Err(self.not_utf8(&text)),
                _ => byte,
            };
            if let Some(skipped) = &mut self.skipped {
                self.line = line_after(self.line, &[byte]);
                if skipped.ends_statement(byte) {
                    self.skipped = None;
                }
                continue;
            }
            text.push(byte);
            if self.bytes_read == BYTE_ORDER_MARK.len() as u64 && text == BYTE_ORDER_MARK {
                text.clear();
            } else if splitter.ends_statement(byte) {
                return Ok(text);
            } else if text.len() > MAX_STATEMENT_BYTES {
                self.skipped = Some(splitter);
                return Ok(text);
            }
        }
    }

    /// `before` is the statement up to the first wrong byte.
    fn not_utf8(&self, before: &[u8]) -> anyhow::Error {
        let problem = match before {
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => format!("{} is in UTF-16", self.name),
            _ => format!("line {} of {} is not text in UTF-8", line_after(self.line, before), self.name),
        };
        failed(format!("{problem}; save the script as UTF-8"))
    }
}

fn line_after(first: u32, text: &[u8]) -> u32 {
    first.saturating_add(text.iter().filter(|byte| **byte == b'\n').count() as u32)
}

/// A statement that cannot be read fails its script like any other.
fn failed(why: String) -> anyhow::Error {
    CommandFailed(Exit::with_code(1).with_message(why)).into()
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    /// Reads the bytes one at a time.
    async fn read(bytes: impl Into<Vec<u8>>) -> Result<Vec<(String, u32)>> {
        let ((mut writer, reader), bytes) = (tokio::io::duplex(1), bytes.into());
        tokio::spawn(async move { writer.write_all(&bytes).await });
        let (mut script, mut all) = (Script::new("a.sql", reader), Vec::new());
        while let Some(Statement { text, line, .. }) = script.next().await? {
            all.push((text, line));
        }
        Ok(all)
    }

    #[tokio::test]
    async fn a_script_reads_the_same_however_it_was_saved() {
        let expected =
            [("SELECT 'é;\n';".into(), 1), (" -- a;\nSELECT 2;".into(), 2), ("\nSELECT 3".into(), 3)];
        let script = "SELECT 'é;\n'; -- a;\nSELECT 2;\nSELECT 3";
        for saved in
            [script.into(), format!("\u{feff}{}", script.replace('\n', "\r\n")), script.replace('\n', "\r")]
        {
            assert_eq!(read(saved).await.unwrap(), expected);
        }
        assert_eq!(read("SELECT 1; -- done\n QUIT ;\nSELECT 2;").await.unwrap(), [("SELECT 1;".into(), 1)]);
    }

    #[tokio::test]
    async fn another_encoding_is_refused_with_its_place() {
        for (bytes, problem) in [
            (&b"\xff\xfeS\0;\0"[..], "a.sql is in UTF-16"),
            (b"\xfe\xff\0S\0;", "a.sql is in UTF-16"),
            (b"S\0;\0", "line 1 of a.sql is not text in UTF-8"),
            (b"SELECT 1;\n\nSELECT 'K\xf6ln'\n;", "line 3 of a.sql is not text in UTF-8"),
        ] {
            assert_eq!(
                read(bytes).await.unwrap_err().to_string(),
                format!("{problem}; save the script as UTF-8")
            );
        }
    }

    #[tokio::test]
    async fn a_statement_without_end_is_refused_at_the_limit() {
        let endless = tokio::io::AsyncReadExt::chain(&b"\n\nSELECT '"[..], tokio::io::repeat(b';'));
        let error = Script::new("stdin", endless).whole().await.unwrap_err().to_string();
        assert!(error.starts_with("the statement on line 3 of stdin is longer than 1 MiB"), "{error}");
        let error = Script::new("stdin", tokio::io::repeat(b';')).whole().await.unwrap_err().to_string();
        assert!(error.contains("in client mode"), "{error}");
    }
}
