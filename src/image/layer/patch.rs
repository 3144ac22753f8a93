//! Writes a small layer that corrects the stack under it.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::BufReader;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rustix::fs::{FileType, Stat};

use super::path::{check_limits, split};
use super::tree::{IMPLICIT_MODE, Tree};
use super::view::{Found, Layer, View};
use super::whiteout::{is_whiteout, marked_by};
use crate::image::tar::Attributes;

pub struct Patch<'a> {
    pub tree: Tree,
    /// The stack, with the patch on top.
    pub view: View<'a>,
    /// Where files were copied to, by layer and inode, so that their other names become links.
    copies: HashMap<(usize, u64), PathBuf>,
    /// For the layers that were searched, the names of each inode that has several.
    names: HashMap<usize, Names>,
}

type Names = HashMap<u64, Vec<PathBuf>>;

impl<'a> Patch<'a> {
    pub fn new(tree: Tree, view: View<'a>) -> Self {
        Self {
            tree,
            view,
            copies: HashMap::new(),
            names: HashMap::new(),
        }
    }

    /// Creates a directory and its parents in the patch, with the attributes that the stack shows.
    pub fn ensure_directory(&mut self, path: &Path) -> Result<()> {
        if self.tree.has_directory(path) {
            return Ok(());
        }
        let found = self
            .view
            .find(path)?
            .filter(|f| f.kind() == FileType::Directory);
        let new = Attributes {
            mode: IMPLICIT_MODE,
            ..Attributes::default()
        };
        self.directory(path, &found.map_or(new, |found| attributes(&found.stat)))
    }

    pub fn directory(&mut self, path: &Path, attributes: &Attributes) -> Result<()> {
        self.ensure_directory(split(path).0)?;
        self.tree.directory(path, attributes)
    }

    pub fn write(&mut self, path: &Path, mut content: &[u8], mode: u32) -> Result<()> {
        let path = self.view.resolve_parent(path)?;
        self.ensure_directory(split(&path).0)?;
        let attributes = Attributes {
            mode,
            ..Attributes::default()
        };
        let all = 0..content.len() as u64;
        self.tree
            .file(&path, &attributes, (all.end, &[all]), &mut content)
            .map(drop)
    }

    /// Copies anything but a directory. A hard link into the shared layer would show in other
    /// images as a second name, and `gunzip` and `xz` refuse such a file.
    pub fn copy(&mut self, layer: usize, from: &Path, to: &Path) -> Result<()> {
        let source = self.view.0[layer].path_of(from);
        let stat = rustix::fs::lstat(&source)?;
        let xattrs = xattrs(&source);
        let attributes = Attributes {
            xattrs,
            ..attributes(&stat)
        };
        self.ensure_directory(split(to).0)?;
        if let Some(first) = self.copies.get(&(layer, stat.st_ino)) {
            return self.tree.link(to, &attributes, first);
        }
        self.copies.insert((layer, stat.st_ino), to.to_owned());
        match FileType::from_raw_mode(stat.st_mode) {
            FileType::Symlink => {
                let target = fs::read_link(source)?;
                self.tree.symlink(to, &attributes, target.as_os_str())
            }
            FileType::Fifo => self.tree.fifo(to, &attributes),
            FileType::RegularFile => {
                let mut content = BufReader::with_capacity(256 << 10, File::open(source)?);
                let all = 0..stat.st_size as u64;
                self.tree
                    .file(to, &attributes, (all.end, &[all]), &mut content)
                    .map(drop)
            }
            _ => bail!("a hard link cannot lead to a directory"),
        }
    }

    /// Writes a layer's directory `from` to where `to` leads.
    pub fn write_through(
        &mut self,
        index: usize,
        from: &Path,
        to: &Path,
        implicit: &HashSet<&Path>,
    ) -> Result<()> {
        let layer = &self.view.0[index];
        let to = if implicit.contains(from) {
            let to = self.view.resolve(to)?;
            self.ensure_directory(&to)?;
            to
        } else {
            self.directory(to, &attributes(&rustix::fs::lstat(layer.path_of(from))?))?;
            to.to_owned()
        };
        if layer.is_opaque(from) {
            self.tree.mark_opaque(&to)?;
        }
        for entry in fs::read_dir(layer.path_of(from))?.collect::<Vec<_>>() {
            let name = entry?.file_name();
            let (source, target) = (from.join(&name), to.join(&name));
            check_limits(&target)?;
            let stat = rustix::fs::lstat(layer.path_of(&source))?;
            match marked_by(&name) {
                Some(marked) if marked_by(marked).is_some() => {}
                Some(marked) => self.tree.mark_deleted(&to.join(marked))?,
                None if is_whiteout(&stat) => self.tree.mark_deleted(&target)?,
                None if FileType::from_raw_mode(stat.st_mode) == FileType::Directory => {
                    self.write_through(index, &source, &target, implicit)?;
                }
                None => self.copy_up(index, &source, &target)?,
            }
        }
        Ok(())
    }

