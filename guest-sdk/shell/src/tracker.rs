//! Which copies of the program wait, run and have ended. Only those under way take memory.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use nmhost_protocol::sweep::{Finished, Input};
use nmhost_sdk::framework::{Cause, ContainerId, Exit};

/// How often one copy may lose its node. That is no fault of the program and uses no retry, but it must be bounded.
const MAX_LOSSES: u32 = 10;
/// How many failed inputs the outcome names, and how many characters of each.
const MAX_NAMED: usize = 20;
const MAX_NAME: usize = 200;

pub struct ContainerTracker {
    /// Gives `total` inputs, if this is a sweep.
    pub inputs: Option<Box<dyn Iterator<Item = Input>>>,
    pub halts_on_failure: bool,
    total: u64,
    retries: u32,
    begun: u64,
    ended: u64,
    running: BTreeMap<ContainerId, (ShellTask, Instant)>,
    to_retry: VecDeque<ShellTask>,
    failed: u64,
    first_failure: Option<Exit>,
    failed_inputs: Vec<String>,
}

/// One `YARN_SHELL_ID`, over all the containers that it takes.
pub struct ShellTask {
    pub id: u64,
    pub input: Option<Input>,
    failures: u32,
    losses: u32,
}

#[derive(Debug, PartialEq)]
pub enum NextStep {
    Wait,
    Finished(Finished),
    /// One more container is needed.
    Ask,
    /// The application must end, since the other copies would fail in the same way.
    Stop(Exit),
}

impl ContainerTracker {
    pub fn new(total: u64, retries: u32) -> Self {
        Self {
            inputs: None,
            halts_on_failure: false,
            total,
            retries,
            begun: 0,
            ended: 0,
            running: BTreeMap::new(),
            to_retry: VecDeque::new(),
            failed: 0,
            first_failure: None,
            failed_inputs: Vec::new(),
        }
    }

    /// Gives what to run in the container, or `None` if it is not needed.
    pub fn handle_grant(&mut self, container: ContainerId) -> Option<&ShellTask> {
        if self.is_halted() {
            return None;
        }
        let task = self.to_retry.pop_front().or_else(|| {
            (self.begun < self.total).then(|| self.begun += 1)?;
            let input = self.inputs.as_mut().map(|inputs| inputs.next().expect("the list has them all"));
            Some(ShellTask {
                id: input.as_ref().map_or(self.begun, |it| it.id),
                input,
                failures: 0,
                losses: 0,
            })
        })?;
        Some(&self.running.entry(container).or_insert((task, Instant::now())).0)
    }

    pub fn handle_completion(&mut self, container: ContainerId, exit: Exit) -> NextStep {
        let Some((mut task, began)) = self.running.remove(&container) else { return NextStep::Wait };
        match exit.cause {
            Cause::BadModule => return NextStep::Stop(exit),
            Cause::Preempted => {
                eprintln!("{exit}; YARN_SHELL_ID {} runs again from its start", task.id);
                self.to_retry.push_back(task);
                return NextStep::Ask;
            }
            Cause::Lost => task.losses += 1,
            _ => task.failures += 1,
        }
        if !exit.is_success() {
            if task.failures <= self.retries && task.losses <= MAX_LOSSES {
                self.to_retry.push_back(task);
                return NextStep::Ask;
            }
            self.failed += 1;
            self.first_failure.get_or_insert_with(|| explain(&task, container, exit.clone()));
            let named = task.input.as_ref().filter(|_| self.failed_inputs.len() < MAX_NAMED);
            self.failed_inputs.extend(named.map(|it| format!("{} (code {})", brief(&it.text), exit.code)));
        }
        self.ended += 1;
        NextStep::Finished(Finished {
            id: task.id,
            container: container.to_string(),
            exit_code: exit.code,
            millis: began.elapsed().as_millis() as u64,
            message: exit.message.replace('\n', " "),
        })
    }

    pub fn is_halted(&self) -> bool {
        self.halts_on_failure && self.failed > 0
    }

    pub fn is_complete(&self) -> bool {
        self.ended == self.total || self.is_halted() && self.running.is_empty()
    }

    pub fn percent(&self) -> u64 {
        self.ended * 100 / self.total
    }

