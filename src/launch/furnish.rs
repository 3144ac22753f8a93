//! Everything that goes on a container's root, in the order in which it covers what came before.

use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tracing::warn;

use super::drop_ins::{self, MAX_SETTINGS_FILE};
use super::request::{Request, Switches};
use super::variables::{Variables, setting};
use super::{Launcher, hooks};
use crate::config::container::TmpPlace;
use crate::devices::{self, Visible};
use crate::environment::{Change, Environment};
use crate::image::settings_files::parse_environment;
use crate::messages::Bind;
use crate::runtime::accounts::{self, Account};
use crate::runtime::assembly::Assembly;
use crate::runtime::namespaces::Isolation;
use crate::runtime::plan::{Mount, Operation, Source};
use crate::runtime::root::descriptor_path;
use crate::runtime::root_mount::set_writable;
use crate::runtime::standard;
use crate::store::container::Container;

pub struct Furnishing<'a> {
    launcher: &'a Launcher<'a>,
    pub assembly: Assembly,
    pub variables: Variables,
    /// The host's paths that have been mounted.
    pub binds: Vec<Bind>,
    /// The GPU driver's files in the container that this step joins.
    running_driver: Vec<Carried>,
}

impl<'a> Furnishing<'a> {
    pub fn new(launcher: &'a Launcher, assembly: Assembly, request: &Request) -> Result<Self> {
        let mut variables = Variables::new(
            request.inherited_variables.clone(),
            &request.chosen_variables,
        );
        let of_image = assembly
            .root()
            .read("/etc/environment", MAX_SETTINGS_FILE)?;
        variables.apply_from_image(setting(&parse_environment(
            &of_image.unwrap_or_default(),
            launcher.job,
        )));
        variables.apply_from_site(setting(&drop_ins::site_variables(
            launcher.site,
            launcher.job,
        )?));
        for path in &request.search_paths {
            let value = path.laid_over(variables.merged().text(path.name));
            variables.apply_from_site([Change::set(path.name, value)]);
        }
        Ok(Self {
            launcher,
            assembly,
            variables,
            binds: Vec::new(),
            running_driver: Vec::new(),
        })
    }

    pub fn apply(&self, operations: impl IntoIterator<Item = impl Into<Operation>>) -> Result<()> {
        operations
            .into_iter()
            .map(Into::into)
            .try_for_each(|operation| {
                self.launcher.trace.note(format_args!("{operation}"));
                self.assembly.apply(&operation)
            })
    }

    /// As [`Furnishing::apply`], for mounts that a user would know the host's side of.
    pub fn bind(&mut self, operations: &[Operation]) -> Result<()> {
        self.apply(operations.iter().cloned())?;
        for operation in operations {
            if let Operation::Mount(Mount {
                source: Source::Host(source),
                target,
                ..
            }) = operation
                && let Some(target) = self.assembly.root().canonicalize(target)
            {
                self.binds.push(Bind {
                    source: source.clone(),
                    target,
                });
            }
        }
        Ok(())
    }

    /// What a container has whichever step runs in it. Returns the variables that it has set.
    pub fn for_container(
        &mut self,
        container: &Container,
        account: &Account,
        switches: Switches,
        isolated: &[Isolation],
    ) -> Result<Environment> {
        let Launcher { site, job, .. } = *self.launcher;
        let tmp = match site.settings.container.tmp {
            TmpPlace::Memory => None,
            TmpPlace::Disk => {
                let tmp = container.temporary_directory()?;
                std::fs::set_permissions(&tmp, PermissionsExt::from_mode(0o1777))?;
                Some(tmp)
            }
        };
        self.apply(drop_ins::image_mounts(
            self.assembly.root(),
            switches.writable,
        )?)?;
        self.apply(standard::system(isolated, tmp.as_deref()))?;
        self.apply(standard::step())?;
        self.apply(standard::shared_in_dev(isolated))?;
        self.apply(standard::time_zone(self.assembly.root()))?;
        if switches.remap_root {
            self.apply(accounts::keep_apt_root(self.assembly.root()))?;
        }
        account.register(&self.assembly, switches.remap_root)?;

        let mut added = Environment::default();
        if switches.mount_home {
            let home = if switches.remap_root {
                Path::new("/root")
            } else {
                &account.home
            };
            self.bind(&[Mount::bind(&account.home, home).into()])?;
            added.set("HOME", home);
            self.variables.apply_from_site(setting(&added));
        } else {
            let home = self
                .variables
                .merged()
                .path("HOME")
                .unwrap_or(&account.home);
            let operations = accounts::home(self.assembly.root(), home);
            // A job may well run without the home that its HOME names.
            let _ = operations
                .iter()
                .try_for_each(|operation| self.assembly.apply_for_good(operation));
        }

        self.bind(&drop_ins::site_mounts(site, job, &container.mount_point())?)?;
        let appended = hooks::run(site, job, container, &self.variables.own())?;
        self.bind(&appended.mounts)?;
        self.variables.apply_from_site(setting(&appended.variables));
        added.extend(appended.variables.iter());
        Ok(added)
    }

