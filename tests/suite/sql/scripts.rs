//! `nmhost sql` as a command: scripts, exit codes and deploy modes.

use nmhost_cluster::eventually;

use super::prompt::{ENDLESS, Terminal};
use crate::support::sql::sql;
use crate::support::{EVERY_MODE, Submit, cluster_of, holds, nmhost, put};

#[test]
fn a_script_stops_at_its_first_failure_in_every_mode() {
    let (cluster, alice) = cluster_of(1);
    let script = "\u{feff}SELECT 1 + 1 AS n; -- a;\r\nSELECT missing;\r\nSELECT 1 + 2 AS n";
    put(&cluster, "script.sql", script);
    for mode in EVERY_MODE {
        let mut piped = sql(&alice, mode).spawn();
        piped.send(script);
        for output in [piped.wait(), sql(&alice, mode).words("-f script.sql").run()] {
            let output = output.exits_with(1).prints("n\n2\n").says(&["missing"]);
            assert!(output.stderr.lines().last().unwrap().contains("failed: "), "{output}");
        }
        let ignoring = sql(&alice, mode).words("--conf hive.cli.errors.ignore=true -f script.sql").run();
        assert!(!ignoring.success().prints("n\n2\nn\n3\n").stderr.contains("warning"));
    }
    assert!(alice.applications().iter().all(|report| report["name"] == "nmhost sql"));
}

#[test]
fn a_local_script_says_little_and_answers_each_statement_as_it_arrives() {
    let folder = nmhost().empty_cluster();
    let mut script = sql(&folder.outsider(), "--conf spark.sql.shuffle.partitions=3").spawn();
    script.send("SELECT 1 + 1 AS n;");
    assert_eq!([script.next_line(), script.next_line()], ["n", "2"]);
    script.send("exit; SELECT missing;");
    let output = script.wait_with_stdin_open().success();
    assert!(!output.stderr.contains("nmhost:"), "{output}");

    let output = sql(&folder.outsider(), "-e").arg("SELECT\nmissing").run().exits_with(1);
    assert_eq!(output.says(&["ends on line 2"]).stderr.matches("nmhost:").count(), 1);
}

#[test]
fn a_script_that_cannot_be_read_is_refused_with_the_remedy() {
    let (cluster, alice) = cluster_of(1);
    put(&cluster, "wide.sql", b"\xff\xfeS\0;\0");
    put(&cluster, "long.sql", format!("SELECT 1 + 1 AS n;\nSELECT '{}';", "x".repeat(1 << 20)));
    for mode in EVERY_MODE {
        sql(&alice, mode).words("-f wide.sql").run().exits_with(1).says(&["UTF-16", "as UTF-8"]);
        sql(&alice, mode).words("-f long.sql").run().exits_with(1).says(&["line 2", "is longer than 1 MiB"]);
    }
    sql(&alice, "-f absent.sql").run().exits_with(2).says(&["absent.sql"]);
    Terminal::start(&cluster, &alice, "--deploy-mode cluster").end().exits_with(2).says(&["give -e or -f"]);
}

#[test]
fn a_detached_script_runs_on_the_cluster() {
    let (_cluster, alice) = cluster_of(1);
    let id = sql(&alice, "--detach -e").arg("SELECT 40 + 2 AS n").run().success().stdout;
    alice.command("app wait").arg(id.trim()).run().success().prints("n\n42\n");
}

#[test]
fn only_a_local_master_without_grants_gets_the_working_folder() {
    let (cluster, alice) = cluster_of(1);
    put(&cluster, "notes.csv", "id,note\n1,found\n");
    put(&cluster, "other/empty", "");
    let read = |options| sql(&alice, options).args(["-e", "SELECT note FROM 'notes.csv'"]).run();
    read("--master local").success().prints("note\nfound\n");
    read("--master local --dir other").exits_with(1).prints("");
    read("--master yarn").exits_with(1).prints("");
}

#[test]
fn the_time_zone_is_this_machines_unless_it_is_set() {
    let folder = nmhost().empty_cluster();
    let run =
        |zone, options| sql(&folder.outsider(), options).words("--verbose").env("TZ", zone).run().success();
    run(":Asia/Tokyo", "").says(&["spark.sql.session.timeZone=Asia/Tokyo"]);
    run("CET-1CEST", "").says(&["warning: TZ=CET-1CEST", "timeZone=UTC"]);
    let set = run("CET-1CEST", "--conf spark.sql.session.timeZone=Europe/Oslo").says(&["=Europe/Oslo"]);
    assert!(!set.stderr.contains("warning"), "{set}");
}

#[test]
fn a_reader_that_has_had_enough_ends_the_script_quietly() {
    let (cluster, alice) = cluster_of(1);
    put(&cluster, "piped", r#"{ "$@"; echo "exit code $?" >&2; } | head -n 1"#);
    for mode in EVERY_MODE {
        let script = format!("SELECT id FROM range(1000000); {ENDLESS}");
        let output = sql(&alice.launched_by("sh piped"), mode).args(["-e", &script]).run();
        let output = output.prints("id\n").says(&["exit code 0"]);
        assert!(
            !["pipe", "failed", "interrupted"].iter().any(|word| output.stderr.contains(word)),
            "{output}"
        );
    }
    assert!(alice.applications().iter().all(|report| report["final_status"] == "KILLED"));
}

#[test]
fn an_idle_session_gives_its_executors_back() {
    let (_cluster, alice) = cluster_of(2);
    for options in ["", "--total-executor-cores 2"] {
        let mut session = sql(&alice, options).spawn();
        for _ in 0..2 {
            session.send("SELECT count(*) AS n FROM range(70000000) WHERE id % 7 = 0;");
            assert_eq!([session.next_line(), session.next_line()], ["n", "10000000"]);
            eventually(|| {
                let report = &alice.status(&alice.latest())["report"];
                holds(report["running_containers"] == 1, report)
            });
        }
        session.wait().success();
    }
}