    /// Writes all that `lower` shows in the directory `path`.
    pub fn merge(&mut self, lower: View, path: &Path, directory: &Found) -> Result<()> {
        let names = lower.names(directory, path)?;
        for name in names.iter().filter(|name| marked_by(name).is_none()) {
            let path = path.join(name);
            match lower.child(directory, &path)? {
                Some(found) if found.kind() == FileType::Directory => {
                    self.tree.directory(&path, &attributes(&found.stat))?;
                    self.merge(lower, &path, &found)?;
                }
                // Containers get copies of such an image, so the second name never shows.
                Some(found) => {
                    let source = lower.0[found.layers[0]].path_of(&path);
                    if self.tree.link_outside_file(&path, &source).is_err() {
                        self.copy(found.layers[0], &path, &path)?;
                    }
                }
                None => {}
            }
        }
        Ok(())
    }

    /// Makes a hard link whose target the layer at `index` lacked when the link came.
    pub fn link(&mut self, index: usize, link: &Path, target: &Path) -> Result<()> {
        let (link, placed) = (
            self.view.resolve_parent(link)?,
            self.view.resolve_parent(target)?,
        );
        let top = self.view.0.len() - 1;
        let shown = self.view.find(&placed)?.map(|found| found.layers[0]);
        // If the layer itself has a file of the target's name, it wrote that file after the link.
        if let Some(holder) = shown.filter(|&holder| holder != index || placed != target) {
            if holder != top {
                self.copy_up(holder, &placed, &placed)?;
            }
            self.ensure_directory(split(&link).0)?;
            return self.tree.link(&link, &Attributes::default(), &placed);
        }
        let lower = View(&self.view.0[..index]);
        let placed = lower.resolve_parent(target)?;
        let found = lower.find(&placed)?.context("no layer has that file")?;
        self.copy_up(found.layers[0], &placed, &link)
    }

    /// Copies a file together with those of its other names that still show.
    fn copy_up(&mut self, index: usize, from: &Path, to: &Path) -> Result<()> {
        self.copy(index, from, to)?;
        let layer = &self.view.0[index];
        let stat = rustix::fs::lstat(layer.path_of(from))?;
        if stat.st_nlink == 1 {
            return Ok(());
        }
        let names = match self.names.entry(index) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(linked_names(layer)?),
        };
        for name in names.remove(&stat.st_ino).unwrap_or_default() {
            if (self.view.find(&name)?).is_some_and(|found| found.layers[0] == index) {
                self.copy(index, &name, &name)?;
            }
        }
        Ok(())
    }
}

fn linked_names(layer: &Layer) -> Result<Names> {
    let (mut names, mut directories) = (Names::new(), vec![PathBuf::new()]);
    while let Some(directory) = directories.pop() {
        for entry in fs::read_dir(layer.path_of(&directory))? {
            let entry = entry?;
            let (path, metadata) = (directory.join(entry.file_name()), entry.metadata()?);
            if metadata.is_dir() {
                directories.push(path);
            } else if metadata.nlink() > 1 {
                names.entry(metadata.ino()).or_default().push(path);
            }
        }
    }
    Ok(names)
}

pub fn attributes(stat: &Stat) -> Attributes {
    Attributes {
        mode: stat.st_mode,
        mtime: (stat.st_mtime, stat.st_mtime_nsec as u32),
        xattrs: Vec::new(),
    }
}

fn xattrs(path: &Path) -> Vec<(Vec<u8>, Vec<u8>)> {
    // The kernel's limit on the list, and on one value.
    let (mut names, mut value) = (vec![0; 1 << 16], vec![0; 1 << 16]);
    let length = rustix::fs::llistxattr(path, &mut names[..]).unwrap_or(0);
    let read = |name: &[u8]| {
        let length = rustix::fs::lgetxattr(path, name, &mut value[..]).ok()?;
        Some((name.to_vec(), value[..length].to_vec()))
    };
    names[..length]
        .split(|&byte| byte == 0)
        .filter_map(read)
        .collect()
}
