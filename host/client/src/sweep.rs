//! The options of `nmhost shell` that run one container for each line of a list.

use std::fmt::Write;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use nmhost_protocol::settings::{SHELL_CONTAINERS, SHELL_EACH, SHELL_JOBLOG};
use nmhost_protocol::sweep::{Input, LIST_FILE};

use crate::deliveries::JobLog;
use crate::request::SubmissionPlan;
use crate::{PackagedFile, bad_options};

const MAX_LIST_BYTES: u64 = 1 << 30;
const MAX_INPUTS: usize = 10_000_000;
const MAX_INPUT_BYTES: usize = 128 << 10;

#[derive(Args)]
#[command(next_help_heading = "Sweeps")]
pub struct SweepOptions {
    /// Run one container for each line of this file, or of stdin for -. The line replaces {} in the arguments, or
    /// else is added to them. {.}, {/}, {/.}, {//} and {#} are as in GNU parallel
    #[arg(long, value_name = "LIST", conflicts_with = "num_containers")]
    each: Option<PathBuf>,
    /// Each input names a file of this machine, which its container can read at that path
    #[arg(long, requires = "each")]
    transfer: bool,
    /// Write a line of JSON for each container, with its id, input and exit_code
    #[arg(long, value_name = "FILE", conflicts_with_all = ["detach", "key"])]
    joblog: Option<PathBuf>,
    /// Run only the inputs that the job log does not show as succeeded, and add to it
    #[arg(long, requires_all = ["joblog", "each"])]
    resume_failed: bool,
}

impl SweepOptions {
    /// Gives how many inputs are to run, and how many have succeeded before, if there is a list.
    pub fn apply(&self, plan: &mut SubmissionPlan) -> Result<Option<(u64, u64)>> {
        self.try_apply(plan).map_err(bad_options)
    }

    fn try_apply(&self, plan: &mut SubmissionPlan) -> Result<Option<(u64, u64)>> {
        let mut inputs = self.each.as_deref().map(read_list).transpose()?.unwrap_or_default();
        let listed = inputs.len() as u64;
        if let Some(path) = &self.joblog {
            let (mut log, mut succeeded) = JobLog::open(path, self.resume_failed)?;
            inputs.retain(|input| {
                succeeded.get_mut(&input.text).filter(|left| **left > 0).map(|left| *left -= 1).is_none()
            });
            log.inputs = inputs.iter().map(|input| (input.id, input.text.clone())).collect();
            plan.deliveries.log_into(log);
            plan.settings.set(SHELL_JOBLOG, true);
        }
        if self.each.is_none() {
            return Ok(None);
        }
        if self.transfer {
            let (pack, parts) =
                PackagedFile::pack(inputs.iter().map(|input| input.text.clone().into()).collect())?;
            inputs.iter_mut().zip(parts).for_each(|(input, part)| input.packed = Some(part));
            plan.files.push(pack);
        }
        let mut list = String::new();
        inputs.iter().try_for_each(|input| writeln!(list, "{input}"))?;
        plan.files.push(PackagedFile::in_memory(LIST_FILE, list.into()));
        plan.settings.set(SHELL_EACH, true);
        plan.settings.set(SHELL_CONTAINERS, inputs.len());
        Ok(Some((inputs.len() as u64, listed - inputs.len() as u64)))
    }
}

fn read_list(path: &Path) -> Result<Vec<Input>> {
    let (source, name): (Box<dyn Read>, _) = match path.to_str() {
        Some("-") => (Box::new(std::io::stdin()), "stdin".into()),
        _ => {
            let advice =
                || format!("cannot read --each {}; name a file with an input on each line", path.display());
            (Box::new(File::open(path).with_context(advice)?), path.display().to_string())
        }
    };
    let mut bytes = Vec::new();
    let read = source.take(MAX_LIST_BYTES + 1).read_to_end(&mut bytes);
    read.with_context(|| format!("cannot read {name}; give --each a file with an input on each line"))?;
    ensure!(bytes.len() as u64 <= MAX_LIST_BYTES, "{name} has over 1 GiB; split it");
    parse_list(&bytes, &name)
}

fn parse_list(bytes: &[u8], name: &str) -> Result<Vec<Input>> {
    let text = str::from_utf8(bytes).map_err(|error| {
        let line = 1 + bytes[..error.valid_up_to()].iter().filter(|byte| **byte == b'\n').count();
        anyhow!("line {line} of {name} is not UTF-8, and WASI carries only text; save the list as UTF-8")
    })?;
    let (text, mut inputs) = (text.strip_prefix('\u{feff}').unwrap_or(text), Vec::new());
    let line_end = if text.contains('\n') { '\n' } else { '\r' };
    for (number, line) in (1..).zip(text.split(line_end)).filter(|(_, line)| !line.trim().is_empty()) {
        ensure!(
            !line.contains('\0'),
            "line {number} of {name} has a NUL; list one input on each line, as find does without -print0"
        );
        ensure!(
            line.len() <= MAX_INPUT_BYTES,
            "line {number} of {name} has over 128 KiB; put it in a file, and use --transfer"
        );
        ensure!(inputs.len() < MAX_INPUTS, "{name} has over {MAX_INPUTS} inputs; split it");
        inputs.push(Input {
            id: inputs.len() as u64 + 1,
            packed: None,
            text: line.trim_end_matches('\r').into(),
        });
    }
    Ok(inputs)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(list: &[u8]) -> Result<Vec<String>, String> {
        let inputs = parse_list(list, "a.txt").map_err(|error| error.to_string())?;
        Ok(inputs.into_iter().map(|input| input.text).collect())
    }

    #[test]
    fn a_list_reads_the_same_however_it_was_saved() {
        for list in ["a b\n c\t\n", "\u{feff}a b\r\n\r\n c\t\r\n \r\n", "\na b\n c\t", "a b\r c\t\r"] {
            assert_eq!(texts(list.as_bytes()).unwrap(), ["a b", " c\t"], "{list:?}");
        }
        assert!(texts(b"\xff\xfea\0\n\0").unwrap_err().contains("save the list as UTF-8"));
        assert!(texts(b"a\nb\0c\0").unwrap_err().starts_with("line 2 of a.txt has a NUL"));
    }
}
