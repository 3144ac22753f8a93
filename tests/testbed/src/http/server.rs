//! A server with a thread and one request for each connection.

use std::io::{self, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::Message;
use crate::Certificates;

pub(super) const FREE_PORT: &str = "127.0.0.1:0";

pub(super) trait Stream: Read + Write {}

impl<T: Read + Write> Stream for T {}

pub(super) struct Client {
    /// Encrypted if the server has a certificate.
    pub stream: Box<dyn Stream>,
    pub socket: TcpStream,
}

/// Dropping it closes the port.
pub(super) struct Server {
    listener: TcpListener,
    requests: Arc<Mutex<Vec<Message>>>,
}

impl Server {
    /// Listens on a free port, in the network namespace of the calling thread.
    pub fn start(
        certificates: Option<&Certificates>,
        answer: impl Fn(Message, &mut Client) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self::start_at(FREE_PORT, certificates, answer)
    }

    pub fn start_at(
        address: &str,
        certificates: Option<&Certificates>,
        answer: impl Fn(Message, &mut Client) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let server = Self {
            listener: TcpListener::bind(address).unwrap(),
            requests: Arc::default(),
        };
        let (tls, requests) = (certificates.map(tls_config), server.requests.clone());
        let serve = Arc::new(move |socket: TcpStream| {
            socket.set_nodelay(true)?;
            let mut stream: Box<dyn Stream> = Box::new(socket.try_clone()?);
            if let Some(tls) = &tls {
                let connection = ServerConnection::new(tls.clone()).unwrap();
                stream = Box::new(StreamOwned::new(connection, stream));
            }
            let request = Message::read_request(&mut BufReader::new(&mut stream))?;
            requests.lock().unwrap().push(request.clone());
            answer(request, &mut Client { stream, socket })
        });
        let listener = server.listener.try_clone().unwrap();
        thread::spawn(move || {
            for socket in listener.incoming().map_while(Result::ok) {
                let serve = serve.clone();
                // An error is the client hanging up.
                thread::spawn(move || serve(socket));
            }
        });
        server
    }

    pub fn port(&self) -> u16 {
        self.listener.local_addr().unwrap().port()
    }

    pub fn requests(&self) -> Vec<Message> {
        self.requests.lock().unwrap().clone()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
    }
}

fn tls_config(certificates: &Certificates) -> Arc<ServerConfig> {
    let certificate = CertificateDer::from_pem_file(&certificates.certificate).unwrap();
    let key = PrivateKeyDer::from_pem_file(&certificates.key).unwrap();
    #[expect(deprecated, reason = "the provider that the product is built with")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.unwrap().with_no_client_auth();
    Arc::new(builder.with_single_cert(vec![certificate], key).unwrap())
}
