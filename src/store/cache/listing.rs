//! Reads the entries of one area of a store.

use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::Result;

use super::record::{Built, EntryRecord, RECORD};
use crate::store::Store;
use crate::store::disk::{modified, names_in};
use crate::store::layout::Area;
use crate::store::records::RecordReader;
use crate::store::space::Usage;

/// A layer, an image, a copy or a partial entry, as a listing found it.
pub struct CacheEntry {
    pub area: Area,
    pub name: String,
    pub path: PathBuf,
    /// `None` if the record is missing or damaged.
    pub record: Option<EntryRecord>,
    pub last_use: SystemTime,
}

impl CacheEntry {
    pub fn list(store: &Store, area: Area) -> Result<Vec<Self>> {
        Self::list_where(store, area, |_| true)
    }

    /// Reads only the entries for whose name `is_wanted` holds.
    pub fn list_where(
        store: &Store,
        area: Area,
        is_wanted: impl Fn(&String) -> bool,
    ) -> Result<Vec<Self>> {
        let (mut entries, mut reader) = (Vec::new(), RecordReader::default());
        for name in names_in(&store.area(area))?.into_iter().filter(is_wanted) {
            let path = store.area(area).join(&name);
            let record = reader.read(&path.join(RECORD))?;
            if record.is_none() && !path.exists() {
                continue;
            }
            let last_use = modified(&path.join(RECORD)).unwrap_or(SystemTime::UNIX_EPOCH);
            entries.push(Self {
                area,
                name,
                path,
                record,
                last_use,
            });
        }
        Ok(entries)
    }

    pub fn bytes(&self) -> u64 {
        self.record
            .as_ref()
            .map_or(0, |record| record.content.bytes)
    }

    pub fn usage(&self) -> Usage {
        (self.record.as_ref().map(EntryRecord::usage)).unwrap_or_default()
    }

    /// The entries among the layers that this one keeps from eviction.
    pub fn layers(&self) -> impl Iterator<Item = &String> {
        (self.record.iter()).flat_map(|record| record.layers.iter().chain(&record.retained))
    }

    pub fn built(&self) -> Option<Built> {
        self.record.as_ref()?.built
    }

    /// What messages call the entry. One that was made from a file must not be taken for that file.
    pub fn label(&self) -> String {
        match (self.area, &self.record) {
            (_, None) => self.name.clone(),
            (Area::Copies, Some(record)) => format!("the store's copy of {}", record.name),
            (Area::Partial, Some(record)) => format!("the unfinished copy of {}", record.name),
            (Area::Images, Some(record)) if record.built.is_some() && record.digest.is_none() => {
                format!("the build cache of {}", record.name)
            }
            (Area::Images, Some(record)) if record.digest.is_none() => {
                format!("the store's unpacked copy of {}", record.name)
            }
            (_, Some(record)) => record.name.clone(),
        }
    }
}
