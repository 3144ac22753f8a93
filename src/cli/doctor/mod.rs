//! `pyxis doctor`: whether this machine can run containers, and what to change if not.

mod cleaners;
mod enroot;
mod gpus;
mod kernel;
mod plugstack;
mod report;
mod slurm;
mod space;
mod store;

use anyhow::{Result, ensure};
use clap::Args;

use self::report::{Finding, Level, Topic};
use self::slurm::Slurm;
use super::output::print;
use crate::config::site::{Site, SitePaths};
use crate::environment::Environment;
use crate::store::disk_use::Reader;

#[derive(Args)]
pub struct Doctor {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// The user whose jobs root checks Enroot's paths for [default: the sudo user, or an ordinary one]
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
}

impl Doctor {
    pub fn run(self) -> Result<()> {
        let findings = examine(&Environment::of_process(), self.user.as_deref())?;
        match self.json {
            true => print(serde_json::to_string_pretty(&findings)?)?,
            false => findings.iter().try_for_each(print)?,
        }
        let faults = findings.iter().filter(|f| f.level == Level::Fault).count();
        let plural = if faults == 1 { "" } else { "s" };
        ensure!(faults == 0, "found {faults} fault{plural}");
        Ok(())
    }
}

fn examine(environment: &Environment, user: Option<&str>) -> Result<Vec<Finding>> {
    let (site, settings) = settings(environment);
    let mut findings = vec![settings];
    let slurm = Slurm::find(environment).unwrap_or_else(|error| {
        let fix = "run this as a user who can read Slurm's files, or set SLURM_CONF";
        findings.push(Topic::Slurm.fault(format!("{error:#}"), fix));
        None
    });
    let place = store::Place::find(&site, environment);
    findings.extend(kernel::check(place.as_ref().ok()));
    let is_root = rustix::process::geteuid().is_root();
    let reader = if is_root { Reader::Root } else { Reader::User };
    if is_root {
        let own = place.as_ref().ok().filter(|_| !enroot::places_files(&site));
        findings.extend(space::check_for_all_users(
            own.map(|place| &*place.path),
            &site,
        )?);
    }
    // Enroot's paths differ from user to user, and root's say nothing of the others'.
    if !enroot::places_files(&site) {
        findings.extend(store::check_place(place, &site, slurm.as_ref(), reader));
    }
    findings.extend(store::check_shared_directories(&site, slurm.as_ref()));
    findings.extend(enroot::check(
        &site,
        slurm.as_ref(),
        environment,
        user,
        reader,
    )?);
    if let Some(slurm) = &slurm {
        findings.push(slurm.check_release());
        findings.extend(slurm.check_log());
        findings.extend(plugstack::check(slurm));
    } else if findings.iter().all(|finding| finding.topic != Topic::Slurm) {
        findings.push(Topic::Slurm.ok("no slurm.conf found, so only the pyxis command is checked"));
    }
    findings.extend(gpus::check(&site.settings.devices, slurm.as_ref()));
    Ok(findings)
}

/// With broken settings, the other checks go by the defaults.
fn settings(environment: &Environment) -> (Site, Finding) {
    let paths = SitePaths::chosen_by(environment);
    let file = paths.settings.display().to_string();
    match Site::load(paths.clone()) {
        Ok(site) if paths.settings.exists() => (site, Topic::Settings.ok(file + " is valid")),
        Ok(site) => (
            site,
            Topic::Settings.ok(format!("no {file}, so the defaults hold")),
        ),
        Err(error) => {
            let site = Site {
                paths,
                settings: Default::default(),
                enroot: Default::default(),
            };
            let fix = "correct the file: until then no container starts on this machine";
            (site, Topic::Settings.fault(format!("{error:#}"), fix))
        }
    }
}
