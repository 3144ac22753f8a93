//! Notices that files have been deleted from an entry, and puts them back.
//!
//! A cleaner deletes what looks old. So each layer and image has two sentinels, an empty file and an
//! empty directory, which look at least as old as anything else in it. While they are there, no
//! cleaner has been. If one is missing, the entry's files are counted against its record.

use std::fs::{self, File, FileTimes};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;

use super::record::{EntryRecord, NOT_CONTENT, RECORD, SENTINEL_DIRECTORY, SENTINEL_FILE};
use crate::config::store::days;
use crate::store::disk::age;
use crate::store::layout::Area;
use crate::store::records::read_json;
use crate::store::walk::count_names;

/// Call this before any of the entry's files is made.
pub fn plant_sentinels(entry: &Path) -> io::Result<()> {
    plant(entry, None)
}

fn plant(entry: &Path, accessed: Option<SystemTime>) -> io::Result<()> {
    let times = FileTimes::new().set_modified(UNIX_EPOCH);
    let times = accessed.map_or(times, |time| times.set_accessed(time));
    let [file, directory] = sentinels(entry);
    File::create_new(file)?.set_times(times)?;
    fs::create_dir(&directory)?;
    File::open(directory)?.set_times(times)
}

fn sentinels(entry: &Path) -> [PathBuf; 2] {
    [SENTINEL_FILE, SENTINEL_DIRECTORY].map(|name| entry.join(name))
}

pub fn remove_sentinels(entry: &Path) {
    let [file, directory] = sentinels(entry);
    let _ = (fs::remove_file(file), fs::remove_dir(directory));
}

/// Whether an entry and its `layers` have all their files. With the sentinels in place, this looks
/// at nothing else.
pub fn is_whole(entry: &Path, layers: &[String]) -> bool {
    with_layers(entry, layers)
        .iter()
        .all(|entry| has_sentinels(entry) || recount(entry))
}

/// A sentinel that is younger than the files cannot be made to look old to a cleaner that goes by
/// the change time, as systemd's does. So such a one counts only for a day.
fn has_sentinels(entry: &Path) -> bool {
    let is_valid = |found: fs::Metadata| {
        let planted = UNIX_EPOCH + Duration::from_secs(found.ctime().max(0) as u64);
        found.atime() != 0 || age(planted) < days(1)
    };
    let [file, directory] = sentinels(entry);
    fs::metadata(file).is_ok_and(is_valid) && directory.exists()
}

/// As [`is_whole`], but this always counts, and so notices any deletion.
pub fn is_whole_by_count(entry: &Path, layers: &[String]) -> bool {
    with_layers(entry, layers)
        .iter()
        .all(|entry| recount(entry))
}

/// The directories of an entry and of its `layers`.
pub fn with_layers(entry: &Path, layers: &[String]) -> Vec<PathBuf> {
    let store = entry.ancestors().nth(2).unwrap_or(entry);
    let area = store.join(Area::Layers.name());
    let layers = layers.iter().map(|name| area.join(name));
    layers.chain([entry.to_owned()]).collect()
}

/// Counts an entry's files, and leaves it with sentinels only if it has them all.
fn recount(entry: &Path) -> bool {
    let own = NOT_CONTENT.iter().filter(|name| entry.join(name).exists());
    let own = own.count();
    let is_whole = match read_json::<EntryRecord>(&entry.join(RECORD)) {
        Ok(Some(record)) => count_names(entry)
            .is_ok_and(|count| count >= record.content.files.saturating_add(own as u64)),
        Ok(None) => false,
        // No refetch would replace such a record. `pyxis verify` names it.
        Err(_) => return true,
    };
    if is_whole && has_sentinels(entry) {
        return true;
    }
    remove_sentinels(entry);
    if is_whole {
        // The files may be of any age, so a cleaner's next run must take these again.
        let _ = plant(entry, Some(UNIX_EPOCH));
    }
    is_whole
}

/// Moves the files that the entry `damaged` lacks into it, from a `fresh` one of the same content.
/// The rest stays, because running containers may be using it.
pub fn restore(fresh: &Path, damaged: &Path) -> Result<()> {
    let mut pending = vec![PathBuf::new()];
    while let Some(path) = pending.pop() {
        let (from, to) = (fresh.join(&path), damaged.join(&path));
        let modified = fs::metadata(&from)?.modified()?;
        for entry in fs::read_dir(&from)?.collect::<io::Result<Vec<_>>>()? {
            let name = path.join(entry.file_name());
            match fs::symlink_metadata(damaged.join(&name)) {
                _ if NOT_CONTENT.iter().any(|own| name == Path::new(own)) => {}
                Ok(found) if found.is_dir() && entry.file_type()?.is_dir() => pending.push(name),
                Err(e) if e.kind() == ErrorKind::NotFound => {
                    fs::rename(entry.path(), damaged.join(name))?
                }
                Ok(_) => {}
                Err(other) => return Err(other.into()),
            }
        }
        File::open(to)?.set_modified(modified)?;
    }
    Ok(rustix::fs::syncfs(File::open(damaged)?)?)
}
