//! Runs Enroot's `hooks.d`: programs of the site or the user that see the rootfs before `pivot_root`.

use std::fs;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::drop_ins::{ROOT_VARIABLE, fstab};
use crate::config::enroot::DropIn;
use crate::config::site::Site;
use crate::environment::Environment;
use crate::helper::without_loader_variables;
use crate::image::settings_files::parse_environment;
use crate::runtime::plan::Operation;
use crate::store::container::Container;
use crate::sys::process::CommandSetup;

/// What the hooks have appended to their two files.
#[derive(Default)]
pub struct HookOutput {
    pub mounts: Vec<Operation>,
    pub variables: Environment,
}

/// The hooks find `container_variables` in the file that `ENROOT_ENVIRON` names.
pub fn run(
    site: &Site,
    job: &Environment,
    container: &Container,
    container_variables: &Environment,
) -> Result<HookOutput> {
    let mut hooks = site.enroot.drop_ins(DropIn::Hooks, job)?;
    hooks.retain(|hook| rustix::fs::access(hook, rustix::fs::Access::EXEC_OK).is_ok());
    if hooks.is_empty() {
        return Ok(HookOutput::default());
    }
    let directory = container.temporary_directory()?;
    let (mounts, environ) = (directory.join("fstab"), directory.join("environment"));
    let lines = container_variables
        .iter()
        .filter(|(_, value)| !value.as_bytes().contains(&b'\n'));
    let lines =
        lines.flat_map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes(), b"\n"].concat());
    let before: Vec<u8> = lines.collect();
    fs::write(&environ, &before)?;
    fs::write(&mounts, "")?;

    let root = container.mount_point();
    let mut variables = without_loader_variables(job);
    for (name, value) in site.enroot.values().iter() {
        let path = name
            .to_str()
            .and_then(|name| site.enroot.path(name, job).ok()?);
        variables.set_default(name, path.map_or_else(|| value.to_owned(), Into::into));
    }
    variables.set_default("ENROOT_LIBRARY_PATH", "/usr/lib/enroot");
    variables.set("ENROOT_PID", std::process::id().to_string());
    variables.extend([
        (ROOT_VARIABLE, &root),
        ("ENROOT_MOUNTS", &mounts),
        ("ENROOT_ENVIRON", &environ),
    ]);
    for hook in hooks {
        let mut command = Command::new(&hook);
        command.env_clear().envs(variables.iter()).current_dir("/");
        command
            .stdin(Stdio::null())
            .stdout(std::io::stderr().as_fd().try_clone_to_owned()?);
        let status = command
            .afresh()
            .keeping_capabilities()
            .dying_with_parent()
            .status();
        let status = status.with_context(|| format!("cannot run the hook {}", hook.display()))?;
        ensure!(
            status.success(),
            "the hook {} failed ({status})",
            hook.display()
        );
    }

    let after = fs::read(&environ)?;
    Ok(HookOutput {
        variables: parse_environment(after.strip_prefix(&*before).unwrap_or(&after), job),
        mounts: fstab(&fs::read_to_string(&mounts)?, job, &root)
            .context("the mounts of the hooks")?,
    })
}
