//! The ways into a job's module, other than its `main`.

#![allow(unsafe_code)]

#[unsafe(no_mangle)]
extern "C" fn nmhost_master() {
    crate::master::run();
}

#[unsafe(no_mangle)]
extern "C" fn nmhost_executor() {
    crate::executor::run();
}

#[unsafe(no_mangle)]
extern "C" fn nmhost_task(job: u32, snapshot_pages: u32) {
    crate::heap::enter_fork(snapshot_pages);
    crate::task::run(job);
}
