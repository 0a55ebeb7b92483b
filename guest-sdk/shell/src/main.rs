//! DistributedShell: runs one WASI program in many containers. Its own arguments are the program's.

mod placeholders;
mod tracker;

use std::error::Error;
use std::fs::File;
use std::io::{BufRead, BufReader};

use nmhost_protocol::master::PackedFile;
use nmhost_protocol::settings;
use nmhost_protocol::sweep::{Input, LIST_FILE};
use nmhost_protocol::units::MIB;
use nmhost_sdk::framework::{ApplicationMaster, Cause, Event, Exit, Launch, Locality, Resources, Settings};

use self::tracker::{ContainerTracker, NextStep, ShellTask};

fn main() -> Result<(), Box<dyn Error>> {
    let mut master = ApplicationMaster::register()?;
    let exit = match Request::read(master.settings()) {
        Ok(request) => run(&mut master, request)?,
        Err(error) => Exit::bad_options(error.to_string()),
    };
    master.unregister(exit)
}

struct Request {
    program: String,
    containers: u64,
    size: Resources,
    retries: u32,
    locality: Locality,
    env: Vec<(String, String)>,
    args: Vec<String>,
    is_sweep: bool,
    tags: bool,
    halts_on_failure: bool,
    has_job_log: bool,
}

impl Request {
    fn read(given: &Settings) -> Result<Self, Box<dyn Error>> {
        let is_on = |key| given.flag(key).map(Option::unwrap_or_default);
        Ok(Self {
            program: given
                .get(settings::SHELL_PROGRAM)
                .ok_or("no program is named; use nmhost shell")?
                .into(),
            containers: given.number(settings::SHELL_CONTAINERS)?.unwrap_or(1),
            size: Resources::new(
                given.size(settings::SHELL_MEMORY, MIB)?.unwrap_or(settings::DEFAULT_MEMORY),
                given.number(settings::SHELL_CORES)?.unwrap_or(1),
            ),
            retries: given.number(settings::SHELL_RETRIES)?.unwrap_or(0),
            locality: given.locality()?,
            env: given.family(settings::EXECUTOR_ENV),
            args: std::env::args().skip(1).collect(),
            is_sweep: is_on(settings::SHELL_EACH)?,
            tags: is_on(settings::SHELL_TAG)?,
            halts_on_failure: is_on(settings::SHELL_HALT)?,
            has_job_log: is_on(settings::SHELL_JOBLOG)?,
        })
    }

    fn launch(&self, ShellTask { id, input, .. }: &ShellTask) -> Launch {
        let mut launch = Launch::default().module(&self.program).args(&self.args).foreground();
        launch.env = self.env.clone();
        if let Some(Input { text, packed, .. }) = input {
            launch.args = placeholders::fill(&self.args, text, *id);
            launch.transfer = packed.map(|(offset, bytes)| PackedFile { path: text.clone(), offset, bytes });
        }
        launch.tag = self.tags.then(|| input.as_ref().map_or(id.to_string(), |input| input.text.clone()));
        launch.env("YARN_SHELL_ID", id.to_string())
    }
}

fn read_inputs() -> std::io::Result<Box<dyn Iterator<Item = Input>>> {
    let lines = BufReader::new(File::open(LIST_FILE)?).split(b'\n');
    Ok(Box::new(lines.map_while(|line| Input::parse(str::from_utf8(&line.ok()?).ok()?))))
}

fn run(master: &mut ApplicationMaster, request: Request) -> Result<Exit, Box<dyn Error>> {
    let mut tracker = ContainerTracker::new(request.containers, request.retries);
    tracker.inputs = request.is_sweep.then(read_inputs).transpose()?;
    tracker.halts_on_failure = request.halts_on_failure;
    let mut reported = 0;
    master.prefer(request.size, request.locality.clone());
    // Asking for all containers at once lets the ResourceManager grant each as capacity frees, with no further message.
    master.ask(request.size, request.containers);
    while !tracker.is_complete() {
        match master.next_event()? {
            Event::Granted(grant) => match tracker.handle_grant(grant.container) {
                Some(task) => master.start(&grant, request.launch(task))?,
                None => master.release(grant.container),
            },
            Event::Completed { container, exit, .. } => match tracker.handle_completion(container, exit) {
                NextStep::Ask => master.ask(request.size, 1),
                NextStep::Stop(exit) => return Ok(exit),
                NextStep::Finished(finished) => {
                    if request.has_job_log {
                        println!("{finished}");
                    }
                    if tracker.is_halted() {
                        master.withdraw(request.size);
                    }
                    if tracker.percent() > reported {
                        reported = tracker.percent();
                        master.report_progress(reported as f32 / 100.0);
                    }
                }
                NextStep::Wait => {}
            },
            Event::Refused { reason, .. } => return Ok(Exit::new(Cause::Refused, reason)),
            _ => {}
        }
    }
    Ok(tracker.outcome())
}
