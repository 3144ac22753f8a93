//! A file tree in memory, without the files' content: what is written as an image or extracted.

mod directory;
mod extract;
mod from_image;
mod resume;
mod source;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::ops::{Index, IndexMut};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use rustix::fs::{FileType, Timespec};

pub use self::directory::{Directory, shown};
pub use self::from_image::Modes;
pub use self::resume::Checkpoint;
pub use self::source::Origin;
pub(super) use self::source::{Source, copy_range, is_zero};
pub use super::format::xattr::Xattr;

/// Several entries with the same id are hard links.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(u32);

pub struct Node {
    pub attributes: Attributes,
    pub kind: Kind,
}

#[derive(Clone)]
pub struct Attributes {
    pub mode: u16,
    pub mtime: Timespec,
    /// Sorted, not empty, and all [kept](Xattr::is_kept).
    pub xattrs: Option<Arc<Vec<Xattr>>>,
}

impl Attributes {
    pub fn new(mode: u32, mtime: i64) -> Self {
        Self {
            mode: (mode & 0o7777) as u16,
            mtime: Timespec {
                tv_sec: mtime,
                tv_nsec: 0,
            },
            xattrs: None,
        }
    }

    pub fn with_xattrs(self, mut xattrs: Vec<Xattr>) -> Self {
        xattrs.retain(|xattr| Xattr::is_kept(&xattr.name));
        xattrs.sort();
        let xattrs = (!xattrs.is_empty()).then(|| Arc::new(xattrs));
        Self { xattrs, ..self }
    }
}

pub type Entries = BTreeMap<Box<OsStr>, NodeId>;

pub enum Kind {
    Directory(Entries),
    File { size: u64, origin: Origin },
    Symlink(OsString),
    Special { kind: FileType, device: u32 },
}

impl Kind {
    pub fn file_type(&self) -> FileType {
        match self {
            Self::Directory(_) => FileType::Directory,
            Self::File { .. } => FileType::RegularFile,
            Self::Symlink(_) => FileType::Symlink,
            Self::Special { kind, .. } => *kind,
        }
    }
}

/// A node stays when its last name goes, but no walk reaches it.
pub struct Tree {
    nodes: Vec<Node>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// A directory, before its entries.
    Enter,
    /// A directory, after its entries.
    Leave,
    /// The first name of anything else.
    First,
    /// A further name.
    Link,
}

impl Tree {
    pub const ROOT: NodeId = NodeId(0);

    pub fn new() -> Self {
        let root = Node {
            attributes: Attributes::new(0o755, 0),
            kind: Kind::Directory(Entries::new()),
        };
        Self { nodes: vec![root] }
    }

    pub fn add(&mut self, attributes: Attributes, kind: Kind) -> NodeId {
        self.nodes.push(Node { attributes, kind });
        NodeId(self.nodes.len() as u32 - 1)
    }

    pub fn child(&self, directory: NodeId, name: &OsStr) -> Option<NodeId> {
        match &self[directory].kind {
            Kind::Directory(entries) => entries.get(name).copied(),
            _ => None,
        }
    }

    /// The node at a relative path. No link is followed.
    pub fn find(&self, path: &Path) -> Option<NodeId> {
        (path.iter()).try_fold(Self::ROOT, |parent, name| self.child(parent, name))
    }

    /// Panics unless `directory` is one.
    pub fn entries_mut(&mut self, directory: NodeId) -> &mut Entries {
        match &mut self[directory].kind {
            Kind::Directory(entries) => entries,
            _ => unreachable!("only directories have entries"),
        }
    }

    /// The directory of this name, which replaces anything else of this name.
    pub fn subdirectory(&mut self, parent: NodeId, name: &OsStr) -> NodeId {
        let is_directory = |id: &NodeId| matches!(self[*id].kind, Kind::Directory(_));
        if let Some(found) = self.child(parent, name).filter(is_directory) {
            return found;
        }
        let made = self.add(Attributes::new(0o755, 0), Kind::Directory(Entries::new()));
        self.entries_mut(parent).insert(name.into(), made);
        made
    }

    /// Visits every name in sorted order, with its path from the root. It does not recurse, so
    /// no tree is too deep for it.
    pub fn walk(&self, mut visit: impl FnMut(Step, &Path, NodeId) -> Result<()>) -> Result<()> {
        let (mut path, mut open) = (PathBuf::new(), Vec::new());
        let mut seen = self.table(false);
        let mut next = Some(Self::ROOT);
        loop {
            if let Some(id) = next {
                if let Kind::Directory(entries) = &self[id].kind {
                    visit(Step::Enter, &path, id)?;
                    open.push((id, entries.iter()));
                } else {
                    let again = std::mem::replace(&mut seen[id], true);
                    visit(if again { Step::Link } else { Step::First }, &path, id)?;
                    path.pop();
                }
            }
            let Some((directory, entries)) = open.last_mut() else {
                return Ok(());
            };
            next = entries.next().map(|(name, id)| {
                path.push(&**name);
                *id
            });
            if next.is_none() {
                visit(Step::Leave, &path, *directory)?;
                path.pop();
                open.pop();
            }
        }
    }

    /// All nodes, also those without a name.
    pub(super) fn nodes(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        (0..).map(NodeId).zip(&self.nodes)
    }

    pub(super) fn table<T: Clone>(&self, initial: T) -> Table<T> {
        Table(vec![initial; self.nodes.len()])
    }

    /// How many names each node has.
    pub fn count_names(&self) -> Result<Table<u32>> {
        let mut names = self.table(0);
        self.walk(|step, _, id| {
            names[id] += u32::from(step != Step::Leave);
            Ok(())
        })?;
        Ok(names)
    }

    /// The bytes in the files that have names.
    pub fn content_size(&self, names: &Table<u32>) -> u64 {
        let size = |(id, node): (NodeId, &Node)| match node.kind {
            Kind::File { size, .. } if names[id] > 0 => size,
            _ => 0,
        };
        self.nodes().map(size).fold(0, u64::saturating_add)
    }
}

impl Index<NodeId> for Tree {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.0 as usize]
    }
}

impl IndexMut<NodeId> for Tree {
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id.0 as usize]
    }
}

/// A value for each node of a tree.
pub struct Table<T>(Vec<T>);

impl<T> Index<NodeId> for Table<T> {
    type Output = T;

    fn index(&self, id: NodeId) -> &T {
        &self.0[id.0 as usize]
    }
}

impl<T> IndexMut<NodeId> for Table<T> {
    fn index_mut(&mut self, id: NodeId) -> &mut T {
        &mut self.0[id.0 as usize]
    }
}
