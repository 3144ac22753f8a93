//! In srun, sbatch and salloc: resolve the options once, so that a mistake fails before the job queues.

mod command_line;
mod digest_pin;
mod hetjob;
mod image_check;
mod pushes;
mod save_check;

use std::ffi::{OsStr, OsString};
use std::sync::{Mutex, MutexGuard, OnceLock};

use anyhow::{Context, Result, ensure};
use pyxis_spank::Submit;
use tracing::warn;

use self::command_line::Segment;
use super::inheritance::{export_from_host, inherited_by};
use super::options::{
    FurtherOptions, JobFacts, JobOptions, Options, ROWS, Row, SPECS, Setting, with_row,
};
use crate::config::site::{Site, SitePaths};
use crate::environment::{Change, Environment};
use crate::messages::job_variables::{BATCH_REQUEST, HETJOB_COMPONENTS, INHERITED, REQUEST};
use crate::messages::{Component, Key};
use crate::sys::host_name;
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

/// SPANK gives sbatch, salloc and scrontab one context.
fn is_command(name: &str) -> bool {
    std::env::current_exe().is_ok_and(|program| program.ends_with(name))
}

pub fn register_options(submit: &Submit) -> Result<()> {
    if !submit.is_enabled() {
        return Ok(());
    }
    // Slurm would parse the options of the job that this command runs in as if they were given here.
    let names = ROWS.iter().flat_map(Row::slurm_variables);
    for name in names.filter(|name| given().contains(name)) {
        set_variable(name.as_ref(), None);
    }
    submit.register(&SPECS, refuse_in_scrontab)
}

/// scrontab takes the options of plugins, and passes none of them to its jobs.
fn refuse_in_scrontab(position: usize) -> Result<()> {
    let row = &ROWS[position];
    ensure!(
        row.key == Setting::OnHost.into() || !is_command("scrontab"),
        "#SCRON lines cannot have --{0}, and the job would run on the host: make the job's command \
         `srun --{0} ...`",
        row.name
    );
    Ok(())
}

/// Slurm calls this after each component of the command line.
pub fn resolve_options(submit: &Submit) -> Result<()> {
    if !submit.is_enabled() {
        return Ok(());
    }
    let (variables, in_srun) = (given(), submit.is_srun());
    let mut inherited = match INHERITED.read(variables)? {
        Some(inherited) => inherited,
        None => vec![JobOptions::passed_by_slurm(variables)],
    };
    if !in_srun {
        // A new job looks its tags up again.
        let images = inherited
            .iter_mut()
            .filter_map(|options| options.get_mut(Setting::Image));
        images.for_each(|image| image.digest = None);
    }
    let words = if in_srun {
        command_line::words()
    } else {
        Vec::new()
    };
    let mut submission = submission();
    let segment = Segment::of(&words, submission.segments);
    let mut typed = JobOptions::of_rows(given_here(submit, submission.segments))?;
    // sbatch's command line may well overrule its script.
    if in_srun && typed.get(Setting::OnHost).is_some() {
        ensure!(
            !typed.names_container(),
            "--no-container contradicts --container-image and --container-name: give one"
        );
        ensure!(
            typed.value(Key::Environment).is_none(),
            "--no-container contradicts --environment: give one"
        );
    }
    // The file of this command's own option outranks the options that it inherits.
    let directory = std::env::current_dir().unwrap_or_default();
    typed.read_environment(variables, &directory)?;
    let typed = typed.over(submission.typed.take().unwrap_or_default());
    for group in segment
        .groups()
        .unwrap_or(vec![submission.components.len()])
    {
        let of_job = inherited_by(group, &inherited);
        let options = typed
            .clone()
            .complete(of_job.clone(), variables, &directory)?;
        check(submit, &options)?;
        // Slurm carries two of srun's own options over to the later components.
        let previous = submission.components.last().cloned().unwrap_or_default();
        let watch = in_srun
            .then(|| save_check::watch(&options, variables))
            .flatten();
        submission.components.push(Component {
            group,
            failure_note: watch.map(|watch| watch.note.clone()),
            save_id: watch.map(|watch| watch.save_id.clone()),
            has_scripts_image: options.has_image_of(&of_job),
            options: anchor_save(options),
            shares_gpus: segment.shares_gpus(variables),
            task_prolog: segment.task_prolog(variables).or(previous.task_prolog),
            broadcasts: segment.broadcasts(variables),
            waits_for_children: segment.waits_for_children() || previous.waits_for_children,
        });
    }
    if in_srun {
        pushes::keep_first_of_each(&mut submission.components);
    }
    submission.typed = Some(typed);
    submission.segments += 1;
    publish(submit, &submission.components)
}

