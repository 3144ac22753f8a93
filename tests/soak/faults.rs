//! The faults of the soak, and what a step may do under each.

use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use testbed::{Output, Running, Shell};

use crate::site::{NODE_FOR_SLURMD_FAULTS, NODE_FOR_STORE_FAULTS, Site};
use crate::steps::{self, Step};

#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub kind: Kind,
    /// From the submission.
    delay: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    None,
    /// For longer than `takeover_seconds`.
    Suspend,
    /// Before the step.
    CleanStore,
    /// Before the step.
    TruncateSharedCache,
    Cancel,
    KillKeepers,
    KillSlurmstepd,
    KillSlurmd,
    DeleteStore,
}

impl Fault {
    pub fn random(random: &mut Rng) -> Self {
        let kind = match random.usize(..100) {
            0..10 => Kind::Cancel,
            10..13 => Kind::KillKeepers,
            13..16 => Kind::DeleteStore,
            16..18 => Kind::Suspend,
            18..20 => Kind::CleanStore,
            20..22 => Kind::TruncateSharedCache,
            22 => Kind::KillSlurmstepd,
            23 => Kind::KillSlurmd,
            _ => Kind::None,
        };
        let delay = Duration::from_millis(random.u64(20..600));
        Self { kind, delay }
    }

    fn may_fail_its_step(self) -> bool {
        self.kind >= Kind::Cancel
    }
}

/// A step that has run.
pub struct Run {
    pub fault: Fault,
    pub has_succeeded: bool,
    pub complaint: Option<String>,
    /// The job, if a slurmstepd of its was killed.
    pub lost_slurmstepd: Option<u32>,
}

impl Run {
    /// A fault must hit only its own step, so one that would hit others gets a user or a node to itself.
    pub fn of(site: &Site, worker: usize, step: Step, fault: Fault) -> Self {
        let lone = |node| (&site.lone_users[worker], step.moved_to(node));
        let (user, step) = match fault.kind {
            Kind::Suspend if step.kind == steps::Kind::Named => lone(NODE_FOR_STORE_FAULTS),
            Kind::None | Kind::Cancel | Kind::Suspend => (&site.common_users[step.user], step),
            Kind::KillSlurmd => lone(NODE_FOR_SLURMD_FAULTS),
            _ => lone(NODE_FOR_STORE_FAULTS),
        };
        let _own_node = (fault.kind == Kind::KillSlurmd).then(|| site.slurmd_node.lock());
        let on_node = user.on(site.cluster.node(step.node));
        if let Some(script) = script_before(fault.kind) {
            on_node.run(script).success();
        }
        let (command, expected) = step.command();
        let running = user.patience(Duration::from_secs(300)).spawn(&command);
        let lost_slurmstepd = inject(site, &on_node, &step, fault, &running);
        let output = running.wait();
        if fault.kind > Kind::Cancel {
            tidy_after(site, &on_node, &step, fault.kind);
        }
        let has_succeeded = output.code == 0 && output.stdout.trim_end() == expected;
        Self {
            fault,
            has_succeeded,
            complaint: complain(
                &output,
                &expected,
                has_succeeded || fault.may_fail_its_step(),
            ),
            lost_slurmstepd,
        }
    }

    pub fn report(&self) {
        if let Some(complaint) = &self.complaint {
            println!("under {:?}: {complaint}", self.fault);
        }
    }
}

fn complain(output: &Output, expected: &str, is_excused: bool) -> Option<String> {
    if !expected.starts_with(output.stdout.trim_end()) {
        return Some(format!("wrong output: expected {expected:?}\n{output}"));
    }
    (!is_excused).then(|| format!("a failure without a cause\n{output}"))
}

fn script_before(kind: Kind) -> Option<&'static str> {
    Some(match kind {
        Kind::CleanStore => {
            "cd /var/lib/pyxis; test ! -d $UID/layers || find $UID/{layers,images} -ignore_readdir_race -type f -mtime +10 -delete"
        }
        Kind::TruncateSharedCache => {
            "for file in $(find /shared/cache/$UID -name '*.sqsh'); do chmod u+w $file; truncate -s 50K $file; done
            test ! -d /var/lib/pyxis/$UID || pyxis prune --all"
        }
        _ => return None,
    })
}

