//! The Rust samples of the README and the docs do what their pages say, in the real sandbox.

use std::io::Write;

use flate2::write::GzEncoder;

use crate::support::guests::beside_the_embedded;
use crate::support::{ROOT, cluster_of, put};

const SALES: &str = "town,sold,price\nUlm,2031-01-02T03:04:05Z,2.5\nRye,2031-01-02T03:04:05Z,\n";

/// Each sample's name, its argument, and what it prints.
const EXPECTED: [(&str, &str, &str); 9] = [
    ("readme_1", "books", "2 words\n"),
    ("sdk_1", "", "3 cat\n2 hat\n"),
    ("first_job_1", "access.log", "2 /missing\n1 /old\n"),
    ("partitions", "", "[(1, 5)] 64 Some(7)\n"),
    ("porting", "", "[(\"the\", 4), (\"cat\", 3), (\"hat\", 2)]\n"),
    ("sales", "", "[(\"Ulm\", Some(2.5))]\n"),
    ("input_options", "", "[(\"Köln\", 1.5)] 1\n"),
    ("nightly", "", "[1] Some(2)\n"),
    ("executor_sizes", "", "[('a', 3)]\n"),
];

#[test]
fn every_sample_compiles_and_gives_the_right_answer() {
    let mut cargo = std::process::Command::new(env!("CARGO"));
    cargo.args(["build", "--locked", "--package", "nmhost-samples"]).current_dir(ROOT);
    let module = beside_the_embedded(&mut cargo).1.join("nmhost-samples.wasm");

    let (cluster, alice) = cluster_of(1);
    put(&cluster, "books/one.txt", "the cat the hat\na cat the hat the cat\n");
    put(&cluster, "access.log", "GET / 200\nGET /missing 404\nGET /old 404\nGET /missing 404\n");
    put(&cluster, "export.csv", b"town,price\nK\xf6ln,1.5\nUlm,much\n");
    put(&cluster, "lake/raw/a.json", "{\"id\": 1, \"time\": \"2031-05-17T09:30:00Z\"}\n{}\n");
    let mut sales = GzEncoder::new(Vec::new(), Default::default());
    sales.write_all(SALES.as_bytes()).unwrap();
    put(&cluster, "sales/2031-01.csv.gz", sales.finish().unwrap());

    for (name, argument, printed) in EXPECTED {
        let options = format!("--dir-rw . --env SAMPLE={name}");
        alice.submit(&options, &module).words(argument).run().success().prints(printed);
    }
    // Its container exits with that, if it sees the class.
    alice.submit("--framework --class seven --env SAMPLE=framework", &module).run().exits_with(7);
    for name in alice.submit("", &module).run().success().stdout.lines() {
        assert!(name == "framework" || EXPECTED.iter().any(|it| it.0 == name), "nothing checks {name}");
    }
}
