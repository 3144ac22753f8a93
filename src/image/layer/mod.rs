//! Layers: from a compressed tar stream to a directory that an overlay can stack.
//!
//! [`extract`] looks at one layer alone, so layers are extracted in parallel and shared between
//! images. It notes what depends on the layers below, and [`Stack`] settles that for each image.

mod archive;
mod extract;
mod form;
mod patch;
mod path;
mod pipe;
mod stack;
mod tree;
mod view;

use std::collections::HashMap;
use std::ffi::OsString;

use serde::{Deserialize, Serialize};

pub use self::extract::{Rewound, extract, extract_tar};
pub use self::form::Form;
pub use self::stack::{Member, Stack};

/// Bounds on what an image may hold. `docs/registries.md` lists them.
pub mod limits {
    /// Each layer may need a patch, and an overlay takes 500 directories.
    pub const LAYERS: usize = 240;
    /// The kernel's limit, less room for the name of the layer's root.
    pub const PATH_BYTES: usize = 4000;
    pub const NAME_BYTES: usize = 255;
    pub const DEPTH: usize = 256;
    pub const ENTRIES: u64 = 10_000_000;
    /// The paths of a layer's directories, whiteouts and links to lower layers stay in memory.
    pub const REMEMBERED_BYTES: usize = 128 << 20;
    pub const UNPACKED_BYTES: u64 = 1 << 40;
    pub const HEADER_BYTES: u64 = 1 << 20;
}

/// What a layer's directory does not tell about its meaning on top of other layers.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Notes {
    /// The layer hides all that is below it.
    opaque_root: bool,
    /// Directories that the layer has entries in, but no entry for. Parents come first.
    implicit: Vec<OsString>,
    /// Hard links whose targets the layer lacks, as pairs of link and target.
    outward_links: Vec<(OsString, OsString)>,
    /// Directories that hold whiteouts.
    whiteout_parents: Vec<OsString>,
}

pub struct Extracted {
    pub notes: Notes,
    /// The CRC-32 of most files by inode number, taken as they were written.
    pub checksums: HashMap<u64, u32>,
}
