//! Decides whether a failed attempt is retried, and which failure is reported if it is not.

use nmhost_protocol::{ApplicationId, Cause, Exit};

use crate::application::{Application, Phase};
use crate::{ApplicationState, AttemptReport, Scheduler, Time};

/// Milliseconds between a program's own failure and its next attempt. A lost attempt is retried at once.
const RESTART_PAUSE: Time = 1000;
/// How many milliseconds a retry that no node could run waits for a suitable node to join.
const NO_NODE_TIMEOUT: Time = 30_000;
/// The most bytes of its exit message that an attempt keeps. Only the first failure that is not a loss is kept whole.
const MAX_BRIEF_MESSAGE: usize = 1000;

impl Application {
    /// The first failure that the program itself caused, or else the first lost attempt.
    fn first_failure(&self) -> Option<&Exit> {
        let exits = || self.attempts.iter().filter_map(|attempt| attempt.exit.as_ref());
        exits().find(|exit| exit.cause != Cause::Lost).or(exits().next())
    }

    /// Records how the current attempt ended, unless that is recorded already.
    pub fn record_attempt_exit(&mut self, now: Time, exit: &Exit) {
        let repeats = self.first_failure().is_some_and(|first| first.cause != Cause::Lost);
        if let Some(attempt @ AttemptReport { exit: None, .. }) = self.attempts.last_mut() {
            let message = exit.message[..exit.message.floor_char_boundary(MAX_BRIEF_MESSAGE)].into();
            let brief = Exit { cause: exit.cause, code: exit.code, message, backtrace: String::new() };
            let is_brief = repeats || exit.cause == Cause::Lost;
            (attempt.finished_at, attempt.exit) =
                (Some(now), Some(if is_brief { brief } else { exit.clone() }));
        }
    }

    /// The exits of the attempts that were retried, or are about to be.
    pub fn failed_attempts(&self) -> Vec<Exit> {
        let restarts = matches!(self.phase, Phase::Restarting(_));
        let earlier = self.attempts.iter().filter(|attempt| restarts || attempt.id != self.attempt);
        earlier.filter_map(|attempt| attempt.exit.clone()).collect()
    }

    fn has_attempts_left(&self) -> bool {
        let lost = self.attempts.iter().flat_map(|it| &it.exit).filter(|exit| exit.cause == Cause::Lost);
        let used = self.attempt.number - self.submission.spare_attempts.min(lost.count() as u32);
        used < self.submission.attempts.max(1)
    }
}

impl Scheduler {
    /// The user's application with this key that is running or has succeeded.
    pub fn with_key(&self, user: &str, key: &str) -> Option<ApplicationId> {
        let mut own =
            self.applications.iter().rev().filter(|(_, it)| it.submission.key.as_deref() == Some(key));
        own.find(|(_, it)| it.user == user && it.outcome().is_none_or(|it| it.exit.is_success()))
            .map(|(id, _)| *id)
    }

    pub(crate) fn end_attempt(&mut self, id: ApplicationId, state: ApplicationState, exit: Exit) {
        let (now, application) = (self.now, self.application_mut(id));
        if !application.has_master() {
            return;
        }
        application.record_attempt_exit(now, &exit);
        if exit.is_success() {
            return self.end(id, state, exit);
        }
        if matches!(exit.cause, Cause::BadModule | Cause::Refused) || !application.has_attempts_left() {
            let first = application.first_failure().filter(|_| application.attempts.len() > 1).cloned();
            return self.end(id, state, first.unwrap_or(exit));
        }
        let again_at = now + if exit.cause == Cause::Lost { 0 } else { RESTART_PAUSE };
        self.close(id, Phase::Restarting(again_at), &exit);
        self.restarts.insert((again_at, id));
    }

    /// Fails an application whose next attempt has waited too long for a node that could run it.
    pub(crate) fn fail_if_no_node_fits(&mut self, id: ApplicationId) {
        let application = &self.applications[&id];
        let Some(first) = application.first_failure().filter(|_| matches!(application.phase, Phase::Queued))
        else {
            return;
        };
        let Application { submission, queue, partition, without_node_since, .. } = &**application;
        let Err(refusal) = self.could_ever_run(submission, *queue, *partition) else {
            return self.application_mut(id).without_node_since = None;
        };
        let since = without_node_since.unwrap_or(self.now);
        if self.now < since + NO_NODE_TIMEOUT {
            self.application_mut(id).without_node_since = Some(since);
            return self.review_at(since + NO_NODE_TIMEOUT);
        }
        let what = first.summary();
        let exit = Exit { message: format!("{what}\nIt could not be run again: {refusal}"), ..first.clone() };
        self.end(id, ApplicationState::Failed, exit);
    }
}
