//! Runs `nmhost sql`. `$NMHOST_SQL_MODULE` names a driver to use in place of the built-in one.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use nmhost_cluster::{Client, Command, Process, eventually};

use super::{KEPT, ROOT, binary, holds};

const MODULE_VARIABLE: &str = "NMHOST_SQL_MODULE";
const END_OF_ROWS: &str = "end_of_rows";

/// The variable's value, once the driver is compiled. That takes longer than a test waits for one command.
pub fn module() -> &'static Path {
    static MODULE: LazyLock<PathBuf> = LazyLock::new(|| {
        let given = std::env::var_os(MODULE_VARIABLE).filter(|path| !path.is_empty());
        let module = given.map(|path| Path::new(ROOT).join(path)).unwrap_or_default();
        let dir = tempfile::tempdir().unwrap();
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
    &MODULE
}

pub fn sql(client: &Client, options: &str) -> Command {
    client.command("sql --format csv").words(options).env(MODULE_VARIABLE, module())
}

/// One `nmhost sql`, which is given a statement at a time.
pub struct Session {
    process: Process,
    statements: usize,
}

impl Session {
    pub fn start(client: &Client, options: &str) -> Self {
        let settings = "--conf hive.cli.errors.ignore=true --conf spark.sql.session.timeZone=UTC";
        Self { process: sql(client, options).words(settings).spawn(), statements: 0 }
    }

    /// Gives the lines of CSV with `|` between them, or the error.
    #[track_caller]
    pub fn ask(&mut self, statement: &str) -> Result<String, String> {
        self.process.send(&format!("{statement};\nSELECT 1 AS {END_OF_ROWS} WHERE false;\n"));
        self.statements += 2;
        let mut lines = vec![self.process.next_line()];
        while lines.pop_if(|line| line == END_OF_ROWS).is_none() {
            lines.push(self.process.next_line());
        }
        // Each statement ends with one of these on stderr.
        eventually(|| {
            let stderr = self.process.stderr();
            let starts =
                ["Time taken: ", "Error on line "].into_iter().flat_map(|it| stderr.match_indices(it));
            let mut starts = Vec::from_iter(starts.map(|(start, _)| start));
            starts.sort();
            holds(starts.len() == self.statements, &stderr)?;
            let message = &stderr[starts[self.statements - 2]..starts[self.statements - 1]];
            Ok(if message.starts_with("Error") { Err(message.into()) } else { Ok(lines.join("|")) })
        })
    }

    /// Runs statements, one on each line.
    #[track_caller]
    pub fn run(&mut self, statements: &str) {
        for statement in statements.lines().filter(|line| !line.trim().is_empty()) {
            if let Err(error) = self.ask(statement) {
                panic!("{statement}\n{error}");
            }
        }
    }

    #[track_caller]
    pub fn answers(&mut self, query: &str, expected: &str) {
        assert_eq!(self.ask(query).as_deref(), Ok(expected), "{query:.300}");
    }

    #[track_caller]
    pub fn fails(&mut self, statement: &str, texts: &[&str]) {
        let answer = self.ask(statement);
        let has_all = answer.as_ref().is_err_and(|error| texts.iter().all(|text| error.contains(text)));
        assert!(has_all, "{statement:.300}\nshould fail with {texts:?}, and gave {answer:?}");
    }
}