/// sbatch parses the previous component's options again, from variables, after a component's own.
fn given_here(submit: &Submit, segment: usize) -> Vec<(Row, OsString)> {
    let mut typed = Vec::from_iter(submit.take_options().into_iter().map(with_row));
    for row in ROWS.iter().filter(|_| segment > 0) {
        let [variable, _] = row.slurm_variables();
        let Some(carried) = std::env::var_os(variable) else {
            continue;
        };
        let is_echo = |(given, value): &(Row, OsString)| {
            given.name == row.name && (value.is_empty() || *value == carried)
        };
        if let Some(position) = typed.iter().rposition(is_echo) {
            typed.remove(position);
        }
    }
    typed
}

fn check(submit: &Submit, options: &JobOptions) -> Result<()> {
    let typed = options.deliberate_names();
    if options.get(Setting::OnHost).is_some() || (!options.wants_container() && typed.is_empty()) {
        return Ok(());
    }
    submit.arguments()?;
    let site = Site::load(SitePaths::default())?;
    let parsed = Options::parse(options, &site.settings.registries)?;
    if let Some(image) = &parsed.image {
        (image.check_not_denied(&site.further_settings()?.denied))
            .with_context(|| format!("cannot use {image}"))?;
    }
    FurtherOptions::parse(options)?;
    if !submit.is_srun() {
        image_check::warn_of_bad_file(&parsed, options);
    }
    if !options.wants_container() {
        warn!(
            "ignoring {}: there is neither --container-image nor --container-name",
            typed.join(", ")
        );
    }
    Ok(())
}

/// A saved image goes where the command was given, wherever the job runs.
fn anchor_save(mut options: JobOptions) -> JobOptions {
    if let Some(save) = options.get_mut(Setting::Save) {
        save.directory = std::env::current_dir()
            .unwrap_or_default()
            .join(&save.directory);
    }
    options
}

fn publish(submit: &Submit, components: &[Component]) -> Result<()> {
    let is_ours = |(name, _): (&OsStr, _)| name.as_encoded_bytes().starts_with(b"SLURM_PYXIS_");
    if components
        .iter()
        .all(|component| component.options.is_empty())
        && !given().iter().any(is_ours)
    {
        return Ok(());
    }
    let now = Environment::of_process();
    let changes = if submit.is_srun() {
        REQUEST.write(Some(&components.to_vec()), &now)?
    } else if is_command("salloc") {
        export_from_host(
            components,
            &now,
            &std::env::current_dir().unwrap_or_default(),
        )?
    } else {
        // A batch script is given its inheritance on its node, where the job's directory is known.
        let request = hetjob::all_components(components, given())?;
        for change in BATCH_REQUEST.write(Some(&request), &Environment::default())? {
            if let Change::Set(name, value) = change {
                submit.set_job_control_variable(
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

/// In srun, once it has its nodes.
pub fn before_launch(submit: &Submit) -> Result<()> {
    let components = &mut submission().components;
    let is_spread = components.len() > 1 || submit.node_count().is_ok_and(|count| count > 1);
    for component in components.iter().filter(|one| one.save_id.is_some()) {
        // Any node's name leads to the target's directory, or to none.
        let facts = JobFacts {
            node: host_name(),
            ..JobFacts::of(submit.job_id()?, given())
        };
        save_check::before_launch(component, &facts, is_spread, given());
    }
    if is_spread && components.iter().any(|one| one.options.wants_container()) {
        if submit.arguments()?.importer.is_none() {
            digest_pin::resolve(components, submit.job_id()?, given());
        }
        publish(submit, components)?;
    }
    if pushes::may_move_a_tag(components) {
        digest_pin::forget(submit.job_id()?, given());
    }
    Ok(())
}
