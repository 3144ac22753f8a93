//! Slurm's commands, for reaching a job from outside it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

use super::gpus::{self, NO_GPUS};
use crate::plugin::gres::hostlist;

/// These say how to reach the cluster. The others of Slurm's would pass for options, such as those
/// of a job that the caller is in.
const KEPT_VARIABLES: [&str; 4] = [
    "SLURM_CONF",
    "SLURM_CONF_SERVER",
    "SLURM_CLUSTERS",
    "SLURM_JWT",
];

pub struct Job {
    /// An array's tasks and a heterogeneous job's components each have their own.
    pub id: u32,
    /// As squeue shows it, such as `12_3` or `12+1`.
    shown_id: String,
    uid: u32,
    state: String,
    pub nodes: Vec<String>,
    name: String,
}

pub enum Streams {
    Terminal,
    /// The lines of several nodes stay whole.
    Lines,
    /// Every byte passes at once, and unchanged.
    Pipes,
}

impl Job {
    /// The caller's running job that has this id or name.
    pub fn find(given: &str) -> Result<Self> {
        let uid = rustix::process::getuid().as_raw();
        let is_id = given.starts_with(|c: char| c.is_ascii_digit())
            && given
                .chars()
                .all(|c| c.is_ascii_digit() || "_+".contains(c));
        let selection = match is_id {
            true => ["--states=all".to_owned(), format!("--jobs={given}")],
            false => ["--states=RUNNING".to_owned(), format!("--user={uid}")],
        };
        let table = squeue("%A|%i|%U|%T|%N|%j", &selection);
        let table = table.with_context(|| format!("cannot find the job {given:?}"))?;
        let mut jobs = Vec::from_iter(table.lines().filter_map(Self::parse));
        let is_exact = |job: &Self| job.id.to_string() == given || job.shown_id == given;
        if !is_id {
            // ssh turns a host's name to lower case.
            jobs.retain(|job| job.name.eq_ignore_ascii_case(given));
        } else if jobs.iter().any(is_exact) {
            jobs.retain(is_exact);
        }
        let ids = Vec::from_iter(jobs.iter().map(|job| &*job.shown_id)).join(", ");
        ensure!(
            jobs.len() < 2,
            "{given:?} stands for the jobs {ids}: give one of these"
        );
        let Some(job) = jobs.pop() else {
            bail!("you have no running job {given:?}: see `squeue --me`");
        };
        ensure!(
            job.uid == uid,
            "job {given} is another user's: you can enter only your own"
        );
        ensure!(
            job.state == "RUNNING",
            "job {given} is {}: you can enter it only while it runs",
            job.state
        );
        Ok(job)
    }

    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.splitn(6, '|');
        Some(Self {
            id: fields.next()?.parse().ok()?,
            shown_id: fields.next()?.into(),
            uid: fields.next()?.parse().ok()?,
            state: fields.next()?.into(),
            nodes: hostlist::expand(fields.next()?),
            name: fields.next()?.into(),
        })
    }

    /// The job's first node, and that of each of its steps.
    pub fn first_nodes(&self) -> Result<Vec<String>> {
        let steps = squeue("%N", &["--steps".into(), format!("--jobs={}", self.id)])?;
        let firsts = steps.lines().filter_map(hostlist::first);
        let firsts = Vec::from_iter(firsts.chain(self.nodes.first().cloned()));
        let nodes = self.nodes.iter().filter(|node| firsts.contains(node));
        Ok(nodes.cloned().collect())
    }

    /// The option for all of the job's GPUs on `node`, if Slurm accepts one.
    pub fn gpus_on(&self, node: &str) -> Result<Option<String>> {
        let mut scontrol = command("scontrol");
        scontrol.args(["--details", "--all", "show", "job", &self.id.to_string()]);
        let options = gpus::options(&output_of(&mut scontrol)?, self.id, node);
        let is_accepted =
            |option: &String| option == NO_GPUS || self.list(&[node.into()], option).is_ok();
        Ok(options.into_iter().find(is_accepted))
    }

    /// What `pyxis in-job list` prints on `nodes`, in a step with the option `gpus`.
    pub fn list(&self, nodes: &[String], gpus: &str) -> Result<String> {
        let mut srun = self.srun(nodes, Streams::Lines, Some(gpus))?;
        let printed = output_of(srun.arg("list").arg(self.id.to_string()));
        printed.with_context(|| format!("cannot start a step in job {}", self.id))
    }

    /// The srun for one `pyxis in-job` on each of `nodes`, beside the job's own steps.
    pub fn srun(&self, nodes: &[String], streams: Streams, gpus: Option<&str>) -> Result<Command> {
        let mut srun = command("srun");
        match self.shown_id.split_once('+') {
            Some((leader, group)) => {
                srun.args([format!("--jobid={leader}"), format!("--het-group={group}")])
            }
            None => srun.arg(format!("--jobid={}", self.id)),
        };
        srun.arg(format!("--nodelist={}", nodes.join(",")));
        srun.args(["nodes", "ntasks"].map(|name| format!("--{name}={}", nodes.len())));
        srun.args([
            "--overlap",
            "--whole",
            "--ntasks-per-node=1",
            "--cpu-bind=none",
        ]);
        srun.args([
            "--no-container",
            "--mpi=none",
            "--chdir=/",
            "--job-name=pyxis",
            "--quiet",
        ]);
        // A step that Slurm holds back would otherwise wait in silence.
        srun.arg("--immediate=60");
        srun.args(match streams {
            Streams::Terminal => &["--pty"][..],
            Streams::Lines => &[],
            Streams::Pipes => &["--unbuffered", "--disable-status"],
        });
        srun.args(gpus);
        let program = std::env::current_exe().context("cannot find this program")?;
        srun.arg(program).arg("in-job");
        Ok(srun)
    }
}

fn squeue(format: &str, selection: &[String]) -> Result<String> {
    let mut squeue = command("squeue");
    squeue.args(["--noheader", "--all", "--format", format]);
    output_of(squeue.args(selection))
}

/// A failure's message is the first line of the command's own.
fn output_of(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {name}"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    match errors.lines().next() {
        _ if output.status.success() => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        Some(line) => bail!("{line}"),
        None => bail!("{name} failed ({})", output.status),
    }
}

fn command(name: &str) -> Command {
    let is_option = |name: &OsStr| {
        let starts = |prefix: &&str| name.as_bytes().starts_with(prefix.as_bytes());
        ["SLURM_", "_SLURM_", "SRUN_", "SQUEUE_"].iter().any(starts)
            && !KEPT_VARIABLES.iter().any(|kept| name == *kept)
    };
    let mut command = Command::new(name);
    command.env_clear();
    command.envs(std::env::vars_os().filter(|(name, _)| !is_option(name)));
    command
}
