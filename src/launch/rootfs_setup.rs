//! Applies a plan to a container's rootfs, and collects what only the applying can find out.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::host_programs::stub_at;
use super::setup_op::SetupOp;
use super::trace::Trace;
use crate::channel::Fd;
use crate::config::fstab::{Action, FstabEntry};
use crate::messages::{Bind, HostProgram, Relay, RunningContainer};
use crate::runtime::accounts;
use crate::runtime::plan::{Mount, Operation, STEP_DIRECTORY, Source};
use crate::runtime::root::{Root, descriptor_path};
use crate::runtime::root_mount::set_writable;
use crate::runtime::rootfs::Rootfs;
use crate::runtime::undo_log::UndoLog;
use crate::store::container::Container;

pub struct RootfsSetup<'a> {
    rootfs: Rootfs,
    trace: &'a Trace,
    saved_mounts: BTreeMap<PathBuf, OwnedFd>,
    /// Where each data image has been mounted, outside the rootfs.
    pub data_images: BTreeMap<PathBuf, PathBuf>,
    /// The host's programs that have a stub.
    programs: Vec<HostProgram>,
    /// The host's paths that are mounted.
    pub binds: Vec<Bind>,
    /// The targets of the site's and the user's mounts under `/dev`.
    pub mounts_in_dev: Vec<PathBuf>,
    /// Whether the stub of some command is in no directory of the container's `PATH`.
    pub has_unlinked_command: bool,
    /// The candidate that [`SetupOp::FindWorkdir`] has found.
    pub found_workdir: Option<PathBuf>,
}

impl<'a> RootfsSetup<'a> {
    /// Opens the mounted rootfs. For an idle container, this undoes the changes of earlier starts.
    pub fn open(
        container: &Container,
        is_idle: bool,
        running: &RunningContainer,
        trace: &'a Trace,
    ) -> Result<Self> {
        let undo_log = UndoLog::open(&container.undo_log())?;
        let rootfs = Rootfs::new(&container.mount_point(), undo_log)?;
        if is_idle {
            rootfs.undo_earlier_starts()?;
        }
        Ok(Self {
            rootfs,
            trace,
            saved_mounts: BTreeMap::new(),
            data_images: BTreeMap::new(),
            programs: Vec::new(),
            binds: running.binds.clone(),
            mounts_in_dev: Vec::new(),
            has_unlinked_command: false,
            found_workdir: None,
        })
    }

    pub fn root(&self) -> &Root {
        self.rootfs.root()
    }

    /// Applies a batch of the plan in order. `PYXIS_DEBUG` prints each operation before it runs.
    pub fn apply(&mut self, batch: &[SetupOp]) -> Result<()> {
        for op in batch {
            self.trace.print(format_args!("{op}"));
            match op {
                SetupOp::Basic(operation) => self.rootfs.apply(operation)?,
                SetupOp::HostMount(operation) => _ = self.mount_and_record(operation)?,
                SetupOp::UserMount(operation) => {
                    let target = self.mount_and_record(operation)?;
                    self.note_if_in_dev(target);
                }
                SetupOp::Fstab(entry) => self.apply_entry(entry)?,
                SetupOp::DataImage(mount) => (self.bind_data_image(mount, op.host_source()))
                    .with_context(|| format!("cannot {op}"))?,
                SetupOp::Attempt(operation) => _ = self.rootfs.apply(operation),
                SetupOp::AddAccounts(entries) => entries.add_to(&self.rootfs)?,
                SetupOp::CreateHome(home) => {
                    // A job can run without the home that its HOME names.
                    let _ = (accounts::home(self.root(), home).iter())
                        .try_for_each(|operation| self.rootfs.apply_persistent(operation));
                }
                SetupOp::SaveMount(path) => {
                    let opened = self.rootfs.open(path).map(|mount| (path.clone(), mount));
                    self.saved_mounts.extend(opened);
                }
                SetupOp::RestoreMount(path) => self.restore(path)?,
                SetupOp::RestoreIfAllMissing(paths) => {
                    let mut saved = paths.iter().filter(|p| self.saved_mounts.contains_key(*p));
                    if saved.all(|path| self.root().kind(path).is_none()) {
                        paths.iter().try_for_each(|path| self.restore(path))?;
                    }
                }
                SetupOp::Command {
                    program,
                    stub,
                    link,
                } => {
                    self.write_stub(stub, program, None)?;
                    let host_mounts = self.binds.iter().map(|bind| &bind.target);
                    let is_linked = match link {
                        Some(link) => self.rootfs.link_or_cover(link, stub, host_mounts)?,
                        None => false,
                    };
                    self.has_unlinked_command |= !is_linked;
                }
                SetupOp::Prolog {
                    program,
                    stub,
                    runs,
                } => {
                    self.write_stub(stub, program, Some(*runs))?;
                    self.rootfs.cover(program, stub)?;
                }
                SetupOp::FindWorkdir {
                    candidates,
                    fallback,
                } => self.find_workdir(candidates, fallback)?,
                SetupOp::RemountReadOnly => set_writable(self.root().as_fd(), false)?,
            }
        }
        Ok(())
    }

