//! Processes: forking, starting programs, and the state that this one shares with Slurm's C code.

use std::ffi::{OsStr, c_int, c_void};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::panic::catch_unwind;
use std::process::Command;

use nix::errno::Errno;
pub(crate) use pyxis_base::sys::HelperSetup;
pub use pyxis_base::sys::{CommandSetup, Credentials, Fork, become_daemon, exit_now};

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

/// Makes a descriptor that C code owns lead to `file`, and close on exec.
pub fn redirect_descriptor(number: RawFd, file: BorrowedFd) -> io::Result<()> {
    // SAFETY: the number stays open throughout, so its owner never holds a closed descriptor.
    Errno::result(unsafe { libc::dup3(file.as_raw_fd(), number, libc::O_CLOEXEC) })?;
    Ok(())
}

/// Has the new process inherit `file` under the same number. Call this after `afresh`.
pub(crate) fn pass_descriptor(command: &mut Command, file: BorrowedFd) {
    let number = file.as_raw_fd();
    // SAFETY: the step is one system call, which changes only a flag, and only in the child.
    unsafe {
        command
            .pre_exec(move || Ok(Errno::result(libc::fcntl(number, libc::F_SETFD, 0)).map(drop)?))
    };
}

/// Has the new process lead a session, whose controlling terminal is its standard input.
pub(crate) fn lead_terminal_session(command: &mut Command) {
    let step = || {
        rustix::process::setsid()?;
        Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)
    };
    // SAFETY: the step is two system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(step) };
}

/// How many words of its command line a C program's `getopt` has taken, the program's name included.
pub fn parsed_words() -> usize {
    unsafe extern "C" {
        static mut optind: c_int;
    }
    // SAFETY: only the thread that parses the command line writes it, and that is the caller.
    usize::try_from(unsafe { optind }).unwrap_or(0)
}
