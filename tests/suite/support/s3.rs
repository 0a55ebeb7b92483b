//! A real S3 server on loopback: SeaweedFS. Its own HTTP interface shows what is stored, without nmhost.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use nmhost_cluster::eventually;
use serde_json::{Value, json};

use super::{holds, tools};

pub const CREDENTIALS: &str = "--env AWS_ACCESS_KEY_ID=tenant --env AWS_SECRET_ACCESS_KEY=secret";

pub struct S3Server {
    pub endpoint: String,
    filer: String,
    process: Child,
    dir: tempfile::TempDir,
}

fn weed() -> Option<PathBuf> {
    let problem = "S3 is NOT TESTED; put SeaweedFS's `weed` on PATH, or micromamba for `make test` to use";
    tools::find("weed", "seaweedfs", problem)
}

impl S3Server {
    /// It has one bucket, `data`.
    pub fn start() -> Option<Self> {
        let (mut weed, dir) = (Command::new(weed()?), tempfile::tempdir().unwrap());
        let credentials = [json!({ "accessKey": "tenant", "secretKey": "secret" })];
        let users =
            [json!({ "name": "tenant", "credentials": credentials, "actions": ["Read", "Write", "List"] })];
        fs::write(dir.path().join("s3.json"), json!({ "identities": users }).to_string()).unwrap();
        weed.current_dir(dir.path())
            .args("server -dir=. -ip=127.0.0.1 -filer -s3 -s3.config=s3.json".split(' '));
        weed.args(
            "-master.telemetry=false -master.raftHashicorp -s3.port.iceberg=0 -volume.max=100".split(' '),
        );
        weed.args(
            "-master.volumeSizeLimitMB=64 -filer.localSocket=filer.sock -s3.localSocket=s3.sock".split(' '),
        );
        let ports = [(); 8].map(|()| tools::free_port());
        for (part, ports) in ["s3", "filer", "master", "volume"].into_iter().zip(ports.chunks(2)) {
            weed.args([format!("-{part}.port={}", ports[0]), format!("-{part}.port.grpc={}", ports[1])]);
        }
        let log = fs::File::create(dir.path().join("log")).unwrap();
        let process = weed.stdout(Stdio::null()).stderr(log).spawn().unwrap();
        let [endpoint, filer] = [ports[0], ports[2]].map(|port| format!("http://127.0.0.1:{port}"));
        let mut server = Self { endpoint, filer, process, dir };
        eventually(|| {
            let log = fs::read_to_string(server.dir.path().join("log")).unwrap();
            assert!(server.process.try_wait().unwrap().is_none(), "{log}");
            holds(server.curl(&[&format!("{}/status", server.endpoint)]).is_some(), &log)?;
            holds(server.try_put("ready", &[0; 4096]), &log)
        });
        Some(server)
    }

    pub fn put(&self, key: &str, content: impl AsRef<[u8]>) {
        assert!(self.try_put(key, content.as_ref()), "cannot put {key}");
    }

    pub fn get(&self, key: &str) -> Vec<u8> {
        self.curl(&[&self.url(key)]).unwrap_or_else(|| panic!("cannot get {key}"))
    }

    /// Removes an object, or an unfinished upload.
    pub fn remove(&self, key: &str) {
        let removed = self.curl(&["--request", "DELETE", &format!("{}?recursive=true", self.url(key))]);
        assert!(removed.is_some(), "cannot remove {key}");
    }

    /// The names in a folder, sorted. Unfinished uploads are in `.uploads`.
    pub fn names(&self, folder: &str) -> Vec<String> {
        let listing = self.curl(&[
            "--header",
            "Accept: application/json",
            &format!("{}/?limit=9999", self.url(folder)),
        ]);
        let listing: Value = listing.map_or(Value::Null, |text| serde_json::from_slice(&text).unwrap());
        let entries = listing["Entries"].as_array().into_iter().flatten();
        entries.map(|entry| entry["FullPath"].as_str().unwrap().rsplit('/').next().unwrap().into()).collect()
    }

    /// The names of an output's files, without their tokens and without the commit log.
    pub fn parts(&self, folder: &str) -> Vec<String> {
        let without_token =
            |name: String| match name.strip_prefix("part-").and_then(|rest| rest.split_once('-')) {
                Some((number, token)) => format!("part-{number}{}", &token[16..]),
                None => name,
            };
        self.names(folder).into_iter().filter(|name| !name.starts_with('.')).map(without_token).collect()
    }

    /// Copies an output's objects to a folder on disk.
    pub fn download(&self, folder: &str, to: &Path) {
        fs::create_dir_all(to).unwrap();
        for (name, plain) in
            self.names(folder).iter().filter(|name| !name.starts_with('.')).zip(self.parts(folder))
        {
            fs::write(to.join(plain), self.get(&format!("{folder}/{name}"))).unwrap();
        }
    }

    pub fn stop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    fn try_put(&self, key: &str, content: &[u8]) -> bool {
        fs::write(self.dir.path().join("upload"), content).unwrap();
        self.curl(&["--upload-file", "upload", &self.url(key)]).is_some()
    }

    fn url(&self, key: &str) -> String {
        let escaped = |byte: u8| if byte == b'/' { "/".into() } else { format!("%{byte:02x}") };
        format!("{}/buckets/data/{}", self.filer, String::from_iter(key.bytes().map(escaped)))
    }

    fn curl(&self, arguments: &[&str]) -> Option<Vec<u8>> {
        let mut curl = Command::new("curl");
        curl.current_dir(self.dir.path()).args(["--silent", "--fail", "--noproxy", "*"]).args(arguments);
        let output = curl.output().expect("curl is installed");
        output.status.success().then_some(output.stdout)
    }
}

impl Drop for S3Server {
    fn drop(&mut self) {
        self.stop();
    }
}
