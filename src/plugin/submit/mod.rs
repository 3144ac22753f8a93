//! In srun, sbatch and salloc: settle the options once, so that a mistake fails before the job queues.

mod command_line;
mod digest_pin;
mod hetjob;
mod save_check;

use std::ffi::OsStr;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, OnceLock};

use anyhow::{Result, ensure};
use tracing::warn;

use self::command_line::Segment;
use super::arguments::Arguments;
use super::is_command;
use super::options::{CommandLineOption, FLAGS, JobOptions, Options, Rank, Setting, take_typed};
use crate::config::site::{Site, SitePaths};
use crate::environment::{Change, Environment};
use crate::messages::Component;
use crate::messages::job_variables::{
    BATCH_REQUEST, HETJOB_COMPONENTS, INHERITED, REQUEST, inherited_by,
};
use crate::spank::{Context, Spank};
use crate::sys::process::set_variable;

/// This command's variables, before anything was put in them.
static GIVEN: OnceLock<Environment> = OnceLock::new();
static SUBMISSION: Mutex<Submission> = Mutex::new(Submission {
    segments: 0,
    typed: None,
    components: Vec::new(),
});

struct Submission {
    /// How many parts of the command line have been parsed.
    segments: usize,
    /// The options that the next component starts from.
    typed: Option<JobOptions>,
    components: Vec<Component>,
}

fn submission() -> MutexGuard<'static, Submission> {
    SUBMISSION
        .lock()
        .unwrap_or_else(|poisoned| poisoned.into_inner())
}

fn given() -> &'static Environment {
    GIVEN.get_or_init(Environment::of_process)
}

/// Keeps Slurm from parsing a job's options again as if they had been typed here.
pub fn take_over_inheritance() {
    let names = FLAGS.iter().flat_map(|flag| flag.slurm_variables());
    for name in names.filter(|name| given().contains(name)) {
        set_variable(name.as_ref(), None);
    }
}

/// Slurm calls this after each component of the command line.
pub fn settle_options(spank: &Spank) -> Result<()> {
    let (variables, in_srun) = (given(), Context::current() == Context::Srun);
    let mut inherited = match INHERITED.read(variables)? {
        Some(inherited) => inherited,
        None => vec![JobOptions::passed_by_slurm(variables)],
    };
    if !in_srun {
        // A new job looks its tags up anew.
        let images = inherited
            .iter_mut()
            .filter_map(|choices| choices.get_mut(Setting::Image));
        images.for_each(|image| image.digest = None);
    }
    let words = if in_srun {
        command_line::words()
    } else {
        Vec::new()
    };
    let mut submission = submission();
    let segment = Segment::of(&words, submission.segments);
    let typed = JobOptions::typed(typed_here(submission.segments))?;
    // sbatch's command line may well overrule its script.
    ensure!(
        !(in_srun && typed.names_container() && typed.get(Setting::OnHost).is_some()),
        "--no-container contradicts --container-image and --container-name: give one"
    );
    let typed = typed.over(submission.typed.take().unwrap_or_default());
    for group in segment
        .groups()
        .unwrap_or(vec![submission.components.len()])
    {
        let of_job = inherited_by(group, &inherited);
        let mut choices = typed.clone().over(of_job.clone());
        choices.add_variables(variables)?;
        check(spank, &choices)?;
        // Slurm carries two of srun's own options over to the later components.
        let previous = submission.components.last().cloned().unwrap_or_default();
        submission.components.push(Component {
            group,
            failure_note: in_srun
                .then(|| save_check::watch(&choices, variables))
                .flatten(),
            has_scripts_image: choices.has_image_of(&of_job),
            options: anchor_save(choices),
            shares_gpus: segment.shares_gpus(variables),
            task_prolog: segment.task_prolog(variables).or(previous.task_prolog),
            broadcasts: segment.broadcasts(variables),
            waits_for_children: segment.waits_for_children() || previous.waits_for_children,
        });
    }
    submission.typed = Some(typed);
    submission.segments += 1;
    publish(spank, &submission.components)
}

