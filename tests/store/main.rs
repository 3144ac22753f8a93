//! The store, the shared cache and site images, through the `pyxis` command and a real registry.
//!
//! These tests mount file systems and change users, so they need root.

mod eviction;
mod files;
mod import;
mod lab;
mod shared_cache;
mod site_images;
mod upkeep;
