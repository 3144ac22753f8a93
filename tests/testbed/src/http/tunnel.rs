//! The kind of proxy that `https_proxy` names.

use std::io::{self, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::sync::{Arc, OnceLock};

use super::Message;
use super::server::Server;

/// Answers `CONNECT HOST:PORT` with that port of 127.0.0.1, whatever the host.
pub struct Tunnel {
    server: Server,
    diversion: Arc<OnceLock<u16>>,
}

impl Tunnel {
    pub fn start() -> Self {
        let diversion = Arc::new(OnceLock::new());
        let shared = diversion.clone();
        let server = Server::start(None, move |request, client| {
            let asked = request.target().rsplit(':').next().unwrap_or_default();
            let asked = asked.parse().map_err(io::Error::other)?;
            let port = *shared.get().unwrap_or(&asked);
            connect(&client.socket, port, b"HTTP/1.1 200 OK\r\n\r\n")
        });
        Self { server, diversion }
    }

    /// From now on every tunnel leads to `port`.
    pub fn divert_to(&self, port: u16) {
        self.diversion.set(port).unwrap();
    }

    pub fn port(&self) -> u16 {
        self.server.port()
    }

    pub fn requests(&self) -> Vec<Message> {
        self.server.requests()
    }
}

/// Sends `greeting` to `client`, and then joins it to that port of 127.0.0.1.
pub(super) fn connect(mut client: &TcpStream, port: u16, greeting: &[u8]) -> io::Result<()> {
    let server = &TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    client.write_all(greeting)?;
    let relay = |mut from: &TcpStream, mut to: &TcpStream| {
        let _ = io::copy(&mut from, &mut to);
        to.shutdown(Shutdown::Both)
    };
    std::thread::scope(|scope| {
        scope.spawn(|| relay(client, server));
        relay(server, client)
    })
}
