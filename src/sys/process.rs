//! Forking, starting programs, and ending without clean-up.

use std::ffi::{CString, OsStr, c_int, c_void};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::process::Command;

use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Gid, Uid};
use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Resource, Rlimit, WaitOptions};
use rustix::thread::{CapabilitySet, CapabilitySets};

/// The signals that jobs checkpoint on, which a helper must outlast.
const CHECKPOINT_SIGNALS: [c_int; 6] = [
    libc::SIGTERM,
    libc::SIGINT,
    libc::SIGHUP,
    libc::SIGQUIT,
    libc::SIGUSR1,
    libc::SIGUSR2,
];

/// The kernel's id for a group that owns nothing.
pub(crate) const NO_GROUP: u32 = 65534;

/// A user's ids, for root to take on.
#[derive(Clone, Debug)]
pub struct Credentials {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<Gid>,
}

impl Credentials {
    /// Becomes this user for good. Allocates nothing, so it is safe after a fork.
    pub fn assume(&self) -> io::Result<()> {
        self.assume_with_real_gid(self.gid)
    }

    fn assume_with_real_gid(&self, real_gid: u32) -> io::Result<()> {
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        nix::unistd::setgroups(&self.groups)?;
        nix::unistd::setresgid(Gid::from_raw(real_gid), gid, gid)?;
        Ok(nix::unistd::setresuid(uid, uid, uid)?)
    }
}

/// A forked copy of this process. Dropping it kills and reaps it.
pub struct Fork(Pid);

impl Fork {
    /// Runs `work` in a child that then exits.
    ///
    /// Another thread's locks stay locked in the child, so if the process has threads, `work`
    /// must keep to system calls.
    pub fn run(work: impl FnOnce()) -> io::Result<Self> {
        // SAFETY: the child runs only `work`, under the rule above, and leaves by `_exit`, so it
        // never returns or unwinds into the parent's frames.
        match Pid::from_raw(check(unsafe { libc::fork() })?) {
            Some(child) => Ok(Self(child)),
            None => exit_now(catch_unwind(AssertUnwindSafe(work)).is_err().into()),
        }
    }

    pub fn pid(&self) -> Pid {
        self.0
    }
}

impl Drop for Fork {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process(self.0, rustix::process::Signal::KILL);
        let _ = rustix::io::retry_on_intr(|| {
            rustix::process::waitpid(Some(self.0), WaitOptions::empty())
        });
    }
}

/// Goes on as an orphan in a session of its own, with no descriptors but the standard three, and
/// outlasting the signals that jobs checkpoint on. The caller's process exits.
/// Call this before any thread is started or any file is opened.
pub fn become_daemon() -> io::Result<()> {
    ignore_checkpoint_signals();
    // SAFETY: with one thread, the child is a whole copy of the process.
    if check(unsafe { libc::fork() })? != 0 {
        exit_now(0);
    }
    rustix::process::setsid()?;
    SigSet::empty().thread_set_mask()?;
    // SAFETY: no code of this process owns a descriptor yet.
    unsafe { close_others(Closing::Now) };
    Ok(())
}

fn ignore_checkpoint_signals() {
    for signal in CHECKPOINT_SIGNALS {
        // SAFETY: installs no handler.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
}

/// Ends the process without running exit handlers, which in a forked child are the parent's.
pub fn exit_now(code: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(code) }
}

