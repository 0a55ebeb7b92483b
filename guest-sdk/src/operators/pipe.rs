//! Streams partitions through another program.

use std::fmt::Display;

use crate::data::utf8::as_text;
use crate::data::{line_ending, write_line};
use crate::task::{fail_fatally, fail_on};
use crate::{Items, Rdd, sys};

const WRITE_BYTES: usize = 256 << 10;

impl<'a, T: Display + 'a> Rdd<'a, T> {
    /// Runs a WASI program for each partition. Its stdin has a line for each item, and the lines of its stdout are the
    /// new items.
    ///
    /// `command` is a module that was submitted with `--files`, and then its arguments. It sees the job's variables and
    /// folders, and shares its executor's memory and limits. If it fails, the task fails with the end of its stderr.
    ///
    /// ```no_run
    /// # let sc = nmhost_sdk::SparkContext::new()?;
    /// let errors = sc.text_file("logs").pipe(["grep.wasm", "-i", "error"]).count()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn pipe(&self, command: impl IntoIterator<Item: Into<String>>) -> Rdd<'a, String> {
        let mut words = command.into_iter().map(Into::into);
        let Some(program) = words.next() else {
            return Rdd::failing("pipe", &[&self.node], "the command is empty; name a module");
        };
        let args = Vec::from_iter(words);
        self.narrow("pipe", move |_, items| Piped {
            running: sys::Reader(sys::pipe(program.clone(), args.clone()).unwrap_or_else(fail_on)),
            program: program.clone(),
            items: Some(items),
            input: Vec::new(),
            output: Vec::new(),
            lines: String::new(),
            start: 0,
        })
    }
}

struct Piped<'a, T> {
    running: sys::Reader,
    program: String,
    /// `None` once stdin has ended.
    items: Option<Items<'a, T>>,
    input: Vec<u8>,
    /// What the program has printed after `lines`.
    output: Vec<u8>,
    /// Whole lines, which have been given up to `start`.
    lines: String,
    start: usize,
}

impl<T: Display> Piped<'_, T> {
    /// Adds to `output`, unless the program has ended.
    fn read_more(&mut self) -> bool {
        while sys::read(self.running.0, &mut self.output).unwrap_or_else(fail_on) == 0 {
            let Some(items) = &mut self.items else { return false };
            self.input.clear();
            while self.input.len() < WRITE_BYTES
                && let Some(item) = items.next()
            {
                write_line(&item, &mut self.input);
            }
            sys::write(self.running.0, 0, &self.input).unwrap_or_else(fail_on::<()>);
            if self.input.len() < WRITE_BYTES {
                self.items = None;
                sys::write(self.running.0, 1, &[]).unwrap_or_else(fail_on::<()>);
            }
        }
        true
    }

    /// Replaces `lines` with the next whole ones, and gives whether there are any.
    #[inline(never)]
    fn read_lines(&mut self) -> bool {
        let end = loop {
            // A CR at the end may be the first half of a CRLF.
            let searched = self.output.len().saturating_sub(1);
            if !self.read_more() {
                break self.output.len();
            }
            let sure = self.output.strip_suffix(b"\r").unwrap_or(&self.output);
            if let Some(ending) = memchr::memrchr2(b'\n', b'\r', &sure[searched..]) {
                break searched + ending + 1;
            }
        };
        let Some(text) = as_text(&self.output[..end]) else {
            return fail_fatally(format_args!(
                "{} printed a line that is not UTF-8; pipe carries text",
                self.program
            ));
        };
        text.clone_into(&mut self.lines);
        self.output.drain(..end);
        self.start = 0;
        end > 0
    }
}

impl<T: Display> Iterator for Piped<'_, T> {
    type Item = String;

    #[inline]
    fn next(&mut self) -> Option<String> {
        if self.start >= self.lines.len() && !self.read_lines() {
            return None;
        }
        line_ending::next_line(self.lines.as_bytes(), &mut self.start).map(|line| self.lines[line].into())
    }
}
