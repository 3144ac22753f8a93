//! The part of a store that can be fetched again: its layers, images and copies of `.sqsh` files.

mod bases;
pub(super) mod checksum;
pub(super) mod damage;
pub(super) mod entry;
pub(super) mod evict;
pub(super) mod listing;
pub(super) mod partial;
pub(super) mod record;
pub(super) mod room;
pub(super) mod staged;
pub(super) mod usage;
pub(super) mod verify;
pub(super) mod verify_file;
