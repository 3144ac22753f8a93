//! The steps of the soak, and what each must print.

use fastrand::Rng;

use crate::site::{IMAGES, STEPS_PER_NEW_IMAGE};

const NAMES: usize = 3;
const READ: &str = "sh -ec 'test ! -e /mark$SLURM_LOCALID; touch /mark$SLURM_LOCALID; cat /noise >/dev/null; sleep 0.1; cat /identity'";

#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub number: u64,
    pub user: usize,
    pub node: usize,
    image: usize,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Plain,
    NewImage,
    TwoNodes,
    WithGpu,
    FromFile,
    Saved,
    SavedByTwoNodes,
    Named,
    Script,
}

impl Step {
    pub fn random(number: u64, random: &mut Rng) -> Self {
        use Kind::*;
        let kinds = [
            Plain,
            Plain,
            NewImage,
            NewImage,
            TwoNodes,
            WithGpu,
            FromFile,
            Saved,
            SavedByTwoNodes,
            Named,
            Named,
            Script,
        ];
        Self {
            number,
            user: random.usize(..2),
            node: random.usize(1..=2),
            image: random.usize(..IMAGES),
            kind: kinds[random.usize(..kinds.len())],
        }
    }

    /// The same on `node` alone.
    pub fn moved_to(self, node: usize) -> Self {
        let kind = match self.kind {
            Kind::TwoNodes => Kind::Plain,
            Kind::SavedByTwoNodes => Kind::Saved,
            other => other,
        };
        Self { node, kind, ..self }
    }

    pub fn job_name(&self) -> String {
        format!("step{}", self.number)
    }

    /// The command, and what it must print.
    pub fn command(&self) -> (String, String) {
        let Self { number, node, .. } = self;
        let image = match self.kind {
            Kind::NewImage => format!("new{}", number / STEPS_PER_NEW_IMAGE),
            Kind::Named => format!("image{}", self.image % NAMES),
            _ => format!("image{}", self.image),
        };
        let nodes = match self.kind {
            Kind::TwoNodes | Kind::SavedByTwoNodes => "-w node1,node2 -N2 -n4".into(),
            _ => format!("-w node{node}"),
        };
        let job = format!("-J {} {nodes}", self.job_name());
        let srun = format!("srun -Q {job} --container-image={image}");
        match self.kind {
            Kind::Plain | Kind::NewImage => (format!("{srun} {READ}"), image),
            Kind::TwoNodes => (format!("{srun} {READ}"), vec![image; 4].join("\n")),
            Kind::WithGpu => {
                let task = "sh -ec 'set -- /dev/nvidia?; test -c $1; echo $#'";
                (format!("{srun} --gres=gpu:1 {task}"), "1".into())
            }
            Kind::FromFile => (
                format!("srun -Q {job} --container-image=file.sqsh {READ}"),
                "image0".into(),
            ),
            Kind::Saved | Kind::SavedByTwoNodes => {
                // Whatever the fault, a save that srun calls good must be whole.
                let file = format!("saved{number}.sqsh");
                let task = format!("sh -c 'test $SLURM_PROCID != 0 || echo {number} >/result'");
                // srun can exit with 0 and say nothing when its step's slurmstepd has been killed.
                let save = format!(
                    "said=$({srun} --container-save={file} {task} 2>&1) || {{ echo $said >&2; exit 1; }}; grep -q exported <<<$said"
                );
                let check = format!(
                    "unsquashfs -cat {file} result identity || echo lost; unsquashfs -l {file} | grep -c many/"
                );
                (
                    format!("trap 'rm -f {file}' EXIT; {save}; {check}"),
                    format!("{number}\n{image}\n300"),
                )
            }
            Kind::Named => {
                let task = format!(
                    "sh -ec 'echo {number} >>/log; sleep 0.1; grep -x {number} /log; cat /identity'"
                );
                (
                    format!("{srun} --container-name={image} {task}"),
                    format!("{number}\n{image}"),
                )
            }
            Kind::Script => {
                let (out, log) = (format!("out{number}"), format!("log{number}"));
                let sbatch = format!(
                    "id=$(sbatch {job} --container-image={image} --parsable -o {out} -e {log} --wrap 'srun cat /identity')"
                );
                // `sbatch --wait` sleeps for seconds, and returns before a cancelled job has ended.
                let name = self.job_name();
                let wait = format!("while [ -n \"$(squeue -h -n {name})\" ]; do sleep 0.2; done");
                let report = format!("cat {log} >&2; cat {out}; rm {out} {log}");
                let check = "scontrol show job $id | grep -q JobState=COMPLETED";
                (format!("{sbatch}; {wait}; {report}; {check}"), image)
            }
        }
    }
}