    /// Success, or the exit of the first copy that used up its retries.
    pub fn outcome(self) -> Exit {
        let Self { total, failed, ended, .. } = self;
        let Some(mut exit) = self.first_failure else { return Exit::with_code(0) };
        let unrun =
            if ended < total { format!(", and {} did not run", total - ended) } else { String::new() };
        if self.inputs.is_some() {
            let more = failed - self.failed_inputs.len() as u64;
            let more = (more > 0).then(|| format!("and {more} more, which --joblog would list"));
            let named = Vec::from_iter(self.failed_inputs.into_iter().chain(more)).join("\n  ");
            exit.message = format!(
                "{} of {total} inputs succeeded{unrun}. These failed:\n  {named}\nfirst, {}",
                ended - failed,
                exit.message
            );
        } else if total > 1 {
            exit.message = format!("{failed} of {total} containers failed{unrun}; first, {}", exit.message);
        }
        exit
    }
}

fn brief(text: &str) -> String {
    let end = text.floor_char_boundary(MAX_NAME);
    format!("{}{}", &text[..end], if end < text.len() { "..." } else { "" })
}

fn explain(task: &ShellTask, container: ContainerId, exit: Exit) -> Exit {
    let tries = match task.failures + task.losses {
        1 => String::new(),
        tries => format!(", try {tries}"),
    };
    let what = exit.summary();
    exit.with_message(format!("{container} (YARN_SHELL_ID {}{tries}): {what}", task.id))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs on a cluster that holds `room` containers. Gives the outcome, and the ids as they started.
    fn simulate(
        mut tracker: ContainerTracker,
        room: usize,
        mut program: impl FnMut(u64) -> Exit,
    ) -> (Exit, Vec<u64>) {
        let mut container: ContainerId = "container_1_0001_01_000001".parse().unwrap();
        let (mut asked, mut running, mut started) = (tracker.total, VecDeque::new(), Vec::new());
        while !tracker.is_complete() {
            while asked > 0 && running.len() < room {
                asked -= 1;
                container.number += 1;
                let id = tracker.handle_grant(container).unwrap().id;
                started.push(id);
                running.push_back((container, program(id)));
            }
            let (container, exit) = running.pop_front().unwrap();
            match tracker.handle_completion(container, exit) {
                NextStep::Wait | NextStep::Finished(_) => {}
                NextStep::Ask => asked += 1,
                NextStep::Stop(exit) => return (exit, started),
            }
        }
        assert!(asked == 0 && tracker.handle_grant(container).is_none());
        (tracker.outcome(), started)
    }

    #[test]
    fn every_id_runs_once_however_many_fit() {
        for (total, room) in [(0, 1), (1, 5), (10_000, 2), (10_000, 8000)] {
            let (exit, started) = simulate(ContainerTracker::new(total, 3), room, |_| Exit::with_code(0));
            assert!(exit.is_success() && started.into_iter().eq(1..=total));
        }
    }

    #[test]
    fn the_first_to_fail_for_good_gives_the_exit_and_the_others_still_run() {
        let program = |id| Exit::with_code([0, 7, 9, 0][id as usize - 1]);
        let (exit, started) = simulate(ContainerTracker::new(4, 1), 1, program);
        assert_eq!((exit.code, started), (7, vec![1, 2, 2, 3, 3, 4]));
        assert_eq!(
            exit.message,
            "2 of 4 containers failed; first, container_1_0001_01_000004 (YARN_SHELL_ID 2, try 2): \
             exited with code 7"
        );
    }

    #[test]
    fn a_retry_that_succeeds_is_a_success() {
        let mut exits = [Exit::new(Cause::Crashed, "trap"), Exit::with_code(0)].into_iter();
        assert!(simulate(ContainerTracker::new(1, 1), 1, |_| exits.next().unwrap()).0.is_success());
    }

    #[test]
    fn a_lost_container_runs_again_without_a_retry_but_not_for_ever() {
        let (exit, started) = simulate(ContainerTracker::new(1, 0), 1, |_| Exit::new(Cause::Lost, "gone"));
        assert_eq!((exit.code, started.len()), (125, 1 + MAX_LOSSES as usize));
    }

    #[test]
    fn preemption_uses_up_nothing() {
        let mut exits = std::iter::repeat_n(Exit::new(Cause::Preempted, "taken"), 50);
        let (exit, started) =
            simulate(ContainerTracker::new(1, 0), 1, |_| exits.next().unwrap_or(Exit::with_code(0)));
        assert_eq!((exit.code, started.len()), (0, 51));
    }

    #[test]
    fn a_module_that_cannot_run_stops_everything() {
        let (exit, started) =
            simulate(ContainerTracker::new(100, 5), 2, |_| Exit::new(Cause::BadModule, "no main"));
        assert_eq!((exit.code, started), (126, vec![1, 2]));
    }
}
