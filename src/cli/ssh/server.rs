//! One SSH connection on this process's standard streams.

use std::collections::HashMap;
use std::io;
use std::net::ToSocketAddrs;
use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use ring::rand::SystemRandom;
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::server::{Auth, ChannelOpenHandle, Config, Handler, Msg, Session};
use russh::{Channel, ChannelId, Pty};
use tokio::net::{TcpStream, UnixStream};

use super::forward::{self, Listener};
use super::session::{self, SFTP};
use crate::cli::job_access::{Entered, reader, writer};

/// `step` is `JOB.STEP`.
pub fn serve(step: &str) -> Result<()> {
    // An older glibc loads its resolver on first use, and would then take the image's.
    let _ = ("localhost", 0).to_socket_addrs();
    let container = Entered::enter(step)?;
    // Clients take a relative path to start in the home.
    let home = container
        .variables
        .path("HOME")
        .filter(|home| home.is_dir());
    let _ = std::env::set_current_dir(home.unwrap_or(&container.directory));
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(2).enable_all().build()?;
    let outcome = runtime.block_on(connection(container));
    // A read from a file server may hang.
    runtime.shutdown_background();
    outcome
}

async fn connection(container: Entered) -> Result<()> {
    let seed = ring::rand::generate(&SystemRandom::new());
    let seed = seed.map_err(|_| anyhow!("the kernel gives no random numbers"))?;
    let mut config = Config::default();
    config.keys = vec![Ed25519Keypair::from_seed(&seed.expose()).into()];
    config.inactivity_timeout = None;
    // A full queue would stop the whole connection, and the window already limits the bytes in it.
    config.channel_buffer_size = u32::MAX as usize;
    let streams = tokio::io::join(
        reader(io::stdin().as_fd().try_clone_to_owned()?)?,
        writer(io::stdout().as_fd().try_clone_to_owned()?)?,
    );
    let server = Server {
        container: Arc::new(container),
        listeners: HashMap::new(),
        agent: forward::Agent::default(),
    };
    let served = async {
        russh::server::run_stream(Arc::new(config), streams, server)
            .await?
            .await
    };
    match served.await {
        // A client need not say goodbye.
        Ok(()) | Err(russh::Error::IO(_) | russh::Error::Disconnect | russh::Error::HUP) => Ok(()),
        Err(error) => Err(anyhow!("the SSH connection has failed: {error}")),
    }
}

/// It accepts or refuses requests. A channel's own task carries out those of a session.
struct Server {
    container: Arc<Entered>,
    /// By port.
    listeners: HashMap<u32, Listener>,
    agent: forward::Agent,
}

type Reply<T = ()> = Result<T, russh::Error>;

impl Handler for Server {
    type Error = russh::Error;

    async fn auth_none(&mut self, _: &str) -> Reply<Auth> {
        Ok(Auth::Accept)
    }

    async fn channel_open_session(
        &mut self,
        channel: Channel<Msg>,
        reply: ChannelOpenHandle,
        session: &mut Session,
    ) -> Reply {
        reply.accept().await;
        let (container, agent) = (self.container.clone(), self.agent.clone());
        tokio::spawn(session::run(channel, container, agent, session.handle()));
        Ok(())
    }

    async fn pty_request(
        &mut self,
        channel: ChannelId,
        _: &str,
        _: u32,
        _: u32,
        _: u32,
        _: u32,
        _: &[(Pty, u32)],
        session: &mut Session,
    ) -> Reply {
        session.channel_success(channel)
    }

    async fn env_request(
        &mut self,
        id: ChannelId,
        _: &str,
        _: &str,
        session: &mut Session,
    ) -> Reply {
        session.channel_success(id)
    }

    async fn agent_request(&mut self, _: ChannelId, _: &mut Session) -> Reply<bool> {
        Ok(true)
    }

    async fn x11_request(
        &mut self,
        channel: ChannelId,
        _: bool,
        _: &str,
        _: &str,
        _: u32,
        session: &mut Session,
    ) -> Reply {
        session.channel_failure(channel)
    }

    async fn shell_request(&mut self, channel: ChannelId, session: &mut Session) -> Reply {
        session.channel_success(channel)
    }

    async fn exec_request(&mut self, channel: ChannelId, _: &[u8], session: &mut Session) -> Reply {
        session.channel_success(channel)
    }

    async fn subsystem_request(
        &mut self,
        id: ChannelId,
        name: &str,
        session: &mut Session,
    ) -> Reply {
        match name {
            SFTP => session.channel_success(id),
            _ => session.channel_failure(id),
        }
    }

    async fn channel_open_direct_tcpip(
        &mut self,
        channel: Channel<Msg>,
        host: &str,
        port: u32,
        _: &str,
        _: u32,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Reply {
        if let Ok(port) = u16::try_from(port) {
            let host = host.to_owned();
            let socket = async move {
                let socket = TcpStream::connect((host, port)).await?;
                socket.set_nodelay(true).map(|()| socket)
            };
            tokio::spawn(forward::outward(channel, reply, socket));
        }
        Ok(())
    }

    async fn channel_open_direct_streamlocal(
        &mut self,
        channel: Channel<Msg>,
        path: &str,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Reply {
        let socket = UnixStream::connect(path.to_owned());
        tokio::spawn(forward::outward(channel, reply, socket));
        Ok(())
    }

    async fn tcpip_forward(
        &mut self,
        address: &str,
        port: &mut u32,
        session: &mut Session,
    ) -> Reply<bool> {
        let Ok(listener) = Listener::open(address, *port, session.handle()).await else {
            return Ok(false);
        };
        *port = listener.port;
        self.listeners.insert(*port, listener);
        Ok(true)
    }

    async fn cancel_tcpip_forward(&mut self, _: &str, port: u32, _: &mut Session) -> Reply<bool> {
        Ok(self.listeners.remove(&port).is_some())
    }
}
