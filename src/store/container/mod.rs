//! Containers as they are stored: a directory each, with the container's own files and a record.

mod cleanup;
mod directory;
mod id;
mod idle;
mod image_file;
mod locks;
mod lower;
mod name;
mod removal;
mod usage;

pub(crate) use self::cleanup::sweep_unnamed;
pub use self::cleanup::{remove_or_rescue, rescue, rescue_name, sweep_containers, undo_rescue};
pub use self::directory::{Container, JobRun, Record};
pub use self::id::ContainerId;
pub(crate) use self::idle::{remove_idle, take_removal_note};
pub use self::image_file::ImageFile;
pub use self::locks::{InUseLock, SetupLock};
pub use self::lower::Lower;
pub use self::name::{ContainerName, PREFIX};
pub(crate) use self::removal::remove;
pub use super::disk::unique_name;
#[allow(deprecated)]
pub use crate::deprecated::store::{Gate, Tenancy};
