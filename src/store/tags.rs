//! How a build, a push and `pyxis pull` move the names of a store's images.

use anyhow::Result;

use super::{ImageId, PullRequest, Store};
use crate::image::Digest;

/// From now on the name stands for a built image, and no registry is asked about it.
pub(crate) fn set_built_name(store: &Store, request: &PullRequest, digest: &Digest) -> Result<()> {
    store.names().replace(request, digest, true)
}

/// The registry has `digest` under the name now, and decides again from now on.
pub(crate) fn set_registry_name(
    store: &Store,
    request: &PullRequest,
    digest: &Digest,
) -> Result<()> {
    if store.has_image(&ImageId::of(digest, &request.platform)) {
        return store.names().replace(request, digest, false);
    }
    store.names().remove(request);
    Ok(())
}

/// The stored image that was last built or pulled under the name.
pub(crate) fn last_digest(store: &Store, request: &PullRequest) -> Option<Digest> {
    let (_, digest) = store.names().get(request)?;
    Some(digest).filter(|digest| store.has_image(&ImageId::of(digest, &request.platform)))
}
