//! A real etcd on loopback.

use std::fs;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use nmhost_cluster::eventually;

use super::{holds, tools};

pub struct Etcd {
    pub url: String,
    command: Command,
    process: Child,
    dir: tempfile::TempDir,
}

fn program() -> Option<PathBuf> {
    let problem =
        "standby ResourceManagers are NOT TESTED; put `etcd` on PATH, or micromamba for `make test` to use";
    tools::find("etcd", "etcd", problem)
}

impl Etcd {
    pub fn start() -> Option<Self> {
        let (mut command, dir) = (Command::new(program()?), tempfile::tempdir().unwrap());
        let free = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [url, peer] = free.map(|listener| format!("http://{}", listener.local_addr().unwrap()));
        command.current_dir(dir.path()).env_clear().args(["--data-dir", "data"]);
        command.args(["--listen-client-urls", &url, "--advertise-client-urls", &url]);
        command.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
        command.args(["--initial-cluster", &format!("default={peer}")]);
        command.stdout(Stdio::null()).stderr(fs::File::create(dir.path().join("log")).unwrap());
        let mut etcd = Self { url, process: command.spawn().unwrap(), command, dir };
        etcd.await_ready();
        Some(etcd)
    }

    pub fn kill(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    pub fn restart(&mut self) {
        self.kill();
        self.process = self.command.spawn().unwrap();
        self.await_ready();
    }

    /// Posts to the JSON gateway, and gives whether that worked.
    pub fn call(&self, method: &str, request: &str) -> bool {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--fail", "--noproxy", "*", "--data", request]);
        curl.arg(format!("{}/v3/{method}", self.url)).output().expect("curl is installed").status.success()
    }

    fn await_ready(&mut self) {
        eventually(|| {
            let log = fs::read_to_string(self.dir.path().join("log")).unwrap();
            assert!(self.process.try_wait().unwrap().is_none(), "{log}");
            holds(self.call("kv/range", r#"{"key": "AA=="}"#), log)
        });
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        self.kill();
    }
}
