//! The error for work that has run out of room in a store.

use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use super::Store;
use super::disk::lack_of_room;
use super::disk_use::{DiskUse, Reader};
use super::space::DiskSpace;

/// An error must not wait for millions of files to be counted.
const TIME_TO_COUNT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct FullDisk(String);

impl Store {
    /// Says where the disk is full, what fills it and what would help, if that is the cause of `error`.
    pub fn explain_full_disk(&self, error: anyhow::Error) -> anyhow::Error {
        let Some(kind) = lack_of_room(&error).filter(|_| !error.is::<FullDisk>()) else {
            return error;
        };
        let has_room = |top: &&Path| DiskSpace::of(top).is_ok_and(|disk| !disk.is_below_floor());
        let path = self.directories().find(|top| !has_room(top));
        let path = path.unwrap_or(self.cache_path());
        let Ok(mut disk) = DiskUse::of(path, DiskSpace::floor) else {
            return error;
        };
        disk.add_store(self, TIME_TO_COUNT);
        let (reader, cause) = match kind {
            ErrorKind::QuotaExceeded => {
                (Reader::UserOverQuota, " for you, as your quota is used up")
            }
            _ if disk.lacks_inodes => (Reader::FailedUser, ", for lack of inodes"),
            _ => (Reader::FailedUser, ""),
        };
        let contents = disk.contents(reader).map(|contents| contents + "; ");
        error.context(FullDisk(format!(
            "the disk of {} is full{cause} ({}{})",
            path.display(),
            contents.unwrap_or_default(),
            disk.remedies(reader).join(", or ")
        )))
    }
}
