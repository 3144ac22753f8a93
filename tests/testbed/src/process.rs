//! Running commands, and waiting for them with a deadline.

use std::fmt;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, kill_process_group, pidfd_open, waitid,
};

/// How long anything may take. It ends a hung test, and is no measure of speed.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

/// Polls until `probe` gives a value, or the time is up.
pub(crate) fn poll_for<T>(patience: Duration, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let found = probe();
        if found.is_some() || start.elapsed() > patience {
            return found;
        }
        let pause = start.elapsed() / 8;
        std::thread::sleep(pause.clamp(Duration::from_millis(10), Duration::from_millis(500)));
    }
}

/// Polls until `probe` gives a value. `what` ends the sentence "timed out waiting for".
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    match poll_for(PATIENCE, probe) {
        Some(found) => found,
        None => panic!("timed out waiting for {what}"),
    }
}

/// Polls until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Runs a command on this machine, however long it takes, and returns its output if it succeeds.
#[track_caller]
pub fn check(command: &mut Command) -> String {
    let label = format!("{command:?}");
    Running::start(command, &label, Duration::MAX)
        .wait()
        .success()
}

/// What a finished command left.
#[must_use = "check how the command ended"]
#[derive(Clone, Debug)]
pub struct Output {
    pub command: String,
    /// The exit status, or 128 plus the signal.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Asserts success, and returns stdout without its last line end.
    #[track_caller]
    pub fn success(&self) -> String {
        assert!(self.code == 0, "the command failed\n{self}");
        self.stdout.trim_end_matches('\n').to_owned()
    }

    /// Asserts success, and returns the lines of stdout in order.
    #[track_caller]
    pub fn lines(&self) -> Vec<String> {
        self.success().lines().map(str::to_owned).collect()
    }

    /// Asserts success, and returns the lines of stdout sorted, since tasks print in any order.
    #[track_caller]
    pub fn sorted_lines(&self) -> Vec<String> {
        let mut lines = self.lines();
        lines.sort();
        lines
    }

    /// Asserts failure, with `text` on stderr.
    #[track_caller]
    pub fn fails_with(&self, text: &str) -> &Self {
        assert!(self.code != 0, "the command succeeded\n{self}");
        self.says(text)
    }

    /// Asserts that `text` is on stderr.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "no {text:?} on stderr\n{self}");
        self
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "--- command (status {})\n{:.2000}",
            self.code, self.command
        )?;
        write!(
            f,
            "--- stdout\n{:.8000}--- stderr\n{:.8000}",
            self.stdout, self.stderr
        )
    }
}

/// A command that has started. Dropping it kills its process group.
pub struct Running {
    child: Child,
    label: String,
    patience: Duration,
    // Files, so that a process left in the background cannot keep a test waiting.
    stdout: File,
    stderr: File,
}

impl Running {
    #[track_caller]
    pub(crate) fn start(command: &mut Command, label: &str, patience: Duration) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| capture());
        let child = command
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(stdout.try_clone().unwrap())
            .stderr(stderr.try_clone().unwrap())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {label}: {error} (try `make tools`)"));
        Self {
            child,
            label: label.to_owned(),
            patience,
            stdout,
            stderr,
        }
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        captured(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        captured(&self.stderr)
    }

    pub fn has_ended(&self) -> bool {
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        !matches!(
            waitid(WaitId::Pid(Pid::from_child(&self.child)), peek),
            Ok(None)
        )
    }

    /// Writes to its stdin.
    pub fn send(&mut self, text: &str) {
        let stdin = self.child.stdin.as_mut().unwrap();
        stdin.write_all(text.as_bytes()).unwrap();
    }

    /// Waits until `text` is on stdout or stderr, and returns stdout so far.
    #[track_caller]
    pub fn wait_for_output(&mut self, text: &str) -> String {
        let seen = poll_for(self.patience, || {
            let ended = self.has_ended();
            let seen = self.stdout().contains(text) || self.stderr().contains(text);
            (seen || ended).then_some(seen)
        });
        assert!(seen == Some(true), "{text:?} never came\n{}", self.end());
        self.stdout()
    }

    /// Closes its stdin and waits for its end.
    #[track_caller]
    pub fn wait(mut self) -> Output {
        drop(self.child.stdin.take());
        if !self.has_ended() {
            let process = pidfd_open(Pid::from_child(&self.child), PidfdFlags::empty()).unwrap();
            let limit = Timespec::try_from(self.patience).ok();
            let mut watched = [PollFd::new(&process, PollFlags::IN)];
            let ended = retry_on_intr(|| poll(&mut watched, limit.as_ref())).unwrap();
            assert!(ended > 0, "the command timed out\n{}", self.end());
        }
        self.end()
    }

    fn end(&mut self) -> Output {
        if !self.has_ended() {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        }
        let status = self.child.wait().unwrap();
        Output {
            command: self.label.clone(),
            code: status
                .code()
                .unwrap_or_else(|| 128 + status.signal().unwrap_or(0)),
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.end();
    }
}

/// A nameless file that any user can reopen as `/dev/stdout`.
fn capture() -> File {
    let file = tempfile::tempfile().unwrap();
    rustix::fs::fchmod(&file, 0o666.into()).unwrap();
    rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::APPEND).unwrap();
    file
}

fn captured(file: &File) -> String {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    let length = file.read_at(&mut bytes, 0).unwrap();
    String::from_utf8_lossy(&bytes[..length]).into_owned()
}

/// A script that cleans up when its stdin closes: on drop, or when this process dies in any way.
pub(crate) struct Guard(Child);

impl Guard {
    /// The script gets a process group of its own, so that it outlasts a Ctrl-C.
    pub(crate) fn start(command: &mut Command) -> Self {
        Self(
            command
                .process_group(0)
                .stdin(Stdio::piped())
                .spawn()
                .unwrap(),
        )
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

/// `sh`, about to run `script`. Further arguments are the script's.
pub(crate) fn script(script: &str) -> Command {
    let mut command = Command::new("sh");
    command
        .args(["-c", script, "testbed"])
        .env("PATH", SYSTEM_PATH);
    command
}

pub(crate) const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
