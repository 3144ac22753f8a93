//! What `attach` and the SSH server share: finding a job's container, entering it, and running
//! programs there.

mod gpus;
mod node;
mod program;
mod slurm;
mod target;
mod terminal;

pub use self::node::{Entered, list};
pub use self::program::{NotStarted, Program, reader, writer};
pub use self::slurm::Streams;
pub use self::target::Target;
pub use self::terminal::Terminal;
