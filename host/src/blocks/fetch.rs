//! Takes a node's answer off the network in large pieces.
//!
//! A guest's thread that read the stream itself would be woken for every few packets, and would then wait for
//! the connection's lock while the next ones are decrypted.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::{Buf, Bytes};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::failure::Failure;
use crate::limits::{Buffers, Held};
use crate::net::{Lane, Reader};

const PIECE: usize = 256 << 10;
/// Being gathered or waiting, beside the one that is being read.
const PIECES_AHEAD: usize = 2;

type Piece = VecDeque<Bytes>;

pub struct Fetch {
    piece: Piece,
    pieces: mpsc::Receiver<Result<Piece>>,
    _gathering: AbortOnDropHandle<()>,
    _held: Held,
}

impl Fetch {
    pub fn new(stream: Reader, buffers: &Arc<Buffers>) -> Result<Self, Failure> {
        let _held = buffers.hold(Lane::Bulk.stream_window() as usize + (PIECES_AHEAD + 1) * PIECE)?;
        let (sender, pieces) = mpsc::channel(PIECES_AHEAD);
        let _gathering = AbortOnDropHandle::new(tokio::spawn(async move {
            if let Err(error) = gather(stream, &sender).await {
                let _ = sender.send(Err(error)).await;
            }
        }));
        Ok(Self { piece: Piece::new(), pieces, _gathering, _held })
    }

    pub async fn read_exact(&mut self, mut into: &mut [u8]) -> Result<()> {
        while !into.is_empty() {
            let Some(bytes) = self.piece.front_mut() else {
                self.piece = self.pieces.recv().await.context("its answer ended early")??;
                continue;
            };
            let (now, later) = into.split_at_mut(bytes.len().min(into.len()));
            bytes.copy_to_slice(now);
            self.piece.pop_front_if(|bytes| bytes.is_empty());
            into = later;
        }
        Ok(())
    }
}

async fn gather(mut stream: Reader, to: &mpsc::Sender<Result<Piece>>) -> Result<()> {
    stream.reply::<()>().await?;
    loop {
        let (turn, mut piece, mut bytes) = (to.reserve().await?, Piece::new(), 0);
        while bytes < PIECE {
            let Some(chunk) = stream.0.read_chunk(usize::MAX, true).await? else {
                turn.send(Ok(piece));
                return Ok(());
            };
            bytes += chunk.bytes.len();
            piece.push_back(chunk.bytes);
        }
        turn.send(Ok(piece));
    }
}
