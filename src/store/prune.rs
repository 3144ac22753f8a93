//! Removes the images that a user selects.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, bail};
use pyxis_base::directories::owners;
use tracing::warn;

use super::cache::evict::{Goal, Pruned, evict};
use super::cache::listing::CacheEntry;
use super::container::{remove_idle, sweep_unnamed};
use super::disk::age;
use super::image_directory::{ImageDirectory, Owner, renew_holds};
use super::inventory::{Listed, list_directory, list_stored};
use super::leftovers::delete_leftovers;
use super::unpin::unpin_absent;
use super::worker::work_as;
use super::{ImageId, Store};
use crate::config::site::Site;
use crate::config::store::StoreSettings;
use crate::image::Source;

/// How long root waits for the list of one user's holds.
const HOLDS_TIMEOUT: Duration = Duration::from_secs(10);

/// Which images to remove.
pub enum Selection {
    /// Those that the site's limits ask for.
    OverLimits,
    UnusedFor(Duration),
    /// Those with these names or ids, each as the user wrote it and parsed as a source.
    Named(Vec<(String, Option<Source>)>),
}

impl Selection {
    fn includes(&self, image: &Listed) -> bool {
        match self {
            Self::OverLimits => false,
            Self::UnusedFor(time) => {
                age(UNIX_EPOCH + Duration::from_secs(image.last_used)) >= *time
            }
            Self::Named(names) => names.iter().any(|name| is_name_of(image, name)),
        }
    }

    fn is_all(&self) -> bool {
        matches!(self, Self::UnusedFor(Duration::ZERO))
    }

    /// The same, without the names that none of `images` has.
    pub(super) fn known_among(&self, images: &[Listed]) -> Self {
        let is_known = |name: &&_| images.iter().any(|image| is_name_of(image, name));
        match self {
            Self::OverLimits => Self::OverLimits,
            Self::UnusedFor(time) => Self::UnusedFor(*time),
            Self::Named(names) => Self::Named(names.iter().filter(is_known).cloned().collect()),
        }
    }

    /// The names as the user wrote them.
    pub(super) fn names(&self) -> Vec<String> {
        match self {
            Self::Named(names) => names.iter().map(|(text, _)| text.clone()).collect(),
            Self::OverLimits | Self::UnusedFor(_) => Vec::new(),
        }
    }

    fn check_known(&self, images: &[Listed]) -> Result<()> {
        let known = self.known_among(images).names();
        match self.names().iter().find(|name| !known.contains(name)) {
            Some(name) => bail!("no image is called {name:?}: see `pyxis images`"),
            None => Ok(()),
        }
    }
}

/// Whether the user's word, or the source that it parses as, names `image`.
fn is_name_of(image: &Listed, (text, source): &(String, Option<Source>)) -> bool {
    let is_source = |source: &Source| match source.digest() {
        Some(digest) => image.digest.as_ref() == Some(digest),
        None => image.names.contains(&source.to_string()),
    };
    (text.len() >= Listed::SHORT_ID && image.id.starts_with(text))
        || (image.digest.as_ref()).is_some_and(|digest| digest.to_string() == *text)
        || source.as_ref().is_some_and(is_source)
}

/// Removes the selected images, except those that are in use or are a container's base, and
/// deletes what dead steps have left.
pub fn prune(store: &Store, selection: &Selection) -> Result<Pruned> {
    let images = list_stored(store)?;
    selection.check_known(&images)?;
    delete_leftovers(store)?;
    renew_holds(&store.settings().store);
    let chosen: HashMap<_, _> = images
        .iter()
        .map(|i| (&i.id, selection.includes(i)))
        .collect();
    let is_chosen = |entry: &CacheEntry| match (chosen.get(&entry.name), selection) {
        (Some(&is_chosen), _) => is_chosen,
        (None, Selection::UnusedFor(time)) => age(entry.last_use) >= *time,
        (None, _) => false,
    };
    let pruned = evict(
        store,
        match selection {
            Selection::OverLimits => Goal::Limits,
            _ => Goal::Chosen(&is_chosen),
        },
    )?;
    if selection.is_all() {
        unpin_absent(store)?;
    }
    store.empty_trash()?;
    Ok(pruned)
}

