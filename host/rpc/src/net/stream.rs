//! Length-prefixed frames on a QUIC stream, and requests and replies made of them.

use anyhow::{Context, Result, anyhow, bail, ensure};
use nmhost_protocol::wire;
use quinn::{Connection, ReadExactError, RecvStream, SendStream};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::AsyncReadExt;

use super::errors::explain;

/// The longest request, and the longest of the other frames that are not replies.
pub(super) const MAX_REQUEST: usize = 8 << 20;
const MAX_REPLY: usize = 256 << 20;
/// The most bytes allocated up front. A frame's length is only a claim, so the buffer grows as the bytes arrive.
const FIRST_ALLOCATION: usize = 64 << 10;

pub struct FrameWriter(pub SendStream);

/// Reads frames from a stream. A cancelled read loses its place, so the reader must then be dropped.
pub struct FrameReader(pub RecvStream);

/// Opens a stream with its first frame.
pub async fn request(
    connection: &Connection,
    request: &impl Serialize,
) -> Result<(FrameWriter, FrameReader)> {
    let (send, receive) = connection.open_bi().await.map_err(|error| explain(error.into()))?;
    let mut writer = FrameWriter(send);
    writer.send(request).await.map_err(explain)?;
    Ok((writer, FrameReader(receive)))
}

/// Sends a request, and returns its one reply.
pub async fn ask<T: DeserializeOwned>(connection: &Connection, question: &impl Serialize) -> Result<T> {
    let (_, mut reader) = request(connection, question).await?;
    reader.reply().await
}

impl FrameWriter {
    pub async fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let mut frame = Vec::new();
        wire::encode_frame(message, &mut frame);
        self.send_bytes(frame).await
    }

    /// Servers send every frame as a `Result`, so that a refusal can follow at any point.
    pub async fn reply(&mut self, reply: &impl Serialize) -> Result<()> {
        self.send(&Ok::<_, ()>(reply)).await
    }

    pub async fn send_bytes(&mut self, bytes: impl Into<bytes::Bytes>) -> Result<()> {
        Ok(self.0.write_chunk(bytes.into()).await?)
    }

    /// Sends bytes as they are, as one frame.
    pub async fn send_frame(&mut self, body: impl Into<bytes::Bytes>) -> Result<()> {
        let body = body.into();
        let length = u32::try_from(body.len())?.to_le_bytes().to_vec();
        Ok(self.0.write_all_chunks(&mut [length.into(), body]).await?)
    }
}

impl FrameReader {
    /// The next frame's length, or `None` at the end of the stream.
    pub async fn length(&mut self, most: usize) -> Result<Option<usize>> {
        let mut length = [0; 4];
        match self.0.read_exact(&mut length).await {
            Err(ReadExactError::FinishedEarly(0)) => return Ok(None),
            read => read?,
        }
        let length = u32::from_le_bytes(length) as usize;
        ensure!(length <= most, "a message of {length} bytes is over the limit of {most}");
        Ok(Some(length))
    }

    pub async fn body(&mut self, length: usize) -> Result<Vec<u8>> {
        let mut body = Vec::with_capacity(length.min(FIRST_ALLOCATION));
        let mut rest = (&mut self.0).take(length as u64);
        while body.len() < length {
            if rest.read_buf(&mut body).await? == 0 {
                bail!("the stream ended inside a message");
            }
        }
        Ok(body)
    }

    pub async fn frame(&mut self) -> Result<Option<Vec<u8>>> {
        self.frame_up_to(MAX_REQUEST).await
    }

    async fn frame_up_to(&mut self, most: usize) -> Result<Option<Vec<u8>>> {
        let Some(length) = self.length(most).await? else { return Ok(None) };
        self.body(length).await.map(Some)
    }

    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        Ok(self.frame().await?.map(|frame| wire::decode(&frame)).transpose()?)
    }

    pub async fn expect<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.next().await?.context("the peer ended the request early")
    }

    /// Reads the next reply. A refusal becomes an error with the server's text.
    pub async fn next_reply<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        let Some(frame) = self.frame_up_to(MAX_REPLY).await.map_err(explain)? else { return Ok(None) };
        wire::decode::<Result<T, String>>(&frame)?.map(Some).map_err(|refusal| anyhow!(refusal))
    }

    pub async fn reply<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.next_reply().await?.context("the peer ended the request without an answer")
    }
}
