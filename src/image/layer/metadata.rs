//! What the extraction of a layer yields besides its directory.

use std::collections::HashMap;
use std::ffi::OsString;

use serde::{Deserialize, Serialize};

/// The facts about a layer that its directory cannot hold, and that stacking it needs.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct LayerMetadata {
    /// The layer hides all that is below it.
    pub(super) opaque_root: bool,
    /// Directories that the layer has entries in, but no entry for. Parents come first.
    pub(super) implicit: Vec<OsString>,
    /// Hard links whose targets the layer lacks, as pairs of link and target.
    pub(super) outward_links: Vec<(OsString, OsString)>,
    /// Directories that hold whiteouts.
    pub(super) whiteout_parents: Vec<OsString>,
}

pub struct Extracted {
    pub notes: LayerMetadata,
    /// The CRC-32 of most files by inode number, taken as they were written.
    pub checksums: HashMap<u64, u32>,
}