/// Calls `handler` with the exit code when the process exits.
pub fn on_exit(handler: fn(i32)) {
    unsafe extern "C" {
        fn on_exit(run: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn run(code: c_int, handler: *mut c_void) {
        // SAFETY: the argument is the function pointer that was registered below.
        let handler = unsafe { std::mem::transmute::<*mut c_void, fn(i32)>(handler) };
        let _ = catch_unwind(|| handler(code));
    }
    // SAFETY: the library is linked `nodelete`, so both functions are still mapped at exit.
    unsafe { on_exit(run, handler as *mut c_void) };
}

/// Sets or removes a variable of this process, at a time when no other thread reads them.
pub fn set_variable(name: &OsStr, value: Option<&OsStr>) {
    // SAFETY: the plugin calls this while Slurm's commands parse options or prepare a launch,
    // where they change the environment themselves.
    unsafe {
        match value {
            Some(value) => std::env::set_var(name, value),
            None => std::env::remove_var(name),
        }
    }
}

/// What a new process should start with, beyond what [`Command`] offers.
pub trait CommandSetup {
    /// Starts it with default signal handling and no descriptors but the standard three.
    fn afresh(&mut self) -> &mut Self;
    /// Makes it ignore the signals that jobs checkpoint on. Call this after `afresh`.
    fn outlasting_signals(&mut self) -> &mut Self;
    fn dying_with_parent(&mut self) -> &mut Self;
    /// Makes it nobody's child. The process that `spawn` returns exits at once.
    fn orphaned(&mut self) -> &mut Self;
    fn as_user(&mut self, user: Credentials) -> &mut Self;
    fn on_cpus(&mut self, cpus: rustix::thread::CpuSet) -> &mut Self;
    /// Lets it keep the capabilities that this process has in its user namespace.
    fn keeping_capabilities(&mut self) -> &mut Self;
    /// Starts it in a new session, with these limits and this umask.
    fn in_session(&mut self, limits: Vec<(Resource, Rlimit)>, umask: u32) -> &mut Self;
}

impl CommandSetup for Command {
    fn afresh(&mut self) -> &mut Self {
        before_exec(self, || {
            for signal in Signal::iterator() {
                // SAFETY: installs no handler.
                unsafe { libc::signal(signal as c_int, libc::SIG_DFL) };
            }
            SigSet::empty().thread_set_mask()?;
            // SAFETY: this closes nothing yet.
            unsafe { close_others(Closing::OnExec) };
            Ok(())
        })
    }

    fn outlasting_signals(&mut self) -> &mut Self {
        before_exec(self, || {
            ignore_checkpoint_signals();
            Ok(())
        })
    }

    fn dying_with_parent(&mut self) -> &mut Self {
        let kill = Some(rustix::process::Signal::KILL);
        before_exec(self, move || {
            Ok(rustix::process::set_parent_process_death_signal(kill)?)
        })
    }

    fn orphaned(&mut self) -> &mut Self {
        // SAFETY: the caller is a forked child with one thread, and its copy only goes on to exec.
        before_exec(self, || match check(unsafe { libc::fork() })? {
            0 => Ok(()),
            _ => exit_now(0),
        })
    }

    fn as_user(&mut self, user: Credentials) -> &mut Self {
        before_exec(self, move || user.assume())
    }

    fn on_cpus(&mut self, cpus: rustix::thread::CpuSet) -> &mut Self {
        before_exec(self, move || {
            // A cpuset may refuse the wider set; the narrow one is only slower.
            let _ = rustix::thread::sched_setaffinity(None, &cpus);
            Ok(())
        })
    }

    fn keeping_capabilities(&mut self) -> &mut Self {
        before_exec(self, || {
            let held = rustix::thread::capabilities(None)?;
            let inheritable = held.permitted;
            rustix::thread::set_capabilities(
                None,
                CapabilitySets {
                    inheritable,
                    ..held
                },
            )?;
            for capability in inheritable & CapabilitySet::all() {
                let _ = rustix::thread::configure_capability_in_ambient_set(capability, true);
            }
            Ok(())
        })
    }

    fn in_session(&mut self, limits: Vec<(Resource, Rlimit)>, umask: u32) -> &mut Self {
        before_exec(self, move || {
            rustix::process::setsid()?;
            rustix::process::umask(Mode::from_raw_mode(umask));
            for &(resource, limit) in &limits {
                let _ = rustix::process::setrlimit(resource, limit);
            }
            Ok(())
        })
    }
}

/// What a step's helpers get beyond [`CommandSetup`]. Root calls these before the helper becomes the user.
pub(crate) trait HelperSetup {
    /// Moves it into `cgroup`. If the kernel refuses, it stays in the caller's.
    fn in_cgroup(&mut self, cgroup: &Path) -> io::Result<&mut Self>;
    /// Moves it into the cgroup of an open `cgroup.procs`, or fails to start it.
    fn in_open_cgroup(&mut self, members: impl AsFd + Send + Sync + 'static) -> &mut Self;
    fn first_for_oom_killer(&mut self) -> &mut Self;
    /// As [`CommandSetup::as_user`], and the user's own processes can never trace it. The program must
    /// call [`restore_real_gid`].
    fn as_user_undumpable(&mut self, user: Credentials) -> &mut Self;
}

impl HelperSetup for Command {
    fn in_cgroup(&mut self, cgroup: &Path) -> io::Result<&mut Self> {
        let members = CString::new(cgroup.join("cgroup.procs").into_os_string().into_vec())?;
        Ok(write_before_exec(self, members, b"0"))
    }

    fn in_open_cgroup(&mut self, members: impl AsFd + Send + Sync + 'static) -> &mut Self {
        before_exec(self, move || {
            Ok(rustix::io::write(&members, b"0").map(drop)?)
        })
    }

    fn first_for_oom_killer(&mut self) -> &mut Self {
        write_before_exec(self, c"/proc/self/oom_score_adj".into(), b"1000")
    }

    fn as_user_undumpable(&mut self, user: Credentials) -> &mut Self {
        // `execve` makes a process dumpable unless its real and effective ids differ. A `prctl` in the
        // new program would leave a moment in which it can be traced.
        let unused_gid = if user.gid == NO_GROUP {
            NO_GROUP - 1
        } else {
            NO_GROUP
        };
        before_exec(self, move || user.assume_with_real_gid(unused_gid))
    }
}

/// Makes the real gid the effective one. An undumpable process stays so.
pub(crate) fn restore_real_gid() -> io::Result<()> {
    let gid = Gid::effective();
    Ok(nix::unistd::setresgid(gid, gid, gid)?)
}

/// Has the new process write `text` to a file of the kernel's, and go on if that fails.
fn write_before_exec<'a>(
    command: &'a mut Command,
    path: CString,
    text: &'static [u8],
) -> &'a mut Command {
    before_exec(command, move || {
        let file = rustix::fs::open(&*path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty());
        let _ = file.and_then(|file| rustix::io::write(file, text));
        Ok(())
    })
}

fn before_exec(
    command: &mut Command,
    step: impl FnMut() -> io::Result<()> + Send + Sync + 'static,
) -> &mut Command {
    // SAFETY: every caller is in this file, and passes a step of system calls alone, which
    // neither allocates nor takes a lock.
    unsafe { command.pre_exec(step) }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Closing {
    Now,
    OnExec,
}

/// # Safety
///
/// For [`Closing::Now`], nothing may own a descriptor beyond the standard three.
unsafe fn close_others(when: Closing) {
    let first = 3;
    let flag = if when == Closing::OnExec {
        libc::CLOSE_RANGE_CLOEXEC
    } else {
        0
    };
    // SAFETY: by the caller's promise.
    if unsafe { libc::syscall(libc::SYS_close_range, first, u32::MAX, flag) } == 0 {
        return;
    }
    // Before Linux 5.11 there is no such call.
    let limit = rustix::process::getrlimit(Resource::Nofile).current;
    for fd in first..limit.unwrap_or(u64::MAX).min(1 << 17) as c_int {
        // SAFETY: as above; a number that is not open gives EBADF.
        unsafe {
            match when {
                Closing::Now => libc::close(fd),
                Closing::OnExec => libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC),
            }
        };
    }
}

/// Makes a descriptor that C code owns lead to `file`, and close on exec.
pub fn redirect_descriptor(number: RawFd, file: BorrowedFd) -> io::Result<()> {
    // SAFETY: the number stays open throughout, so its owner never holds a closed descriptor.
    check(unsafe { libc::dup3(file.as_raw_fd(), number, libc::O_CLOEXEC) }).map(drop)
}

fn check(result: c_int) -> io::Result<c_int> {
    match result {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(result),
    }
}

/// How many words of its command line a C program's `getopt` has taken, the program's name included.
pub fn parsed_words() -> usize {
    unsafe extern "C" {
        static mut optind: c_int;
    }
    // SAFETY: only the thread that parses the command line writes it, and that is the caller.
    usize::try_from(unsafe { optind }).unwrap_or(0)
}
