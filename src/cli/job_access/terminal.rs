//! A pseudo-terminal of the container's own. Programs such as tmux refuse one of the host's, which
//! has no name there.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

const FLAGS: OpenptFlags = OpenptFlags::RDWR
    .union(OpenptFlags::NOCTTY)
    .union(OpenptFlags::CLOEXEC);

/// The master side.
pub struct Terminal(OwnedFd);

impl Terminal {
    pub fn open(size: Winsize) -> io::Result<Self> {
        let terminal = Self(openpt(FLAGS)?);
        unlockpt(&terminal)?;
        terminal.resize(size);
        Ok(terminal)
    }

    pub fn resize(&self, size: Winsize) {
        let _ = tcsetwinsize(self, size);
    }

    pub(super) fn open_slave(&self) -> io::Result<OwnedFd> {
        Ok(ioctl_tiocgptpeer(self, FLAGS)?)
    }
}

impl AsFd for Terminal {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
