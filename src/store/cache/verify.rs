//! Checks that entries still hold what they held when they were added.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use anyhow::Result;
use serde::Serialize;

use super::checksum::SizeAndChecksum;
use super::damage::remove_sentinels;
use super::evict::{Goal, evict};
use super::listing::CacheEntry;
use super::record::{Built, NOT_CONTENT, RECORD};
use super::verify_file::verify_file;
use crate::progress::Progress;
use crate::squashfs::is_damage;
use crate::store::image_directory::{ImageDirectory, Owner};
use crate::store::inventory::{Listed, list_directory};
use crate::store::layout::Area;
use crate::store::lock::lock_existing;
use crate::store::{ImageId, Store};

#[derive(Debug, Serialize)]
pub struct VerifyReport {
    /// How many images, layers, copies and image files were checked.
    pub checked: usize,
    pub damaged: Vec<Damage>,
}

#[derive(Debug, Serialize)]
pub struct Damage {
    pub name: String,
    pub problem: String,
    pub removed: bool,
    #[serde(skip)]
    entry: std::path::PathBuf,
}

/// Checks every entry, the site's images and the caller's part of the shared cache. With `repair`,
/// this removes what is damaged and the caller's, except the entries that are in use or are a
/// container's base.
pub fn verify(store: &Store, repair: bool, progress: &Progress) -> Result<VerifyReport> {
    let mut entries = CacheEntry::list(store, Area::Images)?;
    entries.extend(CacheEntry::list(store, Area::Copies)?);
    entries.extend(CacheEntry::list(store, Area::Layers)?);
    let directories: Vec<_> = ImageDirectory::all(&store.settings().store).collect();
    let mut files = Vec::new();
    for directory in &directories {
        files.extend(
            list_directory(directory)
                .into_iter()
                .map(|image| (directory, image)),
        );
    }
    progress.expect(entries.iter().map(CacheEntry::bytes).sum());
    progress.expect(files.iter().map(|(_, image)| image.bytes).sum());
    let problems = in_parallel(&entries, |entry| {
        let problem = check(store, entry);
        progress.advance(entry.bytes());
        problem
    });
    let bad: HashSet<&String> = problems.keys().map(|&index| &entries[index].name).collect();
    let describe = |(index, entry): (usize, &CacheEntry)| {
        let inherited = entry.layers().any(|layer| bad.contains(layer));
        let inherited = inherited.then(|| "one of its layers is damaged".to_owned());
        Some(Damage {
            name: entry.label(),
            problem: problems.get(&index).cloned().or(inherited)?,
            removed: false,
            entry: entry.path.clone(),
        })
    };
    let mut damaged: Vec<_> = entries.iter().enumerate().filter_map(describe).collect();
    if repair && !damaged.is_empty() {
        let is_damaged = |entry: &CacheEntry| damaged.iter().any(|d| d.entry == entry.path);
        evict(store, Goal::Chosen(&is_damaged))?;
        damaged
            .iter_mut()
            .for_each(|damage| damage.removed = !damage.entry.exists());
    }
    for (directory, image) in &files {
        damaged.extend(check_file(directory, image, repair));
        progress.advance(image.bytes);
    }
    Ok(VerifyReport {
        checked: entries.len() + files.len(),
        damaged,
    })
}

fn check_file(directory: &ImageDirectory, image: &Listed, repair: bool) -> Option<Damage> {
    let id = ImageId(image.id.clone());
    let error = verify_file(directory, &id).err();
    let error = error.filter(|_| directory.has(&id))?;
    let removed = repair && is_damage(&error) && directory.remove(&id).is_ok();
    let advice = match directory.owner() {
        Owner::Site => "; root must pull it again with --site",
        Owner::User(_) => "",
    };
    Some(Damage {
        name: image.label(),
        problem: format!("{error:#}{advice}"),
        removed,
        entry: directory.file(&id),
    })
}

fn check(store: &Store, entry: &CacheEntry) -> Option<String> {
    // The lock keeps the entry from eviction, and does not count as a use.
    let lock = lock_existing(
        &entry.path.join(RECORD),
        rustix::fs::FlockOperation::LockShared,
    );
    if matches!(lock, Ok(None)) && fs::symlink_metadata(&entry.path).is_err() {
        return None;
    }
    let Some(record) = &entry.record else {
        return Some("its record is missing or unreadable".into());
    };
    if record.built == Some(Built::CacheMount) {
        return None;
    }
    let is_missing = |layer: &String| !store.area(Area::Layers).join(layer).exists();
    if record.layers.iter().any(is_missing) {
        return Some("one of its layers is missing".into());
    }
    let measured = SizeAndChecksum::measure(&entry.path, &NOT_CONTENT, &HashMap::new());
    if !measured
        .as_ref()
        .is_ok_and(|now| now.files >= record.content.files)
    {
        // So the next start fetches the missing files, also for a container that needs them.
        remove_sentinels(&entry.path);
    }
    match measured {
        Ok(now) if now.checksum == record.content.checksum => None,
        Ok(_) => Some(format!("files in {} have changed", entry.path.display())),
        Err(error) => Some(format!("cannot read {}: {error}", entry.path.display())),
    }
}

/// Runs `work` on all cores. Returns the results that are not `None`, by the index of their item.
fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    work: impl Fn(&T) -> Option<R> + Sync,
) -> HashMap<usize, R> {
    let next = AtomicUsize::new(0);
    let run = || -> Vec<_> {
        let indexes = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        let indexes = indexes.take_while(|&index| index < items.len());
        indexes
            .filter_map(|index| Some((index, work(&items[index])?)))
            .collect()
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| {
        let start = |_| thread::Builder::new().spawn_scoped(scope, run).ok();
        let others: Vec<_> = (1..cores.min(16)).filter_map(start).collect();
        let mut results = HashMap::from_iter(run());
        for other in others {
            results.extend(other.join().expect("a check does not panic"));
        }
        results
    })
}