    /// Binds the socket that the stubs connect to. Returns `None` if the container has no stub.
    pub fn open_relay(&mut self) -> Result<Option<Relay>> {
        if self.programs.is_empty() {
            return Ok(None);
        }
        let directory = self.rootfs.open(STEP_DIRECTORY.as_ref())?;
        let listener = Fd::new(UnixListener::bind(
            descriptor_path(&directory).join("relay"),
        )?);
        let programs = std::mem::take(&mut self.programs);
        Ok(Some(Relay::new(listener, programs, self.binds.clone())))
    }

    pub fn pivot_root(self) -> Result<()> {
        self.rootfs.pivot_root().map(drop)
    }

    /// Returns the mount's target without symbolic links.
    fn mount_and_record(&mut self, operation: &Operation) -> Result<Option<PathBuf>> {
        self.rootfs.apply(operation)?;
        let Operation::Mount(mount) = operation else {
            return Ok(None);
        };
        let target = self.root().canonicalize(&mount.target);
        if let (Source::Host(source), Some(target)) = (mount.source.clone(), target.clone()) {
            self.binds.push(Bind { source, target });
        }
        Ok(target)
    }

    /// An optional image whose `file` is missing has not been mounted.
    fn bind_data_image(&mut self, mount: &Mount, file: Option<&Path>) -> Result<()> {
        let Some((file, directory)) = file.and_then(|file| self.data_images.get_key_value(file))
        else {
            return Ok(());
        };
        self.rootfs.apply(&Operation::Mount(Mount {
            source: Source::Host(directory.clone()),
            ..mount.clone()
        }))?;
        let (source, target) = (file.clone(), self.root().canonicalize(&mount.target));
        (self.binds).extend(target.clone().map(|target| Bind { source, target }));
        self.note_if_in_dev(target);
        Ok(())
    }

    fn apply_entry(&mut self, entry: &FstabEntry) -> Result<()> {
        self.rootfs.apply_entry(entry)?;
        let target = self.root().canonicalize(self.rootfs.target_of(entry));
        match (entry.action.clone(), target.clone()) {
            (Action::Bind(source), Some(target)) => self.binds.push(Bind { source, target }),
            // A step that joins must not get the first step's GPUs with a new `/dev`.
            (Action::New { .. } | Action::Move(_), Some(path)) if path != Path::new("/dev") => {}
            _ => return Ok(()),
        }
        self.note_if_in_dev(target);
        Ok(())
    }

    fn note_if_in_dev(&mut self, target: Option<PathBuf>) {
        let in_dev = target.filter(|target| target.starts_with("/dev"));
        self.mounts_in_dev.extend(in_dev);
    }

    fn restore(&self, path: &Path) -> Result<()> {
        let bind = |saved| Mount::bind(descriptor_path(saved), path).into();
        let saved = self.saved_mounts.get(path);
        saved.map_or(Ok(()), |saved| self.rootfs.apply(&bind(saved)))
    }

    fn write_stub(&mut self, stub: &Path, program: &Path, prolog_runs: Option<u32>) -> Result<()> {
        self.rootfs.apply(&stub_at(stub))?;
        self.programs.push(HostProgram {
            stub: rustix::fs::fstat(self.rootfs.open(stub)?)?.st_ino,
            program: program.to_owned(),
            prolog_runs: prolog_runs.map(Into::into),
        });
        Ok(())
    }

    fn find_workdir(&mut self, candidates: &[PathBuf], fallback: &Path) -> Result<()> {
        let exists = |path: &&PathBuf| self.root().kind(path).is_some();
        self.found_workdir = candidates.iter().find(exists).cloned();
        match self.found_workdir {
            Some(_) => Ok(()),
            None => self.rootfs.apply(&Operation::Directory {
                path: fallback.to_owned(),
                mode: 0o755,
            }),
        }
    }
}
