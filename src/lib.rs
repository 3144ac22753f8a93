//! Unprivileged containers for Slurm: the SPANK plugin, and the code behind the `pyxis` command.
//!
//! Imports point one way, down these rows. `docs/architecture.md` has the reasons.

// Front ends.
pub mod cli;
pub mod plugin;

// Building an image, starting a container, and the processes that work for one.
mod build;
mod helper;
mod launch;

// What those processes send to each other.
mod messages;

// What a container gets of the machine's hardware.
pub mod devices;

// Containers, running and stored.
pub mod runtime;
pub mod store;

// Image formats.
pub mod image;
pub mod squashfs;

// Foundations.
mod bytes_as_text;
pub mod config;
mod mount_table;
mod pipeline;
mod processors;
pub mod progress;
mod symlinks;
#[allow(unsafe_code)]
pub mod sys;
pub use pyxis_base::{channel, environment, log};

// Old names.
mod deprecated;
