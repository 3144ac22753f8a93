//! Lists the images that a user can start from, and removes them on request.

use std::collections::HashMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use serde::Serialize;

use super::entry::{Entry, age};
use super::evict::{Goal, Pruned};
use super::names::{Name, Names};
use super::shelf::{Owner, Shelf, Shelved};
use super::{Area, Store};
use crate::image::{Digest, Source};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Layers in the store.
    Pulled,
    /// A `.sqsh` file's content in the store.
    Unpacked,
    /// A `.sqsh` file in the store.
    Copy,
    Site,
    Shared,
}

#[derive(Debug, Serialize)]
pub struct Listed {
    pub id: String,
    pub kind: Kind,
    /// The names that led to it when they were last pulled.
    pub names: Vec<String>,
    pub digest: Option<Digest>,
    pub platform: Option<String>,
    /// With the layers that it shares with other images.
    pub bytes: u64,
    /// In seconds since 1970. For a site image, when it was pulled.
    pub last_used: u64,
}

/// Which images to remove.
pub enum Selection {
    /// What the site's limits ask for.
    OverLimits,
    UnusedFor(Duration),
    /// By name or by id.
    Named(Vec<(String, Option<Source>)>),
}

impl Selection {
    fn includes(&self, image: &Listed) -> bool {
        match self {
            Self::OverLimits => false,
            Self::UnusedFor(time) => {
                age(UNIX_EPOCH + Duration::from_secs(image.last_used)) >= *time
            }
            Self::Named(names) => names.iter().any(|name| image.answers_to(name)),
        }
    }

    fn check_known(&self, images: &[Listed]) -> Result<()> {
        if let Self::Named(names) = self {
            for name in names {
                let is_known = images.iter().any(|image| image.answers_to(name));
                ensure!(
                    is_known,
                    "no image is called {:?}: see `pyxis images`",
                    name.0
                );
            }
        }
        Ok(())
    }
}

impl Listed {
    /// As long as listings show it.
    pub const SHORT_ID: usize = 12;

    fn answers_to(&self, (text, source): &(String, Option<Source>)) -> bool {
        let is_source = |source: &Source| match source.digest() {
            Some(digest) => self.digest.as_ref() == Some(digest),
            None => self.names.contains(&source.to_string()),
        };
        (text.len() >= Self::SHORT_ID && self.id.starts_with(text))
            || source.as_ref().is_some_and(is_source)
    }

    fn label(&self) -> String {
        self.names.first().unwrap_or(&self.id).clone()
    }
}

impl Store {
    pub fn list(&self) -> Result<Vec<Listed>> {
        let mut images = self.list_own()?;
        images.extend(Shelf::all(&self.settings.store).flat_map(|shelf| shelf.list()));
        images.sort_by(|a, b| (a.kind, &a.names).cmp(&(b.kind, &b.names)));
        Ok(images)
    }

    fn list_own(&self) -> Result<Vec<Listed>> {
        let layers = self.entries(Area::Layers)?;
        let sizes: HashMap<_, _> = layers.iter().map(|l| (&l.name, l.bytes())).collect();
        let mut names = by_image(&self.names());
        let describe = |entry: Entry| {
            let shared: u64 = entry
                .layers()
                .iter()
                .filter_map(|name| sizes.get(name))
                .sum();
            let record = entry.record?;
            let names = names.remove(&entry.name).unwrap_or_default();
            let (kind, names) = match (entry.area, &record.digest) {
                (Area::Copies, _) => (Kind::Copy, vec![record.name]),
                (_, None) => (Kind::Unpacked, vec![record.name]),
                _ => (
                    Kind::Pulled,
                    names.into_iter().map(|name| name.name).collect(),
                ),
            };
            Some(Listed {
                id: entry.name,
                kind,
                names,
                digest: record.digest,
                platform: record.platform.map(|platform| platform.to_string()),
                bytes: record.survey.bytes + shared,
                last_used: seconds(entry.last_use.min(SystemTime::now())),
            })
        };
        let entries = self.entries(Area::Images)?.into_iter();
        Ok(entries
            .chain(self.entries(Area::Copies)?)
            .filter_map(describe)
            .collect())
    }

    /// Removes the chosen images, unless they are in use or under a container, and leftovers.
    pub fn prune(&self, selection: &Selection) -> Result<Pruned> {
        let images = self.list_own()?;
        selection.check_known(&images)?;
        self.discard_dead_scratch()?;
        let chosen: HashMap<_, _> = images
            .iter()
            .map(|i| (&i.id, selection.includes(i)))
            .collect();
        let is_chosen = |entry: &Entry| match (chosen.get(&entry.name), selection) {
            (Some(&is_chosen), _) => is_chosen,
            (None, Selection::UnusedFor(time)) => age(entry.last_use) >= *time,
            (None, _) => false,
        };
        let pruned = self.evict(match selection {
            Selection::OverLimits => Goal::Limits,
            _ => Goal::Chosen(&is_chosen),
        })?;
        self.empty_trash()?;
        Ok(pruned)
    }

    /// Removes images from the caller's part of the shared cache, whether or not they are in use.
    pub fn prune_shared(&self, selection: &Selection) -> Result<Pruned> {
        let settings = &self.settings.store;
        let own = Shelf::all(settings).filter(|shelf| shelf.owner() != Owner::Site);
        prune_shelves(&own.collect::<Vec<_>>(), selection, settings)
    }
}

pub(super) fn prune_shelves(
    shelves: &[Shelf],
    selection: &Selection,
    settings: &crate::config::store::StoreSettings,
) -> Result<Pruned> {
    selection.check_known(&shelves.iter().flat_map(Shelf::list).collect::<Vec<_>>())?;
    let mut pruned = Pruned::default();
    for shelf in shelves {
        let images = shelf.list();
        if shelf.owner() != Owner::Site {
            shelf.evict(settings);
        }
        for image in images {
            let id = super::ImageId(image.id.clone());
            // The site's tags move on, and leave images that no user can name but by digest.
            let is_superseded = shelf.owner() == Owner::Site
                && matches!(selection, Selection::OverLimits)
                && image.names.is_empty();
            if shelf.has(&id) && (selection.includes(&image) || is_superseded) {
                shelf.remove(&id)?;
            }
            if !shelf.has(&id) {
                pruned.bytes += image.bytes;
                pruned.removed.push(image.label());
            }
        }
        shelf.tidy();
    }
    Ok(pruned)
}

impl Shelf {
    fn list(&self) -> Vec<Listed> {
        let mut names = by_image(&self.names());
        let describe = |image: Shelved| {
            let names = names.remove(&image.id.0).unwrap_or_default();
            Listed {
                id: image.id.0,
                kind: match self.owner() {
                    Owner::Site => Kind::Site,
                    Owner::User(_) => Kind::Shared,
                },
                digest: names.first().map(|name| name.digest.clone()),
                platform: names.first().map(|name| name.platform.to_string()),
                names: names.into_iter().map(|name| name.name).collect(),
                bytes: image.bytes,
                last_used: seconds(image.last_use),
            }
        };
        self.images().into_iter().map(describe).collect()
    }
}

fn by_image(names: &Names) -> HashMap<String, Vec<Name>> {
    let mut all = names.all();
    all.sort_by(|a, b| a.name.cmp(&b.name));
    let mut images = HashMap::<_, Vec<_>>::new();
    for name in all {
        images.entry(name.image().0).or_default().push(name);
    }
    images
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_secs()
}
