//! The steps of the soak, and what each must show.

use fastrand::Rng;
use testbed::{Output, Shell};

pub const IMAGES: usize = 12;
const NAMES: usize = 3;

pub struct Step {
    number: u64,
    pub user: usize,
    node: usize,
    image: usize,
    kind: Kind,
    fault: Fault,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Plain,
    TwoNodes,
    WithGpu,
    FromFile,
    Saved,
    Named,
    Script,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    /// After this many milliseconds.
    Cancel(u32),
    KillKeepers,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Succeeded,
    SucceededDespiteFault,
    Cancelled,
    /// Its keeper, or that of a container that it needed, was killed.
    LostKeeper,
    DiskFull,
}

impl Step {
    pub fn random(number: u64, random: &mut Rng) -> Self {
        use Kind::*;
        let kinds = [
            Plain, Plain, TwoNodes, WithGpu, FromFile, Saved, Named, Named, Script,
        ];
        Self {
            number,
            user: random.usize(..2),
            node: random.usize(1..=2),
            image: random.usize(..IMAGES),
            kind: kinds[random.usize(..kinds.len())],
            fault: match random.usize(..20) {
                0..3 => Fault::Cancel(random.u32(50..900)),
                3 => Fault::KillKeepers,
                _ => Fault::None,
            },
        }
    }

    /// The command, and what it must print.
    fn command(&self) -> (String, String) {
        let Self {
            number,
            node,
            image,
            ..
        } = self;
        let (job, on_node) = (format!("-Q -J step{number}"), format!("-w node{node}"));
        let (of_image, identity) = (
            format!("--container-image=image{image}"),
            format!("image{image}"),
        );
        let read = "sh -ec 'test ! -e /mark$SLURM_LOCALID; touch /mark$SLURM_LOCALID; cat /noise >/dev/null; sleep 0.2; cat /identity'";
        match self.kind {
            Kind::Plain => (format!("srun {job} {on_node} {of_image} {read}"), identity),
            Kind::TwoNodes => (
                format!("srun {job} -N2 -n4 {of_image} {read}"),
                vec![identity; 4].join("\n"),
            ),
            Kind::WithGpu => (
                format!(
                    "srun {job} {on_node} --gres=gpu:1 {of_image} sh -c 'ls /dev/nvidia? | wc -l'"
                ),
                "1".into(),
            ),
            Kind::FromFile => (
                format!("srun {job} {on_node} --container-image=file.sqsh {read}"),
                "image0".into(),
            ),
            Kind::Saved => {
                let file = format!("saved{number}.sqsh");
                let save = format!(
                    "srun {job} {on_node} {of_image} --container-save={file} sh -c 'echo {number} >/result'"
                );
                (
                    format!("{save}; unsquashfs -cat {file} result; rm {file}"),
                    number.to_string(),
                )
            }
            Kind::Named => {
                let image = image % NAMES;
                let task = format!(
                    "sh -ec 'echo {number} >>/log; sleep 0.2; grep -x {number} /log; cat /identity'"
                );
                let options = format!("--container-image=image{image} --container-name=box{image}");
                (
                    format!("srun {job} {on_node} {options} {task}"),
                    format!("{number}\nimage{image}"),
                )
            }
            Kind::Script => {
                let sbatch = format!(
                    "sbatch {job} {on_node} {of_image} --wait -o out{number} -e log{number} --wrap 'srun cat /identity' >/dev/null"
                );
                // The exit code cannot tell of a fault: it is 0 for a cancelled job that has yet to end.
                let report =
                    format!("cat log{number} >&2; cat out{number}; rm out{number} log{number}");
                (
                    format!("{sbatch} || failed=$?; {report}; exit ${{failed-0}}"),
                    identity,
                )
            }
        }
    }

    pub fn run(&self, user: &Shell) -> Outcome {
        let (command, expected) = self.command();
        let running = user.spawn(&command);
        match self.fault {
            Fault::None => {}
            Fault::Cancel(delay) => drop(user.run(&format!("sleep 0.{delay:03}; scancel -n step{}", self.number)).success()),
            Fault::KillKeepers => drop(user.run("sleep 0.3; for p in $(pgrep -u $UID -f '^pyxis helper keeper'); do kill -KILL $p; done")),
        }
        self.judge(&running.wait(), &expected)
    }

    /// A step may fail for a fault's sake, but may never print anything wrong.
    fn judge(&self, output: &Output, expected: &str) -> Outcome {
        let printed = output.stdout.trim_end();
        assert!(
            expected.starts_with(printed),
            "wrong output: expected {expected:?}\n{output}"
        );
        let says = |texts: &[&str]| texts.iter().any(|text| output.stderr.contains(text));
        match self.fault {
            Fault::None if output.code == 0 && printed == expected => Outcome::Succeeded,
            _ if output.code == 0 && printed == expected => Outcome::SucceededDespiteFault,
            Fault::Cancel(_) => Outcome::Cancelled,
            _ if says(&[
                "keeper helper died",
                "keeper is not running",
                "keeper was killed",
            ]) =>
            {
                Outcome::LostKeeper
            }
            _ if says(&["is full", "No space left"]) => Outcome::DiskFull,
            _ => panic!("an unexplained failure\n{output}"),
        }
    }
}
