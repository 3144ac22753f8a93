//! The mounts and variables that a site, a user's own Enroot directory and an image add.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tracing::warn;

use super::setup_op::SetupOp;
use crate::config::enroot::{self, DropIn};
use crate::config::fstab::FstabEntry;
use crate::config::mount::{FileSystem, MountSource, MountSpec, unknown_flag};
use crate::config::site::Site;
use crate::environment::Environment;
use crate::image::settings_files::{fill_variables, parse_environment};
use crate::runtime::plan::{Mount, Operation, Source};
use crate::runtime::root::Root;

pub const ROOT_VARIABLE: &str = "ENROOT_ROOTFS";
pub const MAX_SETTINGS_FILE: u64 = 16 << 20;

/// `exported` has the variables that the files may name.
pub fn site_variables(site: &Site, exported: &Environment) -> Result<Environment> {
    let mut variables: Environment = site.settings.container.environment.iter().collect();
    for path in site.enroot.drop_ins(DropIn::Variables, exported)? {
        variables.extend(parse_environment(enroot::read(&path)?.as_bytes(), exported).iter());
    }
    Ok(variables)
}

/// The mounts of `pyxis.toml` and `mounts.d`.
pub struct SiteMounts {
    pub before_hooks: Vec<SetupOp>,
    pub after_hooks: Vec<FstabEntry>,
}

impl SiteMounts {
    /// A relative source starts at `directory`.
    pub fn read(site: &Site, exported: &Environment, directory: &Path) -> Result<Self> {
        let mut mounts = Self {
            before_hooks: settings_mounts(site, exported, directory)?,
            after_hooks: Vec::new(),
        };
        for path in site.enroot.drop_ins(DropIn::Mounts, exported)? {
            let (name, text) = (path.to_string_lossy(), enroot::read(&path)?);
            for mut entry in read_fstab(&name, &text, Some(exported), directory)? {
                // Enroot never mounts the other passes, so such a line must not fail a job.
                entry.flags.optional |= !matches!(entry.pass, -1 | 0);
                match entry.pass {
                    ..0 => mounts.before_hooks.push(SetupOp::Fstab(entry)),
                    0.. => mounts.after_hooks.push(entry),
                }
            }
        }
        Ok(mounts)
    }
}

/// The mounts of `pyxis.toml`.
pub fn settings_mounts(site: &Site, job: &Environment, directory: &Path) -> Result<Vec<SetupOp>> {
    let home = job.path("HOME");
    let op = |spec: MountSpec| match spec.is_data_image() {
        true => SetupOp::from_spec(&spec.relative_to(directory), home),
        false => Ok(SetupOp::Fstab(
            FstabEntry::from(spec).relative_to(directory, home),
        )),
    };
    site.settings
        .container
        .mounts
        .iter()
        .cloned()
        .map(op)
        .collect()
}

/// Parses the fstab file `name`, and fills in `variables` if there are any. An unknown flag gets a
/// warning, since Enroot passes it to the kernel, which ignores it.
pub fn read_fstab(
    name: &str,
    text: &str,
    variables: Option<&Environment>,
    directory: &Path,
) -> Result<Vec<FstabEntry>> {
    let fill = |field: PathBuf| match variables {
        Some(variables) => {
            OsString::from_vec(fill_variables(field.as_os_str().as_bytes(), variables)).into()
        }
        None => field,
    };
    let home = variables.and_then(|variables| variables.path("HOME"));
    let entry = |(number, line)| {
        let entry = FstabEntry::parse_filling(line, fill);
        let entry = entry.with_context(|| format!("{name}: line {number}"))?;
        for word in entry.unknown_flags() {
            warn!(
                "{name}: line {number}: ignoring the {}",
                unknown_flag(word, ',')
            );
        }
        Ok(entry.relative_to(directory, home))
    };
    let is_blank = |line: &str| fill(line.into()).to_string_lossy().trim().is_empty();
    let lines = enroot::lines(text).filter(|(_, line)| !is_blank(line));
    lines.map(entry).collect()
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
