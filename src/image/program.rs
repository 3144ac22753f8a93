//! Running a user's program for its answer: a credential helper, a shell or a container engine.

use std::ffi::OsStr;
use std::io::{self, ErrorKind, Read, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::environment::Environment;
use crate::sys::process::CommandSetup;
use crate::sys::programs::are_programs_forbidden;

const TIME_LIMIT: Duration = Duration::from_secs(60);
const MAX_ANSWER: usize = 1 << 20;

/// A command that has `environment` alone, and is looked up in its `PATH`.
pub fn command(program: impl AsRef<OsStr>, environment: &Environment) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(environment.iter());
    command.stdin(Stdio::null()).stderr(Stdio::null());
    command.afresh().dying_with_parent();
    command
}

/// Gives `input` to the program, and returns how it ended and what it printed.
pub fn ask(command: &mut Command, input: &str) -> io::Result<(ExitStatus, String)> {
    if are_programs_forbidden() {
        return Err(ErrorKind::PermissionDenied.into());
    }
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    if let Some(mut stdin) = child.stdin.take() {
        // A program may answer without reading.
        let _ = stdin.write_all(input.as_bytes());
    }
    let answer = read_answer(&mut child);
    if answer.is_err() {
        let _ = child.kill();
    }
    let status = child.wait();
    let answer = String::from_utf8_lossy(&answer?).into_owned();
    Ok((status?, answer))
}

fn read_answer(child: &mut Child) -> io::Result<Vec<u8>> {
    let mut stdout = child.stdout.take().ok_or(ErrorKind::BrokenPipe)?;
    let deadline = Instant::now() + TIME_LIMIT;
    let tick = Timespec::try_from(Duration::from_millis(200)).map_err(io::Error::other)?;
    let (mut answer, mut buffer) = (Vec::new(), [0; 4096]);
    while Instant::now() < deadline {
        // An agent that the program leaves running may hold the pipe open for ever.
        let has_ended = child.try_wait()?.is_some();
        let ready = || poll(&mut [PollFd::new(&stdout, PollFlags::IN)], Some(&tick));
        match rustix::io::retry_on_intr(ready)? {
            0 if has_ended => return Ok(answer),
            0 => {}
            _ => match stdout.read(&mut buffer)? {
                0 => return Ok(answer),
                count => answer.extend(&buffer[..count]),
            },
        }
        if answer.len() > MAX_ANSWER {
            return Err(io::Error::other("it prints without end"));
        }
    }
    let message = format!("no answer within {TIME_LIMIT:?}");
    Err(io::Error::new(ErrorKind::TimedOut, message))
}
