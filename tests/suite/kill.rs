//! Whatever a guest is doing, it can be ended, and what it held is freed.

use nmhost_cluster::{Client, Command, Signal, eventually};

use crate::support::{
    DEPLOY_MODES, EVERY_MODE, Measured, Submit, await_idle, beside_a_word_count, cluster_of, guests, holds,
};

/// Guests that never end. Each prints a line first.
fn endless(client: &Client) -> Vec<Command> {
    let mut commands = Vec::from(DEPLOY_MODES.map(|mode| client.job(mode, "spin-in-tasks")));
    // It waits for a line from the terminal.
    commands.push(client.job("--deploy-mode client", "shout"));
    for program in guests::programs() {
        commands.extend(["spin", "sleep"].map(|what| client.command("shell").arg(&program).arg(what)));
    }
    commands
}

#[test]
fn kill_ends_a_guest_that_spins_sleeps_or_reads() {
    let (cluster, alice) = cluster_of(1);
    for command in endless(&alice) {
        let mut guest = command.spawn();
        guest.next_line();
        let id = alice.latest();
        alice.command("app kill").arg(&id).run().success();
        guest.wait_with_stdin_open().exits_with(137).says(&["killed by"]);
        assert_eq!(alice.status(&id)["report"]["state"], "KILLED");
        await_idle(&cluster);
    }
}

#[test]
fn ctrl_c_ends_the_application_and_leaves_nothing_running() {
    let (cluster, alice) = cluster_of(1);
    for command in endless(&alice).into_iter().chain([alice.job("--master local[2]", "spin-in-tasks")]) {
        let mut guest = command.spawn();
        guest.next_line();
        guest.signal(Signal::Interrupt);
        assert_ne!(guest.wait_with_stdin_open().code, 0);
        await_idle(&cluster);
    }
    assert!(alice.applications().iter().all(|report| report["state"] == "KILLED"));
}

#[test]
fn an_application_ends_when_its_submitter_is_killed() {
    let (cluster, alice) = cluster_of(1);
    let mut jobs = DEPLOY_MODES.map(|mode| alice.job(mode, "spin-in-tasks").spawn());
    for job in &mut jobs {
        job.next_line();
        job.signal(Signal::Kill);
    }
    await_idle(&cluster);
}

#[test]
fn a_timeout_ends_the_application() {
    let (cluster, alice) = cluster_of(1);
    let jobs = EVERY_MODE.map(|mode| alice.job(&format!("{mode} --timeout 1s"), "spin-in-tasks"));
    for command in jobs.into_iter().chain([alice.shell("--timeout 1s", "sleep")]) {
        command.run().exits_with(124).says(&["time limit of 1s", "--timeout"]);
    }
    await_idle(&cluster);
}

#[test]
fn killing_frees_memory_handles_and_scratch() {
    beside_a_word_count("", |cluster, mallory| {
        let node = &cluster.nodes()[0];
        let before = node.usage();
        for program in guests::programs() {
            let mut hoarders = mallory.command("shell --num-containers 3").arg(program).arg("hoard").spawn();
            (0..3).for_each(|_| assert_eq!(hoarders.next_line(), "hoarding"));
            // This shows that the measure which must come back down does see them.
            let held = node.usage();
            assert!(
                held.memory > 3 * (64 << 20) && held.handles > 600 && held.disk >= 3 * (16 << 20),
                "{held:?}"
            );
            hoarders.signal(Signal::Interrupt);
            hoarders.wait();
            eventually(|| holds(node.usage().handles < before.handles + 200, node.usage()));
        }
    });
}
