//! A job that fails says why, on the submitter's own stderr.

use nmhost_cluster::Signal;

use crate::support::{DEPLOY_MODES, EVERY_MODE, Submit, await_idle, cluster_of, cluster_with};

#[test]
fn a_panic_shows_its_text_its_line_and_a_backtrace_with_names() {
    let (_cluster, alice) = cluster_of(1);
    for mode in EVERY_MODE {
        // A task's panic is an error that `main` returns.
        for (how, code) in [("fail task-panic", 1), ("fail driver-panic", 134)] {
            let output = alice.job(mode, how).run().exits_with(code).says(&["seven is refused on line "]);
            let after = output.stderr.split("seven is refused on line ").nth(1).unwrap();
            let line = String::from_iter(after.chars().take_while(char::is_ascii_digit));
            output.says(&[
                &format!("src/jobs/failures.rs:{line}:"),
                "backtrace",
                "jobs::failures::refuse_seven",
            ]);
        }
    }
}

#[test]
fn a_driver_can_go_on_after_a_failed_action() {
    let (_cluster, alice) = cluster_of(1);
    for mode in EVERY_MODE {
        alice.job(mode, "fail handled-task-panic").run().success().prints("8\n");
    }
}

#[test]
fn the_command_exits_as_the_driver_did() {
    let (_cluster, alice) = cluster_of(1);
    for mode in EVERY_MODE {
        alice.job(mode, "fail exit").run().exits_with(42);
        alice.job(mode, "fail error").run().exits_with(1).says(&["main gives up"]);
    }
}

#[test]
fn a_task_may_neither_exit_nor_act_as_a_driver() {
    let (_cluster, alice) = cluster_of(1);
    alice.job("", "fail task-exit").run().exits_with(1).says(&["a task must return"]);
    alice.job("", "fail action-in-task").run().exits_with(1).says(&["only the driver can"]);
}

#[test]
fn a_driver_that_makes_no_context_is_given_up() {
    let (cluster, alice) = cluster_of(1);
    let output = alice.job("--deploy-mode cluster --conf spark.yarn.am.waitTime=200ms", "no-context").run();
    assert_ne!(output.says(&["SparkContext", "spark.yarn.am.waitTime"]).code, 0);
    await_idle(&cluster);
}

#[test]
fn a_job_whose_only_node_stops_says_that_it_is_lost() {
    for mode in DEPLOY_MODES {
        let (mut cluster, alice) = cluster_with(&["--cores 2 --memory 8g"]);
        let options = format!("{mode} --conf spark.yarn.maxAppAttempts=1");
        let mut job = alice.job(&options, "spin-in-tasks").spawn();
        assert_eq!(job.next_line(), "spinning");
        cluster.node_mut(0).signal(Signal::Terminate);
        job.wait().exits_with(125).says(&[cluster.nodes()[0].id()]);
    }
}
