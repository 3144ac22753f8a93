//! Adds a layer's directory to a tree, as an overlay would show it.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use crate::squashfs::tree::{Attributes, Directory, Kind, NodeId, Origin, Tree, Xattr, shown};

const OPAQUE_ATTRIBUTE: &[u8] = b"user.overlay.opaque";
/// Linux's limit for a list of attribute names, and for a value.
const XATTR_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Scanner {
    /// Files with several links, by device and inode number.
    linked: HashMap<(u64, u64), NodeId>,
    /// The paths of the last layer's whiteouts and opaque directories.
    pub hiding: Vec<PathBuf>,
}

impl Scanner {
    pub fn add(&mut self, tree: &mut Tree, layer: &Path) -> Result<()> {
        self.hiding.clear();
        let mut scan = Scan {
            tree,
            linked: &mut self.linked,
            hiding: &mut self.hiding,
            root: Arc::new(Directory::open(layer)?),
            pending: vec![(PathBuf::new(), Tree::ROOT)],
            buffer: vec![0; XATTR_BYTES],
        };
        while let Some((path, id)) = scan.pending.pop() {
            scan.directory(&path, id)?;
        }
        Ok(())
    }
}

struct Scan<'a> {
    tree: &'a mut Tree,
    linked: &'a mut HashMap<(u64, u64), NodeId>,
    hiding: &'a mut Vec<PathBuf>,
    root: Arc<Directory>,
    pending: Vec<(PathBuf, NodeId)>,
    buffer: Vec<u8>,
}

impl Scan<'_> {
    fn directory(&mut self, path: &Path, id: NodeId) -> Result<()> {
        let Some((directory, names)) = unless_gone(self.open_directory(path, id), path)? else {
            return Ok(());
        };
        for name in names {
            let path = path.join(&name);
            unless_gone(self.entry(&directory, id, &name, &path), &path)?;
        }
        Ok(())
    }

    fn open_directory(&mut self, path: &Path, id: NodeId) -> Result<(File, Vec<OsString>), Errno> {
        let directory = self.root.open_below(path, OFlags::DIRECTORY)?;
        let xattrs = self.xattrs(&directory)?;
        // An overlay ignores the attribute on the root of a layer.
        let hides = |xattr: &Xattr| xattr.name == OPAQUE_ATTRIBUTE && xattr.value == b"y";
        if id != Tree::ROOT && xattrs.iter().any(hides) {
            self.tree.entries_mut(id).clear();
            self.hiding.push(path.to_owned());
        }
        self.tree[id].attributes = attributes(&fs::fstat(&directory)?).with_xattrs(xattrs);
        let mut names = Vec::new();
        for entry in fs::Dir::read_from(&directory)? {
            let name = OsString::from_vec(entry?.file_name().to_bytes().to_vec());
            if name != "." && name != ".." {
                names.push(name);
            }
        }
        Ok((directory, names))
    }

    fn entry(
        &mut self,
        directory: &File,
        parent: NodeId,
        name: &OsStr,
        path: &Path,
    ) -> Result<(), Errno> {
        let stat = fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let identity = (stat.st_dev, stat.st_ino);
        match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory => {
                let id = self.tree.subdirectory(parent, name);
                self.pending.push((path.to_owned(), id));
            }
            FileType::CharacterDevice if stat.st_rdev == 0 => {
                self.tree.entries_mut(parent).remove(name);
                self.hiding.push(path.to_owned());
            }
            _ => {
                let id = match self.linked.get(&identity).filter(|_| stat.st_nlink > 1) {
                    Some(&known) => known,
                    None => self.node(directory, name, path, &stat)?,
                };
                if stat.st_nlink > 1 {
                    self.linked.insert(identity, id);
                }
                self.tree.entries_mut(parent).insert(name.into(), id);
            }
        }
        Ok(())
    }

    fn node(
        &mut self,
        directory: &File,
        name: &OsStr,
        path: &Path,
        stat: &Stat,
    ) -> Result<NodeId, Errno> {
        let mut attributes = attributes(stat);
        let kind = match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile => {
                let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
                let file = fs::openat(directory, name, flags, Mode::empty())?;
                attributes = attributes.with_xattrs(self.xattrs(&file.into())?);
                // The name that the tree keeps may be one from another layer.
                let own_path = (stat.st_nlink > 1).then(|| path.into());
                Kind::File {
                    size: stat.st_size as u64,
                    origin: Origin::Disk(self.root.clone(), own_path),
                }
            }
            FileType::Symlink => {
                let target = fs::readlinkat(directory, name, Vec::new())?;
                Kind::Symlink(OsString::from_vec(target.into_bytes()))
            }
            kind => {
                // The low half of a device number is in the form that SquashFS uses.
                let device = stat.st_rdev as u32;
                Kind::Special { kind, device }
            }
        };
        Ok(self.tree.add(attributes, kind))
    }

    fn xattrs(&mut self, file: &File) -> Result<Vec<Xattr>, Errno> {
        // Most files have no attributes, and asking for the length spares the kernel a large buffer.
        match fs::flistxattr_query(file) {
            Ok(0) | Err(Errno::NOTSUP) => return Ok(Vec::new()),
            other => other?,
        };
        let length = fs::flistxattr(file, &mut self.buffer[..])?;
        let (names, mut xattrs) = (self.buffer[..length].to_vec(), Vec::new());
        let wanted = |name: &&[u8]| Xattr::is_kept(name) || *name == OPAQUE_ATTRIBUTE;
        for name in names.split(|&byte| byte == 0).filter(wanted) {
            let length = match fs::fgetxattr(file, name, &mut self.buffer[..]) {
                Err(Errno::NODATA) => continue,
                other => other?,
            };
            let (name, value) = (name.to_vec(), self.buffer[..length].to_vec());
            xattrs.push(Xattr { name, value });
        }
        Ok(xattrs)
    }
}

fn attributes(stat: &Stat) -> Attributes {
    let mut attributes = Attributes::new(stat.st_mode, stat.st_mtime);
    attributes.mtime.tv_nsec = stat.st_mtime_nsec as _;
    attributes
}

/// A running container may delete a file between two system calls on it.
fn unless_gone<T>(result: Result<T, Errno>, path: &Path) -> Result<Option<T>> {
    match result {
        Err(Errno::NOENT) => Ok(None),
        other => other
            .map(Some)
            .with_context(|| format!("cannot read {}", shown(path).display())),
    }
}
