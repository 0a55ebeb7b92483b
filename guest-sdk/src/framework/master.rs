use std::time::Duration;

use nmhost_master::client::AmRmClient;

use super::{
    AttemptId, ContainerId, Error, Event, Exit, Grant, Launch, Locality, NodeId, Resources, Settings,
};
use crate::sys::GuestHost;

/// An application's link to the cluster.
///
/// Asks, releases and progress are gathered, and go out together when the master next has to wait.
pub struct ApplicationMaster {
    pub(super) client: AmRmClient<GuestHost>,
}

impl ApplicationMaster {
    /// Makes the application RUNNING. Only a module that was submitted with `--framework` may.
    pub fn register() -> Result<Self, Error> {
        crate::fork::report_panics(crate::task::origin::explain);
        AmRmClient::register(GuestHost).map(|client| Self { client })
    }

    /// What the application was submitted with, `--conf` included.
    pub fn settings(&self) -> &Settings {
        &self.client.instance_info().settings
    }

    /// The application, and which of its masters this is. A later one starts from the beginning.
    pub fn attempt(&self) -> AttemptId {
        self.client.instance_info().attempt
    }

    /// Where the master runs.
    pub fn node(&self) -> &NodeId {
        self.client.node()
    }

    /// The size of the master's own container.
    pub fn resources(&self) -> Resources {
        self.client.instance_info().resources
    }

    /// Asks for `count` more containers of this size. They are granted as room comes free.
    pub fn ask(&mut self, resources: Resources, count: u64) {
        self.client.ask(resources, count);
    }

    /// Says where containers of this size should be from now on, those that are already asked for included.
    pub fn prefer(&mut self, resources: Resources, locality: Locality) {
        self.client.prefer(resources, locality);
    }

    /// Withdraws what is still asked for of this size. Grants that are on their way still arrive.
    pub fn withdraw(&mut self, resources: Resources) {
        self.client.withdraw(resources);
    }

    /// Runs something in a granted container. If that fails, [`Event::Completed`] says why.
    pub fn start(&mut self, grant: &Grant, launch: Launch) -> Result<(), Error> {
        self.client.start(grant, launch)
    }

    /// Gives a container back, and stops it if it runs.
    pub fn release(&mut self, container: ContainerId) {
        self.client.release(container);
    }

    /// Says that the application needs nothing of a draining node any more.
    pub fn vacate(&mut self, node: NodeId) {
        self.client.vacate(node);
    }

    /// How much of the work is done, from 0 to 1.
    pub fn report_progress(&mut self, fraction: f32) {
        self.client.report_progress(fraction);
    }

    /// Waits for news.
    pub fn next_event(&mut self) -> Result<Event, Error> {
        self.client.next_event()
    }

    /// Waits for news, and gives `None` if there is none in time.
    pub fn next_event_within(&mut self, timeout: Duration) -> Result<Option<Event>, Error> {
        self.client.next_event_within(timeout)
    }

    /// Ends the application with this outcome, which becomes the submitting command's. The cluster then
    /// stops every container, the master's too.
    pub fn unregister(self, exit: Exit) -> ! {
        self.client.unregister(exit)
    }
}
