//! On a node, as the user: the inspection of a step, and the start of its tasks.

mod annotations;
mod barrier;
mod component;
mod frameworks;
mod host_programs;
mod inspection;
mod leader;
mod prefetch;
mod request;
mod save;
mod start_log;
mod step;
mod task;

pub use self::inspection::Inspector;
pub use self::task::start_task;
