//! The keys and values of the caches for files' content.

use super::cache::Weight;
use crate::squashfs::format::inode::Layout;
use crate::squashfs::format::{Block, Position};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum DataKey {
    Block(Block),
    Fragment(u32),
}

/// An inode has only the lengths of its blocks, so finding one means adding up those before it.
/// This keeps the sum at every `stride`th block.
pub struct BlockMap {
    pub layout: Layout,
    pub stride: u64,
    pub checkpoints: Vec<Checkpoint>,
}

#[derive(Clone, Copy)]
pub struct Checkpoint {
    pub size_word: Position,
    pub start: u64,
}

impl Weight for BlockMap {
    fn weight(&self) -> usize {
        size_of_val(&*self.checkpoints)
    }
}
