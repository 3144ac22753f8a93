//! The store, the shared cache and site images, through the `pyxis` command and a real registry.
//!
//! These tests mount file systems and change users, so they need root.

mod eviction;
mod import;
mod lab;
mod limits;
mod manage;
mod shared_cache;
mod site_images;
mod squashfs_cache;
