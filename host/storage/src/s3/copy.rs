//! Copies an object within its bucket, even one that is too large for S3 to copy by itself.

use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, Result, WriteMultipart};
use tokio::sync::Semaphore;

use super::upload::PIECE;

/// The largest object that S3 copies in one request.
const MAX_COPIED_BY_S3: u64 = 5_000_000_000;

pub async fn copy(store: &impl ObjectStore, from: &Path, to: &Path, bytes: u64) -> Result<()> {
    if bytes <= MAX_COPIED_BY_S3 { store.copy(from, to).await } else { relay(store, from, to).await }
}

async fn relay(store: &impl ObjectStore, from: &Path, to: &Path) -> Result<()> {
    /// Limits concurrent copies, because each buffers a few pieces that no container is charged for.
    static TURNS: Semaphore = Semaphore::const_new(4);
    let _turn = TURNS.acquire().await;
    let mut body = store.get(from).await?.into_stream();
    let mut upload = WriteMultipart::new_with_chunk_size(store.put_multipart(to).await?, PIECE);
    let send = async {
        while let Some(bytes) = body.try_next().await? {
            upload.wait_for_capacity(2).await?;
            upload.put(bytes);
        }
        Ok(())
    };
    match send.await {
        Ok(()) => upload.finish().await.map(drop),
        Err(error) => {
            let _ = upload.abort().await;
            Err(error)
        }
    }
}

#[cfg(test)]
mod tests {
    use object_store::memory::InMemory;

    use super::*;

    #[tokio::test]
    async fn an_object_of_several_pieces_is_relayed_whole() {
        let (store, from, to) = (InMemory::new(), Path::from("from"), Path::from("to"));
        let content = b"seven b".repeat(PIECE / 3);
        store.put(&from, content.clone().into()).await.unwrap();
        copy(&store, &from, &to, MAX_COPIED_BY_S3 + 1).await.unwrap();
        assert!(store.get(&to).await.unwrap().bytes().await.unwrap() == content);
    }
}
