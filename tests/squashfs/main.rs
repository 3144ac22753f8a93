//! The SquashFS reader, server and writer, checked against squashfs-tools and the kernel.
//!
//! These tests mount file systems, so they need root. `PYXIS_SEED` chooses other random trees.

mod bad_files;
mod listing;
mod mount;
mod random;
mod reading;
mod sandbox;
mod save_target;
mod snapshots;
mod writing;
