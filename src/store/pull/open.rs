//! Pulls an image for a command, and opens it.

use anyhow::{Context, Result};

use super::pull;
use crate::config::site::Site;
use crate::environment::Environment;
use crate::image::{Digest, Source};
use crate::progress::display::{Style, show};
use crate::store::container::Lower;
use crate::store::lookup::open_pulled;
use crate::store::{PullRequest, Store};

/// Shows the pull's progress. `on_download` gets its label if the image has to be fetched.
pub(crate) fn pull_and_open(
    store: &Store,
    request: &PullRequest,
    (site, environment): (&Site, &Environment),
    style: Style,
    on_download: impl Fn(&str),
) -> Result<(Digest, Lower)> {
    let label = format!("pulling {}", request.source);
    let on_download = || on_download(&label);
    loop {
        let pulled = show(&label, style, |progress| {
            pull(store, request, site, environment, progress, &on_download)
        });
        let digest = pulled.with_context(|| import_failure(&request.source))?;
        // Another command's lease ends the pull's reservation, so a prune may have come in between.
        if let Some(lower) = open_pulled(store, &digest, &request.platform)? {
            return Ok((digest, lower));
        }
    }
}

pub(crate) fn import_failure(source: &Source) -> String {
    format!("failed to import docker image: {source}")
}
