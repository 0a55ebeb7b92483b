//! What is refused at once, since waiting would not help.

use nmhost_protocol::units::MIB;
use nmhost_protocol::{ApplicationId, Resources};
use serde::{Deserialize, Serialize};

use crate::partition::PartitionIndex;
use crate::policy::QueueId;
use crate::{QueueState, Scheduler, Submission};

const SMALLEST_MASTER: Resources = Resources { memory: MIB, cores: 0 };
const SMALLEST_WORKER: Resources = Resources { memory: MIB, cores: 1 };

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("{0} has ended, and can no longer be changed")]
    Ended(ApplicationId),
    #[error("{0} was not handed out to you, or has been used; POST to /apps/new-application for another")]
    NotReserved(ApplicationId),
    #[error("the cluster has no nodes; start one with `nmhost --sandbox --join FILE`")]
    NoNodes,
    #[error(
        "no running node has {wanted}; `nmhost node list` shows their labels, and --node-label chooses one"
    )]
    NoSuchLabel { wanted: String },
    #[error("queue {queue} may not use nodes with the label {label:?}; see `nmhost queue status {queue}`")]
    LabelForbidden { queue: String, label: String },
    #[error("there is no queue {name:?}; this cluster has {queues}")]
    NoSuchQueue { name: String, queues: String },
    #[error("{0} may not submit to any queue; ask the administrator for access")]
    NoQueueOpen(String),
    #[error("choose a queue with --queue; {user} may submit to {queues}")]
    WhichQueue { user: String, queues: String },
    #[error("{user} may not submit to queue {queue}, but to {queues}; ask the administrator for access")]
    Forbidden { user: String, queue: String, queues: String },
    #[error("queue {0} only holds other queues; choose one of those from `nmhost queue list`")]
    NotALeaf(String),
    #[error("queue {0} is stopped, and takes no new applications; choose another with --queue")]
    Stopped(String),
    #[error("{what} needs {needed}, but the largest node has {largest}; ask for less, or add a larger node")]
    TooLarge { what: &'static str, needed: Resources, largest: Resources },
    #[error(
        "the ApplicationMaster needs {master} and each container needs {worker}, but the only node that \
         can hold either has {node}; ask for less, or add a node"
    )]
    NotTogether { master: Resources, worker: Resources, node: Resources },
    #[error(
        "the ApplicationMaster and one container need {needed}, but {key} allows {limit} in queue {queue}; \
         ask for less, or choose another queue"
    )]
    OverLimit { needed: Resources, limit: Resources, key: &'static str, queue: String },
    #[error("a container needs at least {least}, but {asked} was asked for")]
    TooSmall { least: Resources, asked: Resources },
    #[error(
        "queue {queue} has the {most} unfinished applications that maximum-applications allows; try again later"
    )]
    Full { queue: String, most: u32 },
    #[error(
        "{user} has the {most} unfinished applications that maximum-applications-per-user allows in queue \
         {queue}; wait for some, or kill them"
    )]
    UserFull { user: String, queue: String, most: u32 },
    #[error(
        "queue {queue} has {count} unfinished applications, so it must stay, and stay a leaf; set its state to \"STOPPED\" until they have ended"
    )]
    QueueInUse { queue: String, count: u32 },
}

/// What an application could have of the cluster, which its default sizes are made to fit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Room {
    /// The node with the most memory, cut down to `most`.
    pub largest_node: Resources,
    /// All that its queue and its user may hold.
    pub most: Resources,
}

impl Scheduler {
    /// Whether [`submit`](Self::submit) would take it, so that a refusal need not wait for uploads.
    pub fn admissible(&self, user: &str, submission: &Submission) -> Result<(), Refusal> {
        self.admit(user, submission).map(drop)
    }

    pub fn room(&self, queue: &str, label: Option<&str>) -> Result<Room, Refusal> {
        let (queue, partition) = self.locate(queue, label)?;
        let [most, of_user] = self.limits(queue, partition).map(|(limit, _)| limit);
        let least = |a: Resources, b: Resources| a - (a - b);
        let (most, largest) =
            (least(most, of_user), self.partitions[partition].largest_node().unwrap_or_default());
        Ok(Room { largest_node: least(largest, most), most })
    }

    /// The label of the nodes that a submission would use.
    pub fn label_of(&self, submission: &Submission) -> Result<&str, Refusal> {
        let (_, partition) = self.locate(&submission.queue, submission.label.as_deref())?;
        Ok(&self.partitions[partition].label)
    }

