//! The options and the life of a Slurm step.

pub mod gres;
