//! `COPY` and `ADD`. Their layers are worked out from the stage's directories, without a mount.

mod archive;
mod changes;
mod download;

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tracing::warn;

use self::archive::Archive;
pub use self::changes::Changes;
pub use self::download::Downloads;
use super::chmod::Chmod;
use super::files::{Files, Item};
use super::stage::{Copy, Source};
use crate::squashfs::tree::{Attributes, Kind, Origin};
use crate::store::{Scratch, Store};

pub struct Copier<'a> {
    pub copy: &'a Copy,
    pub files: &'a Files<'a>,
    pub downloads: &'a Downloads<'a>,
    pub store: &'a Store,
    /// The time of the files that have none of their own.
    pub time: i64,
}

impl Copier<'_> {
    /// The returned directories hold what was unpacked, and must outlast the tree.
    pub fn apply(&self, changes: &mut Changes) -> Result<Vec<Scratch>> {
        let (destination, chmod) = (Path::new(&self.copy.destination), self.copy.chmod.as_ref());
        let is_directory =
            self.copy.destination.ends_with('/') || changes.is_directory(destination)?;
        let mut is_taken = false;
        let mut place_of = |name: &Path, changes: &Changes| {
            if is_directory || changes.is_directory(destination)? {
                return Ok(destination.join(name));
            }
            ensure!(
                !std::mem::replace(&mut is_taken, true),
                "several files need a directory to go to: write {}/",
                destination.display()
            );
            Ok(changes.resolve(destination)?)
        };
        let mut unpacked = Vec::new();
        for source in &self.copy.sources {
            let (name, mode, size, origin) = match source {
                Source::Text { name, text } => (
                    name.clone(),
                    0o644,
                    text.len() as u64,
                    Origin::Memory(text.as_bytes().into()),
                ),
                Source::Url { url, checksum } => {
                    let file: Arc<File> = self.downloads.fetch(url, checksum.as_ref())?.0;
                    let name = download::file_name(url).or((!is_directory).then(String::new));
                    let name = name
                        .context("the URL ends in no file's name: give one in the destination")?;
                    (name, 0o600, file.metadata()?.len(), Origin::Open(file))
                }
                Source::Pattern(pattern) => {
                    let items = self.files.select(pattern)?;
                    if items.is_empty() {
                        warn!("{pattern:?} matches no file");
                    }
                    for item in items {
                        if let Some(archive) = self.archive(&item)? {
                            unpacked.push(archive.unpack(changes, destination, self.store)?);
                        } else if item.entry.found.kind().is_dir() {
                            let is_new = !changes.is_directory(destination)?;
                            let id = changes.directory(destination)?;
                            if let Some(&Chmod::Number(mode)) = chmod.filter(|_| is_new) {
                                changes.tree[id].attributes.mode = mode as u16;
                            }
                            copy_item(changes, (self.files, &item), destination, chmod)?;
                        } else {
                            let place = place_of(item.name.as_ref(), changes)?;
                            copy_item(changes, (self.files, &item), &place, chmod)?;
                        }
                    }
                    continue;
                }
            };
            let attributes = Attributes::new(
                chmod.map_or(mode, |chmod| chmod.apply(mode, false)),
                self.time,
            );
            changes.add(
                &place_of(name.as_ref(), changes)?,
                attributes,
                Kind::File { size, origin },
            )?;
        }
        Ok(unpacked)
    }

    fn archive(&self, item: &Item) -> Result<Option<Archive>> {
        let may_be_one = self.copy.unpacks && item.entry.found.kind().is_file();
        let file = may_be_one
            .then(|| self.files.open(&item.entry))
            .transpose()?;
        Ok(file.and_then(Archive::open))
    }
}

/// Puts a file at `place`, or a directory's content into it.
pub fn copy_item(
    changes: &mut Changes,
    (files, item): (&Files, &Item),
    place: &Path,
    chmod: Option<&Chmod>,
) -> Result<()> {
    let mut linked = HashMap::new();
    files.walk(item, &mut |relative, entry| {
        let (kind, stat) = (entry.found.kind(), &entry.found.stat);
        let path = match relative.as_os_str().is_empty() {
            true if kind.is_dir() => return Ok(()),
            true => place.to_owned(),
            false => place.join(relative),
        };
        let identity = (!kind.is_dir() && stat.st_nlink > 1).then_some((stat.st_dev, stat.st_ino));
        if let Some(&id) = identity.and_then(|identity| linked.get(&identity)) {
            return changes.link(&path, id);
        }
        let (mut attributes, node) = files.node(entry)?;
        if let Some(chmod) = chmod.filter(|_| !kind.is_symlink()) {
            attributes.mode = chmod.apply(attributes.mode.into(), kind.is_dir()) as u16;
        }
        let id = changes.add(&path, attributes, node)?;
        linked.extend(identity.map(|identity| (identity, id)));
        Ok(())
    })
}
