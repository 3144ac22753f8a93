//! The processes in a mount namespace.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use pyxis_base::cgroup::Membership;
use pyxis_base::sys::wait_for_exit;
use rustix::fs::AtFlags;
use rustix::io::Errno;
use rustix::process::{Pid, Signal};

/// How long killed processes get to go. One that is stuck in the kernel changes no more files.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

/// Those that this user may see, lowest id first.
pub fn list(namespace: impl AsFd) -> io::Result<Vec<Pid>> {
    let wanted = rustix::fs::fstat(namespace)?.st_ino;
    let inside = std::fs::read_dir("/proc")?.flatten().filter_map(|entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        (std::fs::metadata(entry.path().join("ns/mnt")).ok()?.ino() == wanted).then_some(pid)
    });
    Ok(inside.collect())
}

/// The caller is spared.
pub fn kill_all(namespace: impl AsFd) -> io::Result<()> {
    let deadline = Instant::now() + EXIT_TIMEOUT;
    loop {
        let mut left = list(&namespace)?;
        left.retain(|&pid| pid != rustix::process::getpid());
        if left.is_empty() || Instant::now() > deadline {
            return Ok(());
        }
        left.retain(|&pid| signal_if_inside(pid, &namespace, Signal::KILL).unwrap_or(false));
        for pid in left {
            wait_for_exit(pid, Some(deadline));
        }
    }
}

/// Sends SIGSTOP. The second round is for the processes that were forked during the first.
pub(crate) fn stop_all(namespace: impl AsFd) {
    for pid in (0..2).flat_map(|_| list(&namespace).unwrap_or_default()) {
        let _ = signal_if_inside(pid, &namespace, Signal::STOP);
    }
}

/// Another process may have got `pid` since the scan. An open directory under `/proc` stands for one
/// process, so the one that is checked is the one that is signalled.
fn signal_if_inside(pid: Pid, namespace: impl AsFd, signal: Signal) -> io::Result<bool> {
    let process = File::open(format!("/proc/{pid}"))?;
    let theirs = rustix::fs::statat(&process, "ns/mnt", AtFlags::empty())?;
    if theirs.st_ino != rustix::fs::fstat(namespace)?.st_ino {
        return Ok(false);
    }
    match rustix::process::pidfd_send_signal(&process, signal) {
        // Before Linux 5.1 there is only the number.
        Err(Errno::NOSYS) => rustix::process::kill_process(pid, signal)?,
        other => other?,
    }
    Ok(true)
}

/// Whether a process is stopped or frozen, as Slurm leaves those of a suspended job.
pub(crate) fn is_suspended(pid: Pid) -> bool {
    let read = |path: PathBuf| std::fs::read_to_string(path).unwrap_or_default();
    let is_frozen = |cgroup: &Membership| {
        let directory = cgroup.hierarchy.join(&cgroup.path);
        read(directory.join("freezer.state")).starts_with("FROZEN")
            || read(directory.join("cgroup.events")).contains("frozen 1")
    };
    let process = PathBuf::from(format!("/proc/{pid}"));
    read(process.join("status")).contains("\nState:\tT")
        || (Membership::parse(&read(process.join("cgroup"))).iter()).any(is_frozen)
}

pub(crate) fn wait_until_empty(namespace: impl AsFd) {
    // The scan is repeated now and then, in case the process has ended and its id is another's.
    while let Some(&pid) = list(&namespace).unwrap_or_default().first() {
        wait_for_exit(pid, Some(Instant::now() + Duration::from_secs(60)));
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::unix::process::ExitStatusExt;
    use std::process::{Child, Command, Stdio};

    use super::*;

    /// A process in a mount namespace of its own, which exits when its input is closed.
    fn isolated() -> (Child, File) {
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-c", "echo; read line; exit 3"]);
        let mut child = (command.stdin(Stdio::piped()).stdout(Stdio::piped()))
            .spawn()
            .unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let namespace = File::open(format!("/proc/{}/ns/mnt", child.id())).unwrap();
        (child, namespace)
    }

    #[test]
    fn an_id_that_another_process_has_got_is_not_killed() {
        let [(mut ours, namespace), (mut other, _)] = [isolated(), isolated()];
        assert_eq!(list(&namespace).unwrap(), [Pid::from_child(&ours)]);
        assert!(!signal_if_inside(Pid::from_child(&other), &namespace, Signal::KILL).unwrap());
        kill_all(&namespace).unwrap();
        assert_eq!(ours.wait().unwrap().signal(), Some(libc::SIGKILL));
        assert_eq!(other.wait().unwrap().code(), Some(3));
    }
}
