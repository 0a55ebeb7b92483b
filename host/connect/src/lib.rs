//! The Spark Connect server. It listens on loopback behind a token, and gives each session's calls to a driver of its own.
//!
//! It decodes only the ids in a request. Plans go to the driver as they came, and results come back as encoded messages.
//! Protocol buffers merge when they are joined, so the server adds its ids to a response by appending them.

mod errors;
mod grpc;
mod messages;
mod operation;
mod service;
mod session;

use std::convert::Infallible;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::CancellationToken;

pub use self::messages::StageProgress;
use self::service::Service;
pub use self::session::Session;

const MAX_CONNECTIONS: usize = 256;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// A connection that has not shown the token by then is closed, so that strangers cannot use up the connections.
const TOKEN_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Server {
    listeners: Vec<TcpListener>,
    port: u16,
    token: String,
}

impl Server {
    /// `localhost` may mean either loopback address, and another user who took one would be sent the token.
    pub async fn bind(port: u16) -> Result<Self> {
        let taken = || format!("cannot listen on port {port}; give another with --port, or 0 for any");
        let first = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.with_context(taken)?;
        let port = first.local_addr()?.port();
        let second = match TcpListener::bind((Ipv6Addr::LOCALHOST, port)).await {
            Err(error) if error.kind() == ErrorKind::AddrInUse => return Err(error).with_context(taken),
            // The machine may have no IPv6.
            bound => bound.ok(),
        };
        let token = format!("{:032x}", rand::random::<u128>());
        Ok(Self { listeners: [first].into_iter().chain(second).collect(), port, token })
    }

    /// Without TLS, the client sends a token only to this host name.
    pub fn url(&self) -> String {
        format!("sc://localhost:{}/;token={}", self.port, self.token)
    }

    /// Serves until it is dropped. Each new session goes to `sessions`, whose receiver must start its application. A
    /// session ends when it has had no call for `idle_timeout`.
    pub async fn serve(
        self,
        sessions: mpsc::UnboundedSender<Arc<Session>>,
        idle_timeout: Duration,
    ) -> Infallible {
        let service = Arc::new(Service::new(&self.token, sessions, idle_timeout));
        let (room, mut connections) =
            (Arc::new(Semaphore::new(MAX_CONNECTIONS)), tokio::task::JoinSet::new());
        loop {
            let place = room.clone().acquire_owned().await;
            let accepts = self.listeners.iter().map(|listener| Box::pin(listener.accept()));
            let socket = match futures::future::select_all(accepts).await.0 {
                Ok((socket, _)) => socket,
                // Descriptors or buffers may run out for a while, which must not end the sessions.
                Err(_) => {
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                    continue;
                }
            };
            let _ = socket.set_nodelay(true);
            while connections.try_join_next().is_some() {}
            let served = serve_connection(socket, service.clone());
            connections.spawn(async move {
                served.await;
                drop(place)
            });
        }
    }
}

async fn serve_connection(socket: TcpStream, service: Arc<Service>) {
    let has_token = CancellationToken::new();
    let shown = has_token.clone();
    let answer = hyper::service::service_fn(move |request| service.clone().answer(request, shown.clone()));
    let is_stranger = async {
        if tokio::time::timeout(TOKEN_TIMEOUT, has_token.cancelled()).await.is_ok() {
            std::future::pending().await
        }
    };
    tokio::select! {
        _ = http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(socket), answer) => {}
        () = is_stranger => {}
    }
}
