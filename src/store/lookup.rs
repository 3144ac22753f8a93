//! Finds an image without the network: in the store, among the site's images or in the shared cache.

use anyhow::Result;

use super::container::{ImageFile, Lower};
use super::image_directory::find_image_file;
use super::{ImageId, PullRequest, Store};
use crate::image::{Digest, Platform};

/// Returns the image's digest if no registry needs to be asked: the one in the request, which this
/// also pins for the job, or else the one that a build has given the name, or the job's earlier pin.
pub fn pin_known_digest(store: &Store, request: &PullRequest) -> Option<Digest> {
    let key = request.pin_key();
    let Some(given) = request.source.digest().or(request.pinned.as_ref()) else {
        return built_digest(store, request).or_else(|| store.pins().get(&key?));
    };
    // The caller's digest beats an earlier pin, so that all nodes of a step agree.
    if let Some(key) = key {
        store.pins().set(&key, given);
    }
    Some(given.clone())
}

/// The image that `pyxis build` has given the name, unless a registry has that name by now.
pub(crate) fn built_digest(store: &Store, request: &PullRequest) -> Option<Digest> {
    let digest = store.names().local(request)?;
    Some(digest).filter(|digest| store.has_image(&ImageId::of(digest, &request.platform)))
}

/// Returns the image's digest if [`pin_known_digest`] knows it and the image needs no pull.
pub fn find_available(store: &Store, request: &PullRequest) -> Result<Option<Digest>> {
    request.source.check_allowed(&store.settings().registries)?;
    let Some(digest) = pin_known_digest(store, request) else {
        return Ok(None);
    };
    let id = ImageId::of(&digest, &request.platform);
    if !store.has_image(&id) {
        return Ok(find_image_file(&store.settings().store, &id).map(|_| digest));
    }
    if request.pinned.is_some() {
        // As after a pull, the image can then stand in for this name during an outage.
        let _ = store.names().set(request, &digest);
    }
    Ok(Some(digest))
}

/// Opens an image that a pull or [`find_available`] has reported: the store's directories, or else
/// a file of the site or the shared cache. Returns `None` if the image has been evicted since, or has
/// lost files.
pub fn open_pulled(store: &Store, digest: &Digest, platform: &Platform) -> Result<Option<Lower>> {
    let id = ImageId::of(digest, platform);
    if let Some(lease) = store.lease(&id)? {
        return Ok(Some(Lower::Stored(id, lease)));
    }
    if store.has_image(&id) {
        return Ok(None);
    }
    let file = find_image_file(&store.settings().store, &id).map(ImageFile::open);
    Ok(file.transpose()?.map(Lower::File))
}
