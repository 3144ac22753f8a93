//! The real `pyxis build`, `push`, `inspect` and `login`, run by ordinary users against real registries.

mod beside_buildah;
mod cache;
mod commit;
mod errors;
mod login;
mod project;
mod push;
mod run;
#[allow(dead_code)]
#[path = "../pull/support.rs"]
mod support;
