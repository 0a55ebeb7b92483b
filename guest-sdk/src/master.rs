//! The entry point of a job's ApplicationMaster, whose code is the crate `nmhost-master`.

use nmhost_master::JobMaster;

use crate::sys::GuestHost;

pub fn run() {
    crate::fork::report_panics(crate::task::origin::explain);
    JobMaster::run(GuestHost)
}
