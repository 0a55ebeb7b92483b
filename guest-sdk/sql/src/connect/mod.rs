//! A session of Spark Connect. [`nmhost_protocol::connect`] says how the server talks to it.
//!
//! A client sends a whole plan with each call. `expressions` turns its expressions into sqlparser's trees, so that they
//! are resolved exactly as SQL is, and `relations` builds the plan from those.

mod artifacts;
mod batches;
mod calls;
mod catalog;
mod commands;
mod config;
mod data_types;
mod exceptions;
mod expressions;
mod literals;
mod nesting;
mod relations;
mod semantics;
mod show;

#[allow(clippy::all, dead_code, missing_docs)]
mod proto {
    include!(concat!(env!("OUT_DIR"), "/spark.connect.rs"));
}

use std::cell::RefCell;
use std::collections::HashMap;

use bytes::Bytes;
use nmhost_protocol::connect::{Method, PIECE_BYTES, Request, Response};
use nmhost_sdk::engine::Session;
use prost::Message;

use self::artifacts::Artifacts;
use crate::SparkSession;
use crate::analysis::Relation;
use crate::error::{Result, bail, error};

struct Connection {
    spark: SparkSession,
    channel: Session,
    artifacts: RefCell<Artifacts>,
    /// The levels that cached DataFrames were given, by their plans' ids. All are stored alike.
    storage_levels: RefCell<HashMap<i64, proto::StorageLevel>>,
    checkpoints: RefCell<HashMap<String, Relation>>,
}

pub fn serve() -> Result<()> {
    let connection = Connection {
        spark: SparkSession::new()?,
        channel: Session::open()?,
        artifacts: RefCell::default(),
        storage_levels: RefCell::default(),
        checkpoints: RefCell::default(),
    };
    let mut message = Vec::new();
    while let Some(request) = connection.channel.receive()? {
        match request {
            Request::Piece(piece) => message.extend_from_slice(&piece),
            Request::Call(method) => {
                let failure = connection.answer(method, std::mem::take(&mut message).into()).err();
                connection.channel.send(&Response::Finished(failure.map(exceptions::failure)))?
            }
            Request::More | Request::Cancel => {}
        }
    }
    Ok(())
}

fn decode<M: Message + Default>(message: Bytes) -> Result<M> {
    nesting::check(&message)?;
    M::decode(message).map_err(|why| error!("CONNECT_INVALID_PLAN", "the request is not valid: {why}"))
}

/// A field that the client must set.
fn given<'m, T>(field: &'m Option<T>, name: &str) -> Result<&'m T> {
    field
        .as_ref()
        .ok_or_else(|| error!("CONNECT_INVALID_PLAN", "the request has no {name}, or one of a later Spark"))
}

/// The name of an enum's variant, for refusing it. Printing stops there, since the rest may be large.
fn variant_name(variant: &impl std::fmt::Debug) -> String {
    struct FirstWord(String);
    impl std::fmt::Write for FirstWord {
        fn write_str(&mut self, text: &str) -> std::fmt::Result {
            self.0 = text.into();
            Err(std::fmt::Error)
        }
    }
    let mut word = FirstWord(String::new());
    let _ = std::fmt::write(&mut word, format_args!("{variant:?}"));
    word.0
}

impl Connection {
    fn answer(&self, method: Method, message: Bytes) -> Result<()> {
        match method {
            Method::ExecutePlan => self.execute_plan(message),
            Method::AnalyzePlan => self.reply(&self.analyze_plan(&decode(message)?)?),
            Method::Config => self.reply(&config::answer(&self.spark, &decode(message)?)?),
            Method::AddArtifacts => self.reply(&self.artifacts.borrow_mut().add(decode(message)?)?),
            Method::ArtifactStatus => self.reply(&self.artifacts.borrow().statuses(decode(message)?)),
        }
    }

    /// Returns once the server has room for another.
    fn reply(&self, response: &impl Message) -> Result<()> {
        let encoded = response.encode_to_vec();
        let (pieces, last) = encoded.split_at(encoded.len().saturating_sub(1) / PIECE_BYTES * PIECE_BYTES);
        let pieces = pieces.chunks(PIECE_BYTES).map(|piece| Response::Piece(piece.to_vec().into()));
        for response in pieces.chain([Response::Reply(last.to_vec().into())]) {
            self.channel.send(&response)?;
            if !matches!(self.channel.receive()?, Some(Request::More)) {
                bail!("CANCELLED", "it was cancelled");
            }
        }
        Ok(())
    }
}
