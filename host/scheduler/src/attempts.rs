//! Whether a master that has ended is followed by another, and which failure is reported if not.

use nmhost_protocol::{ApplicationId, Cause, Exit};

use crate::application::{Application, Phase};
use crate::{ApplicationState, AttemptReport, Scheduler, Time};

/// Milliseconds between a program's own failure and its next attempt. A lost one is followed at once.
const RESTART_PAUSE: Time = 1000;
/// A further attempt that no node could run waits this many milliseconds for one to come.
const NODE_PATIENCE: Time = 30_000;
/// Bytes that an attempt's own record keeps of its message, unless it is the first to fail in its way.
const BRIEF: usize = 1000;

impl Application {
    /// The first failure of the program's own, or else the first loss.
    fn first_failure(&self) -> Option<&Exit> {
        let exits = || self.attempts.iter().filter_map(|attempt| attempt.exit.as_ref());
        exits().find(|exit| exit.cause != Cause::Lost).or(exits().next())
    }

    /// The first ending stands.
    pub fn note_attempts_end(&mut self, now: Time, exit: &Exit) {
        let repeats = self.first_failure().is_some_and(|first| first.cause != Cause::Lost);
        if let Some(attempt @ AttemptReport { exit: None, .. }) = self.attempts.last_mut() {
            let message = exit.message[..exit.message.floor_char_boundary(BRIEF)].into();
            let brief = Exit { cause: exit.cause, code: exit.code, message, backtrace: String::new() };
            let is_brief = repeats || exit.cause == Cause::Lost;
            (attempt.finished_at, attempt.exit) =
                (Some(now), Some(if is_brief { brief } else { exit.clone() }));
        }
    }

    /// How the attempts ended that are followed by another.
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
        application.note_attempts_end(now, &exit);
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

    /// Ends an application whose next attempt has no node to go to.
    pub(crate) fn give_up_if_stranded(&mut self, id: ApplicationId) {
        let application = &self.applications[&id];
        let Some(first) = application.first_failure().filter(|_| matches!(application.phase, Phase::Queued))
        else {
            return;
        };
        let Application { submission, queue, partition, stranded_since, .. } = &**application;
        let Err(refusal) = self.could_ever_run(submission, *queue, *partition) else {
            return self.application_mut(id).stranded_since = None;
        };
        let since = stranded_since.unwrap_or(self.now);
        if self.now < since + NODE_PATIENCE {
            self.application_mut(id).stranded_since = Some(since);
            return self.review_at(since + NODE_PATIENCE);
        }
        let what = Exit { backtrace: String::new(), ..first.clone() };
        let exit = Exit { message: format!("{what}\nIt could not be run again: {refusal}"), ..first.clone() };
        self.end(id, ApplicationState::Failed, exit);
    }
}
