//! A program in the container, on pipes or on a terminal, whose streams this process passes on.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};

use rustix::process::Pid;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::process::Child;

use super::terminal::Terminal;
use crate::cli::exit_code;
use crate::sys::process::lead_terminal_session;

/// More than a terminal holds.
const BUFFER_SIZE: usize = 128 << 10;

pub struct Program {
    child: Child,
    output: Receiver,
    /// A terminal has only one stream.
    errors: Option<Receiver>,
}

/// A program that could not be started.
pub struct NotStarted {
    pub message: String,
    /// As a shell has it.
    pub code: u8,
}

impl Program {
    /// Also returns the program's input.
    pub fn start(
        command: Command,
        terminal: Option<&Terminal>,
    ) -> Result<(Self, Sender), NotStarted> {
        let name = command.get_program().to_owned();
        Self::spawn(command, terminal).map_err(|error| NotStarted {
            message: format!("cannot run {name:?} in the container: {error}"),
            code: exit_code::of_failed_start(&error),
        })
    }

    fn spawn(mut command: Command, terminal: Option<&Terminal>) -> io::Result<(Self, Sender)> {
        let (input, output, errors): (OwnedFd, OwnedFd, Option<OwnedFd>) = match terminal {
            Some(terminal) => {
                let slave = terminal.open_slave()?;
                command.stdin(slave.try_clone()?).stdout(slave.try_clone()?);
                lead_terminal_session(command.stderr(slave));
                let master = || terminal.as_fd().try_clone_to_owned();
                (master()?, master()?, None)
            }
            None => {
                let [input, output, errors] = [io::pipe()?, io::pipe()?, io::pipe()?];
                command.stdin(input.0).stdout(output.1).stderr(errors.1);
                command.process_group(0);
                (input.1.into(), output.0.into(), Some(errors.0.into()))
            }
        };
        let program = Self {
            output: reader(output)?,
            errors: errors.map(reader).transpose()?,
            child: tokio::process::Command::from(command).spawn()?,
        };
        Ok((program, writer(input)?))
    }

    /// Also the id of its process group.
    pub fn pid(&self) -> Option<Pid> {
        Pid::from_raw(self.child.id()?.try_into().ok()?)
    }

    /// Passes on all that the program writes, and returns how it ended.
    pub async fn finish(
        mut self,
        mut output: impl AsyncWrite + Unpin,
        errors: impl AsyncWrite + Unpin,
    ) -> io::Result<ExitStatus> {
        if let Some(own_errors) = self.errors {
            tokio::join!(pass_on(self.output, output), pass_on(own_errors, errors));
            return self.child.wait().await;
        }
        // A process in the background may keep a terminal open for ever.
        let mut buffer = vec![0; BUFFER_SIZE];
        let status = loop {
            tokio::select! {
                read = self.output.read(&mut buffer) => match read {
                    Ok(length @ 1..) => output.write_all(&buffer[..length]).await?,
                    // All who had the terminal have closed it.
                    Ok(0) | Err(_) => return self.child.wait().await,
                },
                status = self.child.wait() => break status?,
            }
        };
        let mut length = 0;
        while let Ok(more @ 1..) = rustix::io::read(&self.output, &mut buffer[length..]) {
            length += more;
        }
        output.write_all(&buffer[..length]).await?;
        Ok(status)
    }
}

/// If `to` has gone, the program gets SIGPIPE.
async fn pass_on(mut from: Receiver, mut to: impl AsyncWrite + Unpin) {
    let _ = tokio::io::copy(&mut from, &mut to).await;
}

/// For a pipe or a terminal.
pub fn reader(file: OwnedFd) -> io::Result<Receiver> {
    rustix::io::ioctl_fionbio(&file, true)?;
    Receiver::from_owned_fd_unchecked(file)
}

/// For a pipe or a terminal.
pub fn writer(file: OwnedFd) -> io::Result<Sender> {
    rustix::io::ioctl_fionbio(&file, true)?;
    Sender::from_owned_fd_unchecked(file)
}
