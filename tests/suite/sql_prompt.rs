//! `nmhost sql` as a command: its prompt on a real terminal, scripts, exit codes and deploy modes.
//!
//! `$NMHOST_SQL_MODULE` names a driver to use in place of the built-in one.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use nmhost_cluster::{Client, Cluster, Command, Output, Process, eventually};

use crate::support::{EVERY_MODE, KEPT, ROOT, Submit, binary, cluster_of, holds, nmhost, put};

const MODULE_VARIABLE: &str = "NMHOST_SQL_MODULE";
const ENDLESS: &str = "SELECT count(*) FROM range(1000000000000) WHERE id % 7 = 9;";
const PROMPT: &str = "sql>";
const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";
const UP: &str = "\x1b[A";
const LEFT: &str = "\x1b[D";

/// The variable's value, once the driver is compiled. That takes longer than a test waits for one command.
static MODULE: LazyLock<PathBuf> = LazyLock::new(|| {
    let given = std::env::var_os(MODULE_VARIABLE).filter(|path| !path.is_empty());
    let (module, dir) =
        (given.map(|path| Path::new(ROOT).join(path)).unwrap_or_default(), tempfile::tempdir().unwrap());
    let output = std::process::Command::new(binary())
        .args(["sql", "--master", "local", "-e", ""])
        .current_dir(&dir)
        .env(MODULE_VARIABLE, &module)
        .env("NMHOST_COMPILE_CACHE", Path::new(KEPT).join("compiled"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    module
});

fn sql(client: &Client, options: &str) -> Command {
    client.command("sql --format csv").words(options).env(MODULE_VARIABLE, &*MODULE)
}

/// Runs the command in a shell that outlives it, so that the mode that it leaves the terminal in can be seen.
const ON_THE_TERMINAL: &str = r#"
trap : INT
stty cols 100 rows 200
stty -g >mode-before
sh -c 'echo $$ >pid; exec "$@"' sh "$@"
code=$?
stty -g >mode-after
exit $code"#;

/// `nmhost sql` on a pseudo-terminal, whose bytes are the process's stderr.
struct Terminal {
    process: Process,
    dir: PathBuf,
}

impl Terminal {
    fn start(cluster: &Cluster, client: &Client, options: &str) -> Self {
        put(cluster, "on-the-terminal", ON_THE_TERMINAL);
        put(cluster, "terminal", r#"exec script -qec "exec sh on-the-terminal $*" /dev/null >&2"#);
        Self { process: sql(&client.launched_by("sh terminal"), options).spawn(), dir: cluster.dir().into() }
    }

    #[track_caller]
    fn open(cluster: &Cluster, client: &Client, options: &str) -> Self {
        let mut terminal = Self::start(cluster, client, options);
        terminal.wait_for_prompt(1);
        terminal
    }

    fn screen(&mut self) -> String {
        let mut parser = vt100::Parser::new(200.try_into().unwrap(), 100.try_into().unwrap(), 0);
        parser.process(self.process.stderr().as_bytes());
        parser.screen().contents()
    }

    #[track_caller]
    fn wait_until(&mut self, check: impl Fn(&str) -> bool) -> String {
        eventually(|| {
            let screen = self.screen();
            if check(screen.trim_end()) { Ok(screen) } else { Err(screen) }
        })
    }

    /// Waits until the screen ends in an empty prompt that has this number.
    #[track_caller]
    fn wait_for_prompt(&mut self, number: usize) -> String {
        self.wait_until(|screen| screen.matches(PROMPT).count() == number && screen.ends_with(PROMPT))
    }

    /// Types the keys, and gives the lines from the prompt that they were typed at to the next.
    #[track_caller]
    fn enter(&mut self, keys: &str) -> Vec<String> {
        let prompts = self.screen().matches(PROMPT).count();
        self.process.send(keys);
        let screen = self.wait_for_prompt(prompts + 1);
        screen.rsplit(PROMPT).nth(1).unwrap().lines().map(|line| line.trim().into()).collect()
    }

    #[track_caller]
    fn answers(&mut self, keys: &str, expected: &[&str]) {
        let lines = self.enter(keys);
        let numbers = Vec::from_iter(lines.iter().filter(|line| line.parse::<i64>().is_ok()));
        assert_eq!(numbers, expected, "{lines:#?}");
    }

    fn signal(&self, name: &str) {
        let command = format!("kill -{name} $(cat pid)");
        assert!(
            std::process::Command::new("sh")
                .args(["-c", &command])
                .current_dir(&self.dir)
                .status()
                .unwrap()
                .success()
        );
    }

    /// Waits for the command's end, after which the terminal must be as it was.
    #[track_caller]
    fn end(self) -> Output {
        let output = self.process.wait_with_stdin_open();
        let [before, after] =
            ["mode-before", "mode-after"].map(|name| fs::read(self.dir.join(name)).unwrap());
        assert!(before == after, "the terminal's mode has changed\n{output}");
        assert!(output.stderr.rfind("\x1b[?2004h") <= output.stderr.rfind("\x1b[?2004l"), "{output}");
        output
    }
}

#[test]
fn the_prompt_edits_lines_and_goes_on_after_an_error() {
    let folder = nmhost().empty_cluster();
    let mut terminal = Terminal::open(&folder, &folder.outsider(), "");
    terminal.answers(&format!("SELECT 40 + 3 AS n;{}\x7f2\r", LEFT.repeat(6)), &["42"]);
    terminal.answers("SELECT 40 -- no end;\r+ 3\rAS n;\r", &["43"]);
    terminal.answers(&format!("{UP}\r"), &["43"]);
    terminal.answers("SELECT 1 + 1 AS n; SELECT missing; SELECT 1 + 2 AS n;\r", &["2", "3"]);
    terminal.answers("\x1b[200~SELECT\t2 + 2 AS n;\nSELECT 2 + 3 AS n;\x1b[201~\r", &["4", "5"]);
    terminal.answers(&format!("SELECT 'never closed\rand dropped{CTRL_C}"), &[]);
    terminal.answers("SELECT 3 + 3 AS n;\r", &["6"]);
    terminal.answers("SELECT missing;\r", &[]);
    terminal.process.send(CTRL_D);
    terminal.end().success();
}

#[test]
fn what_is_typed_ahead_is_not_lost() {
    let folder = nmhost().empty_cluster();
    let mut terminal = Terminal::open(&folder, &folder.outsider(), "");
    terminal.process.send("SELECT 1000 + 1 AS n;\rSELECT 1000 + 2 AS n;\rquit\r");
    terminal.end().success().says(&["1001", "1002"]);
}

#[test]
fn history_outlasts_the_session_in_a_private_file() {
    let folder = nmhost().empty_cluster();
    let mut terminal = Terminal::open(&folder, &folder.outsider(), "");
    terminal.answers("SELECT 40\r+ 2 AS n;\r", &["42"]);
    terminal.answers(" SELECT 1 + 1 AS secret;\r", &["2"]);
    terminal.process.send(CTRL_D);
    terminal.end().success();
    let file = folder.root().join("home/.local/state/nmhost/sql-history");
    assert_eq!(fs::metadata(file).unwrap().permissions().mode() & 0o777, 0o600);

    let mut terminal = Terminal::open(&folder, &folder.outsider(), "");
    terminal.answers(&format!("{UP}\r"), &["42"]);
    terminal.process.send("EXIT;\r");
    terminal.end().success();
}

#[test]
fn tab_completes_keywords_and_the_names_of_the_moment() {
    let folder = nmhost().empty_cluster();
    let mut terminal = Terminal::open(&folder, &folder.outsider(), "");
    terminal.answers("selec\t 1 + 1 AS n;\r", &["2"]);
    terminal.enter("CREATE TEMPORARY VIEW harvest AS SELECT 40 + 2 AS bushels;\r");
    terminal.answers("SELECT BUSH\t FROM Harv\t;\r", &["42"]);
}

#[test]
fn ctrl_c_cancels_the_statement_and_keeps_the_session() {
    for mode in ["--master local", "--master yarn"] {
        let (cluster, alice) = cluster_of(1);
        let mut terminal = Terminal::open(&cluster, &alice, mode);
        terminal.enter("CREATE TEMPORARY VIEW harvest AS SELECT 40 + 2 AS bushels;\r");
        for _ in 0..2 {
            terminal.process.send(&format!("{ENDLESS} SELECT 1 + 1 AS n;\r"));
            terminal.wait_until(|screen| screen.contains("[>   "));
            terminal.answers(CTRL_C, &[]);
            assert!(!terminal.screen().contains("[>   "), "{}", terminal.screen());
        }
        terminal.answers("SELECT bushels FROM harvest;\r", &["42"]);
        terminal.process.send("exit\r");
        terminal.end().success();
    }
}

#[test]
fn a_second_ctrl_c_ends_a_session_whose_statement_does_not_stop() {
    let (mut cluster, alice) = cluster_of(1);
    let mut terminal = Terminal::open(&cluster, &alice, "");
    terminal.process.send(&format!("{ENDLESS}\r"));
    terminal.wait_until(|screen| screen.contains("[>   "));
    // The ApplicationMaster cannot confirm the cancellation.
    cluster.node_mut(0).pause();
    terminal.process.send(CTRL_C);
    terminal.wait_until(|screen| screen.contains("a second Ctrl-C"));
    terminal.process.send(CTRL_C);
    terminal.end().exits_with(137);
}

#[test]
fn a_prompt_that_is_ended_from_outside_says_why_and_restores_the_terminal() {
    let (cluster, alice) = cluster_of(1);
    let terminal = Terminal::open(&cluster, &alice, "");
    alice.command("app kill").arg(alice.latest()).run().success();
    terminal.end().exits_with(137).says(&["killed by user alice"]);

    let terminal = Terminal::open(&cluster, &alice, "--master local");
    terminal.signal("TERM");
    terminal.end().exits_with(137).says(&["interrupted"]);
}

#[test]
fn control_characters_in_data_stay_text_only_on_a_terminal() {
    let (folder, steering) = (nmhost().empty_cluster(), "a\x1b]0;title\x07\u{9b}2Jz");
    put(&folder, "notes.csv", format!("id,note\n1,{steering}\n"));
    let query = "SELECT note FROM 'notes.csv';";
    for format in ["table", "csv", "json"] {
        let mut terminal = Terminal::open(&folder, &folder.outsider(), &format!("--format {format}"));
        terminal.process.send(&format!("{query} exit\r"));
        let shown = terminal.end().success().stderr;
        assert!(
            shown.contains("2Jz") && !shown.contains("\x1b]") && !shown.contains(['\x07', '\u{9b}']),
            "{shown:?}"
        );
    }
    sql(&folder.outsider(), "-e").arg(query).run().success().prints(&format!("note\n{steering}\n"));
}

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
        sql(&alice, mode)
            .words("-f long.sql")
            .run()
            .exits_with(1)
            .says(&["line 2 of long.sql is longer than"]);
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
