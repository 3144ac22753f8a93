//! Reads a step's options before its tasks are forked, in a child of slurmstepd that has become the user.
//!
//! Slurm has not yet bound a task to its GPUs or hidden the others, so this also finds the step's GPUs.

use std::fs::File;
use std::io::Write;

use anyhow::{Context, Result};
use pyxis_spank::{OptionSpec, StepKind};
use pyxis_stepd::{Need, Needs, StepFacts, UserSide};
use rustix::fs::{Access, access};

use super::{component, prefetch};
use crate::channel::Channel;
use crate::config::enroot::Caller;
use crate::config::site::{Site, SitePaths};
use crate::helper::save::advice;
use crate::launch::{is_users_file, keeps_privileges};
use crate::messages::job_variables::{BATCH_REQUEST, INHERITED, REQUEST};
use crate::messages::{Component, Inspected, InspectedContainer, JobOptions, Report};
use crate::plugin::gres;
use crate::plugin::inheritance::inherited_by;
use crate::plugin::options::{Options, SPECS, with_row};
use crate::store::container::rescue_name;
use crate::store::{location, root_squash};

pub struct Inspector;

impl UserSide for Inspector {
    const OPTIONS: &'static [OptionSpec] = &SPECS;

    fn inspect(step: StepFacts, mut report: &File, prefetch: &Channel) -> Needs {
        let (outcome, needs): (Report, _) = match inspect(step, prefetch) {
            Ok((inspected, needs)) => (Ok(inspected), needs),
            Err(error) => (Err(format!("{error:#}")), Needs::default()),
        };
        // The tasks fail if the report is not whole.
        let _ = report.write_all(&serde_json::to_vec(&outcome).unwrap_or_default());
        needs
    }
}

fn inspect(step: StepFacts, prefetch: &Channel) -> Result<(Inspected, Needs)> {
    let kind = step.id.kind();
    let request = if kind == StepKind::Batch {
        BATCH_REQUEST
    } else {
        REQUEST
    };
    let mut components = match request.read(&step.variables)? {
        Some(components) => components,
        None => vec![without_request(&step)?],
    };
    let own = match kind {
        StepKind::Ordinary => component::identify(&components, step.id, &step.variables)?,
        _ => (components.first()).context("the step's container options have been lost")?,
    };
    let own = own.clone();
    if !kind.is_script() || components.iter().all(|one| one.options.is_empty()) {
        components.clear();
    }
    let mut inspected = Inspected {
        variables: request.write(None, &step.variables)?,
        job_components: components,
        container: None,
    };
    if !own.options.wants_container() {
        return Ok((inspected, Needs::default()));
    }
    let (container, needs) = inspect_container(step, own, prefetch)?;
    inspected.container = Some(container);
    Ok((inspected, needs))
}

/// For a job that came by the REST API, or from a host with another plugin or none.
fn without_request(step: &StepFacts) -> Result<Component> {
    let inherited = match INHERITED.read(&step.variables)? {
        Some(inherited) => inherited_by(0, &inherited),
        None => JobOptions::passed_by_slurm(&step.variables),
    };
    let directory = ["SLURM_SUBMIT_DIR", "PWD"].map(|name| step.variables.path(name));
    let directory = directory
        .into_iter()
        .flatten()
        .next()
        .unwrap_or("/".as_ref());
    let mut typed = JobOptions::of_rows(step.options.iter().cloned().map(with_row))?;
    typed.read_environment(&step.variables, directory)?;
    Ok(Component {
        options: typed.complete(inherited, &step.variables, directory)?,
        ..Component::default()
    })
}

fn inspect_container(
    step: StepFacts,
    component: Component,
    prefetch: &Channel,
) -> Result<(InspectedContainer, Needs)> {
    let (id, job, uid) = (
        step.id,
        &step.variables,
        rustix::process::geteuid().as_raw(),
    );
    let (mut site, arguments) = (Site::load(SitePaths::default())?, step.arguments?);
    site.enroot.set_caller(Caller::OutsideJob);
    (step.store_directory).or_else(|error| do_without_store_directory(error, &site, uid))?;
    let options = Options::parse(&component.options, &site.settings.registries)?;
    let by_default =
        (site.enroot).switch("ENROOT_REMAP_ROOT", job, site.settings.container.remap_root)?;
    let remap_root = options.remap_root.or(by_default).unwrap_or(false);
    let devices = &site.settings.devices;
    let mut allocation =
        gres::allocation_from(job, id.kind().is_script(), step.gres_files, devices)?;
    gres::note_tasks(
        &mut allocation,
        step.local_tasks,
        step.slurm_version,
        component.shares_gpus,
    );

    let tag = prefetch::tag_to_check(id, &component, &options, &arguments, &site);
    let mut flags = Need::CONTAINER;
    flags.set(Need::USER_NAMESPACE, !keeps_privileges(uid, &site, job)?);
    flags.set(Need::REMAP_ROOT, remap_root);
    flags.set(
        Need::TAG_PREFETCH,
        tag.is_some_and(|tag| prefetch::request(prefetch, tag, &site, job).is_ok()),
    );
    flags.set(Need::DAEMONS_CGROUP, component.waits_for_children);
    let has_file = (options.image.as_ref())
        .is_some_and(|image| is_users_file(image, arguments.importer.is_some()));
    flags.set(
        Need::KILL_WATCH,
        options.save.is_some() || (options.name.is_some() && has_file),
    );
    let save_advice = match options.name {
        Some(_) => "look for the container with `pyxis list`, and run `pyxis export`".into(),
        None => advice::unless_deleted(&rescue_name(&id.to_string())),
    };
    let container = InspectedContainer {
        component,
        remap_root,
        allocation,
    };
    Ok((container, Needs { flags, save_advice }))
}

/// Where root cannot make the user's directory, as on NFS, it may be there, or the user may be able
/// to, or enroot.conf may name another place.
fn do_without_store_directory(error: anyhow::Error, site: &Site, uid: u32) -> Result<()> {
    let (stores, own) = (
        site.settings.store.root(),
        site.settings.store.user_directory(uid),
    );
    let is_spare = location::of_all_users(site).is_none();
    match is_spare || own.exists() || (stores.is_dir() && access(stores, Access::WRITE_OK).is_ok())
    {
        true => Ok(()),
        false => Err(root_squash::explain(error, &own, stores)),
    }
}
