//! The files that an instruction reads: those of the context, or of a stage.
//!
//! Every link is resolved here, as if the top directory were the root, so no path leads outside.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result, bail, ensure};
use rustix::fs::FileType;
use rustix::io::Errno;

use super::context::Context;
use super::ignore::Ignore;
use super::pattern::{self, from_top, has_wildcard};
use crate::image::layer::{Found, Merged};
use crate::image::{Digest, Hasher};
use crate::runtime::root::climbs_out;
use crate::squashfs::tree::{Attributes, Directory, Kind, Origin};

pub struct Files<'a> {
    merged: Merged,
    layers: Vec<Arc<Directory>>,
    /// Only the context has one.
    ignore: Option<&'a Ignore>,
}

/// A file or a directory that a source names.
pub struct Item {
    /// The name that it was found under, which may be a link's.
    pub name: OsString,
    pub entry: Entry,
}

pub struct Entry {
    /// The path from the top, free of links but for its last name.
    pub path: PathBuf,
    pub found: Found,
}

/// It gets each entry, with its path below the item.
pub type Visit<'a> = &'a mut dyn FnMut(&Path, &Entry) -> Result<()>;

impl<'a> Files<'a> {
    pub fn of_context(context: &'a Context) -> Result<Self> {
        Ok(Self {
            ignore: Some(&context.ignore),
            ..Self::of_stage(std::slice::from_ref(&context.directory))?
        })
    }

    /// The bottom directory comes first.
    pub fn of_stage(directories: &[PathBuf]) -> Result<Self> {
        let open = |directory: &PathBuf| Directory::open(directory).map(Arc::new);
        Ok(Self {
            layers: directories.iter().map(open).collect::<Result<_>>()?,
            merged: Merged::open(directories)?,
            ignore: None,
        })
    }

