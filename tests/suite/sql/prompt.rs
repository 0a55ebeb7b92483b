//! `nmhost sql` as a command: its prompt, on a real terminal.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use nmhost_cluster::{Client, Cluster, Output, Process, eventually};

use crate::support::sql::sql;
use crate::support::{Submit, cluster_of, nmhost, put};

pub const ENDLESS: &str = "SELECT count(*) FROM range(1000000000000) WHERE id % 7 = 9;";
const PROMPT: &str = "sql>";
const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";
const UP: &str = "\x1b[A";
const LEFT: &str = "\x1b[D";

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
pub struct Terminal {
    process: Process,
    dir: PathBuf,
}

impl Terminal {
    pub fn start(cluster: &Cluster, client: &Client, options: &str) -> Self {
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
    pub fn end(self) -> Output {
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
    assert!(terminal.enter("help\r").iter().any(|line| line.starts_with("SHOW TABLES;")));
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
