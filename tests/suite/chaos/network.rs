//! Hosts that are network namespaces, on a bridge in one more. Nothing of it touches the machine's own network.

use std::process::{self, Command};

pub struct Network {
    prefix: String,
    hosts: usize,
}

fn run(line: &str) -> Result<(), String> {
    let mut words = line.split(' ');
    let output = Command::new(words.next().unwrap())
        .args(words)
        .output()
        .map_err(|error| format!("{line}: {error}"))?;
    if output.status.success() {
        Ok(())
    } else {
        Err(format!("{line}: {}", String::from_utf8_lossy(&output.stderr)))
    }
}

pub fn address(host: usize) -> String {
    format!("10.0.0.{}", host + 1)
}

impl Network {
    pub fn new(lane: u64, hosts: usize) -> Result<Self, String> {
        let network = Self { prefix: format!("nmhost-chaos-{}-{lane}", process::id()), hosts };
        let hub = network.name(hosts);
        run(&format!("ip netns add {hub}"))?;
        run(&format!("ip netns exec {hub} nft list tables"))?;
        run(&format!("ip -n {hub} link add name hub up type bridge"))?;
        for host in 0..hosts {
            let name = network.name(host);
            run(&format!("ip netns add {name}"))?;
            run(&format!("ip -n {hub} link add port{host} type veth peer name eth0 netns {name}"))?;
            run(&format!("ip -n {hub} link set port{host} master hub up"))?;
            run(&format!("ip -n {name} address add {}/24 dev eth0", address(host)))?;
            run(&format!("ip -n {name} link set eth0 up"))?;
            run(&format!("ip -n {name} link set lo up"))?;
        }
        Ok(network)
    }

    fn name(&self, host: usize) -> String {
        format!("{}-{host}", self.prefix)
    }

    pub fn launcher(&self, host: usize) -> String {
        format!("ip netns exec {}", self.name(host))
    }

    /// Drops so many of each hundred packets from one host to another.
    pub fn drop_packets(&self, from: usize, to: usize, percent: u32) {
        let chain = "add table ip chaos ; add chain ip chaos input { type filter hook input priority 0 ; }";
        let some = if percent < 100 { format!("numgen random mod 100 < {percent} ") } else { String::new() };
        let rule = format!("add rule ip chaos input ip saddr {} {some}drop", address(from));
        run(&format!("{} nft {chain} ; {rule}", self.launcher(to))).unwrap();
    }

    pub fn heal(&self, host: usize) {
        run(&format!("{} nft add table ip chaos ; delete table ip chaos", self.launcher(host))).unwrap();
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        for host in 0..=self.hosts {
            // One that was never made needs no removing.
            let _ = run(&format!("ip netns delete {}", self.name(host)));
        }
    }
}
