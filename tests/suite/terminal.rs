//! What `submit` shows on a terminal and elsewhere, and how commands treat a pipe.

use std::process::{Command, Stdio};

use nmhost_cluster::{Client, Process, eventually};

use crate::support::{
    EVERY_MODE, KEPT, Submit, at_a_terminal, binary, cluster_of, cluster_with, guests, holds, put,
};

fn blank_screen() -> vt100::Parser {
    vt100::Parser::new(40.try_into().unwrap(), 100.try_into().unwrap(), 0)
}

fn watch_until(process: &mut Process, screen: &mut vt100::Parser, texts: &[&str]) {
    while !texts.iter().all(|text| screen.screen().contents().contains(text)) {
        screen.process(format!("{}\n", process.next_line()).as_bytes());
    }
}

#[test]
fn a_terminal_shows_a_bar_for_each_stage_and_keeps_only_the_output() {
    for mode in EVERY_MODE {
        let (cluster, alice) = cluster_with(&["--cores 2 --memory 8g --export ."]);
        let mut job =
            at_a_terminal(&cluster, &alice).job(&format!("{mode} --dir ."), "hold-until go").spawn();
        let bars = [
            "RUNNING",
            "stage 0 [========================]  4/4 ",
            "stage 1 [>                       ]  0/16",
        ];
        watch_until(&mut job, &mut blank_screen(), &bars);
        put(&cluster, "go", "");

        let mut screen = blank_screen();
        screen.process(job.wait().success().stdout.as_bytes());
        let left = screen.screen().contents();
        assert!(left.lines().any(|line| line == "(1279200, 0)"), "{left}");
        assert!(left.lines().last().unwrap().contains("succeeded in") && !left.contains("stage "), "{left}");
        assert!(left.starts_with("nmhost: running on"), "{left}");
    }
}

#[test]
fn elsewhere_state_and_progress_are_plain_lines() {
    let (cluster, alice) = cluster_with(&["--cores 2 --memory 8g --export ."]);
    let mut job = alice.job("--deploy-mode cluster --dir .", "hold-until go").spawn();
    job.wait_for_stderr("stage 1 has done 0 of 16 tasks");
    put(&cluster, "go", "");
    let output = job
        .wait()
        .success()
        .prints("(1279200, 0)\n")
        .says(&["is RUNNING in queue default", "tracking URL: http://127.0.0.1:"]);
    assert!(output.stderr.lines().all(|line| line.starts_with("nmhost: ")), "{output}");
    assert!(!output.stderr.contains(['\x1b', '\r']), "{output}");
}

#[test]
fn a_tenants_text_cannot_steer_the_terminal_of_whoever_looks_on() {
    let ((cluster, alice), steering) = (cluster_of(1), "a\x1b]0;title\x07\u{9b}2Jz");
    put(&cluster, "text", format!("{steering}\n"));
    alice.shell(&format!("--detach --dir . --name {steering}"), "cat text").run().success();
    let (id, admin) = (alice.latest(), at_a_terminal(&cluster, &cluster.admin()));
    for words in
        ["app wait ID", "logs ID", "app status ID", "app status --json ID", "app list", "app list --json"]
    {
        let shown = admin.command(&words.replace("ID", &id)).run().success().stdout;
        assert!(shown.contains("2Jz") && !shown.contains(['\x07', '\u{9b}']), "{words}: {shown:?}");
    }
    alice.command("app wait").arg(&id).run().success().prints(&format!("{steering}\n"));
    assert_eq!(alice.applications()[0]["name"], steering);
}

#[test]
fn an_option_after_the_module_is_pointed_out_if_the_job_fails() {
    let (_cluster, alice) = cluster_of(1);
    alice.command("example pi --master=yarn").run().says(&["note: --master went to the job"]);
    assert!(!alice.shell("", "echo --master").run().success().stderr.contains("note"));
    alice.shell("--num-executors 3", "echo").run().success().says(&["use --num-containers"]);
    let help = alice.command("shell --help").run().success().stdout;
    assert!(help.contains("--queue") && !help.contains("--executor-cores"), "{help}");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (cluster, alice) = cluster_of(1);
    alice.shell("", "echo").run().success();
    let id = alice.latest();
    let about_it =
        ["logs", "logs --follow", "app status", "app wait", "container list", "attempt list --json"];
    let others = ["--help", "completions zsh", "app list", "node list --json", "example --detach tasks 1"];
    for words in about_it.map(|command| format!("{command} {id}")).into_iter().chain(others.map(String::from))
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = Command::new(binary());
        command.args(words.split(' ')).env("NMHOST_CLUSTER", alice.cluster_file().unwrap());
        let output =
            command.current_dir(cluster.dir()).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr).to_lowercase();
        assert!(output.status.success() && !said.contains("pipe"), "{words}: {}\n{said}", output.status);
    }
}

#[test]
fn bash_completes_commands_and_options() {
    let script = r#"
        source <("$0" completions bash)
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        _nmhost nmhost "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[@]}""#;
    for (typed, completed) in [("nmhost app ki", "kill\n"), ("nmhost submit --deploy-mode clu", "cluster\n")]
    {
        let output =
            Command::new("bash").args(["-c", script]).arg(binary()).args(typed.split(' ')).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), completed);
    }
}

/// Runs a program that prints without end into a pipe that is never read, and gives the exit code.
fn exit_with_unread_output(
    client: &Client,
    options: &str,
    both_streams: bool,
    meanwhile: impl FnOnce(),
) -> i32 {
    let (_reader, writer) = std::io::pipe().unwrap();
    let stderr = if both_streams { writer.try_clone().unwrap().into() } else { Stdio::null() };
    let mut command = Command::new(binary());
    command.arg("shell").args(options.split_whitespace()).arg(guests::program()).arg("flood");
    command
        .env("NMHOST_CLUSTER", client.cluster_file().unwrap())
        .env("NMHOST_COMPILE_CACHE", format!("{KEPT}/compiled"));
    let mut child = command.stdin(Stdio::null()).stdout(writer).stderr(stderr).spawn().unwrap();
    meanwhile();
    eventually(|| child.try_wait().unwrap().ok_or("it still runs".into())).code().unwrap()
}

#[test]
fn a_reader_that_stops_reading_does_not_keep_the_command_past_a_timeout_or_a_kill() {
    let (_cluster, alice) = cluster_of(1);
    for (master, both_streams) in [("local", false), ("yarn", true)] {
        let options = format!("--master {master} --timeout 2s");
        assert_eq!(exit_with_unread_output(&alice, &options, both_streams, || ()), 124);
    }
    let kill = || {
        // Far more than the pipe holds. The log itself stalls at about twice this.
        let is_writing = || {
            alice.applications().len() == 2
                && alice.command("logs").arg(alice.latest()).run().stdout.len() > 1 << 20
        };
        eventually(|| holds(is_writing(), "it has written little"));
        alice.command("app kill").arg(alice.latest()).run().success();
    };
    assert_eq!(exit_with_unread_output(&alice, "", false, kill), 137);
}
