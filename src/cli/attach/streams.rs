//! Runs a program with streams of its own, and joins them to this process's.
//!
//! srun's would not do. Without a buffer its output is a terminal, even if the user's is a pipe.

use std::io;
use std::os::fd::AsFd;
use std::process::Command;

use anyhow::Result;
use rustix::process::{Signal, kill_process_group};
use rustix::termios::{OptionalActions, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::signal::unix::{SignalKind, signal};

use crate::cli::exit_code;
use crate::cli::job_access::{NotStarted, Program, Terminal, reader, writer};

/// Returns the program's exit code.
#[tokio::main(flavor = "current_thread")]
pub async fn run(command: Command, on_terminal: bool) -> Result<u8> {
    let mut resized = signal(SignalKind::window_change())?;
    let mut interrupted = signal(SignalKind::interrupt())?;
    let terminal = on_terminal.then(terminal_like_ours).transpose()?;
    let (program, mut input) = match Program::start(command, terminal.as_ref()) {
        Ok(started) => started,
        Err(NotStarted { message, code }) => {
            tracing::error!("{message}");
            return Ok(code);
        }
    };
    if let Some(group) = program.pid() {
        // Slurm signals only the task, which is this process.
        tokio::spawn(async move {
            while interrupted.recv().await.is_some() {
                let _ = kill_process_group(group, Signal::INT);
            }
        });
    }
    if let Some(terminal) = terminal {
        make_ours_raw()?;
        tokio::spawn(async move {
            while resized.recv().await.is_some() {
                let _ = tcgetwinsize(io::stdin()).map(|size| terminal.resize(size));
            }
        });
    }
    let mut own_input = reader(io::stdin().as_fd().try_clone_to_owned()?)?;
    tokio::spawn(async move { tokio::io::copy(&mut own_input, &mut input).await });
    let output = writer(io::stdout().as_fd().try_clone_to_owned()?)?;
    let errors = writer(io::stderr().as_fd().try_clone_to_owned()?)?;
    Ok(exit_code::of_status(program.finish(output, errors).await?))
}

fn terminal_like_ours() -> io::Result<Terminal> {
    let terminal = Terminal::open(tcgetwinsize(io::stdin())?)?;
    tcsetattr(&terminal, OptionalActions::Now, &tcgetattr(io::stdin())?)?;
    Ok(terminal)
}

/// Only the program's terminal is to echo and to turn keys into signals.
fn make_ours_raw() -> io::Result<()> {
    let mut modes = tcgetattr(io::stdin())?;
    modes.make_raw();
    Ok(tcsetattr(io::stdin(), OptionalActions::Now, &modes)?)
}
