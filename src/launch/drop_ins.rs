//! The mounts and variables that a site, a user's own Enroot directory and an image add.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};

use crate::config::enroot::{self, DropIn};
use crate::config::mount::{FileSystem, MountSource, MountSpec};
use crate::config::site::Site;
use crate::environment::Environment;
use crate::image::settings_files::{fill_variables, parse_environment};
use crate::runtime::plan::{Mount, Operation, Source};
use crate::runtime::root::Root;

pub const ROOT_VARIABLE: &str = "ENROOT_ROOTFS";
pub const MAX_SETTINGS_FILE: u64 = 16 << 20;

pub fn site_variables(site: &Site, job: &Environment) -> Result<Environment> {
    let mut variables: Environment = site.settings.container.environment.iter().collect();
    for path in site.enroot.drop_ins(DropIn::Variables, job)? {
        variables.extend(parse_environment(enroot::read(&path)?.as_bytes(), job).iter());
    }
    Ok(variables)
}

/// `root` is where the container's root is mounted.
pub fn site_mounts(site: &Site, job: &Environment, root: &Path) -> Result<Vec<Operation>> {
    let operation = |spec| Operation::from_spec(spec, job.path("HOME"));
    let mut operations: Vec<_> = site
        .settings
        .container
        .mounts
        .iter()
        .map(operation)
        .collect::<Result<_>>()?;
    for path in site.enroot.drop_ins(DropIn::Mounts, job)? {
        let listed = fstab(&enroot::read(&path)?, job, root);
        operations.extend(listed.with_context(|| path.display().to_string())?);
    }
    Ok(operations)
}

/// Variables are filled in after a line has been split, so that no value becomes a mount flag.
pub fn fstab(text: &str, job: &Environment, root: &Path) -> Result<Vec<Operation>> {
    let mut variables = job.clone();
    variables.set(ROOT_VARIABLE, root);
    let fill = |path: &mut std::path::PathBuf| {
        *path = OsStr::from_bytes(&fill_variables(path.as_os_str().as_bytes(), &variables)).into();
    };
    let operation = |line| {
        let mut spec = MountSpec::parse_fstab(line)?;
        if let MountSource::Path(source) = &mut spec.source {
            fill(source);
            spec.target.get_or_insert_with(|| source.clone());
        }
        if let Some(target) = &mut spec.target {
            fill(target);
            *target = Path::new("/").join(target.strip_prefix(root).unwrap_or(target));
        }
        Operation::from_spec(&spec, job.path("HOME"))
    };
    let lines = enroot::lines(text);
    lines
        .map(|(number, line)| operation(line).with_context(|| format!("line {number}")))
        .collect()
}

/// The lines of the image's `/etc/fstab` that name nothing of the host.
pub fn image_mounts(root: &Root, writable: bool) -> Result<Vec<Operation>> {
    let text = root
        .read("/etc/fstab", MAX_SETTINGS_FILE)?
        .unwrap_or_default();
    let operation = |(_, line)| {
        let spec = MountSpec::parse_fstab(line).ok()?;
        let target = spec.target.clone()?;
        let mount = match &spec.source {
            MountSource::New(FileSystem::Tmpfs) => {
                Mount::file_system(FileSystem::Tmpfs, target, &spec.options.join(","))
            }
            MountSource::Path(path) => {
                let source =
                    Path::new("/").join(path.strip_prefix(format!("${{{ROOT_VARIABLE}}}")).ok()?);
                // A volume is bound on itself only to stay writable.
                if source == target && writable && root.kind(&source).is_some() {
                    return None;
                }
                Mount::new(Source::Container(source), target)
            }
            MountSource::New(_) | MountSource::Detach => return None,
        };
        Some(mount.with(spec.flags).optional().into())
    };
    Ok(enroot::lines(&encoding_rs::UTF_8.decode(&text).0)
        .filter_map(operation)
        .collect())
}
