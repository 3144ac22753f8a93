//! What starts have put among a container's own files, and what was there before.
//!
//! Mount points, account entries and the loader's cache must be ordinary files, or `useradd` and
//! `ldconfig` could not replace them. The ledger lets the next start take them out again, and lets
//! a save leave them out. What the user has changed since is the user's, and stays.
//!
//! An entry is a line of JSON, then the bytes of the file that it replaced.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, Read, Write};
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::node::{Node, Time};
use super::root::{Last, Root};
use crate::channel::read_whole;

/// How long an addition stays in a named container.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stay {
    UntilNextStart,
    /// Only a saved image is without it.
    ForGood,
}

/// Enough of a node to tell whether it is still the one that was made.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Mark {
    Absent,
    Directory,
    File { size: usize, modified: Time },
    Symlink(#[serde(with = "crate::bytes_as_text")] PathBuf),
}

impl Mark {
    fn of(node: &Node) -> Self {
        match node {
            Node::Absent => Self::Absent,
            Node::Directory { .. } => Self::Directory,
            Node::Symlink { target, .. } => Self::Symlink(target.clone()),
            Node::File {
                content, modified, ..
            } => Self::File {
                size: content.len(),
                modified: *modified,
            },
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    #[serde(with = "crate::bytes_as_text")]
    path: PathBuf,
    before: Node,
    before_size: usize,
    made: Mark,
    /// Lines to take out again even if the file has changed otherwise.
    lines: Vec<String>,
    stay: Stay,
}

impl Entry {
    /// `path` is free of links.
    pub fn new(path: PathBuf, before: Node, made: &Node, lines: &[String], stay: Stay) -> Self {
        Self {
            path,
            before_size: content_of(&before).len(),
            before,
            made: Mark::of(made),
            lines: lines.to_vec(),
            stay,
        }
    }

    /// What `node` would be had this entry's change not been made.
    fn take_back(&self, mut node: Node) -> Node {
        if Mark::of(&node) == self.made {
            return self.before.clone();
        }
        if let Node::File { content, .. } = &mut node {
            let is_ours = |line: &[u8]| {
                let line = line.trim_ascii_end();
                self.lines.iter().any(|ours| ours.as_bytes() == line)
            };
            let lines = content.split_inclusive(|&b| b == b'\n');
            *content = lines.filter(|l| !is_ours(l)).flatten().copied().collect();
        }
        node
    }
}

pub struct Ledger(File);

impl Ledger {
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut options = File::options();
        Ok(Self(
            options.read(true).append(true).create(true).open(path)?,
        ))
    }

    /// Call this before the change is made: an entry for a change that never came has no effect.
    pub fn record(&self, entry: &Entry) -> io::Result<()> {
        let mut bytes = serde_json::to_vec(entry)?;
        bytes.push(b'\n');
        bytes.extend(content_of(&entry.before));
        let length = self.0.metadata()?.len();
        // Half an entry, on a full disk, would hide all that come after it.
        (&self.0)
            .write_all(&bytes)
            .inspect_err(|_| drop(self.0.set_len(length)))
    }

    /// What to put back in `root` to be rid of every addition, children before their parents.
    /// [`Node::Absent`] for a directory holds only if nothing else is in it.
    pub fn originals(&self, root: &Root) -> io::Result<Vec<(PathBuf, Node)>> {
        Ok(originals(&self.entries()?, root))
    }

    /// Takes out what earlier starts have added. Nothing may be mounted on `root` yet.
    pub fn undo(&self, root: &Root) -> io::Result<()> {
        let entries = self.entries()?.into_iter();
        let (lasting, passing): (Vec<_>, Vec<_>) = entries.partition(|e| e.stay == Stay::ForGood);
        for (path, original) in originals(&passing, root) {
            match original.put_quietly(&root.locate(&path, Last::Keep)?) {
                Err(e) if Errno::from_io_error(&e) == Some(Errno::NOTEMPTY) => {}
                other => other?,
            }
        }
        self.0.set_len(0)?;
        lasting.iter().try_for_each(|entry| self.record(entry))
    }

    /// The entries up to the first that a power cut has torn.
    fn entries(&self) -> io::Result<Vec<Entry>> {
        let all = read_whole(&self.0)?;
        let mut rest = &all[..];
        let next = || {
            let mut line = Vec::new();
            rest.read_until(b'\n', &mut line).ok()?;
            let mut entry: Entry = serde_json::from_slice(&line).ok()?;
            if let Node::File { content, .. } = &mut entry.before {
                content.resize(Some(entry.before_size).filter(|&n| n <= rest.len())?, 0);
                rest.read_exact(content).ok()?;
            }
            Some(entry)
        };
        Ok(std::iter::from_fn(next).collect())
    }
}

fn originals(entries: &[Entry], root: &Root) -> Vec<(PathBuf, Node)> {
    let mut histories: BTreeMap<PathBuf, Vec<&Entry>> = BTreeMap::new();
    for entry in entries {
        histories.entry(entry.path.clone()).or_default().push(entry);
        if !entry.lines.is_empty() {
            // `useradd` and its kin keep the old list under this name.
            let mut backup = entry.path.clone();
            backup.as_mut_os_string().push("-");
            histories.entry(backup).or_default().push(entry);
        }
    }
    let original = |(path, history): (PathBuf, Vec<&Entry>)| {
        let place = root.locate(&path, Last::Keep).ok()?;
        let now = Node::read(&place).ok().filter(|_| place.path() == path)?;
        let undone = history
            .iter()
            .rfold(now.clone(), |node, e| e.take_back(node));
        (undone != now).then_some((path, undone))
    };
    histories.into_iter().rev().filter_map(original).collect()
}

fn content_of(node: &Node) -> &[u8] {
    match node {
        Node::File { content, .. } => content,
        _ => &[],
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::runtime::assembly::Assembly;
    use crate::runtime::plan::Operation;

    #[test]
    fn undo_takes_out_the_additions_and_keeps_the_users_changes() {
        let directory = tempfile::tempdir().unwrap();
        let tree = directory.path().join("tree");
        fs::create_dir(&tree).unwrap();
        for name in ["cache", "rebuilt", "passwd"] {
            fs::write(tree.join(name), "image\n").unwrap();
        }
        let ledger = || Ledger::open(&directory.path().join("ledger")).unwrap();
        let assembly = Assembly::new(&tree, ledger()).unwrap();
        let file = |path: &str, content: &str| Operation::File {
            path: path.into(),
            content: content.into(),
            mode: 0o644,
        };
        for path in ["/cache", "/rebuilt", "/empty/deep/file", "/used/file"] {
            assembly.apply(&file(path, "first start\n")).unwrap();
        }
        assembly.apply(&file("/cache", "joining step\n")).unwrap();
        let (path, lines) = (Path::new("/passwd"), ["alice".to_owned()]);
        assembly
            .add_lines(path, b"image\nalice\n".into(), &lines)
            .unwrap();
        fs::write(tree.join("passwd"), "image\nalice\nbob\n").unwrap();
        fs::write(tree.join("rebuilt"), "user\n").unwrap();
        fs::write(tree.join("used/result"), "42").unwrap();

        ledger().undo(assembly.root()).unwrap();

        let read = |name| fs::read_to_string(tree.join(name)).ok();
        assert_eq!(read("cache").unwrap(), "image\n");
        assert_eq!(read("rebuilt").unwrap(), "user\n");
        assert_eq!(read("passwd").unwrap(), "image\nbob\n");
        assert_eq!(read("used/result").unwrap(), "42");
        assert_eq!(read("used/file"), None);
        assert!(!tree.join("empty").exists());
    }
}
