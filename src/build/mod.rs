//! Builds an image from a Dockerfile. Only the command reaches this code, and never the plugin.
//!
//! `dockerfile` reads the text. `plan` turns it into stages, in which every variable is expanded and
//! every base is known, so that a mistake shows before anything runs. `execute` then takes each step
//! from the cache, or has `copy` or `run` make its layer.

mod chmod;
mod context;
mod copy;
mod dockerfile;
mod execute;
mod files;
mod ignore;
mod options;
mod pattern;
mod plan;
mod run;
mod secrets;
mod stage;
mod words;

use anyhow::Result;

pub use self::context::Context;
pub use self::options::Options;
pub use self::run::{Gpus, serve_step};
pub use self::secrets::Secrets;
use crate::image::Digest;
use crate::store::{Described, delete_leftovers};

/// Adds the image to the store, where it is reserved against eviction for a moment.
pub fn build(options: &Options, name: &str) -> Result<(Digest, Described)> {
    // A cancelled build has had no chance to remove its files.
    let _ = delete_leftovers(options.store);
    let built = plan::plan(options).and_then(|stage| execute::execute(options, &stage, name));
    let built = built.map_err(|error| options.store.explain_full_disk(error));
    let _ = options.store.empty_trash();
    built
}
