//! Chooses one of a job's containers, on the caller's host.

use std::collections::HashSet;
use std::process::Command;

use anyhow::{Context, Result, bail};

use super::gpus::NO_GPUS;
use super::node::Listed;
use super::slurm::{Job, Streams};

/// A container as the user has named it.
#[derive(Debug, PartialEq, Eq)]
pub struct Target {
    job: String,
    step: Option<String>,
    node: Option<String>,
}

pub struct Container {
    job: Job,
    listed: Listed,
}

impl Target {
    /// Takes `JOB[.STEP]`.
    pub fn of_step(text: &str, node: Option<String>) -> Self {
        let (job, step) = match text.rsplit_once('.').filter(|(_, step)| is_step(step)) {
            Some((job, step)) => (job, Some(step.to_owned())),
            None => (text, None),
        };
        let job = job.to_owned();
        Self { job, step, node }
    }

    /// Takes `JOB[.STEP][.NODE]`.
    pub fn of_host(text: &str) -> Self {
        let mut labels = text.split('.').peekable();
        Self {
            job: labels.next().unwrap_or_default().to_owned(),
            step: labels.next_if(|label| is_step(label)).map(str::to_owned),
            node: labels
                .peek()
                .is_some()
                .then(|| Vec::from_iter(labels).join(".")),
        }
    }

    pub fn find(&self) -> Result<Container> {
        let job = Job::find(&self.job)?;
        let nodes = match &self.node {
            Some(node) => {
                let own = job.nodes.iter().find(|own| own.eq_ignore_ascii_case(node));
                let missing = || {
                    let id = job.id;
                    format!("job {id} does not have the node {node:?}: see `squeue --jobs={id}`")
                };
                vec![own.with_context(missing)?.clone()]
            }
            None => job.first_nodes()?,
        };
        let printed = job.list(&nodes, NO_GPUS)?;
        // A site's task prolog may print lines too.
        let listed = printed.lines().flat_map(serde_json::from_str::<Listed>);
        let mut listed = Vec::from_iter(listed);
        listed.sort_by_key(|one| (nodes.iter().position(|node| *node == one.node), one.started));
        let listed = self.choose(job.id, listed)?;
        Ok(Container { job, listed })
    }

    /// `running` is in the order of the nodes, and then of the steps.
    fn choose(&self, job: u32, running: Vec<Listed>) -> Result<Listed> {
        let wanted = self.step.as_ref().map(|step| format!("{job}.{step}"));
        let (mut containers, mut steps) = (HashSet::new(), HashSet::new());
        let mut matching = running.clone();
        matching.retain(|one| wanted.as_ref().is_none_or(|label| *label == one.step));
        // The steps that have joined a container count as one, and so do the nodes of a step.
        matching.retain(|one| containers.insert((one.node.clone(), one.namespace)));
        matching.retain(|one| steps.insert(one.step.clone()));
        let place = self.node.as_ref().map(|node| format!(" on {node}"));
        let place = place.unwrap_or_default();
        match (&matching[..], wanted) {
            ([only], _) => Ok(only.clone()),
            ([], Some(step)) if !running.is_empty() => bail!(
                "step {step} has no running container{place}; these steps have one:\n{}",
                table(&running)
            ),
            ([], _) => bail!(
                "job {job} has no running container{place}: if it is starting one, try again when it has"
            ),
            (several, _) => bail!(
                "job {job} has {} containers{place}: give one of these steps in its place\n{}",
                several.len(),
                table(several)
            ),
        }
    }
}

fn is_step(text: &str) -> bool {
    text.parse::<u32>().is_ok() || ["batch", "interactive"].contains(&text)
}

fn table(containers: &[Listed]) -> String {
    let width = |column: fn(&Listed) -> &String| {
        let widths = containers.iter().map(|one| column(one).len());
        widths.max().unwrap_or(0)
    };
    let (steps, nodes) = (width(|one| &one.step), width(|one| &one.node));
    let line = |Listed {
                    step, node, image, ..
                }: &Listed| {
        format!("  {step:steps$}  {node:nodes$}  {}", image.escape_debug())
    };
    Vec::from_iter(containers.iter().map(line)).join("\n")
}

impl Container {
    /// The srun that runs `pyxis in-job`, with `words` and the container's step, on its node.
    pub fn srun(&self, streams: Streams, words: &[&str]) -> Result<Command> {
        let node = std::slice::from_ref(&self.listed.node);
        let gpus = self.job.gpus_on(&self.listed.node)?;
        let mut srun = self.job.srun(node, streams, gpus.as_deref())?;
        srun.args(words).arg(&self.listed.step);
        Ok(srun)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(job: &str, step: &str, node: &str) -> Target {
        let some = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        Target {
            job: job.into(),
            step: some(step),
            node: some(node),
        }
    }

    #[test]
    fn a_name_has_a_job_and_perhaps_a_step_and_a_node() {
        for (host, expected) in [
            ("12", target("12", "", "")),
            ("12_3.batch", target("12_3", "batch", "")),
            ("dev.node2", target("dev", "", "node2")),
            ("12.0.n1.rack2", target("12", "0", "n1.rack2")),
        ] {
            assert_eq!(Target::of_host(host), expected);
        }
        for (step, expected) in [
            ("12+1.0", target("12+1", "0", "")),
            ("train.sh", target("train.sh", "", "")),
            ("train.sh.batch", target("train.sh", "batch", "")),
        ] {
            assert_eq!(Target::of_step(step, None), expected);
        }
    }
}
