//! What Amazon's S3 does and SeaweedFS does not, played by a proxy in front of it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use nmhost_cluster::{Cluster, Output};

use crate::support::proxy::{self, Treatment};
use crate::support::s3::{CREDENTIALS, S3Server};
use crate::support::text::output_lines;
use crate::support::{Submit, cluster_with};

/// So that a task's next attempt cannot make up for a request that was given up.
const ONE_ATTEMPT: &str = "--conf spark.task.maxFailures=1";

fn sort(cluster: &Cluster, url: &str, options: &str, input: &str, output: &str) -> Output {
    let options = format!("--master local[2] {CREDENTIALS} --env AWS_ENDPOINT_URL={url} {options}");
    let paths = [input, output].map(|path| format!("s3://data/{path}"));
    cluster.outsider().command("example").words(&options).arg("sort").args(paths).run()
}

fn lines(s3: &S3Server, folder: &str) -> Vec<String> {
    let copy = tempfile::tempdir().unwrap();
    s3.download(folder, copy.path());
    output_lines(copy.path())
}

/// Starts a proxy that also keeps the requests.
fn recording(
    s3: &S3Server,
    treat: impl Fn(&str) -> Treatment + Send + Sync + 'static,
) -> (String, Arc<Mutex<Vec<String>>>) {
    let requests = Arc::<Mutex<Vec<String>>>::default();
    let kept = requests.clone();
    let url = proxy::start(&s3.endpoint, move |request| {
        kept.lock().unwrap().push(request.into());
        treat(request)
    });
    (url, requests)
}

#[test]
fn throttling_is_waited_out_in_every_kind_of_request() {
    /// object_store alone gives up after six.
    const REFUSALS: u32 = 7;
    let Some(s3) = S3Server::start() else { return };
    let (cluster, _) = cluster_with(&[]);
    s3.put("in/a.txt", "b\na\n");
    let counts = Mutex::new(HashMap::new());
    let url = proxy::start(&s3.endpoint, move |request| {
        let refusal = match request {
            "HEAD /data/in" | "GET /data/in/a.txt" => Treatment::error(503, "SlowDown"),
            _ if request.ends_with("prefix=in%2F") => Treatment::error(429, "TooManyRequests"),
            _ if request.starts_with("PUT /data/out/part-00000-") => Treatment::error(503, "SlowDown"),
            _ if request.starts_with("POST") && request.contains(".commit?uploadId") => {
                Treatment::error(200, "SlowDown")
            }
            _ => return Treatment::Forward,
        };
        let mut counts = counts.lock().unwrap();
        let count = counts.entry(request.to_owned()).and_modify(|count| *count += 1).or_insert(1);
        // Two tasks may read the object at once.
        let refusals = if request == "GET /data/in/a.txt" { 2 * REFUSALS } else { REFUSALS };
        if *count <= refusals { refusal } else { Treatment::Forward }
    });
    sort(&cluster, &url, ONE_ATTEMPT, "in", "out").success();
    assert_eq!(lines(&s3, "out"), ["a", "b"]);
}

#[test]
fn a_download_that_is_cut_goes_on_and_an_upload_that_timed_out_is_sent_again() {
    let Some(s3) = S3Server::start() else { return };
    let (cluster, _) = cluster_with(&[]);
    let numbers = Vec::from_iter((100_000..200_000).map(|number| number.to_string()));
    s3.put("in.txt", numbers.join("\n"));
    let has_timed_out = Mutex::new(false);
    let url = proxy::start(&s3.endpoint, move |request| match request {
        "GET /data/in.txt" => Treatment::CutAfter(40_000),
        _ if request.contains("partNumber")
            && !std::mem::replace(&mut *has_timed_out.lock().unwrap(), true) =>
        {
            Treatment::error(400, "RequestTimeout")
        }
        _ => Treatment::Forward,
    });
    sort(&cluster, &url, ONE_ATTEMPT, "in.txt", "out").success();
    assert!(lines(&s3, "out") == numbers);
}

#[test]
fn a_permanent_error_is_named_and_not_retried() {
    let Some(s3) = S3Server::start() else { return };
    let (cluster, _) = cluster_with(&[]);
    s3.put("in.txt", "a\n");
    for (status, code, expected) in [
        (400, "ExpiredToken", "renew AWS_SESSION_TOKEN"),
        (400, "KMS.DisabledException", "KMS.DisabledException"),
        (404, "NoSuchBucket", "the bucket s3://data does not exist"),
        (403, "InvalidObjectState", "restore it first"),
    ] {
        // With a key like this one, any failure was once taken for a redirect.
        let (url, requests) = recording(&s3, move |request| match request.contains("/redirects/") {
            true if request.starts_with("POST") => Treatment::error(status, code),
            _ => Treatment::Forward,
        });
        sort(&cluster, &url, "--master local[1]", "in.txt", "redirects").exits_with(1).says(&[expected]);
        let requests = requests.lock().unwrap();
        assert_eq!(requests.iter().filter(|it| it.contains("redirects/part-00000")).count(), 1, "{code}");
    }
}

