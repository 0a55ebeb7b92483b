//! A proxy on loopback that holds back one request, as if its sender had frozen just before it.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, OnceLock};
use std::thread;

use nmhost_cluster::eventually;

use super::holds;

pub struct Gate {
    pub url: String,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    holds_all: bool,
    reached: OnceLock<()>,
    opened: OnceLock<()>,
}

impl Gate {
    /// Passes everything on to the server at `url`, but stops where a client sends `text`.
    pub fn before(url: &str, text: &'static str) -> Self {
        Self::start(url, text, State::default())
    }

    /// The same, but from then on it also holds back the client's other requests.
    pub fn before_all(url: &str, text: &'static str) -> Self {
        Self::start(url, text, State { holds_all: true, ..State::default() })
    }

    fn start(url: &str, text: &'static str, state: State) -> Self {
        let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(state));
        let gate = Self { url: format!("http://{}", listener.local_addr().unwrap()), state: state.clone() };
        let address = url.strip_prefix("http://").unwrap().to_owned();
        thread::spawn(move || {
            for client in listener.incoming() {
                let (client, server, state) =
                    (client.unwrap(), TcpStream::connect(&address).unwrap(), state.clone());
                let (mut from, mut to) = (server.try_clone().unwrap(), client.try_clone().unwrap());
                thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Write)));
                thread::spawn(move || state.forward(client, server, text));
            }
        });
        gate
    }

    pub fn await_request(&self) {
        eventually(|| holds(self.state.reached.get().is_some(), "the request has not come"));
    }

    pub fn open(&self) {
        self.state.opened.get_or_init(|| ());
    }
}

impl State {
    fn forward(&self, mut client: TcpStream, mut server: TcpStream, text: &str) -> io::Result<()> {
        let (mut seen, mut piece) = (Vec::new(), [0; 4096]);
        while let length @ 1.. = client.read(&mut piece)? {
            seen.extend(&piece[..length]);
            if String::from_utf8_lossy(&seen).contains(text) || self.holds_all && self.reached.get().is_some()
            {
                self.reached.get_or_init(|| ());
                self.opened.wait();
            }
            server.write_all(&piece[..length])?;
        }
        server.shutdown(Shutdown::Write)
    }
}
