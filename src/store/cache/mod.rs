//! The part of a store that can be fetched again: its layers, images and copies of `.sqsh` files.

mod checksum;
pub(super) mod entry;
pub(super) mod evict;
pub(super) mod listing;
pub(super) mod staged;
pub(super) mod verify;
