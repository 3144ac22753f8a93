//! Runs the host's Slurm commands and task prologs for the stubs that stand in for them in a
//! container. `sys/stub` is the other side.

pub mod exports;
mod paths;

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::Ordering;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Pid, Resource, Rlimit, Signal, WaitId, WaitIdOptions};

use self::paths::Translator;
use super::listener::own_callers;
use crate::channel::{Channel, Fd};
use crate::environment::Environment;
use crate::messages::{Bind, HostProgram, Relay};
use crate::sys::process::CommandSetup;

/// The first argument of a stub that stands in for slurmstepd as the launcher of a prolog.
const LAUNCHER_MODE: &str = "slurm_script_launcher";

/// The limits that Slurm's commands pass on to what they start.
const LIMITS: [(Resource, &str); 10] = [
    (Resource::Cpu, "Max cpu time"),
    (Resource::Fsize, "Max file size"),
    (Resource::Data, "Max data size"),
    (Resource::Stack, "Max stack size"),
    (Resource::Core, "Max core file size"),
    (Resource::Rss, "Max resident set"),
    (Resource::Nproc, "Max processes"),
    (Resource::Nofile, "Max open files"),
    (Resource::Memlock, "Max locked memory"),
    (Resource::As, "Max address space"),
];

impl Relay {
    /// The directory and the variables are still to be filled in.
    pub fn new(listener: Fd, programs: Vec<HostProgram>, binds: Vec<Bind>) -> Self {
        Self {
            listener,
            programs,
            binds,
            directory: "/".into(),
            outside: Environment::default(),
            inside: Environment::default(),
        }
    }

    pub(super) fn serve(&self) -> Result<()> {
        let listener = UnixListener::from(self.listener.clone().into_owned()?);
        std::thread::scope(|scope| {
            for stub in own_callers(&listener) {
                // Without a thread for it, only this call fails.
                let _ = std::thread::Builder::new().spawn_scoped(scope, move || self.answer(stub));
            }
        });
        Ok(())
    }

    fn answer(&self, mut stub: UnixStream) -> Result<()> {
        let standard = Channel::from(OwnedFd::from(stub.try_clone()?)).receive_descriptors()?;
        let standard: [OwnedFd; 3] = standard.try_into().map_err(|_| anyhow!("not a stub"))?;
        let mut errors = File::from(standard[2].try_clone()?);
        let ending = match self.run(&stub, standard) {
            Ok(status) => [
                status.code().unwrap_or(0) as u8,
                status.signal().unwrap_or(0) as u8,
            ],
            Err(error) => {
                let _ = writeln!(errors, "pyxis: {error:#}");
                [126, 0]
            }
        };
        drop(errors);
        Ok(stub.write_all(&ending)?)
    }

