//! spark-submit's ways to configure a job.

use crate::support::{Submit, cluster_of, put};

#[test]
fn an_option_wins_over_conf_and_that_over_the_file_and_that_over_a_variable() {
    let (cluster, alice) = cluster_of(1);
    put(
        &cluster,
        "conf/spark-defaults.conf",
        "\u{feff}spark.executor.memory   200m\r\nspark.mine = kept\r\n",
    );
    put(&cluster, "own.conf", "spark.executor.memory: 0.25GiB");
    let memory = |options: &str, conf_dir: &str| {
        let job = alice.job(options, "settings spark.executor.memory");
        job.env("SPARK_EXECUTOR_MEMORY", "100m").env("SPARK_CONF_DIR", conf_dir).run().success().stdout
    };
    for (options, conf_dir, expected) in [
        ("", "absent", 100),
        ("", "conf", 200),
        ("--properties-file own.conf", "conf", 256),
        ("--conf spark.executor.memory=300 --properties-file own.conf", "conf", 300),
        ("--executor-memory 1g --executor-memory=400M --conf spark.executor.memory=300", "conf", 400),
    ] {
        assert_eq!(memory(options, conf_dir), format!("None Some(\"{expected}m\")\n"), "{options}");
    }
    for (options, expected) in [("", "None"), ("--load-spark-defaults", "Some(\"kept\")")] {
        let job = alice.job(&format!("--properties-file own.conf {options}"), "settings spark.mine");
        job.env("SPARK_HOME", ".").run().prints(&format!("None {expected}\n"));
    }
}

#[test]
fn a_script_for_spark_works_with_one_warning_for_all_that_is_the_jvms() {
    let (cluster, alice) = cluster_of(1);
    put(&cluster, "lookup.txt", "found\n");
    let defaults = "spark.master yarn\nspark.serializer org.apache.spark.serializer.KryoSerializer\n\
        spark.executor.extraJavaOptions -XX:+PrintGCDetails \\\n  -Dkey=value\nspark.eventLog.enabled true\n\
        spark.sql.shuffle.partitions 400\nspark.yarn.dist.files lookup.txt#table\nspark.yarn.tags etl, nightly\n\
        spark.executorEnv.WHO executor\nspark.yarn.appMasterEnv.WHO driver\nspark.executor.memroy 2g\n";
    put(&cluster, "job.conf", defaults);
    let options = "--properties-file job.conf --deploy-mode cluster --class org.example.Etl --queue default --jars a.jar,b.jar \
                   --driver-java-options -Dx=1 --conf spark.yarn.priority=3 --conf spark.executor.memoryOverhead=512";
    let output = alice.job(options, "echo WHO --conf").run().success();
    let output = output
        .prints("[\"--conf\"]\nOk(\"driver\")\nOk(\"executor\")\n")
        .says(&["did you mean spark.executor.memory?"]);
    let warnings = Vec::from_iter(output.stderr.lines().filter(|line| line.contains("JVM")));
    assert!(
        matches!(warnings[..], [line] if line.contains("--jars") && line.contains("spark.serializer")),
        "{output}"
    );
    let report = &alice.status(&alice.latest())["report"];
    assert_eq!((&report["tags"], &report["priority"]), (&serde_json::json!(["etl", "nightly"]), &3.into()));
    alice.job(options, "cat table").run().success().prints("found\n");
}

#[test]
fn a_wrong_setting_is_refused_before_anything_is_submitted() {
    let (_cluster, alice) = cluster_of(1);
    for (options, expected) in [
        ("--properties-file absent.conf", "absent.conf"),
        ("--conf spark.locality.wait=soon", "spark.locality.wait"),
        ("--conf spark.dynamicAllocation.enabled=yes", "neither true nor false"),
        (
            "--conf spark.dynamicAllocation.minExecutors=5 --conf spark.dynamicAllocation.maxExecutors=2",
            "at most 2",
        ),
        ("--num-executors 0", "at least 1"),
        ("--tags a,b,c,d,e,f,g,h,i,j,k", "10 tags"),
    ] {
        alice.job(options, "actions 1").run().exits_with(2).says(&[expected]);
    }
    assert!(alice.applications().is_empty());
}
