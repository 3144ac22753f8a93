//! The accept loop of the keeper's sockets.

use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;

const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// The connections that come from this user, until the socket is shut down.
pub(super) fn own_callers(listener: &UnixListener) -> impl Iterator<Item = UnixStream> {
    let is_own = |caller: &UnixStream| {
        // A caller in another PID namespace has the pid 0, which rustix takes for an error.
        let peer = getsockopt(caller, PeerCredentials);
        peer.is_ok_and(|peer| peer.uid() == rustix::process::geteuid().as_raw())
    };
    std::iter::from_fn(|| accept(listener)).filter(is_own)
}

fn accept(listener: &UnixListener) -> Option<UnixStream> {
    loop {
        match listener.accept() {
            Ok((caller, _)) => return Some(caller),
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => return None,
            // A lack of descriptors or of memory passes, and the caller stays in the queue.
            Err(_) => std::thread::sleep(RETRY_INTERVAL),
        }
    }
}