    fn whose(&self) -> &'static str {
        self.ignore.map_or("the stage", |_| "the context")
    }

    /// What `source` names. Only a wildcard may name nothing.
    pub fn select(&self, source: &str) -> Result<Vec<Item>> {
        if !has_wildcard(source) {
            return Ok(vec![self.named(source)?]);
        }
        let mut paths = vec![PathBuf::new()];
        for name in &from_top(source) {
            let pattern = pattern::for_paths(&name.to_string_lossy())?;
            let mut matches = Vec::new();
            for parent in paths {
                let Some(Entry { path, found }) =
                    self.follow(&parent)?.filter(|e| e.found.kind().is_dir())
                else {
                    continue;
                };
                let names = self.merged.view().names(&found, &path)?.into_iter();
                let names = names.filter(|name| pattern.is_match(&name.to_string_lossy()));
                matches.extend(
                    names
                        .map(|name| parent.join(name))
                        .filter(|path| !self.is_hidden(path)),
                );
            }
            paths = matches;
        }
        let items = Vec::from_iter(paths.iter().filter_map(|path| self.item(path).ok()));
        match items.is_empty() {
            true => self.check_inside(source).map(|()| items),
            false => Ok(items),
        }
    }

    /// What `source` names, in which nothing is a wildcard.
    pub fn named(&self, source: &str) -> Result<Item> {
        (self.item(&from_top(source))).or_else(|error| self.check_inside(source).and(Err(error)))
    }

    /// Gives the likely reason why `source` has named nothing.
    fn check_inside(&self, source: &str) -> Result<()> {
        let advice = self
            .ignore
            .map_or("", |_| ": build with a directory above it as the context");
        ensure!(
            !climbs_out(source.as_ref()),
            "{source:?} is outside {}{advice}",
            self.whose()
        );
        Ok(())
    }

    fn item(&self, path: &Path) -> Result<Item> {
        let Some(entry) = self.follow(path)? else {
            let is_link = |path: &Path| matches!(self.merged.view().read_link(path), Ok(Some(_)));
            match path.ancestors().find(|above| is_link(above)) {
                Some(link) => bail!("the link {link:?} leads to nothing within {}", self.whose()),
                None => bail!("{} has no {path:?}", self.whose()),
            }
        };
        let is_excluded = |path: &Path| match entry.found.kind().is_dir() {
            true => self.is_hidden(path),
            false => self.is_excluded(path),
        };
        if let Some(ignore) = self
            .ignore
            .filter(|_| is_excluded(path) || is_excluded(&entry.path))
        {
            bail!("{} excludes {path:?} from the context", ignore.name);
        }
        let name = path.file_name().unwrap_or_default().into();
        Ok(Item { name, entry })
    }

    fn follow(&self, path: &Path) -> Result<Option<Entry>> {
        let is_loop = |error: &io::Error| Errno::from_io_error(error) == Some(Errno::LOOP);
        let path = match self.merged.view().resolve(path) {
            Err(error) if error.downcast_ref().is_some_and(is_loop) => return Ok(None),
            other => other?,
        };
        Ok(self
            .merged
            .view()
            .find(&path)?
            .map(|found| Entry { path, found }))
    }

    fn is_excluded(&self, path: &Path) -> bool {
        self.ignore.is_some_and(|ignore| ignore.excludes(path))
    }

    /// Whether `path` is excluded with all that may be in it.
    fn is_hidden(&self, path: &Path) -> bool {
        self.is_excluded(path)
            && !self
                .ignore
                .is_some_and(|ignore| ignore.may_include_below(path))
    }

    /// Visits an item and all that is in it, each directory before its entries.
    pub fn walk(&self, item: &Item, visit: Visit) -> Result<()> {
        visit(Path::new(""), &item.entry)?;
        self.walk_below(&item.entry.path, &item.entry, visit)
    }

    fn walk_below(&self, top: &Path, directory: &Entry, visit: Visit) -> Result<()> {
        if !directory.found.kind().is_dir() {
            return Ok(());
        }
        let (view, unreadable) = (self.merged.view(), || self.unreadable(&directory.path));
        for name in view
            .names(&directory.found, &directory.path)
            .with_context(unreadable)?
        {
            let path = directory.path.join(name);
            if self.is_hidden(&path) {
                continue;
            }
            let Some(found) = view
                .child(&directory.found, &path)
                .with_context(unreadable)?
            else {
                continue;
            };
            let entry = Entry { path, found };
            let relative = entry.path.strip_prefix(top)?;
            if self.is_excluded(&entry.path) {
                // It is needed only for what an exception includes in it.
                let mut is_visited = false;
                self.walk_below(top, &entry, &mut |path, inner| {
                    if !std::mem::replace(&mut is_visited, true) {
                        visit(relative, &entry)?;
                    }
                    visit(path, inner)
                })?;
            } else if !matches!(entry.found.kind(), FileType::Socket | FileType::BlockDevice) {
                visit(relative, &entry)?;
                self.walk_below(top, &entry, visit)?;
            }
        }
        Ok(())
    }

    /// Covers the items' names, modes and contents. As for Docker, their times do not count.
    pub fn digest(&self, items: &[Item]) -> Result<Digest> {
        let mut hasher = Hasher::sha256();
        for item in items {
            write!(hasher, "{:?}", item.name)?;
            self.walk(item, &mut |path, entry| {
                let mut content = Hasher::sha256();
                match entry.found.kind() {
                    FileType::RegularFile => {
                        let copied = io::copy(&mut self.open(entry)?, &mut content);
                        copied.with_context(|| self.unreadable(&entry.path))?;
                    }
                    FileType::Symlink => content.update(self.link_target(entry)?.as_bytes()),
                    _ => {}
                }
                Ok(write!(
                    hasher,
                    "{path:?} {} {}",
                    entry.found.stat.st_mode,
                    content.finish()
                )?)
            })?;
        }
        Ok(hasher.finish())
    }

    pub fn open(&self, entry: &Entry) -> Result<io::BufReader<File>> {
        let file = File::open(self.merged.path_of(&entry.found, &entry.path));
        let capacity = entry.found.stat.st_size.clamp(512, 256 << 10) as usize;
        Ok(io::BufReader::with_capacity(
            capacity,
            file.with_context(|| self.unreadable(&entry.path))?,
        ))
    }

    /// The entry as a tree's node, which for a directory is empty.
    pub fn node(&self, entry: &Entry) -> Result<(Attributes, Kind)> {
        let Found { stat, layers } = &entry.found;
        let kind = match entry.found.kind() {
            FileType::Directory => Kind::Directory(Default::default()),
            FileType::RegularFile => Kind::File {
                size: stat.st_size as u64,
                origin: Origin::Disk(
                    self.layers[layers[0]].clone(),
                    Some(entry.path.as_path().into()),
                ),
            },
            FileType::Symlink => Kind::Symlink(self.link_target(entry)?),
            kind => Kind::Special { kind, device: 0 },
        };
        Ok((Attributes::new(stat.st_mode, stat.st_mtime), kind))
    }

    fn link_target(&self, entry: &Entry) -> Result<OsString> {
        let target = fs::read_link(self.merged.path_of(&entry.found, &entry.path));
        Ok(target.with_context(|| self.unreadable(&entry.path))?.into())
    }

    fn unreadable(&self, path: &Path) -> String {
        format!("cannot read {path:?} in {}", self.whose())
    }
}
