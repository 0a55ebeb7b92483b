//! Says why a container waits: the limit that holds it, with numbers.

use std::time::Duration;

use nmhost_protocol::Resources;

use crate::Scheduler;
use crate::application::{Application, Want};
use crate::placement::{Obstacle, allows};
use crate::policy::ROOT;
use crate::shares::{Holder, ShareId};

impl Scheduler {
    pub(crate) fn obstacle(&self, application: &Application, want: Want) -> Obstacle {
        let (partition, demand) = (&self.partitions[application.partition], &application.demands[&want]);
        if want == Want::Master {
            let first = self.first_in_line(&partition.shares, application.user_share(&partition.shares));
            let own = self.place(application, want).err();
            return own
                .or(first.map(|it| Obstacle::Behind(it.attempt.application)))
                .unwrap_or(Obstacle::NoNode);
        }
        let mut nodes = partition.beside_masters.fitting(Resources::default()).map(|node| &self.nodes[node]);
        let exists = partition.could_hold(demand.resources)
            && nodes
                .any(|node| allows(&demand.locality, node) && demand.resources.fits_in(node.offer.capacity));
        if exists {
            self.place(application, want).err().unwrap_or(Obstacle::NoRoom)
        } else {
            Obstacle::NoNode
        }
    }

    pub(crate) fn reason(&self, application: &Application, want: Want) -> String {
        let (partition, demand) = (&self.partitions[application.partition], &application.demands[&want]);
        let (shares, queue, size) =
            (&partition.shares, &self.policy.queues[application.queue], demand.resources);
        if self.is_recovering() {
            return "the ResourceManager has just started, and waits for its nodes to return".into();
        }
        if want == Want::Master
            && let Err(refusal) =
                self.could_ever_run(&application.submission, application.queue, application.partition)
        {
            return refusal.to_string();
        }
        let what = if want == Want::Master { "its ApplicationMaster" } else { "a container" };
        let closed = (partition.closed > 0).then(|| self.closed_nodes(application, size)).flatten();
        if let Some(closed) = closed.as_ref().filter(|_| !self.could_open_node_hold(application, size)) {
            return format!("{what} needs {size}, and no node of that size takes work: {closed}");
        }
        let why = match self.obstacle(application, want) {
            Obstacle::NoNode if demand.locality.strict => {
                let names = [&demand.locality.hosts[..], &demand.locality.racks].concat();
                format!("no running node of that size is at {}", names.join(", "))
            }
            Obstacle::NoNode => match partition.largest_node() {
                Some(largest) => format!("the largest running node has {largest}"),
                None => "no node that it can use is running".into(),
            },
            Obstacle::NoRoom => self.no_room(application, want),
            Obstacle::Limit(id) => {
                format!(
                    "{} holds {}, of {}",
                    self.holder(application, id),
                    shares[id].load.used(),
                    self.limit(application, id)
                )
            }
            Obstacle::MasterShare => format!(
                "the ApplicationMasters of queue {} hold {}, of the {} that maximum-am-resource-percent allows",
                queue.name,
                shares[application.queue].load.masters,
                self.master_limit(application)
            ),
            Obstacle::Parallel(id) => {
                let (name, most) =
                    (&self.policy.queues[id].name, self.policy.queues[id].max_parallel_apps.unwrap_or(0));
                return format!(
                    "queue {name} runs {} of the {most} applications that max-parallel-apps allows",
                    self.masters_of_queue(id)
                );
            }
            Obstacle::UserParallel => {
                return format!(
                    "user {} runs {} of the {} applications that max-parallel-apps-per-user allows in queue {}",
                    application.user,
                    self.masters_of_user(application),
                    queue.max_parallel_apps_per_user.unwrap_or(0),
                    queue.name
                );
            }
            Obstacle::Crowded(limit) => {
                let share = &shares[limit.unwrap_or(ROOT)];
                let needs = share.needs.iter().chain(application.submission.worker);
                let need = needs.max_by_key(|need| (need.memory, need.cores)).unwrap_or_default();
                let room = limit
                    .map_or(format!("the cluster's {}", partition.total), |id| self.limit(application, id));
                format!(
                    "must leave room for a container of {need}, while other masters hold {}, of {room}",
                    share.load.masters
                )
            }
            Obstacle::Behind(first) => format!("waits its turn behind {first}"),
        };
        let remedy = match demand.holds.first().map(|id| self.holds[id]) {
            Some(hold) if hold.is_claim => {
                format!(
                    "; borrowed room is taken back for it within {:?}",
                    Duration::from_millis(self.policy.preemption_wait)
                )
            }
            Some(hold) => format!("; node {} keeps what comes free for it", self.nodes[hold.node].id),
            None => String::new(),
        };
        let closed = closed.map(|closed| format!("; {closed}")).unwrap_or_default();
        format!("{what} needs {size}, and {why}{remedy}{closed}")
    }

    fn no_room(&self, application: &Application, want: Want) -> String {
        let (partition, demand) = (&self.partitions[application.partition], &application.demands[&want]);
        let nodes = |size| {
            partition
                .free
                .fitting(size)
                .map(|node| &self.nodes[node])
                .find(|node| allows(&demand.locality, node))
        };
        let Some(node) = nodes(Resources::default()) else { return "no node has room".into() };
        let (used, total) = (partition.shares[ROOT].load.used(), partition.total);
        let mut text = format!("the emptiest node has {} free; {used} of {total} are in use", node.free());
        if node.container_count() >= node.offer.max_containers as usize {
            text += &format!(", and that node runs the {} containers that it can", node.offer.max_containers);
        }
        let mut holds =
            self.holds.values().filter(|hold| self.nodes[hold.node].partition == application.partition);
        if let Some(hold) = holds.next().filter(|hold| hold.application != application.attempt.application) {
            text += &format!(
                ", and node {} keeps {} for {}",
                self.nodes[hold.node].id, hold.size, hold.application
            );
        }
        text
    }

    fn holder(&self, application: &Application, id: ShareId) -> String {
        let share = &self.partitions[application.partition].shares[id];
        let queue = &self.policy.queues[share.queue].name;
        match &share.holder {
            Holder::User(name) => format!("user {name} in queue {queue}"),
            _ => format!("queue {queue}"),
        }
    }

    fn limit(&self, application: &Application, id: ShareId) -> String {
        let share = &self.partitions[application.partition].shares[id];
        let is_users = matches!(share.holder, Holder::User(_));
        format!(
            "the {} that {} allows",
            share.limit,
            if is_users { "user-limit-factor" } else { "maximum-capacity" }
        )
    }
}
