//! A container as a plan, and the code that carries a plan out.

pub mod accounts;
pub mod assembly;
pub(crate) mod cgroup;
pub mod ledger;
pub mod namespaces;
pub mod node;
pub mod occupants;
pub mod plan;
pub mod root;
pub mod root_mount;
pub mod standard;
pub mod user_namespace;
