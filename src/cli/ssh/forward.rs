//! Forwarded ports and sockets, and the client's agent.

use std::io;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use russh::server::{ChannelOpenHandle, Handle, Msg};
use russh::{Channel, ChannelOpenFailure};
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tokio::task::JoinHandle;

/// `ssh -L` and `-D`.
pub async fn outward<S: AsyncRead + AsyncWrite + Unpin>(
    channel: Channel<Msg>,
    reply: ChannelOpenHandle,
    socket: impl Future<Output = io::Result<S>>,
) {
    match socket.await {
        Ok(socket) => {
            reply.accept().await;
            splice(Ok(channel), socket).await;
        }
        Err(_) => reply.reject(ChannelOpenFailure::ConnectFailed).await,
    }
}

async fn splice(
    channel: Result<Channel<Msg>, russh::Error>,
    mut socket: impl AsyncRead + AsyncWrite + Unpin,
) {
    if let Ok(channel) = channel {
        let _ = tokio::io::copy_bidirectional(&mut channel.into_stream(), &mut socket).await;
    }
}

/// A port of `ssh -R`. Dropping it closes the port.
pub struct Listener {
    pub port: u32,
    task: JoinHandle<()>,
}

impl Listener {
    /// It is on loopback whatever `address` says, as with sshd's default.
    pub async fn open(address: &str, port: u32, client: Handle) -> anyhow::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.try_into()?)).await?;
        let (address, port) = (address.to_owned(), listener.local_addr()?.port().into());
        let task = tokio::spawn(async move {
            while let Ok((socket, peer)) = listener.accept().await {
                let (host, peer_port) = (peer.ip().to_string(), peer.port().into());
                let channel = client.channel_open_forwarded_tcpip(&address, port, host, peer_port);
                tokio::spawn(splice(channel.await, socket));
            }
        });
        Ok(Self { port, task })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// The socket of `ssh -A`, which all sessions of a connection share.
#[derive(Clone, Default)]
pub struct Agent(Arc<OnceLock<Option<TempDir>>>);

impl Agent {
    const NAME: &str = "agent";

    /// Opens it on first use. Returns `None` if `/tmp` cannot be written.
    pub fn socket(&self, client: &Handle) -> Option<PathBuf> {
        let directory = self.0.get_or_init(|| Self::open(client.clone()).ok());
        Some(directory.as_ref()?.path().join(Self::NAME))
    }

    fn open(client: Handle) -> io::Result<TempDir> {
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let mut directory = tempfile::Builder::new();
        let directory = directory
            .prefix("ssh-")
            .permissions(private)
            .tempdir_in("/tmp")?;
        let listener = UnixListener::bind(directory.path().join(Self::NAME))?;
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(splice(client.channel_open_agent().await, socket));
            }
        });
        Ok(directory)
    }
}
