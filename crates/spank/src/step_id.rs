//! Slurm's numbers for steps.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepKind {
    Ordinary,
    Batch,
    /// The shell that salloc starts on a node.
    Interactive,
    Extern,
}

impl StepKind {
    /// Whether it stands for the whole job, and starts other steps.
    pub fn is_script(self) -> bool {
        matches!(self, Self::Batch | Self::Interactive)
    }
}

#[derive(Clone, Copy)]
pub struct StepId {
    pub job: u32,
    step: u32,
}

impl StepId {
    pub fn new(job: u32, step: u32) -> Self {
        Self { job, step }
    }

    /// Whether it is a script, or the first step that srun has started.
    pub fn is_first(self) -> bool {
        self.step == 0 || self.kind().is_script()
    }

    pub fn kind(self) -> StepKind {
        match self.step {
            0xffff_fffa => StepKind::Interactive,
            0xffff_fffb => StepKind::Batch,
            0xffff_fffc => StepKind::Extern,
            _ => StepKind::Ordinary,
        }
    }

    /// What follows the job's id and the dot: a number, or a word such as `batch`.
    pub fn step_name(self) -> String {
        match self.kind() {
            StepKind::Ordinary => self.step.to_string(),
            special => format!("{special:?}").to_lowercase(),
        }
    }
}

impl fmt::Display for StepId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.job, self.step_name())
    }
}