/// As [`prune`], after removing the containers that dead steps have left, and under the site's limits
/// the idle ones.
pub(crate) fn prune_with_containers(
    store: &Store,
    selection: &Selection,
    site: &Site,
) -> Result<Pruned> {
    let limit = site.further_settings()?.max_container_idle;
    let limit = limit.filter(|_| matches!(selection, Selection::OverLimits));
    // A container that cannot be removed is no reason to keep the images.
    let warn = |error: &anyhow::Error| warn!("{error:#}");
    let _ = sweep_unnamed(store).inspect_err(warn);
    let idle = remove_idle(store, limit).inspect_err(warn);
    let mut pruned = prune(store, selection)?;
    pruned.include(idle.unwrap_or_default());
    Ok(pruned)
}

/// Removes images from the caller's part of the shared cache, except those under a named container.
/// No node can tell which of them steps run from.
pub fn prune_shared(store: &Store, selection: &Selection) -> Result<Pruned> {
    let settings = &store.settings().store;
    let own = ImageDirectory::all(settings).filter(|directory| directory.owner() != Owner::Site);
    prune_directories(&own.collect::<Vec<_>>(), selection, settings)
}

pub(super) fn prune_directories(
    directories: &[ImageDirectory],
    selection: &Selection,
    settings: &StoreSettings,
) -> Result<Pruned> {
    selection.check_known(
        &directories
            .iter()
            .flat_map(list_directory)
            .collect::<Vec<_>>(),
    )?;
    let mut pruned = Pruned::default();
    for directory in directories {
        let images = list_directory(directory);
        if directory.owner() != Owner::Site {
            directory.evict(settings);
        }
        let holders = LazyCell::new(|| holders(directory));
        for image in images {
            let id = ImageId(image.id.clone());
            // A later site pull has moved this image's tag, so only its digest names it.
            let is_superseded = directory.owner() == Owner::Site
                && matches!(selection, Selection::OverLimits)
                && image.names.is_empty();
            if directory.has(&id) && (selection.includes(&image) || is_superseded) {
                match holders.get(&id) {
                    Some(uid) => pruned.kept.push(format!("{} (uid {uid})", image.label())),
                    None => directory.remove(&id)?,
                }
            }
            if directory.has(&id) {
                directory.provide_use_stamp(&id);
            } else {
                pruned.bytes += image.bytes;
                pruned.removed.push(image.label());
            }
        }
        if selection.is_all() {
            let pins = directory.pins();
            pins.keys().for_each(|key| pins.remove(&key));
        }
        directory.remove_leftovers();
    }
    Ok(pruned)
}

/// The images in `directory` that named containers are based on, each with one of their owners.
/// For the site's images, a process as each user reads that user's holds.
fn holders(directory: &ImageDirectory) -> HashMap<ImageId, u32> {
    if let Owner::User(uid) = directory.owner() {
        let held = directory.holds().images().into_iter();
        return held.map(|id| (id, uid)).collect();
    }
    let mut holders = HashMap::new();
    for user in owners([directory.parent()]) {
        let list = || {
            let own = ImageDirectory::open(directory.parent(), Owner::caller());
            let held = own.iter().flat_map(|own| own.holds().images());
            Ok(held.map(|id| id.0 + "\n").collect())
        };
        match work_as(&user, Some(HOLDS_TIMEOUT), list) {
            Ok(held) => holders.extend(
                held.lines()
                    .flat_map(ImageId::parse)
                    .map(|id| (id, user.uid)),
            ),
            Err(error) => warn!("cannot tell which images uid {} needs: {error:#}", user.uid),
        }
    }
    holders
}
