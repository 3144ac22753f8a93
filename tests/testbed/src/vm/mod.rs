//! A site of one node in an emulated machine: systemd, cgroup v2 with memory and device limits, NFS with
//! `root_squash`, an automounter, a registry, and the plugin from its Debian package.

mod platform;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use rustix::fs::{CWD, FileType, mknodat};

pub use self::platform::Platform;
use crate::process::{Guard, poll_for, script};
use crate::registry_storage::Storage;
use crate::{Output, Pushable, fixtures};

/// How long anything may take under emulation. It ends a hung test, and is no measure of speed.
const PATIENCE: Duration = Duration::from_secs(600);

/// Dropping it, or the death of this process, ends the machine and deletes all that it has written.
pub struct Vm {
    /// The guest's `/host`.
    directory: PathBuf,
    /// The serial port that `agent.sh` reads.
    agent: File,
    commands: AtomicU32,
    _guard: Guard,
}

impl Vm {
    /// Returns once the node takes jobs. Its users are `alice` and `bob`, and it has four fake GPUs.
    pub fn start(platform: Platform, package: &Path) -> Self {
        let (qemu, disk) = (fixtures::qemu_root("qemu-system-x86"), platform.disk());
        let mut directory = tempfile::Builder::new();
        let directory = directory.prefix("pyxis-vm-").tempdir_in("/var/tmp");
        let directory = directory.unwrap().keep();
        fs::create_dir(directory.join("commands")).unwrap();
        fs::write(directory.join("agent.sh"), include_str!("agent.sh")).unwrap();
        fs::write(directory.join("slurm.conf"), include_str!("slurm.conf")).unwrap();
        fs::copy(package, directory.join("pyxis-rs.deb")).unwrap();
        for pipe in ["agent.in", "agent.out"] {
            mknodat(CWD, directory.join(pipe), FileType::Fifo, 0o600.into(), 0).unwrap();
        }
        let mut both_ways = File::options();
        let agent = both_ways.read(true).write(true);
        let vm = Self {
            agent: agent.open(directory.join("agent.in")).unwrap(),
            commands: AtomicU32::new(0),
            _guard: Guard::start(script(include_str!("qemu.sh")).args([&qemu, &disk, &directory])),
            directory,
        };
        vm.wait_for("the boot", || {
            fs::metadata(vm.directory.join("booted")).ok()
        });
        vm.run("root", include_str!("site.sh")).success();
        vm
    }

    /// Puts an image in the site's default registry.
    pub fn push(&self, name: &str, image: &impl Pushable) {
        Storage::under(&self.directory).push(name, image);
    }

    /// Runs a bash script under `set -e`, in the user's home directory.
    #[track_caller]
    pub fn run(&self, user: &str, script: &str) -> Output {
        self.spawn(user, script).wait()
    }

    pub fn spawn(&self, user: &str, script: &str) -> GuestCommand<'_> {
        let number = self.commands.fetch_add(1, Ordering::Relaxed);
        let path = self.directory.join(format!("commands/{number}"));
        fs::write(&path, script).unwrap();
        let line = format!("{number} {user}\n");
        (&self.agent).write_all(line.as_bytes()).unwrap();
        GuestCommand {
            vm: self,
            label: format!("{user}$ {script}"),
            path,
        }
    }

    #[track_caller]
    fn wait_for<T>(&self, what: &str, probe: impl FnMut() -> Option<T>) -> T {
        let Some(found) = poll_for(PATIENCE, probe) else {
            let console = text_of(&self.directory.join("console.log"));
            panic!("timed out waiting for {what}\n--- the console\n{console}");
        };
        found
    }
}

/// A script that has been started in the guest.
pub struct GuestCommand<'a> {
    vm: &'a Vm,
    label: String,
    path: PathBuf,
}

impl GuestCommand<'_> {
    /// Waits until `text` is on stdout, and returns stdout so far.
    #[track_caller]
    pub fn wait_for_output(&self, text: &str) -> String {
        self.vm.wait_for(&self.label, || {
            (self.code().is_some() || self.read("out").contains(text)).then_some(())
        });
        let stdout = self.read("out");
        assert!(
            stdout.contains(text),
            "{text:?} never came\n{}",
            self.wait()
        );
        stdout
    }

    #[track_caller]
    pub fn wait(&self) -> Output {
        Output {
            code: self.vm.wait_for(&self.label, || self.code()),
            command: self.label.clone(),
            stdout: self.read("out"),
            stderr: self.read("err"),
        }
    }

    fn code(&self) -> Option<i32> {
        self.read("status").strip_suffix('\n')?.parse().ok()
    }

    fn read(&self, extension: &str) -> String {
        text_of(&self.path.with_extension(extension))
    }
}

fn text_of(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}
