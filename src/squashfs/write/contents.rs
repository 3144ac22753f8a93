//! The record of where each file's data is in the new image.

use crate::squashfs::format::inode::Layout;
use crate::squashfs::format::{Block, SizeWord};
use crate::squashfs::tree::{Table, Tree};

/// Where a file's content is in the new image.
#[derive(Clone, Default)]
pub struct Placement {
    pub layout: Layout,
    pub size_words: Vec<SizeWord>,
    pub state: State,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Unwritten,
    /// The file's own blocks are in place, but its tail is still to be packed.
    LacksTail,
    Written,
    /// The file was deleted from the disk before it was read.
    Vanished,
}

/// The data of the new image.
pub struct Contents {
    pub placements: Table<Placement>,
    pub fragments: Vec<Block>,
}

impl Contents {
    /// With nothing written yet.
    pub fn of(tree: &Tree) -> Self {
        Self {
            placements: tree.table(Placement::default()),
            fragments: Vec::new(),
        }
    }
}