    pub(crate) fn admit(
        &self,
        user: &str,
        submission: &Submission,
    ) -> Result<(QueueId, PartitionIndex), Refusal> {
        let (id, partition) = self.locate(&submission.queue, submission.label.as_deref())?;
        for ancestor in self.policy.path(id) {
            let queue = &self.policy.queues[ancestor];
            if self.unfinished[ancestor] >= queue.maximum_applications {
                return Err(Refusal::Full { queue: queue.name.clone(), most: queue.maximum_applications });
            }
        }
        let (queue, most) = (&self.policy.queues[id], self.policy.queues[id].maximum_applications_per_user);
        let shares = self.partitions.iter().filter_map(|partition| partition.shares.user(id, user));
        if shares.map(|share| share.children.len()).sum::<usize>() >= most as usize {
            return Err(Refusal::UserFull { user: user.into(), queue: queue.name.clone(), most });
        }
        self.could_ever_run(submission, id, partition).map(|()| (id, partition))
    }

    fn locate(&self, queue: &str, label: Option<&str>) -> Result<(QueueId, PartitionIndex), Refusal> {
        let id = self.policy.find(queue)?;
        let queue = &self.policy.queues[id];
        let (name, label) = (queue.name.clone(), label.unwrap_or(&queue.default_label));
        if !queue.is_leaf {
            return Err(Refusal::NotALeaf(name));
        }
        if queue.state == QueueState::Stopped {
            return Err(Refusal::Stopped(name));
        }
        if !queue.may_use(label) {
            return Err(Refusal::LabelForbidden { queue: name, label: label.into() });
        }
        let mut running =
            self.partitions.iter().enumerate().filter(|(_, it)| !it.hosts.is_empty()).peekable();
        running.peek().ok_or(Refusal::NoNodes)?;
        let wanted = || if label.is_empty() { "no label".into() } else { format!("the label {label:?}") };
        let (partition, _) = running
            .find(|(_, it)| it.label == label)
            .ok_or_else(|| Refusal::NoSuchLabel { wanted: wanted() })?;
        Ok((id, partition))
    }

    /// A queue's maximum is never above its parent's.
    fn limits(&self, queue: QueueId, partition: PartitionIndex) -> [(Resources, &'static str); 2] {
        let shares = &self.partitions[partition].shares;
        [
            (shares[queue].limit, "maximum-capacity"),
            (shares.user_limit(&self.policy, queue), "user-limit-factor"),
        ]
    }

    pub(crate) fn could_ever_run(
        &self,
        submission: &Submission,
        queue: QueueId,
        partition: PartitionIndex,
    ) -> Result<(), Refusal> {
        let master = submission.master;
        let what = "the ApplicationMaster's container, with its driver if it has one,";
        self.could_ever_hold(what, SMALLEST_MASTER, master, partition)?;
        match submission.worker {
            Some(worker) => self.could_ever_grant(master, worker, queue, partition),
            None => self.under_limits(master, queue, partition),
        }
    }

    pub(crate) fn could_ever_grant(
        &self,
        master: Resources,
        worker: Resources,
        queue: QueueId,
        index: PartitionIndex,
    ) -> Result<(), Refusal> {
        self.could_ever_hold("a container", SMALLEST_WORKER, worker, index)?;
        let useful = |size: &Resources| master.fits_in(*size) || worker.fits_in(*size);
        let capacities = &self.partitions[index].capacities;
        let mut useful = capacities.iter().filter(useful);
        if let (Some(node), None) = (useful.next(), useful.next())
            && capacities.count(node) == 1
            && !(master + worker).fits_in(node)
        {
            return Err(Refusal::NotTogether { master, worker, node });
        }
        self.under_limits(master + worker, queue, index)
    }

    fn under_limits(
        &self,
        needed: Resources,
        queue: QueueId,
        partition: PartitionIndex,
    ) -> Result<(), Refusal> {
        match self.limits(queue, partition).into_iter().find(|(limit, _)| !needed.fits_in(*limit)) {
            Some((limit, key)) => {
                Err(Refusal::OverLimit { needed, limit, key, queue: self.policy.queues[queue].name.clone() })
            }
            None => Ok(()),
        }
    }

    fn could_ever_hold(
        &self,
        what: &'static str,
        least: Resources,
        needed: Resources,
        partition: PartitionIndex,
    ) -> Result<(), Refusal> {
        let partition = &self.partitions[partition];
        if !least.fits_in(needed) {
            return Err(Refusal::TooSmall { least, asked: needed });
        }
        if partition.could_hold(needed) {
            return Ok(());
        }
        Err(partition.largest_node().map_or(Refusal::NoNodes, |largest| Refusal::TooLarge {
            what,
            needed,
            largest,
        }))
    }
}
