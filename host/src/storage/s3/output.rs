//! Publishing on S3, which has no rename: the master completes the uploads, and puts `_SUCCESS` last.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt, stream};
use nmhost_protocol::abi::{Answer, HostError, Operation, Output, Reply, Staged};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutPayload};

use super::{AT_ONCE, Object, S3, invalid, split};
use crate::storage::{SUCCESS, check_outputs, ended, exists, holds_input};

impl S3 {
    pub async fn perform(&self, operation: Operation) -> Answer {
        match operation {
            Operation::CreateOutput { path } => return self.create(path, false).await.map(Reply::Output),
            Operation::ReplaceOutput { path, inputs } => {
                if let Some(input) = inputs.iter().find(|input| lies_in(input, &path)) {
                    return Err(holds_input(&path, input));
                }
                return self.create(path, true).await.map(Reply::Output);
            }
            Operation::Publish { output, files } => {
                let (path, replaces) =
                    self.outputs.lock().remove(&output.token).ok_or_else(|| ended(&output))?;
                self.publish(&self.object(&path).await?, replaces, files).await?;
            }
            Operation::Abort(output) => drop(self.outputs.lock().remove(&output.token)),
        }
        Ok(Reply::Done)
    }

    async fn create(&self, path: String, replaces: bool) -> Result<Output, HostError> {
        check_outputs(self.outputs.lock().len())?;
        let folder = self.object(&path).await?;
        if folder.key.as_ref().is_empty() {
            return Err(invalid(format!(
                "{path} is a whole bucket; name a new folder in it, such as {}/result",
                folder.bucket
            )));
        }
        folder.old_keys(replaces).await?;
        let token = rand::random();
        self.outputs.lock().insert(token, (path.clone(), replaces));
        Ok(Output { path, token })
    }

    async fn publish(
        &self,
        folder: &Object,
        replaces: bool,
        files: Vec<(String, Staged)>,
    ) -> Result<(), HostError> {
        let (mut old, success) = (folder.old_keys(replaces).await?, folder.child(SUCCESS)?);
        let parts = files.into_iter().map(|(name, staged)| Ok((folder.child(&name)?, staged)));
        let parts: Vec<_> = parts.collect::<Result<_, HostError>>()?;
        let new: Vec<_> = parts.iter().map(|(part, _)| part.key.clone()).collect();
        if old.remove(&success.key) {
            folder.delete([success.key.clone()]).await?;
        }
        let commit = async {
            // Every request is seen to its end, so that none lands after the clean-up.
            let completions =
                parts.into_iter().map(|(part, staged)| async move { self.complete(&part, &staged).await });
            let completed: Vec<_> =
                stream::iter(Vec::from_iter(completions)).buffer_unordered(AT_ONCE).collect().await;
            completed.into_iter().collect::<Result<(), _>>()?;
            folder.delete(Vec::from_iter(&old - &new.iter().cloned().collect())).await?;
            success
                .store
                .put(&success.key, PutPayload::new())
                .await
                .map(drop)
                .map_err(|error| success.failed(error))
        };
        let committed = commit.await;
        if committed.is_err() {
            // What is left would block the next run.
            let _ = folder.delete(Vec::from_iter(new.into_iter().filter(|key| !old.contains(key)))).await;
        }
        committed
    }
}

fn lies_in(input: &str, output: &str) -> bool {
    split(input).zip(split(output)).is_some_and(|((bucket, key), (output_bucket, folder))| {
        bucket == output_bucket && std::path::Path::new(key).starts_with(folder)
    })
}

impl Object {
    /// What is there, which only an output that `replaces` it allows.
    async fn old_keys(&self, replaces: bool) -> Result<HashSet<Path>, HostError> {
        let mut keys: HashSet<_> = self.beneath().await?.into_iter().map(|meta| meta.location).collect();
        keys.extend(self.head().await?.filter(|bytes| *bytes > 0).map(|_| self.key.clone()));
        if replaces || keys.is_empty() { Ok(keys) } else { Err(exists(&self.path())) }
    }

    async fn delete(&self, keys: impl Into<Vec<Path>>) -> Result<(), HostError> {
        let deleted = self.store.delete_stream(stream::iter(keys.into()).map(Ok).boxed());
        deleted.try_collect::<Vec<_>>().await.map(drop).map_err(|error| self.failed(error))
    }
}
