//! Starting on Winch's code, and moving to Cranelift's.

use nmhost_runtime::{Outcome, Program};

use crate::compiling::{cached_files, module};
use crate::support::{MIB, Node, Puppet, expect_event, puppet};

async fn load_quickly(node: &Node, module: &[u8]) -> Program {
    node.runtime.allow_quick_code(blake3::hash(module).into());
    node.try_load(module, || ()).await.unwrap()
}

/// How many files of quick code the cache has, and how many of optimised code.
fn cached(node: &Node) -> (usize, usize) {
    let files = cached_files(node);
    let quick = files.iter().filter(|file| file.to_string_lossy().ends_with("-quick.cwasm")).count();
    (quick, files.len() - quick)
}

/// Whether the guest is still there.
async fn compute(guest: &mut Puppet) -> bool {
    guest.try_call("fill", &[MIB, 1, 30 * MIB]).await.is_some()
}

#[tokio::test]
async fn only_a_module_that_asks_starts_on_quick_code_and_little_of_that_is_kept() {
    let node = Node::new();
    for pages in 1..10 {
        let program = load_quickly(&node, &module(&format!("(memory {pages})"))).await;
        assert!(matches!(node.container(|_| ()).outcome(&program, &[]).await, Outcome::Returned));
    }
    assert_eq!(cached(&node), (4, 0));

    let sharing = Node::configured(|config| config.cache.path = node.path("cache"));
    sharing.try_load(&module("(memory 9)"), || ()).await.unwrap();
    assert_eq!(cached(&node), (4, 1), "quick code that another process left is not used");
}

#[tokio::test]
async fn what_winch_lacks_goes_to_cranelift() {
    let node = Node::new();
    load_quickly(&node, &module("(func $again return_call $again)")).await;
    load_quickly(&node, &module("(memory 1) (func (drop (i32.atomic.load (i32.const 0))))")).await;
    assert_eq!(cached(&node), (0, 2));
}

#[tokio::test]
async fn a_fork_starts_again_on_optimised_code_unless_it_has_had_side_effects() {
    let node = Node::new();
    let program = load_quickly(&node, &wat::parse_str(puppet::module("")).unwrap()).await;
    let (container, executor) = (node.container(|_| ()), node.container(|config| config.cores = 2));
    let mut driver = Puppet::run(&container.sandbox, &program);
    driver.call("grow", &[512]).await;
    driver.call("set_global", &[5]).await;
    let snapshot = driver.snapshot().await;
    let fork = || Puppet::fork(&executor.sandbox, &program, &snapshot, 0);

    let (mut pure, mut writer) = (fork(), fork());
    writer.open("tmp/made").await;
    expect_event("the fork should be ended", async { while compute(&mut pure).await {} }).await;
    assert!(matches!(pure.end().await, Outcome::Superseded));
    assert_eq!(cached(&node), (1, 1));

    for mut guest in [fork(), writer, driver] {
        for _ in 0..20 {
            assert!(compute(&mut guest).await);
        }
        assert_eq!(guest.call("get_global", &[]).await, 5);
        assert!(matches!(guest.end().await, Outcome::Returned));
    }
}
