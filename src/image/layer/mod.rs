//! Layers: from a compressed tar stream to a directory that an overlay can stack.
//!
//! [`extract`] looks at one layer alone, so layers are extracted in parallel and shared between
//! images. It records what depends on the layers below, and [`Stack`] resolves that for each image.

mod extract;
pub mod limits;
mod metadata;
mod patch;
mod path;
mod pipe;
mod stack;
mod tree;
mod view;
mod whiteout;
mod write;

pub(crate) use self::extract::extract_verified;
pub use self::extract::{Rewound, extract, extract_tar};
pub(crate) use self::path::clean;
pub use self::stack::{Member, Stack};
pub(crate) use self::view::{Found, Merged, View};
pub use self::whiteout::WhiteoutFormat;
pub(crate) use self::whiteout::{OPAQUE_MARKER, marked_by, marker_of};
pub(crate) use self::write::write_layer;
#[allow(deprecated)]
pub use crate::deprecated::image::{Form, Notes};

pub use self::metadata::{Extracted, LayerMetadata};
