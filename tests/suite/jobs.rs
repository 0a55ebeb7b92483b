//! Jobs that go well.

use std::collections::BTreeSet;

use nmhost_cluster::{Client, Cluster};

use crate::support::{DEPLOY_MODES, EVERY_MODE, Submit, array, cluster_of, cluster_with, number, put, text};

/// Each node has room for one executor, and has run the examples before.
fn two_small_nodes() -> (Cluster, Client, String) {
    let (cluster, alice) = cluster_with(&["--cores 1 --memory 8g --export-rw ."; 2]);
    let input = text::generate(400_000);
    put(&cluster, "in/text.txt", &input);
    alice.command("example --num-executors 2 tasks 2000").run().success();
    (cluster, alice, input)
}

#[track_caller]
fn assert_both_nodes_worked_and_shuffled(cluster: &Cluster, client: &Client) {
    let work = &client.status(&client.latest())["work"];
    let busy = array(&work["executors"]).iter().filter(|executor| number(&executor["tasks"]) > 0);
    let nodes = BTreeSet::from_iter(busy.map(|executor| executor["node"].as_str().unwrap()));
    assert_eq!(nodes, cluster.nodes().iter().map(|node| node.id()).collect(), "{work:#}");
    let [written, local, remote] = ["written", "local", "remote"]
        .map(|kind| work["totals"][format!("shuffle_{kind}_bytes")].as_u64().unwrap_or(0));
    assert!(remote > 0 && local > 0 && local + remote >= written, "{work:#}");
}

#[test]
fn word_count_on_two_nodes_agrees_with_a_plain_count() {
    let (cluster, alice, input) = two_small_nodes();
    let counts = text::count_words(&input);
    let mut right = Vec::from_iter(counts.iter().map(|(word, count)| format!("{word}\t{count}")));
    right.sort();
    for (mode, out) in DEPLOY_MODES.into_iter().zip(["first", "second"]) {
        let command = alice.command("example --num-executors 2 --dir-rw .").words(mode);
        let output = command.args(["wordcount", "in", out]).run().success();
        assert_eq!(output.stdout.lines().next(), Some(&*text::summary(&counts)));
        let mut written = text::output_lines(&cluster.dir().join(out));
        written.sort();
        assert!(written == right, "the counts differ with {mode}");
        assert_both_nodes_worked_and_shuffled(&cluster, &alice);
    }
}

#[test]
fn sort_on_two_nodes_agrees_with_a_plain_sort() {
    let (cluster, alice, input) = two_small_nodes();
    let mut right = Vec::from_iter(input.lines());
    right.sort();
    for (mode, out) in DEPLOY_MODES.into_iter().zip(["first", "second"]) {
        alice
            .command("example --num-executors 2 --dir-rw .")
            .words(mode)
            .args(["sort", "in", out])
            .run()
            .success();
        assert!(text::output_lines(&cluster.dir().join(out)) == right, "the order differs with {mode}");
        assert_both_nodes_worked_and_shuffled(&cluster, &alice);
    }
}

#[test]
fn the_small_examples_answer_in_every_mode() {
    let (_cluster, alice) = cluster_of(1);
    for mode in EVERY_MODE {
        let example = |words| alice.command("example").words(mode).words(words).run().success();
        let pi = example("pi").stdout;
        let estimate: f64 = pi.trim_end().strip_prefix("Pi is roughly ").unwrap().parse().unwrap();
        assert!((estimate - std::f64::consts::PI).abs() < 0.01, "{pi}");
        example("tasks 500").prints("500\n");
        example("jobs 20").prints("40\n");
    }
}

#[test]
fn a_job_needs_no_cluster_and_says_first_where_it_runs() {
    let (cluster, alice) = cluster_of(1);
    for (client, place) in [(cluster.outsider(), "local"), (alice, "127.0.0.1:")] {
        let output = client.command("example tasks 3").run().success().prints("3\n");
        assert!(output.stderr.lines().next().unwrap().contains(place), "{output}");
    }
    assert_eq!(cluster.admin().applications().len(), 1);
}

#[test]
fn text_counts_alike_however_it_was_saved() {
    let (cluster, _) = cluster_of(0);
    let forms = ["b a\na\n", "b a\na", "b a\r\na\r\n", "\u{feff}b a\r\na"];
    for form in forms {
        put(&cluster, "in.txt", form);
        let output = cluster.outsider().command("example --dir . wordcount in.txt").run().success();
        assert!(output.stdout.starts_with("2 distinct words, 3 in all\n"), "{form:?}\n{output}");
    }
}

#[test]
fn arguments_and_variables_arrive_unchanged() {
    let (_cluster, alice) = cluster_of(1);
    let arguments = ["", "two words", "--help", "--", "-x", "$HOME `id` *", "a\nb\t\\", "é語🦀"];
    let value = " a=b,c \"'\n語";
    for mode in EVERY_MODE {
        let expected = format!("{arguments:?}\nOk({value:?})\nOk({value:?})\n");
        let given = alice.command("submit").words(mode).arg("--env").arg(format!("V={value}"));
        let copied = alice.command("submit").words(mode).words("--env V").env("V", value);
        for command in [given, copied] {
            let command = command.arg(crate::support::guests::jobs()).words("echo V").args(arguments);
            command.run().success().prints(&expected);
        }
        let kept_back = alice.job(mode, "echo V").env("V", value);
        kept_back.run().success().prints("[]\nErr(NotPresent)\nErr(NotPresent)\n");
    }
}

#[test]
fn the_class_and_settings_reach_the_job() {
    let (_cluster, alice) = cluster_of(1);
    for mode in EVERY_MODE {
        let job = alice.job(&format!("{mode} --class my.Job --conf my.key=a=b"), "settings my.key");
        job.run().success().prints("Some(\"my.Job\") Some(\"a=b\")\n");
    }
}

#[test]
fn a_client_mode_driver_talks_with_its_terminal() {
    let (_cluster, alice) = cluster_of(1);
    let mut job = alice.job("--deploy-mode client", "shout").spawn();
    assert_eq!(job.next_line(), "reading");
    for (line, answer) in [("one\n", "ONE"), ("two\n", "TWO")] {
        job.send(line);
        assert_eq!(job.next_line(), answer);
    }
    job.wait().success();
}

#[test]
fn a_detached_job_leaves_its_outcome_and_its_logs() {
    let (_cluster, alice) = cluster_of(1);
    for (arguments, code, status, logged) in
        [("actions 4", 0, "SUCCEEDED", "18"), ("fail error", 1, "FAILED", "main gives up")]
    {
        let id = alice.job("--deploy-mode cluster --detach --name mine", arguments).run().success().stdout;
        let id = id.trim_end();
        alice.command("app wait").arg(id).run().exits_with(code);
        let report = &alice.status(id)["report"];
        let told = ["name", "user", "state", "final_status"].map(|field| report[field].as_str().unwrap());
        assert_eq!(told, ["mine", "alice", "FINISHED", status]);
        let logs = alice.command("logs").arg(id).run().success();
        assert!(logs.stdout.lines().any(|line| line.contains(logged)), "{logs}");
    }
}
