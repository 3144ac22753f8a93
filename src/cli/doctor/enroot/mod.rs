//! Checks what a site keeps from Enroot, and names all that does not work as it did there.

mod drop_ins;
mod paths;
mod settings;
mod slurm_scripts;

use std::ffi::CString;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::unistd::{User, getgrouplist};

pub use self::paths::places_files;
use self::slurm_scripts::SlurmScripts;
use super::report::{Finding, Topic};
use super::slurm::Slurm;
use crate::config::enroot::read;
use crate::config::site::Site;
use crate::environment::Environment;
use crate::store::disk_use::Reader;
use crate::store::{Placement, ask_as};
use crate::sys::process::Credentials;

const TIMEOUT: Duration = Duration::from_secs(60);
const ORDINARY_UIDS: std::ops::Range<u32> = 1000..60000;

/// Root evaluates nothing, so it has this done as `user`.
pub fn check(
    site: &Site,
    slurm: Option<&Slurm>,
    environment: &Environment,
    user: Option<&str>,
    reader: Reader,
) -> Result<Vec<Finding>> {
    let scripts = slurm.map(SlurmScripts::read).unwrap_or_default();
    let examine = || {
        let job = job_variables();
        let examine = || -> Result<_> {
            let mut findings = settings::check(site, &job)?;
            findings.extend(paths::check(
                site,
                &job,
                slurm,
                scripts.make_directories(),
                reader,
            )?);
            findings.extend(drop_ins::check(site, &job)?);
            Ok(findings)
        };
        examine().unwrap_or_else(|error| {
            let fix = "correct that: until then no container starts on this machine";
            vec![Topic::Enroot.fault(format!("{error:#}"), fix)]
        })
    };
    let is_root = reader == Reader::Root;
    ensure!(
        is_root || user.is_none(),
        "only root can check for another user: leave out --user"
    );
    let mut findings = match is_root {
        false => examine(),
        true => {
            let user = credentials(&choose_user(user.or(environment.text("SUDO_USER")))?)?;
            ask_as(&user, TIMEOUT, || Ok(examine()))?
        }
    };
    findings.extend(scripts.check());
    Ok(findings)
}

/// What the calling user's next job might have.
fn job_variables() -> Environment {
    let mut job = Placement::variables_of_account();
    let user = job.get("USER").unwrap_or_default().to_owned();
    job.set("SLURM_JOB_USER", user);
    job.extend([
        ("SLURM_JOB_ID", "1".into()),
        ("SLURM_JOBID", "1".into()),
        ("SLURM_JOB_UID", nix::unistd::getuid().to_string()),
        ("SLURM_JOB_GID", nix::unistd::getgid().to_string()),
    ]);
    job
}

fn choose_user(name: Option<&str>) -> Result<User> {
    let accounts = read("/etc/passwd".as_ref())?;
    let ordinary = accounts.lines().find_map(|line| {
        let fields: Vec<_> = line.split(':').collect();
        (ORDINARY_UIDS.contains(&fields.get(2)?.parse().ok()?)).then_some(fields[0])
    });
    let name = name.or(ordinary).unwrap_or("nobody");
    User::from_name(name)?
        .with_context(|| format!("there is no user {name:?}: name one with --user"))
}

fn credentials(user: &User) -> Result<Credentials> {
    let groups = getgrouplist(&CString::new(&*user.name)?, user.gid)?;
    Ok(Credentials {
        uid: user.uid.as_raw(),
        gid: user.gid.as_raw(),
        groups,
    })
}
