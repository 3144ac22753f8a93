//! The user's side of the plugin: the options, their submission, and a task's start.
//! `pyxis_stepd` is root's side.

mod callbacks;
pub(crate) mod environments;
pub mod gres;
mod inheritance;
pub(crate) mod job;
mod node;
pub mod options;
mod submit;

pub use pyxis_spank::arguments;