    fn run(&self, stub: &UnixStream, [input, output, errors]: [OwnedFd; 3]) -> Result<ExitStatus> {
        let mut caller = Caller::of(stub)?;
        let mut programs = self.programs.iter();
        let host = match &caller.arguments[..] {
            [mode, script, ..] if mode == LAUNCHER_MODE => {
                let host = programs.find(|host| host.program == *script);
                caller.arguments.clear();
                host
            }
            _ => programs.find(|host| host.stub == caller.program),
        };
        let host = host.context("this copy of a Slurm command cannot reach the host")?;
        let mut command = self.command(host, &caller)?;
        command.stdin(input).stderr(errors);
        let start = |mut command: Command| {
            let started = command.spawn();
            started.with_context(|| format!("cannot run the host's {}", host.program.display()))
        };
        let Some(runs) = &host.prolog_runs else {
            command.stdout(output);
            return forward_signals(start(command)?, stub);
        };
        let taken = runs.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |n| n.checked_sub(1));
        ensure!(
            taken.is_ok(),
            "a task prolog runs only when its task starts"
        );
        command.stdout(Stdio::piped());
        let mut prolog = start(command)?;
        let mut printed = Vec::new();
        prolog
            .stdout
            .take()
            .context("no pipe")?
            .read_to_end(&mut printed)?;
        let printed = exports::with_container_path(&printed, &self.outside, &caller.variables);
        File::from(output).write_all(&printed)?;
        forward_signals(prolog, stub)
    }

    fn command(&self, host: &HostProgram, caller: &Caller) -> Result<Command> {
        let translator = Translator::new(&caller.process, &self.binds)?;
        let inner_directory = fs::read_link(caller.process.join("cwd"))?;
        let directory = translator.on_host(&inner_directory);
        let directory = directory.as_ref().unwrap_or(&self.directory);
        let mut arguments = caller.arguments.clone();
        if host.program.ends_with("sbatch") {
            translator.translate_script(&mut arguments, &inner_directory);
        }
        let mut variables = exports::for_host(
            &self.outside,
            &self.inside,
            &caller.variables,
            &inner_directory,
        );
        variables.set("PWD", directory);

        let mut command = Command::new(&host.program);
        command.args(arguments).env_clear().envs(variables.iter());
        command.current_dir(directory).afresh().dying_with_parent();
        // In a session of its own it gets each signal once, from the stub.
        command.in_session(caller.limits(), caller.umask().unwrap_or(0o022));
        Ok(command)
    }
}

/// Passes the stub's signals to the host's program until that ends.
fn forward_signals(mut child: Child, stub: &UnixStream) -> Result<ExitStatus> {
    let pid = Pid::from_child(&child);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let (mut number, mut stub) = ([0], stub);
            while stub.read_exact(&mut number).is_ok() {
                let signal = Signal::from_named_raw(number[0].into());
                signal.map(|signal| rustix::process::kill_process(pid, signal));
            }
            let _ = rustix::process::kill_process(pid, Signal::KILL);
        });
        // Left unreaped, the program keeps its id until the thread above has ended.
        let how = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        let _ = rustix::io::retry_on_intr(|| rustix::process::waitid(WaitId::Pid(pid), how));
        let _ = stub.shutdown(std::net::Shutdown::Read);
    });
    Ok(child.wait()?)
}

/// A stub, as `/proc` describes it.
struct Caller {
    process: PathBuf,
    /// The inode of its program.
    program: u64,
    arguments: Vec<OsString>,
    variables: Environment,
}

impl Caller {
    fn of(stub: &UnixStream) -> Result<Self> {
        let pid = rustix::net::sockopt::socket_peercred(stub)?.pid;
        let process = Path::new("/proc").join(pid.to_string());
        let words = fs::read(process.join("cmdline"))?;
        let words = words
            .strip_suffix(b"\0")
            .unwrap_or(&words)
            .split(|&b| b == 0);
        Ok(Self {
            program: fs::metadata(process.join("exe"))?.ino(),
            arguments: words
                .skip(1)
                .map(|word| OsStr::from_bytes(word).into())
                .collect(),
            variables: Environment::from_entries(
                fs::read(process.join("environ"))?.split(|&b| b == 0),
            ),
            process,
        })
    }

    fn umask(&self) -> Option<u32> {
        let status = fs::read_to_string(self.process.join("status")).ok()?;
        let digits = status
            .lines()
            .find_map(|line| line.strip_prefix("Umask:"))?;
        u32::from_str_radix(digits.trim(), 8).ok()
    }

    fn limits(&self) -> Vec<(Resource, Rlimit)> {
        let table = fs::read_to_string(self.process.join("limits")).unwrap_or_default();
        let limit = |(resource, title): (Resource, &str)| {
            let line = table.lines().find_map(|line| line.strip_prefix(title))?;
            let mut values = line.split_whitespace().map(|word| word.parse().ok());
            let (current, maximum) = (values.next()?, values.next()?);
            Some((resource, Rlimit { current, maximum }))
        };
        LIMITS.into_iter().filter_map(limit).collect()
    }
}
