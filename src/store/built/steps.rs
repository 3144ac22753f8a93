//! The build cache: for each instruction that has run, the layer that it made.

use std::collections::HashMap;
use std::fs::File;
use std::time::UNIX_EPOCH;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::blobs::{NewBlob, entry_name, entry_path};
use crate::image::LayerBlob;
use crate::store::cache::entry;
use crate::store::cache::record::{Built, EntryRecord};
use crate::store::cache::staged::{self, StagedEntry};
use crate::store::image_id::hashed_name;
use crate::store::records::{read_json, write_json};
use crate::store::{ImageId, Store};

const STEP: &str = "step.json";

/// A hash of all that decides a step's result.
#[derive(Clone, PartialEq, Serialize)]
pub struct StepKey(ImageId);

impl StepKey {
    pub fn of(inputs: &serde_json::Value) -> Self {
        Self(ImageId(hashed_name(&["step", &inputs.to_string()])))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Step {
    /// `None` if the instruction has changed no file.
    pub layer: Option<LayerBlob>,
    /// When it ran, in seconds since 1970.
    pub time: i64,
    /// These keep the step and its blob from eviction.
    #[serde(skip)]
    _locks: Vec<File>,
}

/// The time to give what is made now.
pub fn now(source_date_epoch: Option<i64>) -> i64 {
    source_date_epoch.unwrap_or_else(|| UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64)
}

impl Step {
    /// A damaged entry counts as absent, and the step's next run replaces it.
    pub fn find(store: &Store, key: &StepKey) -> Option<Self> {
        let path = store.image_path(&key.0);
        let mut locks = vec![entry::lock(&path).ok()??];
        let step: Self = read_json(&path.join(STEP)).ok()??;
        if let Some(layer) = &step.layer {
            locks.push(
                entry::lock_whole(&entry_path(store, &layer.digest))
                    .ok()??
                    .0,
            );
        }
        Some(Self {
            _locks: locks,
            ..step
        })
    }

    /// Stores the layer's blob. No later build finds the step until it is [remembered](Self::remember).
    pub fn new(store: &Store, layer: Option<(NewBlob, LayerBlob)>, time: i64) -> Result<Self> {
        let (_locks, layer) = match layer {
            Some((blob, layer)) => (blob.publish(store, &layer.digest)?, Some(layer)),
            None => (Vec::new(), None),
        };
        Ok(Self {
            layer,
            time,
            _locks,
        })
    }

    /// Replaces whatever the cache has for `key`. Listings show `name`.
    pub fn remember(mut self, store: &Store, key: &StepKey, name: &str) -> Result<Self> {
        let (scratch, destination) = (staged::begin(store)?, store.image_path(&key.0));
        write_json(&scratch.path().join(STEP), &self)?;
        let entries = |layer: &LayerBlob| [layer.digest.hex().into(), entry_name(&layer.digest)];
        let record = EntryRecord {
            name: name.into(),
            retained: self.layer.iter().flat_map(entries).collect(),
            built: Some(Built::Step),
            ..EntryRecord::default()
        };
        store.discard(&destination)?;
        let entry = StagedEntry::new(scratch, destination, record, &HashMap::new())?;
        self._locks.extend(staged::publish(vec![entry])?);
        Ok(self)
    }
}
