//! How many processors this process works on at a time.

use std::num::NonZero;
use std::sync::OnceLock;
use std::thread;

use anyhow::{Context, Result};

use crate::config::site::Site;
use crate::environment::Environment;

const SETTING: &str = "ENROOT_MAX_PROCESSORS";

static LIMIT: OnceLock<NonZero<usize>> = OnceLock::new();

/// The user's `ENROOT_MAX_PROCESSORS`, in which 0 stands for no limit.
pub fn limit_of(site: &Site, environment: &Environment) -> Result<Option<NonZero<usize>>> {
    let settings = site.enroot.given(environment)?;
    let Some(text) = settings.text(SETTING).filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    let count = text.trim().parse().ok().map(NonZero::new);
    count.with_context(|| format!("{SETTING} is {text:?}: use a number, or 0 for no limit"))
}

/// Sets the limit for the rest of this process's life.
pub fn set_limit(limit: Option<NonZero<usize>>) {
    limit.map(|limit| LIMIT.set(limit));
}

/// Sets the user's limit. Call this before an image is pulled, unpacked or written.
pub fn obey(site: &Site, environment: &Environment) -> Result<()> {
    limit_of(site, environment).map(set_limit)
}

/// `wanted`, or the limit if that is lower.
pub fn at_most(wanted: usize) -> usize {
    LIMIT.get().map_or(wanted, |limit| wanted.min(limit.get()))
}

/// The processors that this process may use.
pub fn available() -> usize {
    at_most(thread::available_parallelism().map_or(1, NonZero::get))
}
