//! The compile cache, and compiles that outlast their application.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nmhost_cluster::{Nmhost, eventually};

use crate::support::{NODE, Submit, binary, files_under, guests, holds, put};

fn compiled(dir: &Path) -> Vec<PathBuf> {
    files_under(dir).into_iter().filter(|file| file.extension().is_some_and(|it| it == "cwasm")).collect()
}

#[test]
fn damaged_code_is_compiled_again_by_a_node_and_by_a_local_master() {
    let mut cluster = Nmhost::new(binary()).cluster();
    cluster.add_node(NODE);
    let admin = cluster.admin();
    admin.shell("", "echo").run().success();
    for master in ["--master yarn", "--master local"] {
        for file in compiled(&cluster.root().join("compiled")) {
            // The machine code starts on the second page.
            fs::File::options()
                .write(true)
                .open(file)
                .unwrap()
                .write_all_at(&[0xf4; 64 << 10], 4096)
                .unwrap();
        }
        admin.shell(master, "echo").run().success().prints("[]\n");
    }
}

#[test]
fn a_compile_goes_on_when_its_application_is_killed() {
    let mut cluster = Nmhost::new(binary()).cluster();
    cluster.add_node(NODE);
    let admin = cluster.admin();
    let mut first = admin.command("submit --deploy-mode cluster --framework").arg(guests::master()).spawn();
    first.wait_for_stderr("is compiling");
    admin.command("app kill").arg(admin.latest()).run().success();
    first.wait();
    eventually(|| holds(compiled(&cluster.root().join("compiled")).len() == 1, "nothing is compiled"));
}

#[test]
fn the_compile_cache_is_a_part_of_the_cache_size() {
    let cluster = Nmhost::new(binary()).empty_cluster();
    let sandbox = |options| {
        let command = cluster.outsider().command("--sandbox --state-dir state --memory 8g").words(options);
        command.env("NMHOST_COMPILE_CACHE", "")
    };
    sandbox("--cache-size 1g --compile-cache-size 2g").run().exits_with(2).says(&["raise --cache-size"]);
    for options in ["--cache-size 0", "--compile-cache-size 0"] {
        let mut daemon = sandbox(options).spawn();
        daemon.next_line();
        for pages in 0..2 {
            let text = format!(r#"(module (memory {pages}) (func (export "_start")) (data "{options}"))"#);
            put(&cluster, "tiny.wasm", wat::parse_str(text).unwrap());
            // It is no master, so it fails, but only once it has been compiled.
            cluster
                .client("state/admin.toml")
                .command("submit --framework tiny.wasm")
                .run()
                .says(&["compiling"]);
        }
        assert_eq!(compiled(&cluster.dir().join("state/compiled")).len(), 1);
    }
}

#[test]
fn only_a_local_master_that_is_asked_to_uses_quick_code() {
    let mut cluster = Nmhost::new(binary()).cluster();
    cluster.add_node(NODE);
    let admin = cluster.admin();
    admin
        .job("--quick-compile --master yarn", "echo")
        .run()
        .exits_with(2)
        .says(&["--quick-compile", "local"]);
    admin.job("--quick-compile --master local[2]", "echo HOME").run().success();
    let [file] = &compiled(&cluster.root().join("compiled"))[..] else { panic!("there is not one file") };
    assert!(file.to_string_lossy().ends_with("-quick.cwasm"));
}

#[test]
fn a_built_in_module_is_compiled_once_for_all_of_a_users_state_folders() {
    let folder = Nmhost::new(binary()).empty_cluster();
    let (cache, program) =
        (folder.dir().join("cache"), wat::parse_str(r#"(module (func (export "_start")))"#));
    put(&folder, "tiny.wasm", program.unwrap());
    for (state, is_first) in [("one", true), ("two", false)] {
        let sandbox = folder.outsider().command("--sandbox --memory 8g --state-dir").arg(state);
        let mut daemon = sandbox.env("NMHOST_COMPILE_CACHE", "").env("XDG_CACHE_HOME", &cache).spawn();
        daemon.next_line();
        let admin = folder.client(format!("{state}/admin.toml"));
        let output = admin.command("shell tiny.wasm").run();
        assert_eq!(output.success().stderr.contains("compiling shell.wasm"), is_first);
        // The tenant's program stays in the node's own folder.
        assert_eq!([&cache, &folder.dir().join(state)].map(|dir| compiled(dir).len()), [1, 1]);
    }
}
