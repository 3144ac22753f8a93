//! Lists the images that a user can start from.

use std::collections::HashMap;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Store;
use super::cache::listing::CacheEntry;
use super::cache::record::Built;
use super::image_directory::{ImageDirectory, ImageFileInfo, Owner};
use super::layout::Area;
use super::names::{Name, Names};
use crate::config::store::StoreSettings;
use crate::image::Digest;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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

#[derive(Debug, Serialize, Deserialize)]
pub struct Listed {
    pub id: String,
    pub kind: Kind,
    /// The names that resolved to the image when they were last pulled.
    pub names: Vec<String>,
    pub digest: Option<Digest>,
    pub platform: Option<String>,
    /// The size includes the layers that the image shares with other images.
    pub bytes: u64,
    /// The last use, in seconds since 1970.
    pub last_used: u64,
}

impl Listed {
    /// How many characters of an id the listings show.
    pub const SHORT_ID: usize = 12;

    pub(super) fn label(&self) -> String {
        self.names.first().unwrap_or(&self.id).clone()
    }
}

/// The images in the store, among the site's and in the shared cache.
pub fn list_images(store: &Store) -> Result<Vec<Listed>> {
    let mut images = list_stored(store)?;
    images.extend(
        ImageDirectory::all(&store.settings().store)
            .flat_map(|directory| list_directory(&directory)),
    );
    images.sort_by(|a, b| (a.kind, &a.names).cmp(&(b.kind, &b.names)));
    Ok(images)
}

/// The site's images, on this node and in the shared cache.
pub(crate) fn list_site_images(settings: &StoreSettings) -> Vec<Listed> {
    let of_site =
        ImageDirectory::all(settings).filter(|directory| directory.owner() == Owner::Site);
    of_site
        .flat_map(|directory| list_directory(&directory))
        .collect()
}

/// The caller's images in the shared cache.
pub(crate) fn list_own_shared(settings: &StoreSettings) -> Vec<Listed> {
    (ImageDirectory::of_caller(settings).as_ref()).map_or_else(Vec::new, list_directory)
}

pub(crate) fn list_stored(store: &Store) -> Result<Vec<Listed>> {
    let layers = CacheEntry::list(store, Area::Layers)?;
    let sizes: HashMap<_, _> = layers.iter().map(|l| (&l.name, l.bytes())).collect();
    let mut names = by_image(&store.names());
    let describe = |entry: CacheEntry| {
        if matches!(entry.built(), Some(Built::Step | Built::CacheMount)) {
            return None;
        }
        let shared: u64 = entry.layers().filter_map(|name| sizes.get(name)).sum();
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
            bytes: record.content.bytes + shared,
            last_used: seconds(entry.last_use.min(SystemTime::now())),
        })
    };
    let entries = CacheEntry::list(store, Area::Images)?.into_iter();
    Ok(entries
        .chain(CacheEntry::list(store, Area::Copies)?)
        .filter_map(describe)
        .collect())
}

pub(super) fn list_directory(directory: &ImageDirectory) -> Vec<Listed> {
    let mut names = by_image(&directory.names());
    let describe = |image: ImageFileInfo| {
        let names = names.remove(&image.id.0).unwrap_or_default();
        Listed {
            id: image.id.0,
            kind: match directory.owner() {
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
    directory.images().into_iter().map(describe).collect()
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

/// The seconds from 1970 to `time`.
pub(crate) fn seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_secs()
}
