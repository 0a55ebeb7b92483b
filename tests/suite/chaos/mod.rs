//! Runs jobs with known answers on clusters of real processes, and meanwhile breaks those at random.
//!
//! `NMHOST_CHAOS=RUNS` or `RUNS,FIRST_SEED` asks for more than the few that are run by default. A seed decides the
//! faults and their times, though not what the job is doing just then.

mod lane;
mod network;
mod rdd_job;
mod reader;
mod sql_job;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use fastrand::Rng;
use nmhost_cluster::{Client, Command, Process, eventually};

use self::lane::{HOSTS, Lane, NODES};
use self::network::Network;
use self::rdd_job::RddJob;
use self::sql_job::SqlJob;
use crate::support::etcd::Etcd;
use crate::support::{Submit, await_idle, files_under, guests, holds, sql, tools};

/// No limit on retries is lower than this, so every job must succeed.
const MOST_FAULTS: usize = 3;
/// Runs spend their time waiting, so this many go on at once.
const MOST_LANES: u64 = 12;
/// Longer than it takes to give up a silent node.
const LONG_MILLIS: u64 = 13_000;
const NUMBERS: u64 = 30_000;

type Counts = Mutex<BTreeMap<String, u64>>;

/// A job that writes beneath a folder. It prints "started", and later "changing the table".
trait Job {
    fn command(&self, client: &Client, options: &str) -> Command;
    /// Checks what it wrote, and gives something to count.
    fn check(self: Box<Self>, folder: &Path, story: &str) -> (&'static str, u64);
}

/// The sum of the numbers that have each remainder by 101.
fn sums() -> Vec<u64> {
    (0..101).map(|remainder| (remainder..NUMBERS).step_by(101).sum()).collect()
}

#[test]
fn jobs_give_exact_answers_while_their_cluster_is_broken_at_random() {
    let asked = env::var("NMHOST_CHAOS").unwrap_or("8".into());
    let (runs, first) = asked.split_once(',').unwrap_or((&asked, "0"));
    let [runs, first] =
        [runs, first].map(|number| number.parse::<u64>().expect("NMHOST_CHAOS is RUNS or RUNS,FIRST"));
    let (seeds, counts) = (Mutex::new(first..first + runs), Counts::default());
    guests::jobs();
    sql::module();
    thread::scope(|scope| {
        for number in 0..runs.div_ceil(2).min(MOST_LANES) {
            let (seeds, counts) = (&seeds, &counts);
            scope.spawn(move || {
                let etcd = (number % 4 == 2).then(Etcd::start).flatten();
                // etcd is on the machine's own loopback.
                let mut lane = Lane::start(etcd.is_none().then(|| network_for(number)).flatten(), etcd);
                let alice = lane.cluster.add_user("alice");
                let next_seed = || seeds.lock().unwrap().next();
                std::iter::from_fn(next_seed).for_each(|seed| run(&mut lane, &alice, seed, counts));
            });
        }
    });
    counts.into_inner().unwrap().iter().for_each(|(what, count)| println!("{count:>6} {what}"));
}

fn network_for(lane: u64) -> Option<Network> {
    let warn = |why: &String| {
        let problem =
            format!("broken links are NOT TESTED; that needs root, iproute2 and nftables ({})", why.trim());
        tools::leave_out(&problem);
    };
    Network::new(lane, HOSTS).inspect_err(warn).ok()
}

fn run(lane: &mut Lane, alice: &Client, seed: u64, counts: &Counts) {
    let count = |what: &str, more| *counts.lock().unwrap().entry(what.into()).or_default() += more;
    let (mut random, began) = (Rng::with_seed(seed), Instant::now());
    let mode = ["client", "cluster"][random.usize(..2)];
    let executors = ["--num-executors 3", "--num-executors 2 --executor-cores 2", ""][random.usize(..3)];
    let options =
        format!("--dir-rw . --deploy-mode {mode} --conf spark.speculation={} {executors}", random.bool());
    let kind = if random.u8(..4) == 0 { "unstable" } else { "stable" };
    let (kind, work): (_, Box<dyn Job>) = match seed % 3 {
        2 => ("SQL", Box::new(SqlJob { seed })),
        _ => (kind, Box::new(RddJob::new(&lane.cluster, kind, seed))),
    };
    let mut job = work.command(alice, &options).spawn();
    assert_eq!(job.next_line(), "started");
    // Half of the runs keep their faults for the saves to the table.
    let is_late = seed % 2 == 1;
    if is_late {
        assert_eq!(job.next_line(), "changing the table");
    }

    let mut story = format!("seed {seed}, {kind}, {options}:");
    for left in (0..random.usize(1..=MOST_FAULTS)).rev() {
        let pause = random.u64(..if is_late { 500 } else { 1200 });
        let hold = if random.u8(..3) == 0 { LONG_MILLIS } else { random.u64(..1500) };
        if !still_runs_after(&mut job, pause) {
            break;
        }
        let (fault, node) = lane.strike(&mut random);
        story += &format!(" {fault:?}({node}) after {pause} ms");
        count(&format!("{fault:?}"), 1);
        if random.bool() || left == 0 {
            story += &format!(" for {hold} ms;");
            still_runs_after(&mut job, hold);
            lane.mend();
        }
    }
    lane.mend();
    println!("{story}");

    let output = job.wait();
    assert!(output.code == 0, "{story}\n{output}");
    // Only then is it known that nothing stale can come back.
    await_calm(lane, &story);
    let folder = lane.cluster.dir().join(seed.to_string());
    let (what, more) = work.check(&folder, &story);
    count(what, more);
    fs::remove_dir_all(folder).unwrap();
    count("runs with the exact answer", 1);
    count(
        "further attempts",
        alice.status(&alice.latest())["report"]["attempts"].as_array().unwrap().len() as u64 - 1,
    );
    count("seconds", began.elapsed().as_secs());
}

fn still_runs_after(job: &mut Process, millis: u64) -> bool {
    let until = Instant::now() + Duration::from_millis(millis);
    while job.is_running() && Instant::now() < until {
        thread::sleep(Duration::from_millis(20));
    }
    job.is_running()
}

/// Every node is back, and neither the ResourceManager nor any node's disk has anything of an application.
fn await_calm(lane: &Lane, story: &str) {
    eventually(|| {
        let nodes = lane.cluster.admin().nodes();
        let is_back = |id: &str| nodes.iter().any(|node| node["id"] == id && node["state"] == "RUNNING");
        holds((0..NODES).all(|node| is_back(lane.cluster.nodes()[node].id())), (story, &nodes))?;
        let files = lane.cluster.nodes().iter().flat_map(|node| files_under(node.state_dir()));
        let left = Vec::from_iter(files.filter(|file| file.to_string_lossy().contains("/work/appattempt_")));
        holds(left.is_empty(), (story, left))
    });
    await_idle(&lane.cluster);
}