/// Returns the job, if this has killed a slurmstepd of its.
fn inject(
    site: &Site,
    on_node: &Shell,
    step: &Step,
    fault: Fault,
    running: &Running,
) -> Option<u32> {
    if script_before(fault.kind).is_some() || fault.kind == Kind::None {
        return None;
    }
    sleep(fault.delay);
    let (root, name) = (site.cluster.node(step.node).user("root"), step.job_name());
    let job = || {
        root.run(&format!("squeue -h -n {name} -o %i"))
            .success()
            .parse::<u32>()
            .ok()
    };
    // The step may have ended by now, and the command then fails.
    let _ = match fault.kind {
        Kind::Cancel => on_node.run(&format!("scancel -n {name}")),
        Kind::Suspend => root.run(&format!(
            "scontrol suspend {0}; sleep 5; scontrol resume {0}",
            job()?
        )),
        Kind::KillKeepers => on_node.run("kill -KILL $(pgrep -u $UID -f '^pyxis helper keeper')"),
        Kind::DeleteStore => root.run(&format!("rm -rf /var/lib/pyxis/{}", on_node.uid())),
        Kind::KillSlurmd => {
            site.cluster.restart_slurmd(step.node);
            cancel_if_stuck(on_node, &name, running)?
        }
        Kind::KillSlurmstepd => {
            let job = job()?;
            let title = format!("slurmstepd: [{job}.");
            let is_stepd = |process: &testbed::Process| {
                process.uid == 0 && process.command.starts_with(&title)
            };
            let stepd = site.cluster.processes().into_iter().find(is_stepd)?;
            let _ = root.run(&format!("kill -KILL {}", stepd.pid));
            let _ = cancel_if_stuck(on_node, &name, running);
            return Some(job);
        }
        Kind::None | Kind::CleanStore | Kind::TruncateSharedCache => unreachable!(),
    };
    None
}

/// Slurm takes minutes to notice a job that has lost its daemon.
fn cancel_if_stuck(user: &Shell, name: &str, running: &Running) -> Option<Output> {
    for _ in 0..30 {
        if running.has_ended() {
            return None;
        }
        sleep(Duration::from_millis(100));
    }
    Some(user.run(&format!("scancel -n {name}")))
}

/// Does what the user would: waits for the job's end, and removes a container that was not saved.
fn tidy_after(site: &Site, on_node: &Shell, step: &Step, kind: Kind) {
    let wait = format!(
        "while [ -n \"$(squeue -h -n {})\" ]; do sleep 0.1; done",
        step.job_name()
    );
    // slurmctld waits minutes for a slurmd that was killed while it ended a job, so an admin steps in.
    if kind == Kind::KillSlurmd && on_node.run(&format!("timeout 5 sh -c '{wait}'")).code != 0 {
        let update = format!("scontrol update node=node{}", step.node);
        let reset = format!("{update} state=down reason=stuck; {update} state=resume");
        site.cluster.login().run(&reset).success();
        site.cluster.restart_slurmd(step.node);
    }
    on_node.run(&wait).success();
    let is_users = |process: &testbed::Process| process.uid == on_node.uid();
    testbed::wait_until("the user has no process", || {
        !site.cluster.processes().iter().any(is_users)
    });
    let script = match kind {
        // The step may have made files where the first `rm` had been. The epilog finds the job's pins in
        // the shared cache through the store, so they would stay until they expire.
        Kind::DeleteStore => format!(
            "rm -rf /var/lib/pyxis/{0} /shared/cache/{0}/pins/*",
            on_node.uid()
        ),
        _ => format!(
            "rm -rf /var/lib/pyxis/{}/containers/pyxis_unsaved_*",
            on_node.uid()
        ),
    };
    site.cluster.node(step.node).run(&script).success();
}
