//! Lets tonic carry messages that stay encoded.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{Buf, BufMut, Bytes};
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use hyper::body::Incoming;
use nmhost_protocol::connect::MAX_MESSAGE_BYTES;
use tonic::body::Body;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::server::{Grpc, StreamingService};
use tonic::{Request, Response, Status, Streaming};

/// With a bare `BoxStream`, rustc cannot prove that a future which gives one is `Send`.
pub struct Replies(pub BoxStream<'static, Result<Bytes, Status>>);

impl Stream for Replies {
    type Item = Result<Bytes, Status>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(context)
    }
}

/// On the wire every call is a stream of messages each way.
pub async fn call<F>(
    request: hyper::Request<Incoming>,
    answer: impl FnOnce(Streaming<Bytes>) -> F + Send,
) -> hyper::Response<Body>
where
    F: Future<Output = Result<Replies, Status>> + Send + 'static,
{
    Grpc::new(Unchanged)
        .max_decoding_message_size(MAX_MESSAGE_BYTES)
        .streaming(Once(Some(answer)), request)
        .await
}

pub fn one(reply: impl Into<Bytes>) -> Replies {
    Replies(futures::stream::once(std::future::ready(Ok(reply.into()))).boxed())
}

struct Once<A>(Option<A>);

impl<A: FnOnce(Streaming<Bytes>) -> F, F: Future<Output = Result<Replies, Status>> + Send + 'static>
    StreamingService<Bytes> for Once<A>
{
    type Response = Bytes;
    type ResponseStream = Replies;
    type Future = futures::future::BoxFuture<'static, Result<Response<Replies>, Status>>;

    fn call(&mut self, request: Request<Streaming<Bytes>>) -> Self::Future {
        let replies = self.0.take().expect("tonic calls it once")(request.into_inner());
        Box::pin(async { replies.await.map(Response::new) })
    }
}

struct Unchanged;

impl Codec for Unchanged {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Unchanged {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, into: &mut EncodeBuf) -> Result<(), Status> {
        into.put(message);
        Ok(())
    }
}

impl Decoder for Unchanged {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, from: &mut DecodeBuf) -> Result<Option<Bytes>, Status> {
        Ok(Some(from.copy_to_bytes(from.remaining())))
    }
}
