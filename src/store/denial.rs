//! Applies the site's `denied` list to what a store already has.

use anyhow::{Context, Result};

use super::container::{Container, Record};
use super::describe::{read_base_record, read_manifest};
use super::{ImageId, Store};
use crate::config::denied::DenyList;
use crate::config::registries::RegistrySettings;
use crate::image::{Digest, Platform, Source};

/// Fails if the site has denied `digest`. For an image in the store, this also checks the manifest
/// that an index has led to, and the base that a build has started from.
pub(crate) fn check_image(
    store: &Store,
    digest: &Digest,
    platform: &Platform,
    denied: &DenyList,
) -> Result<()> {
    if denied.is_empty() {
        return Ok(());
    }
    denied.check_digest(digest)?;
    let id = ImageId::of(digest, platform);
    let find = |store: &Store| Ok(store.has_image(&id).then(|| store.image_path(&id)));
    let Some(path) = store.find_base(find)? else {
        return Ok(());
    };
    if let Some(manifest) = read_manifest(&path) {
        denied.check_digest(&Digest::of(&manifest))?;
    }
    let Some(base) = read_base_record(&path)? else {
        return Ok(());
    };
    (check_name(&base.source, denied).and_then(|()| denied.check_digest(&base.digest)))
        .with_context(|| format!("the image was built on {}", base.source))
}

/// Fails if the site has denied the image that `container` was made from.
pub(crate) fn check_container(
    store: &Store,
    (container, record): (&Container, &Record),
    denied: &DenyList,
) -> Result<()> {
    if denied.is_empty() {
        return Ok(());
    }
    check_name(&record.image, denied)?;
    match &record.digest {
        Some(digest) => check_image(store, digest, &container.platform()?, denied),
        None => Ok(()),
    }
}

/// A record has the full name, so the site's default registry plays no part.
fn check_name(name: &str, denied: &DenyList) -> Result<()> {
    let source = Source::parse(name, &RegistrySettings::default());
    source.map_or(Ok(()), |source| source.check_not_denied(denied))
}
