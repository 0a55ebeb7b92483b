//! A model of blocks, and of a host's outputs. The real commit protocol publishes those.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use nmhost_protocol::AttemptId;
use nmhost_protocol::abi::{
    Answer, Block, BlockId, ErrorKind, Event, Handle, HostError, Operation, Output, Reply,
};
use nmhost_protocol::commit::{self, Write};

use crate::guests::Guest;
use crate::network::IDLE_TIMEOUT;
use crate::node::{id_of, index_of};
use crate::reader;
use crate::table::{Intent, Store, Table, Task};
use crate::workload::Content;
use crate::world::{Host, SECOND, World};

#[derive(Default)]
pub struct Storage {
    pub staged: Vec<Content>,
    pub tables: BTreeMap<String, Rc<RefCell<Table>>>,
    /// The outputs that are being written, by token.
    open: Rc<RefCell<BTreeMap<u64, Write>>>,
    last_number: u64,
}

/// An operation on an output, which its host is carrying out.
struct Running {
    attempt: AttemptId,
    host: Host,
    handle: Handle,
    table: Rc<RefCell<Table>>,
    task: Task<Answer>,
    confirmation: Rc<Cell<Confirmation>>,
}

/// Whether the ResourceManager has said that a writer's attempt is current.
#[derive(Clone, Copy, Default, PartialEq)]
enum Confirmation {
    #[default]
    Unwanted,
    Wanted,
    Asked,
    Given(bool),
}

fn refusal(why: &str) -> Answer {
    Err(HostError::new(ErrorKind::Denied, why))
}

impl World {
    pub fn store_block(&mut self, attempt: AttemptId, node: usize, content: Content) -> Option<Block> {
        self.storage.last_number += 1;
        let block = Block {
            id: BlockId(id_of(node), self.storage.last_number),
            bytes: 1000,
            checksum: content.value as u32,
        };
        self.nodes[node].attempts.get_mut(&attempt)?.blocks.insert(block.id.1, content);
        Some(block)
    }

    pub fn drop_blocks(&mut self, attempt: AttemptId, from: Host, blocks: Vec<BlockId>) {
        for BlockId(node, number) in blocks {
            if self.reaches(from, Host::Node(index_of(&node))) {
                self.nodes[index_of(&node)]
                    .attempts
                    .get_mut(&attempt)
                    .map(|node_attempt| node_attempt.blocks.remove(&number));
            }
        }
    }

    pub fn begin_operation(&mut self, attempt: AttemptId, host: Host, handle: Handle, operation: Operation) {
        // An operation takes effect at some moment before its answer arrives.
        let finish = move |world: &mut Self, work: Box<dyn FnOnce(&mut Self) -> Answer>| {
            let [before, after] = [(); 2].map(|()| world.millis(0..100));
            world.after(before, host, move |world| {
                let done = Event::Done { operation: handle, answer: work(world) };
                world.after(after, host, move |world| world.post(Guest::Master(attempt), done));
            });
        };
        match operation {
            Operation::Abort(output) => drop(self.storage.open.borrow_mut().remove(&output.token)),
            Operation::Publish { output, files, summary } => {
                self.reach(host, Host::ResourceManager, Duration::MAX, move |world, _| {
                    if !world.confirm(attempt) {
                        return world.count("stale publishers refused");
                    }
                    // The job may have been failed, and its output aborted, while this waited.
                    let Some(write) = world.storage.open.borrow_mut().remove(&output.token) else {
                        return finish(world, Box::new(|_| refusal("it is no longer being written")));
                    };
                    let intent = Intent { write: write.clone(), token: output.token, parts: files.clone() };
                    world.start(
                        attempt,
                        host,
                        handle,
                        &output.path,
                        Some(intent),
                        async move |store, confirmation| {
                            let confirm = async {
                                confirmation.set(Confirmation::Wanted);
                                loop {
                                    match confirmation.get() {
                                        Confirmation::Given(true) => return Ok(()),
                                        Confirmation::Given(false) => {
                                            return refusal("it was given up").map(drop);
                                        }
                                        _ => store.timer.sleep(SECOND / 20).await,
                                    }
                                }
                            };
                            commit::commit(&store, &write, output.token, files, summary, confirm)
                                .await
                                .map(|()| Reply::Done)
                        },
                    );
                })
            }
            Operation::CopyBlock { block, to } => {
                let (from, to) = (index_of(&block.0), index_of(&to));
                let copy = move |world: &mut Self| {
                    let node_attempt = world.nodes[from]
                        .attempts
                        .get(&attempt)
                        .filter(|_| world.reaches(Host::Node(from), Host::Node(to)));
                    let content =
                        node_attempt.and_then(|node_attempt| node_attempt.blocks.get(&block.1)).cloned();
                    let copy = content.and_then(|content| world.store_block(attempt, to, content));
                    copy.inspect(|_| world.count("blocks moved"))
                        .map_or(refusal("it is lost"), |copy| Ok(Reply::Block(copy)))
                };
                self.reach(host, Host::Node(to), IDLE_TIMEOUT, move |world, _| finish(world, Box::new(copy)));
            }
            operation => {
                let write = Write::new(operation, attempt, |_, _| Vec::new()).expect("it begins an output");
                self.storage.last_number += 1;
                let (path, token, open) =
                    (write.path.clone(), self.storage.last_number, self.storage.open.clone());
                self.start(attempt, host, handle, &path, None, async move |store, _| {
                    commit::check(&store, &write, None).await?;
                    let output =
                        Output { path: write.path.clone(), token, in_place: write.mode.id().is_some() };
                    open.borrow_mut().insert(token, write);
                    Ok(Reply::Output(output))
                });
            }
        }
    }

    fn start(
        &mut self,
        attempt: AttemptId,
        host: Host,
        handle: Handle,
        path: &str,
        intent: Option<Intent>,
        work: impl AsyncFnOnce(Store, Rc<Cell<Confirmation>>) -> Answer + 'static,
    ) {
        let table =
            self.storage.tables.entry(path.into()).or_insert_with(|| Table::with(Default::default())).clone();
        let (timer, confirmation, random) = (Rc::default(), Rc::default(), RefCell::new(self.random.fork()));
        let store =
            Store { table: table.clone(), intent, timer: Rc::clone(&timer), random, failure_odds: None };
        let task = Task { future: Box::pin(work(store, Rc::clone(&confirmation))), timer };
        self.after(Duration::ZERO, host, move |world| {
            world.go_on(Running { attempt, host, handle, table, task, confirmation })
        });
    }

    fn go_on(&mut self, mut running: Running) {
        let Running { attempt, host, handle, .. } = running;
        let polled = running.task.poll(self.now);
        if self.one_in(4) && reader::read(&running.table, reader::STARTS[self.random.usize(..3)], true, || {})
        {
            self.count("listings beside a job checked");
        }
        if running.confirmation.get() == Confirmation::Wanted {
            let confirmation = running.confirmation.clone();
            confirmation.set(Confirmation::Asked);
            self.reach(host, Host::ResourceManager, Duration::MAX, move |world, _| {
                confirmation.set(Confirmation::Given(world.confirm(attempt)))
            });
        }
        match polled {
            Err(time) => self.after(time - self.now, host, move |world| world.go_on(running)),
            // As on a real host, a master that was given up is not told.
            Ok(_) if running.confirmation.get() == Confirmation::Given(false) => {}
            Ok(answer) => {
                let (delay, done) = (self.millis(0..100), Event::Done { operation: handle, answer });
                self.after(delay, host, move |world| world.post(Guest::Master(attempt), done));
            }
        }
    }
}
