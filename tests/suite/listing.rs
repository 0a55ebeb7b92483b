//! Which files a path means, in folders and on S3.

use std::fs;
use std::os::unix::fs::symlink;

use nmhost_cluster::{Cluster, Output};

use crate::support::s3::{CREDENTIALS, S3Server};
use crate::support::text::output_lines;
use crate::support::{Submit, cluster_with, put};

/// Each table's folder, a file of its log, one of its partition folders, and what a refusal calls it.
const TABLES: [[&str; 4]; 5] = [
    ["delta", "_delta_log/00000000000000000000.json", "year=2024", "Delta Lake"],
    ["hudi", ".hoodie/hoodie.properties", "2024/03", "Hudi"],
    [
        "iceberg",
        "metadata/00001-0c6f1d3e-8a2b-4c5d-9e7f-1a2b3c4d5e6f.metadata.json",
        "data/year=2024",
        "Iceberg",
    ],
    ["hadoop", "metadata/v2.metadata.json", "data", "Iceberg"],
    ["stream", "_spark_metadata/0", "year=2024", "streaming"],
];

/// Runs the `sort` example on a local master, over paths that start with `root`.
struct Reader<'a> {
    cluster: &'a Cluster,
    options: String,
    root: &'a str,
}

impl<'a> Reader<'a> {
    fn of_folders(cluster: &'a Cluster) -> Self {
        Self { cluster, options: "--dir .".into(), root: "" }
    }

    fn of_s3(cluster: &'a Cluster, s3: &S3Server) -> Self {
        let options = format!("{CREDENTIALS} --env AWS_ENDPOINT_URL={}", s3.endpoint);
        Self { cluster, options, root: "s3://data/" }
    }

    fn run(&self, path: &str) -> Output {
        let results = self.cluster.dir().join("results");
        let _ = fs::remove_dir_all(&results);
        fs::create_dir(&results).unwrap();
        let sort = self.cluster.outsider().command("example --dir-rw results").words(&self.options);
        sort.arg("sort").arg(format!("{}{path}", self.root)).arg("results/out").run()
    }

    #[track_caller]
    fn reads(&self, path: &str, lines: &str) {
        self.run(path).success();
        assert_eq!(output_lines(&self.cluster.dir().join("results/out")).join(" "), lines, "{path}");
    }

    #[track_caller]
    fn refuses(&self, path: &str, texts: &[&str]) {
        self.run(path).exits_with(1).says(texts);
    }
}

fn check_tables(reader: &Reader, put: impl Fn(&str, &str)) {
    for [table, log, partition, name] in TABLES {
        put(&format!("{table}/t/{log}"), "log\n");
        put(&format!("{table}/t/{partition}/part-0.txt"), "deleted\n");
        put(&format!("{table}/beside.txt"), "beside\n");
        for path in ["t", "", "*", "**/part-*", &format!("t/{partition}"), &format!("t/{partition}/*.txt")] {
            reader.refuses(&format!("{table}/{path}"), &[name]);
        }
        reader.reads(&format!("{table}/t/{partition}/part-0.txt"), "deleted");
        reader.reads(&format!("{table}/**/beside.*"), "beside");
        reader.reads(&format!("{table}/t/{}", log.split('/').next().unwrap()), "log");
    }
    put("plain/metadata/survey.metadata.json", "survey\n");
    reader.reads("plain", "survey");
}

#[test]
fn a_table_with_a_log_is_refused_by_name_however_it_is_reached() {
    let (cluster, _) = cluster_with(&[]);
    let reader = Reader::of_folders(&cluster);
    check_tables(&reader, |path, text| drop(put(&cluster, path, text)));
    symlink("../delta/t/year=2024", cluster.dir().join("plain/link")).unwrap();
    reader.refuses("plain", &["plain/link", "Delta Lake"]);
    let of_one_partition = Reader { options: "--dir delta/t/year=2024".into(), ..reader };
    of_one_partition.refuses("delta/t/year=2024", &["Delta Lake"]);
}

#[test]
fn on_s3_a_table_with_a_log_is_refused_by_name_however_it_is_reached() {
    let Some(s3) = S3Server::start() else { return };
    let (cluster, _) = cluster_with(&[]);
    check_tables(&Reader::of_s3(&cluster, &s3), |key, text| s3.put(key, text));
}

fn check_names(reader: &Reader, put: impl Fn(&str, &str)) {
    put("in/a.txt", "one\n");
    put("in/_year=2024/b.txt", "two\n");
    put("in/0.part", "dask\n");
    for name in ["b.txt._COPYING_", "b.txt.crdownload", "b.txt.filepart", "~$a.txt", "_temporary/0/c.txt"] {
        put(&format!("in/{name}"), "cut\n");
    }
    reader.reads("in", "dask one two");
    reader.reads("in/*", "dask one two");
    reader.reads("in/_year=*/*.txt", "two");

    put("in/c.txt.tmp", "unsure\n");
    reader.refuses("in", &["in/c.txt.tmp", "still being written"]);
    reader.reads("in/*.txt", "one");
    reader.reads("in/*.{txt,tmp}", "one unsure");
}

