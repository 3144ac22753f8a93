//! All that one of our processes sends to another, as JSON.
//!
//! The job variables, the join reply, and srun's [`Resolve`] with its reply pass between releases,
//! because jobs, keepers and sruns outlive an upgrade. So the names in the JSON are fixed: a field
//! that is renamed keeps its old name there, and a new field has a default. Any other change needs a
//! new [`VERSION`](crate::channel::VERSION), and a reader for the old one.

mod definition;
mod ending;
mod images;
mod job_options;
pub mod job_variables;
mod join;
mod keeper;
mod key;
mod report;
mod store_handle;
#[cfg(test)]
mod tests;

pub(crate) use self::definition::{Definition, MountFields};
pub use self::ending::{
    CheckPush, Cleanup, ContainerUse, FinishCopy, Importer, Lifetime, RegistryAccess, Save,
    SaveNode, SavePush,
};
pub use self::images::{
    Background, BackgroundPlan, BackgroundTask, Copy, CopyFile, Pull, Resolve, Serve, ServedImage,
    ToServer, Unpack,
};
pub use self::job_options::{Component, JobOptions, OptionValue, Rank};
pub use self::join::JoinInfo;
pub use self::keeper::{
    Bind, HostProgram, JoinReply, KeeperRequest, Listener, Relay, RunningContainer, StepInfo,
    StepServer, UnsavedCheck,
};
pub(crate) use self::key::Key;
pub use self::key::Setting;
pub use self::report::{Inspected, InspectedContainer, Report};
pub use self::store_handle::StoreHandle;
