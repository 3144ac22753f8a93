//! The container options as they wait in a queued job. `plugin::options` has their rules.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::definition::Definition;
use super::key::Key;
use crate::image::Digest;

/// Where a value comes from. A later one beats an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Rank {
    InheritedVariable,
    Variable,
    InheritedOption,
    Option,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OptionValue {
    #[serde(with = "crate::bytes_as_text")]
    pub text: OsString,
    pub rank: Rank,
    /// What its relative paths start from. If empty, the step's directory.
    #[serde(with = "crate::bytes_as_text")]
    pub directory: PathBuf,
    /// What an image's tag has been resolved to for this job.
    pub digest: Option<Digest>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobOptions {
    /// A release refuses a key that it does not know, and so never ignores an option.
    #[serde(flatten)]
    pub(crate) values: BTreeMap<Key, OptionValue>,
    /// The file that [`Key::Environment`] names, once it has been read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) definition: Option<Definition>,
}

/// A step, or one part of a heterogeneous one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Component {
    /// The part of a heterogeneous job that it runs in.
    pub group: usize,
    #[serde(rename = "choices")]
    pub options: JobOptions,
    /// Whether it runs in the same image as the script that starts it.
    pub has_scripts_image: bool,
    pub task_prolog: Option<PathBuf>,
    /// Whether srun sends the program to the nodes.
    pub broadcasts: bool,
    /// Whether srun was given `--gres-flags=allow-task-sharing`.
    pub shares_gpus: bool,
    /// Whether a task lasts until its cgroup is empty.
    pub waits_for_children: bool,
    /// With a node's name added, the file that tells srun of a failed save.
    pub failure_note: Option<PathBuf>,
    /// What srun and all nodes of the step call the files that they keep for its save.
    pub save_id: Option<String>,
}
