//! Streams partitions through another program.

use std::fmt::{Display, Write};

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
            input: String::new(),
            output: Vec::new(),
            taken: 0,
            searched: 0,
        })
    }
}

struct Piped<'a, T> {
    running: sys::Reader,
    program: String,
    /// `None` once stdin has ended.
    items: Option<Items<'a, T>>,
    input: String,
    output: Vec<u8>,
    /// How much of `output` has been given as lines, and how far it is known to have no more.
    taken: usize,
    searched: usize,
}

impl<T: Display> Piped<'_, T> {
    /// Adds to `output`, unless the program has ended.
    fn read_more(&mut self) -> bool {
        self.output.drain(..self.taken);
        (self.taken, self.searched) = (0, self.output.len());
        while sys::read(self.running.0, &mut self.output).unwrap_or_else(fail_on) == 0 {
            let Some(items) = &mut self.items else { return false };
            self.input.clear();
            while self.input.len() < WRITE_BYTES
                && let Some(item) = items.next()
            {
                writeln!(self.input, "{item}").expect("an item can be displayed");
            }
            sys::write(self.running.0, 0, self.input.as_bytes()).unwrap_or_else(fail_on::<()>);
            if self.input.len() < WRITE_BYTES {
                self.items = None;
                sys::write(self.running.0, 1, &[]).unwrap_or_else(fail_on::<()>);
            }
        }
        true
    }
}

impl<T: Display> Iterator for Piped<'_, T> {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        let end = loop {
            match memchr::memchr(b'\n', &self.output[self.searched..]) {
                Some(place) => break self.searched + place,
                None if self.read_more() => {}
                None if self.output.is_empty() => return None,
                None => break self.output.len(),
            }
        };
        let line = &self.output[self.taken..end];
        let line = String::from_utf8(line.strip_suffix(b"\r").unwrap_or(line).into());
        self.taken = self.output.len().min(end + 1);
        self.searched = self.taken;
        Some(line.unwrap_or_else(|_| {
            fail_fatally(format_args!("{} printed a line that is not UTF-8; pipe carries text", self.program))
        }))
    }
}