/// sbatch parses the previous component's options again, from variables, after a component's own.
fn typed_here(segment: usize) -> Vec<CommandLineOption> {
    let mut typed = take_typed();
    for flag in FLAGS.iter().filter(|_| segment > 0) {
        let [carrier, _] = flag.slurm_variables();
        let Some(carried) = std::env::var_os(carrier) else {
            continue;
        };
        let is_echo = |option: &CommandLineOption| {
            option.flag.name == flag.name && (option.value.is_empty() || option.value == carried)
        };
        if let Some(position) = typed.iter().rposition(is_echo) {
            typed.remove(position);
        }
    }
    typed
}

fn check(spank: &Spank, choices: &JobOptions) -> Result<()> {
    let typed = choices
        .iter()
        .filter(|(_, choice)| choice.rank == Rank::Option);
    let typed: Vec<_> = typed
        .map(|(setting, _)| format!("--{}", setting.flag().name))
        .collect();
    if choices.get(Setting::OnHost).is_some() || (!choices.wants_container() && typed.is_empty()) {
        return Ok(());
    }
    Arguments::of(spank)?;
    Options::parse(
        choices,
        &Site::load(SitePaths::default())?.settings.registries,
    )?;
    if !choices.wants_container() {
        warn!(
            "ignoring {}: there is neither --container-image nor --container-name",
            typed.join(", ")
        );
    }
    Ok(())
}

/// A saved image goes where the command was given, wherever the job runs.
fn anchor_save(mut choices: JobOptions) -> JobOptions {
    if let Some(save) = choices.get_mut(Setting::Save) {
        save.directory = std::env::current_dir()
            .unwrap_or_default()
            .join(&save.directory);
    }
    choices
}

fn publish(spank: &Spank, components: &[Component]) -> Result<()> {
    let is_ours = |(name, _): (&OsStr, _)| name.as_encoded_bytes().starts_with(b"SLURM_PYXIS_");
    if components
        .iter()
        .all(|component| component.options.is_empty())
        && !given().iter().any(is_ours)
    {
        return Ok(());
    }
    let now = Environment::of_process();
    let changes = if Context::current() == Context::Srun {
        REQUEST.write(Some(&components.to_vec()), &now)?
    } else if is_command("salloc") {
        let inheritance = inheritance(components, &std::env::current_dir().unwrap_or_default());
        INHERITED.write(Some(&inheritance), &now)?
    } else {
        // A batch script is given its inheritance on its node, where the job's directory is known.
        let request = hetjob::all_components(components, given())?;
        for change in BATCH_REQUEST.write(Some(&request), &Environment::default())? {
            if let Change::Set(name, value) = change {
                spank.set_job_control_variable(
                    &name.as_encoded_bytes()["SLURM_SPANK_".len()..],
                    &value,
                )?;
            }
        }
        [
            INHERITED.write(None, &now)?,
            HETJOB_COMPONENTS.write(None, &now)?,
        ]
        .concat()
    };
    for change in changes {
        match change {
            Change::Set(name, value) => set_variable(&name, Some(&value)),
            Change::Unset(name) => set_variable(&name, None),
        }
    }
    Ok(())
}

pub(super) fn inheritance(components: &[Component], directory: &Path) -> Vec<JobOptions> {
    components
        .iter()
        .map(|component| component.options.for_inner_steps(directory))
        .collect()
}

/// In srun, once it has its nodes.
pub fn before_launch(spank: &Spank) -> Result<()> {
    let components = &mut submission().components;
    let is_spread = || components.len() > 1 || spank.node_count().is_ok_and(|count| count > 1);
    if !components
        .iter()
        .any(|component| component.options.wants_container())
        || !is_spread()
    {
        return Ok(());
    }
    if Arguments::of(spank)?.importer.is_none() {
        digest_pin::resolve(components, spank.job_id()?, given());
    }
    publish(spank, components)
}
