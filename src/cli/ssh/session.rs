//! A session channel: a shell, a command, or SFTP.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::sync::Arc;

use russh::server::{Handle, Msg};
use russh::{Channel, ChannelMsg, ChannelReadHalf, ChannelWriteHalf, Pty, Sig};
use rustix::process::{Pid, Signal};
use rustix::termios::{
    InputModes, LocalModes, OptionalActions, SpecialCodeIndex, Winsize, tcgetattr, tcsetattr,
};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::Sender;

use super::forward::Agent;
use super::sftp;
use crate::cli::exit_code;
use crate::cli::job_access::{Entered, NotStarted, Program, Terminal};
use crate::environment::Environment;

pub const SFTP: &str = "sftp";
/// The protocol's number for standard error.
const ERRORS: u32 = 1;

/// What the client has asked for before its command.
#[derive(Default)]
struct Setup {
    variables: Environment,
    terminal: Option<io::Result<Terminal>>,
}

pub async fn run(channel: Channel<Msg>, container: Arc<Entered>, agent: Agent, client: Handle) {
    let (mut requests, replies) = channel.split();
    let (mut setup, mut shell) = (Setup::default(), container.shell());
    let code = loop {
        match requests.wait().await {
            Some(ChannelMsg::RequestPty {
                term,
                col_width,
                row_height,
                terminal_modes,
                ..
            }) => {
                setup.variables.set("TERM", term);
                setup.terminal = Some(open_terminal(size(col_width, row_height), &terminal_modes));
            }
            Some(ChannelMsg::SetEnv {
                variable_name: name,
                variable_value: value,
                ..
            }) => {
                // Clients send their locale unasked, and the image may well lack it.
                if !name.starts_with("LC_") && !["LANG", "LANGUAGE"].contains(&&*name) {
                    setup.variables.set(name, value);
                }
            }
            Some(ChannelMsg::AgentForward { .. }) => {
                let socket = agent.socket(&client);
                (setup.variables).extend(socket.map(|path| ("SSH_AUTH_SOCK", path)));
            }
            Some(ChannelMsg::RequestShell { .. }) => {
                break run_program(shell, setup, requests, &replies).await;
            }
            Some(ChannelMsg::Exec { command, .. }) => {
                shell.arg("-c").arg(OsStr::from_bytes(&command));
                break run_program(shell, setup, requests, &replies).await;
            }
            Some(ChannelMsg::RequestSubsystem { name, .. }) if name == SFTP => {
                let served = sftp::serve(requests.make_reader(), replies.make_writer()).await;
                break served.is_err().into();
            }
            Some(ChannelMsg::Close) | None => return,
            Some(_) => {}
        }
    };
    // The client may have gone.
    let _ = replies.exit_status(code.into()).await;
    let _ = replies.eof().await;
    let _ = replies.close().await;
}

/// Returns the exit code.
async fn run_program(
    mut command: Command,
    setup: Setup,
    requests: ChannelReadHalf,
    replies: &ChannelWriteHalf<Msg>,
) -> u8 {
    command.envs(setup.variables.iter());
    let started = match setup.terminal.transpose() {
        Ok(terminal) => {
            Program::start(command, terminal.as_ref()).map(|started| (started, terminal))
        }
        Err(error) => Err(NotStarted {
            message: format!("cannot open a terminal in the container: {error}"),
            code: 1,
        }),
    };
    let ((program, input), terminal) = match started {
        Ok(started) => started,
        Err(NotStarted { message, code }) => {
            let line = format!("pyxis: {message}\r\n");
            let _ = replies.extended_data(ERRORS, line.as_bytes()).await;
            return code;
        }
    };
    let fed = feed(requests, input, terminal, program.pid());
    let finished = program.finish(replies.make_writer(), replies.make_writer_ext(Some(ERRORS)));
    tokio::select! {
        status = finished => status.map_or(u8::MAX, exit_code::of_status),
        // Dropping the other closes the program's streams, which hangs a terminal up.
        () = fed => u8::MAX,
    }
}

/// Passes on what the client sends, until it closes the channel.
async fn feed(
    mut requests: ChannelReadHalf,
    input: Sender,
    terminal: Option<Terminal>,
    program: Option<Pid>,
) {
    let mut input = Some(input);
    while let Some(request) = requests.wait().await {
        match (request, &mut input) {
            // A program may close its input, and go on.
            (ChannelMsg::Data { data }, Some(input)) => drop(input.write_all(&data).await),
            (ChannelMsg::Eof, _) => input = None,
            (ChannelMsg::Close, _) => return,
            (
                ChannelMsg::WindowChange {
                    col_width,
                    row_height,
                    ..
                },
                _,
            ) => (terminal.iter()).for_each(|one| one.resize(size(col_width, row_height))),
            (ChannelMsg::Signal { signal }, _) => {
                if let Some((group, signal)) = program.zip(signal_named(&signal)) {
                    let _ = rustix::process::kill_process_group(group, signal);
                }
            }
            _ => {}
        }
    }
}

fn size(columns: u32, rows: u32) -> Winsize {
    Winsize {
        ws_col: columns.try_into().unwrap_or(0),
        ws_row: rows.try_into().unwrap_or(0),
        ws_xpixel: 0,
        ws_ypixel: 0,
    }
}

/// Of the client's `modes`, this takes those in which clients differ.
fn open_terminal(size: Winsize, modes: &[(Pty, u32)]) -> io::Result<Terminal> {
    let terminal = Terminal::open(size)?;
    let mut own = tcgetattr(&terminal)?;
    for &(mode, value) in modes {
        match mode {
            Pty::VERASE => own.special_codes[SpecialCodeIndex::VERASE] = value as u8,
            Pty::IUTF8 => own.input_modes.set(InputModes::IUTF8, value != 0),
            Pty::IXON => own.input_modes.set(InputModes::IXON, value != 0),
            Pty::ECHO => own.local_modes.set(LocalModes::ECHO, value != 0),
            _ => {}
        }
    }
    tcsetattr(&terminal, OptionalActions::Now, &own)?;
    Ok(terminal)
}

fn signal_named(name: &Sig) -> Option<Signal> {
    Some(match name {
        Sig::HUP => Signal::HUP,
        Sig::INT => Signal::INT,
        Sig::KILL => Signal::KILL,
        Sig::QUIT => Signal::QUIT,
        Sig::TERM => Signal::TERM,
        Sig::USR1 => Signal::USR1,
        _ => return None,
    })
}
