//! Which of several values for one option counts.

use anyhow::Result;
use pyxis_stepd::may_ask_for_container;

use super::*;
use crate::environment::Environment;
use crate::messages::job_variables::{BATCH_REQUEST, INHERITED, REQUEST};

/// A command's options, given as its words and its variables, over those of the job that it runs in.
fn resolve(command: &str, inherited: JobOptions) -> Result<JobOptions> {
    let given = command.split(' ').filter_map(|word| {
        let word = word.strip_prefix("--")?;
        let (name, value) = word.split_once('=').unwrap_or((word, ""));
        let flag = FLAGS.iter().find(|flag| flag.name == name).expect(name);
        Some(CommandLineOption {
            flag,
            value: value.into(),
        })
    });
    let mut options = JobOptions::typed(given)?.over(inherited);
    options.add_variables(&Environment::from_entries(
        command.split(' ').map(str::as_bytes),
    ))?;
    Ok(options)
}

fn describe(options: &JobOptions) -> String {
    let describe = |(setting, value): (Setting, &OptionValue)| {
        let inherited = if value.directory.ends_with("job") {
            " (job's)"
        } else {
            ""
        };
        format!("{setting:?}={}{inherited}", value.text.display())
    };
    Vec::from_iter(options.iter().map(describe)).join(" ")
}

#[test]
#[rustfmt::skip]
fn an_option_beats_an_inherited_one_which_beats_a_variable() {
    for (sbatch, srun, expected) in [
        ("", "PYXIS_CONTAINER_IMAGE=v", "Image=v"),
        ("", "PYXIS_CONTAINER_IMAGE=v --container-image=o", "Image=o"),
        ("", "--container-image=first --container-image=last", "Image=last"),
        ("--container-image=j", "", "Image=j (job's)"),
        ("--container-image=j", "--container-image=o", "Image=o"),
        ("--container-image=j", "PYXIS_CONTAINER_IMAGE=v", "Image=j (job's)"),
        ("PYXIS_CONTAINER_IMAGE=j", "PYXIS_CONTAINER_IMAGE=v", "Image=v"),
        // A variable that only came along keeps the directory that its paths start from.
        ("PYXIS_CONTAINER_IMAGE=./j", "PYXIS_CONTAINER_IMAGE=./j", "Image=./j (job's)"),
        ("--container-image=j --container-workdir=/j", "--container-image=o", "Image=o Workdir=/j (job's)"),
        // A list adds up within one command line, and nowhere else.
        ("", "--container-mounts=/a --container-mounts=/b --container-mounts=/a", "Mounts=/a,/b"),
        ("", "PYXIS_CONTAINER_MOUNTS=/v --container-mounts=/o", "Mounts=/o"),
        ("--container-env=J", "--container-env=O", "Env=O"),
        // A switch.
        ("", "PYXIS_CONTAINER_REMAP_ROOT=Yes", "RemapRoot=1"),
        ("", "PYXIS_CONTAINER_REMAP_ROOT=1 --no-container-remap-root", "RemapRoot=0"),
        ("--container-mount-home", "--no-container-mount-home", "MountHome=0"),
        ("", "PYXIS_CONTAINER_READONLY=true", "Writable=0"),
        ("", "PYXIS_CONTAINER_READONLY=n PYXIS_CONTAINER_WRITABLE=y", "Writable=1"),
        ("", "PYXIS_CONTAINER_READONLY=1 --container-writable", "Writable=1"),
        // `--no-container` lasts until a command names a container.
        ("--container-image=j", "--no-container", "Image=j (job's) OnHost=1"),
        ("--no-container", "PYXIS_CONTAINER_IMAGE=v", "Image=v OnHost=1 (job's)"),
        ("--no-container", "--container-name=o", "Name=o"),
    ] {
        let job = resolve(sbatch, JobOptions::default()).unwrap();
        let step = resolve(srun, job.for_inner_steps("/job".as_ref())).unwrap();
        assert_eq!(describe(&step), expected, "sbatch {sbatch}; srun {srun}");
    }
}

#[test]
fn opposites_of_one_rank_are_refused() {
    for (command, expected) in [
        (
            "--container-writable --container-readonly",
            "--container-writable and --container-readonly contradict each other: give one",
        ),
        (
            "PYXIS_CONTAINER_WRITABLE=1 PYXIS_CONTAINER_READONLY=1",
            "PYXIS_CONTAINER_WRITABLE and PYXIS_CONTAINER_READONLY contradict each other: unset one",
        ),
    ] {
        let error = resolve(command, JobOptions::default()).unwrap_err();
        assert_eq!(error.to_string(), expected);
    }
}

#[test]
fn a_containerised_script_keeps_its_save_and_its_create_to_itself() {
    let script = "--container-name=box:create --container-save=out.sqsh";
    let mut options = resolve(script, JobOptions::default()).unwrap();
    options.remove_once_only();
    assert_eq!(describe(&options), "Name=box");
}

/// A step that root takes for a plain one would run on the host.
#[test]
fn root_notices_every_variable_that_can_ask_for_a_container() {
    let none = Environment::default();
    let carriers = [
        REQUEST.write(Some(&Vec::new()), &none),
        BATCH_REQUEST.write(Some(&Vec::new()), &none),
        INHERITED.write(Some(&Vec::new()), &none),
    ];
    let carriers = carriers.map(|changes| changes.unwrap()[0].name().display().to_string());
    let of_flags = ROWS
        .iter()
        .flat_map(|flag| flag.slurm_variables().into_iter().chain(flag.variable()));
    for name in of_flags.chain(carriers) {
        assert!(
            may_ask_for_container(&Environment::from_iter([(&name, "x")])),
            "{name}"
        );
    }
    assert!(!may_ask_for_container(&Environment::from_iter([(
        "PATH", "/pyxis"
    )])));
}