#[test]
fn unfinished_files_are_not_read_and_a_partition_may_start_with_an_underscore() {
    let (cluster, _) = cluster_with(&[]);
    check_names(&Reader::of_folders(&cluster), |path, text| drop(put(&cluster, path, text)));
    let Some(s3) = S3Server::start() else { return };
    check_names(&Reader::of_s3(&cluster, &s3), |key, text| s3.put(key, text));
}

#[test]
fn a_glob_looks_only_at_what_can_match() {
    let (cluster, _) = cluster_with(&[]);
    let reader = Reader::of_folders(&cluster);
    put(&cluster, "in/a.txt", "a\n");
    put(&cluster, "in/2024/café.txt", "b\n");
    put(&cluster, "in/other/c.log", "c\n");
    symlink("nowhere", cluster.dir().join("in/dangling")).unwrap();
    symlink("itself", cluster.dir().join("in/itself")).unwrap();
    reader.reads("in/**/*.txt", "a b");
    reader.refuses("in/dang*", &["in/dangling is a link that leads to no file"]);
    reader.refuses("in/its*", &["in/itself is a link that leads to no file"]);

    symlink(cluster.root(), cluster.dir().join("in/other/outside")).unwrap();
    reader.reads("in/*.txt", "a");
    reader.reads("in/20??/caf?.txt", "b");
    reader.reads("in/{2024/*,a.txt}", "a b");
    reader.refuses("in/other", &["in/other/outside is a link that leads out"]);
}

#[test]
fn a_link_that_stays_inside_its_grant_is_followed() {
    let (cluster, _) = cluster_with(&[]);
    let (reader, at) = (Reader::of_folders(&cluster), |path: &str| cluster.dir().join(path));
    put(&cluster, "store/folder/a.txt", "a\n");
    put(&cluster, "store/b.txt", "b\n");
    put(&cluster, "store/c.txt", "c\n");
    fs::create_dir(at("in")).unwrap();
    symlink(at("store/folder"), at("in/folder")).unwrap();
    symlink(at("store/b.txt"), at("in/b.txt")).unwrap();
    let own_name = cluster.dir().file_name().unwrap().display();
    symlink(format!("../../{own_name}/store/c.txt"), at("in/c.txt")).unwrap();
    reader.reads("in", "a b c");
    reader.reads("in/folder/a.txt", "a");
    Reader { options: "--dir in".into(), ..reader }.refuses("in/b.txt", &["leads out"]);

    // An output may lie behind such a link, and an input behind one is still safe from being overwritten.
    cluster.outsider().command("example --dir-rw . sort in/b.txt in/folder/out").run().success();
    assert_eq!(output_lines(&at("store/folder/out")), ["b"]);
    let overwrite = cluster.outsider().job("--dir-rw .", "overwrite in/b.txt store none");
    overwrite.run().exits_with(1).says(&["cannot be overwritten"]);
}

#[test]
fn a_file_that_links_lead_to_is_read_once_and_a_cycle_ends() {
    let (cluster, _) = cluster_with(&[]);
    let (reader, at) = (Reader::of_folders(&cluster), |path: &str| cluster.dir().join(path));
    put(&cluster, "in/2024-02-29/rows.txt", "february\n");
    put(&cluster, "in/2024-03-01/rows.txt", "march\n");
    put(&cluster, "beside.txt", "not in the input\n");
    symlink("2024-03-01", at("in/latest")).unwrap();
    symlink("2024-02-29/rows.txt", at("in/first.txt")).unwrap();
    for path in ["in", "in/*", "in/*/rows.txt", "in/**/*.txt", "in/{latest,2024-02-29}"] {
        reader.reads(path, "february march");
    }
    reader.reads("in/latest", "march");

    symlink("..", at("in/up")).unwrap();
    symlink("../2024-03-01", at("in/2024-02-29/next")).unwrap();
    symlink("../2024-02-29", at("in/2024-03-01/previous")).unwrap();
    // A hard link is a file in its own right, as tools that save space make them.
    fs::hard_link(at("in/2024-03-01/rows.txt"), at("in/2024-03-01/same.txt")).unwrap();
    reader.reads("in", "february march march");
    reader.reads("in/latest", "february march march");
}

#[test]
fn a_folder_is_refused_while_an_overwrite_has_moved_one_of_its_outputs_aside() {
    let (cluster, _) = cluster_with(&[]);
    let aside = ".nmhost-appattempt_1_0001_000001-0000000000000001.old";
    put(&cluster, "in/day=1/part-00000", "a\n");
    put(&cluster, &format!("in/{aside}/part-00000"), "b\n");
    let reader = Reader::of_folders(&cluster);
    reader.refuses("in", &[aside, "rename that folder back"]);
    reader.reads("in/day=1", "a");
}

#[test]
fn on_s3_an_output_that_release_1_has_half_published_is_refused() {
    let Some(s3) = S3Server::start() else { return };
    let (cluster, _) = cluster_with(&[]);
    let reader = Reader::of_s3(&cluster, &s3);
    s3.put("all/out/part-00000", "a\nb\n");
    s3.put("all/out/_publishing-1", "{}");
    for path in ["all/out", "all", "all/out/part-*", "all/*/part-00000"] {
        reader.refuses(path, &["all/out", "only partly published", "run it again"]);
    }

    // A publisher that dies just after `_SUCCESS` leaves its journal beside a whole output.
    s3.put("all/out/_SUCCESS", "");
    reader.reads("all/out", "a b");
}
