//! One cluster, what can be done to it, and how that is put right.

use std::collections::BTreeSet;

use fastrand::Rng;
use nmhost_cluster::{Cluster, Daemon};

use super::network::{Network, address};
use crate::support::damage::{DAMAGES, block_files};
use crate::support::etcd::Etcd;
use crate::support::nmhost;

/// The hosts are the nodes, and then these two.
pub const NODES: usize = 3;
const RESOURCE_MANAGER: usize = NODES;
const CLIENT: usize = NODES + 1;
pub const HOSTS: usize = NODES + 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillNode,
    StopNode,
    PauseNode,
    KillResourceManager,
    PauseResourceManager,
    DamageBlocks,
    IsolateNode,
    CutLink,
    DegradeLink,
}

/// The last three need namespaces.
const FAULTS: [Fault; 9] = [
    Fault::KillNode,
    Fault::StopNode,
    Fault::PauseNode,
    Fault::KillResourceManager,
    Fault::PauseResourceManager,
    Fault::DamageBlocks,
    Fault::IsolateNode,
    Fault::CutLink,
    Fault::DegradeLink,
];

pub struct Lane {
    pub cluster: Cluster,
    network: Option<Network>,
    /// The hosts that drop packets.
    deaf: BTreeSet<usize>,
    _etcd: Option<Etcd>,
}

impl Lane {
    /// With `etcd`, there are two ResourceManagers.
    pub fn start(network: Option<Network>, etcd: Option<Etcd>) -> Self {
        let launcher = |host| network.as_ref().map(|network| network.launcher(host)).unwrap_or_default();
        let listen =
            |host| network.as_ref().map(|_| format!("--listen {}:8000", address(host))).unwrap_or_default();
        let mut cluster = nmhost().launched_by(&launcher(CLIENT)).empty_cluster();
        let shared = etcd.as_ref().map(|etcd| format!("--etcd {}", etcd.url));
        for options in shared.map_or(vec![listen(RESOURCE_MANAGER)], |options| vec![options; 2]) {
            cluster.add_resource_manager_launched_by(&launcher(RESOURCE_MANAGER), &options);
        }
        for node in 0..NODES {
            cluster.add_node_launched_by(
                &launcher(node),
                &format!("--cores 2 --memory 8g --export-rw . {}", listen(node)),
            );
        }
        Self { cluster, network, deaf: BTreeSet::new(), _etcd: etcd }
    }

    /// The ResourceManagers follow the nodes.
    fn daemon(&mut self, host: usize) -> &mut Daemon {
        match host.checked_sub(NODES) {
            Some(index) => self.cluster.resource_manager_mut(index),
            None => self.cluster.node_mut(host),
        }
    }

    /// Gives what it did, and to which node.
    pub fn strike(&mut self, random: &mut Rng) -> (Fault, usize) {
        let fault = FAULTS[random.usize(..FAULTS.len() - if self.network.is_some() { 0 } else { 3 })];
        let (node, others) = (random.usize(..NODES), 1..HOSTS);
        let manager = NODES + random.usize(..self.cluster.resource_managers().len());
        match fault {
            Fault::KillNode => self.daemon(node).kill(),
            Fault::StopNode if self.daemon(node).is_running() => self.daemon(node).stop(),
            Fault::StopNode => {}
            Fault::PauseNode => self.daemon(node).pause(),
            Fault::KillResourceManager => self.daemon(manager).kill(),
            Fault::PauseResourceManager => self.daemon(manager).pause(),
            Fault::DamageBlocks => {
                for file in block_files(self.daemon(node).state_dir()) {
                    // It may have been freed meanwhile.
                    let _ = DAMAGES.get(random.usize(..5)).map(|damage| damage.inflict(&file));
                }
            }
            Fault::IsolateNode => others.for_each(|step| self.sever(node, (node + step) % HOSTS, [100; 2])),
            // Some cuts go one way only.
            Fault::CutLink => {
                self.sever(node, (node + random.usize(others)) % HOSTS, [100, 100 * random.u32(..2)])
            }
            Fault::DegradeLink => {
                self.sever(node, (node + random.usize(others)) % HOSTS, [random.u32(5..40); 2])
            }
        }
        (fault, node)
    }

    fn sever(&mut self, one: usize, other: usize, [there, back]: [u32; 2]) {
        for (from, to, percent) in
            [(one, other, there), (other, one, back)].into_iter().filter(|way| way.2 > 0)
        {
            self.network.as_ref().unwrap().drop_packets(from, to, percent);
            self.deaf.insert(to);
        }
    }

    /// The ResourceManager goes first, since a node needs it in order to start.
    pub fn mend(&mut self) {
        std::mem::take(&mut self.deaf).into_iter().for_each(|host| self.network.as_ref().unwrap().heal(host));
        for host in (0..NODES + self.cluster.resource_managers().len()).rev() {
            let daemon = self.daemon(host);
            if daemon.is_running() { daemon.resume() } else { daemon.restart() }
        }
    }
}