#[test]
fn a_policy_that_grants_only_what_is_inside_two_folders_is_enough() {
    let Some(s3) = S3Server::start() else { return };
    let (cluster, _) = cluster_with(&[]);
    s3.put("team/in/a.txt", "b\na\n");
    let url = proxy::start(&s3.endpoint, |request| {
        let granted =
            ["/data/team/in/", "/data/team/out/", "prefix=team%2Fin%2F", "prefix=team%2Fout%2F", "?delete"];
        match granted.iter().any(|text| request.contains(text)) {
            true => Treatment::Forward,
            false => Treatment::error(403, "AccessDenied"),
        }
    });
    sort(&cluster, &url, "", "team/in", "team/out").success();
    assert_eq!(lines(&s3, "team/out"), ["a", "b"]);
}

/// A listing's answer, with empty objects and folders of these keys.
fn listing(objects: &[&str], folders: &[&str]) -> Treatment {
    let rest = "<Size>0</Size><LastModified>2031-01-02T03:04:05.000Z</LastModified>";
    let objects =
        String::from_iter(objects.iter().map(|key| format!("<Contents><Key>{key}</Key>{rest}</Contents>")));
    let folder = |key| format!("<CommonPrefixes><Prefix>{key}</Prefix></CommonPrefixes>");
    let folders = String::from_iter(folders.iter().map(folder));
    Treatment::Answer(200, format!("<ListBucketResult>{objects}{folders}</ListBucketResult>"))
}

#[test]
fn a_folders_marker_is_no_file_and_a_key_with_two_slashes_is_named() {
    let Some(s3) = S3Server::start() else { return };
    let (cluster, _) = cluster_with(&[]);
    let url = proxy::start(&s3.endpoint, |request| {
        match (request.split_once("prefix=").unwrap_or_default().1, request.contains("delimiter")) {
            ("empty%2F", _) => listing(&["empty/"], &[]),
            ("in%2F", false) => listing(&["in/", "in/file", "in/folder/", "in/old_$folder$"], &[]),
            ("in%2F", true) => listing(&["in/", "in/file", "in/old_$folder$"], &["in/folder/"]),
            ("odd%2F", _) => listing(&["odd/a//b"], &[]),
            _ => Treatment::Forward,
        }
    });
    sort(&cluster, &url, "", "empty", "out").success();
    sort(&cluster, &url, "", "odd", "other").exits_with(1).says(&["odd/a//b", "rename or remove it"]);
    let options = format!("{CREDENTIALS} --env AWS_ENDPOINT_URL={url}");
    let names = cluster.outsider().job(&options, "inputs names s3://data/in");
    names.run().success().prints("[\"s3://data/in/file\"]\n");
}

#[test]
fn an_output_may_go_where_there_are_only_folder_markers() {
    let Some(s3) = S3Server::start() else { return };
    let (cluster, _) = cluster_with(&[]);
    s3.put("in.txt", "b\na\n");
    // The server's own listings take over once the publisher has committed.
    let is_publishing = Mutex::new(false);
    let url = proxy::start(&s3.endpoint, move |request| {
        let mut is_publishing = is_publishing.lock().unwrap();
        *is_publishing |= request.starts_with("DELETE") || request.ends_with("_SUCCESS");
        match request.ends_with("prefix=out%2F") && !*is_publishing {
            true if request.contains("delimiter") => listing(&["out/"], &["out/_temporary/"]),
            true => listing(&["out/", "out/_temporary/"], &[]),
            false => Treatment::Forward,
        }
    });
    sort(&cluster, &url, "", "in.txt", "out").success();
    assert_eq!(lines(&s3, "out"), ["a", "b"]);
}

#[test]
fn a_glob_lists_only_the_folders_that_can_match() {
    let Some(s3) = S3Server::start() else { return };
    let (cluster, _) = cluster_with(&[]);
    for key in ["2023/a/x.txt", "2024/a/x.txt", "2024/b/x.txt", "2024/b/deep/y.txt"] {
        s3.put(&format!("in/{key}"), format!("{key}\n"));
    }
    let (url, requests) = recording(&s3, |_| Treatment::Forward);
    sort(&cluster, &url, "", "in/*4/*/x.txt", "out").success();
    assert_eq!(lines(&s3, "out"), ["2024/a/x.txt", "2024/b/x.txt"]);
    let requests = requests.lock().unwrap();
    // The glob is first tried as a literal name.
    for request in requests.iter().filter(|it| it.contains("prefix=in%2F") && !it.contains('*')) {
        assert!(
            request.contains("delimiter") && !request.contains("2023") && !request.contains("deep"),
            "{request}"
        );
    }
}
