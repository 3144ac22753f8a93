//! What a step's leader gives to the step's other tasks on its node.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::devices::Visible;
use crate::environment::Change;
use crate::runtime::namespaces::Namespaces;

#[derive(Serialize, Deserialize)]
pub struct JoinInfo {
    pub namespaces: Namespaces,
    #[serde(with = "crate::bytes_as_text")]
    pub directory: PathBuf,
    /// The changes that turn the job's variables into the container's.
    pub variables: Vec<Change>,
    pub gpus: Visible,
}
