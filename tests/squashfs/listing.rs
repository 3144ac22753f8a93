//! All that a program can learn of a tree, in a form that compares.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

#[derive(Clone, Debug, PartialEq)]
pub struct ListedFile {
    pub content: Content,
    pub mode: u32,
    pub mtime: i64,
    pub xattrs: BTreeMap<String, Vec<u8>>,
    /// The first of the file's names.
    pub first_name: PathBuf,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    Directory,
    File { size: u64, crc: u32 },
    Symlink(PathBuf),
    Special(FileType, u64),
}

#[derive(Clone)]
pub struct Listing(pub BTreeMap<PathBuf, ListedFile>);

impl Listing {
    /// Also checks each file's count of links.
    pub fn of(root: &Path) -> Self {
        let listing = Self::of_overlay(root);
        let mut counts = HashMap::<&Path, u64>::new();
        for (path, entry) in &listing.0 {
            if entry.content != Content::Directory {
                *counts.entry(&entry.first_name).or_default() += 1;
                continue;
            }
            *counts.entry(path).or_default() += 2;
            if let Some(parent) = path.parent() {
                *counts.entry(parent).or_default() += 1;
            }
        }
        for (path, count) in counts {
            let links = root.join(path).symlink_metadata().unwrap().nlink();
            assert_eq!(links, count, "the links of {path:?} in {root:?}");
        }
        listing
    }

    /// An overlay's counts of links are not to be trusted.
    pub fn of_overlay(root: &Path) -> Self {
        let mut first_names = HashMap::new();
        let describe = |name: PathBuf| {
            let path = root.join(&name);
            let found = path.symlink_metadata().unwrap();
            let first_name = first_names.entry((found.dev(), found.ino()));
            let entry = ListedFile {
                content: content(&path, &found),
                mode: found.mode() & 0o7777,
                mtime: found.mtime(),
                xattrs: xattrs(&path),
                first_name: first_name.or_insert(name.clone()).clone(),
            };
            (name, entry)
        };
        Self(paths(root).into_iter().map(describe).collect())
    }

    /// With only the attributes that go into containers and saved images.
    pub fn with_user_xattrs(mut self) -> Self {
        let is_kept = |name: &str| name.starts_with("user.") && !name.starts_with("user.overlay.");
        for entry in self.0.values_mut() {
            entry.xattrs.retain(|name, _| is_kept(name));
        }
        self
    }

    /// As a container sees an image: after `chmod u+rX`, and `u+w` on directories.
    pub fn usable(mut self) -> Self {
        for entry in self.0.values_mut() {
            entry.mode |= match entry.content {
                Content::Directory => 0o700,
                _ if entry.mode & 0o111 != 0 => 0o500,
                _ => 0o400,
            };
        }
        self.with_user_xattrs()
    }

    pub fn without_devices(mut self) -> Self {
        use FileType::{BlockDevice, CharacterDevice};
        let is_device = |c: &_| matches!(c, Content::Special(BlockDevice | CharacterDevice, _));
        self.0.retain(|_, entry| !is_device(&entry.content));
        self
    }

    #[track_caller]
    pub fn assert_is(&self, expected: &Self, what: &str) {
        for path in self.0.keys().chain(expected.0.keys()) {
            assert_eq!(self.0.get(path), expected.0.get(path), "{path:?} in {what}");
        }
    }
}

/// Relative to `root`, which is the empty path.
pub fn paths(root: &Path) -> BTreeSet<PathBuf> {
    let (mut all, mut pending) = (BTreeSet::from([PathBuf::new()]), vec![PathBuf::new()]);
    while let Some(directory) = pending.pop() {
        for entry in fs::read_dir(root.join(&directory)).unwrap() {
            let entry = entry.unwrap();
            let path = directory.join(entry.file_name());
            if entry.file_type().unwrap().is_dir() {
                pending.push(path.clone());
            }
            assert!(all.insert(path), "{entry:?} is listed twice");
        }
    }
    all
}

fn content(path: &Path, found: &fs::Metadata) -> Content {
    match FileType::from_raw_mode(found.mode()) {
        FileType::Directory => Content::Directory,
        FileType::Symlink => Content::Symlink(path.read_link().unwrap()),
        FileType::RegularFile => {
            let mut reader = flate2::CrcReader::new(fs::File::open(path).unwrap());
            let size = std::io::copy(&mut reader, &mut std::io::sink());
            assert_eq!(
                size.map_err(|e| e.to_string()),
                Ok(found.len()),
                "reading {path:?}"
            );
            let (size, crc) = (found.len(), reader.crc().sum());
            Content::File { size, crc }
        }
        kind => Content::Special(kind, found.rdev()),
    }
}

fn xattrs(path: &Path) -> BTreeMap<String, Vec<u8>> {
    let mut buffer = [0; 8192];
    let length = match rustix::fs::llistxattr(path, &mut buffer) {
        Err(rustix::io::Errno::NOTSUP) => 0,
        other => other.unwrap(),
    };
    let names = String::from_utf8(buffer[..length].to_vec()).unwrap();
    let with_value = |name: &str| {
        let length = rustix::fs::lgetxattr(path, name, &mut buffer).unwrap();
        (name.to_owned(), buffer[..length].to_vec())
    };
    names.split_terminator('\0').map(with_value).collect()
}