    /// Covers what belongs to the step that started a running container. Returns the user's
    /// mounts under `/dev`, to be put back after this step's devices.
    pub fn for_joining(&mut self, mounts_in_dev: &[PathBuf]) -> Result<Vec<Carried>> {
        let carry =
            |target: &Path| Some(Carried(self.assembly.open(target).ok()?, target.to_owned()));
        let shared: Vec<_> = standard::SHARED_IN_DEV
            .iter()
            .filter_map(|path| carry(path.as_ref()))
            .collect();
        let users = mounts_in_dev
            .iter()
            .filter_map(|path| carry(path))
            .collect();
        let driver = devices::driver_directories();
        self.running_driver = driver.iter().filter_map(|path| carry(path)).collect();
        let _ = self.assembly.apply(&Operation::Detach {
            target: "/proc/driver/nvidia".into(),
        });
        self.apply(standard::own_proc(self.assembly.root()))?;
        self.apply(standard::step())?;
        self.apply(shared.iter().map(Carried::mount))?;
        Ok(users)
    }

    pub fn for_step(&mut self, request: &Request) -> Result<Visible> {
        self.apply(standard::cgroups())?;
        let additions = devices::additions(&devices::Request {
            allocation: request.allocation,
            job: self.launcher.job,
            container: self.variables.merged(),
            root: self.assembly.root(),
            settings: &self.launcher.site.settings.devices,
        })?;
        self.apply(additions.operations)?;
        // A launcher that has no GPU may still load the driver, as its workers do.
        let is_missing = |carried: &Carried| self.assembly.root().kind(&carried.1).is_none();
        if self.running_driver.iter().all(is_missing) {
            self.apply(self.running_driver.iter().map(Carried::mount))?;
        }
        self.variables.apply(&additions.environment);
        self.bind(&request.step_mounts)?;
        Ok(additions.visible)
    }

    /// Where the user's mounts under `/dev` are.
    pub fn mounts_in_dev(&self, mounts: &[Operation]) -> Vec<PathBuf> {
        let target = |operation: &Operation| match operation {
            Operation::Mount(mount) => self.assembly.root().canonicalize(&mount.target),
            _ => None,
        };
        mounts
            .iter()
            .filter_map(target)
            .filter(|path| path.starts_with("/dev"))
            .collect()
    }

    /// The directory that the user has asked for, if any.
    pub fn chosen_directory(&self, request: &Request, of_image: &Path) -> Option<PathBuf> {
        let exists = |path: &&PathBuf| self.assembly.root().kind(path).is_some();
        let likely = || request.likely_workdirs.iter().find(exists).cloned();
        request
            .workdir
            .as_ref()
            .map(|path| of_image.join(path))
            .or_else(likely)
    }

    pub fn make_read_only(&self) -> Result<()> {
        Ok(set_writable(self.assembly.root().as_fd(), false)?)
    }

    pub fn set_digest(&mut self, digest: Option<&crate::image::Digest>) {
        const NAME: &str = "PYXIS_IMAGE_DIGEST";
        self.launcher.trace.note(format_args!(
            "digest {}",
            digest.map_or("unknown".into(), ToString::to_string)
        ));
        self.variables
            .apply(&[digest.map_or(Change::unset(NAME), |digest| {
                Change::set(NAME, digest.to_string())
            })]);
    }
}

/// A mount that is about to be covered, and its place.
pub struct Carried(std::os::fd::OwnedFd, PathBuf);

impl Carried {
    pub fn mount(&self) -> Mount {
        Mount::bind(descriptor_path(&self.0), &self.1)
    }
}

pub fn warn_of_ignored_mounts(request: &Request, present: &[Bind]) {
    let is_missing = |operation: &Operation| match operation {
        Operation::Mount(Mount {
            source: Source::Host(path),
            ..
        }) => present.iter().all(|bind| bind.source != *path),
        _ => false,
    };
    if request.insists_on_mounts || request.mounts.iter().any(is_missing) {
        warn!(
            "ignoring --container-mounts: the container is running, and keeps the mounts that it has"
        );
    }
}
