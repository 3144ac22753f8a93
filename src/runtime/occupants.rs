//! The processes in a mount namespace.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal};

/// How long killed processes get to go. One that is stuck in the kernel changes no more files.
const DYING_TIME: Duration = Duration::from_secs(5);

/// Those that this user may see, lowest id first.
pub fn list(namespace: impl AsFd) -> io::Result<Vec<Pid>> {
    let wanted = rustix::fs::fstat(namespace)?.st_ino;
    let inside = std::fs::read_dir("/proc")?.flatten().filter_map(|entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        (std::fs::metadata(entry.path().join("ns/mnt")).ok()?.ino() == wanted).then_some(pid)
    });
    Ok(inside.collect())
}

pub fn kill_all(namespace: impl AsFd) -> io::Result<()> {
    let deadline = Instant::now() + DYING_TIME;
    loop {
        let left = list(&namespace)?;
        if left.is_empty() || Instant::now() > deadline {
            return Ok(());
        }
        for &pid in &left {
            let _ = rustix::process::kill_process(pid, Signal::KILL);
        }
        for pid in left {
            wait_for_exit(pid, Some(deadline));
        }
    }
}

/// Waits for a process that need not be a child. Returns false if the deadline came first.
pub fn wait_for_exit(pid: Pid, deadline: Option<Instant>) -> bool {
    let left = || deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
    match rustix::process::pidfd_open(pid, PidfdFlags::empty()) {
        Ok(process) => rustix::io::retry_on_intr(|| {
            let timeout = left().and_then(|left| Timespec::try_from(left).ok());
            let mut watched = [PollFd::new(&process, PollFlags::IN)];
            rustix::event::poll(&mut watched, timeout.as_ref())
        })
        .is_ok_and(|ready| ready > 0),
        Err(Errno::SRCH) => true,
        // Before Linux 5.3 there is nothing to wait on. A zombie has no namespaces.
        Err(_) => loop {
            if std::fs::metadata(format!("/proc/{pid}/ns/mnt")).is_err() {
                return true;
            } else if left().is_some_and(|left| left.is_zero()) {
                return false;
            }
            sleep(Duration::from_millis(10));
        },
    }
}
