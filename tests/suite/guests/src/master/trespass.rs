//! Reaches for what is not this application's, or not this instance's.

use nmhost_protocol::abi::{Address, BlockId, Call, Handle, Operation, Reply, Staged};
use nmhost_protocol::master::ToResourceManager;
use nmhost_protocol::{ContainerId, NodeId};

use crate::Outcome;
use crate::abi::{self, call, open};
use crate::session::{SMALL, Session, read_block, send, worker};

pub fn attempt(session: &mut Session, words: &[&str]) -> Outcome {
    let own = session.instance_info.container.expect("a master has a container");
    match *words {
        ["start-ungranted"] => start(session, ContainerId { number: 99, ..own }, session.node()),
        ["start-itself"] => start(session, own, session.node()),
        ["start-twice"] => {
            let grant = session.obtain(SMALL)?;
            session.start(grant.container, grant.node.clone(), worker("sleep"))?;
            start(session, grant.container, grant.node)
        }
        ["start-after-its-end"] => {
            let grant = session.obtain(SMALL)?;
            session.run(grant.clone(), worker("nothing")).expect("a worker can run");
            start(session, grant.container, grant.node)
        }
        ["start", container, node] => start(session, container.parse()?, NodeId::new(node)),
        ["start-module", name] => {
            let grant = session.obtain(SMALL)?;
            session.run(grant, worker("nothing").module(name))
        }
        // A later, larger ask with the same id must not change what was granted.
        ["enlarge"] => {
            let grant = session.obtain(SMALL)?;
            let resources = nmhost_protocol::Resources::new(256 << 20, SMALL.cores);
            session.tell(ToResourceManager::Ask(nmhost_protocol::master::Ask {
                id: grant.ask,
                resources,
                total: 1,
                locality: Default::default(),
            }));
            session.run(grant, worker("take-64-mib"))
        }
        ["from-worker", task] => {
            let grant = session.obtain(SMALL)?;
            session.run(grant, worker(task).foreground())
        }
        ["connect", container, node] => {
            let address = Address::Container { container: container.parse()?, node: NodeId::new(node) };
            send(open(Call::Connect(address))?, b"hello".into())?;
            session.refusal()
        }
        ["read-block", number, node] => read_block(BlockId(NodeId::new(node), number.parse()?)).map(drop),
        // Neither has an answer, so only the victim can tell. The grant shows that the release was heard.
        ["release-and-drop", container, number, node] => {
            call(Call::DropBlocks(vec![BlockId(NodeId::new(node), number.parse()?)]))?;
            session.tell(ToResourceManager::Release(vec![container.parse()?]));
            session.obtain(SMALL).map(drop)
        }
        ["publish", path, name, staged] => publish(session, path, name, staged),
        ["snapshot"] => Ok(call(Call::Snapshot).map(drop)?),
        ["unopened-handle"] => Ok(abi::read(Handle(12345)).map(drop)?),
        ["garbage"] => Ok(abi::call_with(&[0xc1; 64]).map(drop)?),
        ["wild-pointer"] => {
            abi::call_outside_memory();
            Ok(())
        }
        _ => panic!("no such command: {words:?}"),
    }
}

fn start(session: &mut Session, container: ContainerId, node: NodeId) -> Outcome {
    session.start(container, node, worker("sleep"))?;
    session.refusal()
}

/// Publishes one part. `staged` takes the place of the host's name for it, unless it is `-`.
fn publish(session: &mut Session, path: &str, name: &str, staged: &str) -> Outcome {
    let Reply::Output(output) = session.perform(Operation::CreateOutput { path: path.into() })? else {
        panic!("the reply is not an output")
    };
    let Reply::Staged(real) =
        call(Call::Finish(open(Call::Stage { output: output.clone(), name: name.into() })?))?
    else {
        panic!("the reply is not a staged file")
    };
    let files = vec![(name.into(), if staged == "-" { real } else { Staged(staged.into()) })];
    Ok(session.perform(Operation::Publish { output, files, summary: Default::default() }).map(drop)?)
}

/// What this module does in a container that is not the master's.
pub fn work(task: &str) {
    let answer = match task {
        "nothing" => return,
        "sleep" => return std::thread::sleep(std::time::Duration::from_secs(3600)),
        "take-64-mib" => return drop(std::hint::black_box(vec![1u8; 64 << 20])),
        "resource-manager" => call(Call::Connect(Address::ResourceManager)),
        "publish" => call(Call::Begin(Operation::CreateOutput { path: "out".into() })),
        _ => panic!("no such task: {task}"),
    };
    if let Err(error) = answer {
        eprintln!("{error}");
        std::process::exit(crate::REFUSED);
    }
}
