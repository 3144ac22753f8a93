//! Checks that entries still hold what they held when they appeared.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use anyhow::Result;
use serde::Serialize;

use super::entry::{Entry, RECORD};
use super::evict::Goal;
use super::lock::lock_existing;
use super::survey::Survey;
use super::{Area, Store};
use crate::progress::Progress;

#[derive(Debug, Serialize)]
pub struct Verdict {
    /// How many images, layers and copies were checked.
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

impl Store {
    /// With `repair` it removes what is damaged, unless that is in use or under a container.
    pub fn verify(&self, repair: bool, progress: &Progress) -> Result<Verdict> {
        let mut entries = self.entries(Area::Images)?;
        entries.extend(self.entries(Area::Copies)?);
        entries.extend(self.entries(Area::Layers)?);
        progress.expect(entries.iter().map(Entry::bytes).sum());
        let problems = in_parallel(&entries, |entry| {
            let problem = self.check(entry);
            progress.advance(entry.bytes());
            problem
        });
        let bad: HashSet<&String> = problems.keys().map(|&index| &entries[index].name).collect();
        let describe = |(index, entry): (usize, &Entry)| {
            let inherited = entry.layers().iter().any(|layer| bad.contains(layer));
            let inherited = inherited.then(|| "one of its layers is damaged".to_owned());
            Some(Damage {
                name: entry.label().to_owned(),
                problem: problems.get(&index).cloned().or(inherited)?,
                removed: false,
                entry: entry.path.clone(),
            })
        };
        let mut damaged: Vec<_> = entries.iter().enumerate().filter_map(describe).collect();
        if repair && !damaged.is_empty() {
            let is_damaged = |entry: &Entry| damaged.iter().any(|d| d.entry == entry.path);
            self.evict(Goal::Chosen(&is_damaged))?;
            damaged
                .iter_mut()
                .for_each(|damage| damage.removed = !damage.entry.exists());
        }
        Ok(Verdict {
            checked: entries.len(),
            damaged,
        })
    }

    fn check(&self, entry: &Entry) -> Option<String> {
        // Keeps eviction away, without counting as a use.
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
        let is_missing = |layer: &String| !self.area(Area::Layers).join(layer).exists();
        if record.layers.iter().any(is_missing) {
            return Some("one of its layers is missing".into());
        }
        match Survey::take(&entry.path, &HashMap::new()) {
            Ok(now) if now.fingerprint == record.survey.fingerprint => None,
            Ok(_) => Some(format!("files in {} have changed", entry.path.display())),
            Err(error) => Some(format!("cannot read {}: {error}", entry.path.display())),
        }
    }
}

/// The results that are not `None`, by the index of their item.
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
