//! Makes sure, before any work, that all who will use a granted folder see the same storage in it.

use anyhow::{Result, anyhow, bail, ensure};
use futures::future::join_all;
use nmhost_protocol::NodeId;
use quinn::Connection;

use super::ResourceManager;
use super::access::Denied;
use crate::messages::{Folder, FolderPrints, NodeRequest, Probe, ProbeAnswer, ProbeStep, SubmitStep};
use crate::net::{Reader, Writer, ask};

struct Survey<'a> {
    folders: &'a [Folder],
    nodes: Vec<(NodeId, Connection)>,
    /// In client mode the driver's machine uses the folders too.
    submitter: Option<(&'a mut Writer, &'a mut Reader)>,
}

impl ResourceManager {
    pub(super) async fn check_folders<'a>(
        &self,
        folders: &'a [Folder],
        label: &str,
        submitter: Option<(&'a mut Writer, &'a mut Reader)>,
    ) -> Result<()> {
        let mut nodes: Vec<_> = self
            .state
            .lock()
            .links
            .iter()
            .filter(|(_, link)| link.label == label)
            .map(|(node, link)| (node.clone(), link.connection.clone()))
            .collect();
        nodes.sort_by(|a, b| a.0.cmp(&b.0));
        let mut survey = Survey { folders, nodes, submitter };
        if first_difference(&survey.ask_all(ProbeStep::Identify).await?).is_none() {
            return Ok(());
        }
        let Some((marker, connection)) = survey.nodes.first().cloned() else { return Ok(()) };
        let token = rand::random();
        let step = |step| NodeRequest::Probe(Probe { folders: folders.into(), step });
        let compared = match ask::<ProbeAnswer>(&connection, &step(ProbeStep::Mark(token))).await? {
            Ok(_) => survey.ask_all(ProbeStep::Compare(token)).await,
            Err(problem) => Err(anyhow!("node {marker} {problem}")),
        };
        let _ = ask::<ProbeAnswer>(&connection, &step(ProbeStep::Unmark(token))).await;
        let Some((one, other, index)) = first_difference(&compared?) else { return Ok(()) };
        bail!(
            "{} is not the same storage on {one} and on {other}; mount one shared folder there on every \
             machine, or send small inputs with --files",
            folders[index]
        )
    }
}

impl Survey<'_> {
    /// A node that does not answer is about to be lost, and is left out.
    async fn ask_all(&mut self, step: ProbeStep) -> Result<Vec<(String, FolderPrints)>> {
        let probe = Probe { folders: self.folders.into(), step };
        let request = NodeRequest::Probe(probe.clone());
        if let Some((writer, _)) = &mut self.submitter {
            writer.reply(&SubmitStep::Probe(probe)).await?;
        }
        let asked = join_all(self.nodes.iter().map(|(_, node)| ask::<ProbeAnswer>(node, &request))).await;
        self.nodes.retain({
            let mut answered = asked.iter().map(Result::is_ok);
            move |_| answered.next() == Some(true)
        });
        let names = self.nodes.iter().map(|(node, _)| format!("node {node}"));
        let mut answers: Vec<_> = names.zip(asked.into_iter().flatten()).collect();
        if let Some((_, reader)) = &mut self.submitter {
            answers.push(("the machine that submits".into(), reader.expect().await?));
        }
        let checked = answers.into_iter().map(|(name, answer)| {
            let prints = answer.map_err(|problem| Denied(format!("{name} {problem}")))?;
            ensure!(prints.len() == self.folders.len(), "{name} did not answer for every folder");
            Ok((name, prints))
        });
        checked.collect()
    }
}

/// Two machines that disagree, and about which folder.
fn first_difference(answers: &[(String, FolderPrints)]) -> Option<(String, String, usize)> {
    let ((first, expected), others) = answers.split_first()?;
    others.iter().find_map(|(other, prints)| {
        let index = prints.iter().zip(expected).position(|(seen, expected)| seen != expected)?;
        Some((first.clone(), other.clone(), index))
    })
}
