//! The log of the changes that starts have made to a container's own files.
//!
//! Mount points, account entries and the loader's cache must be ordinary files, or `useradd` and
//! `ldconfig` could not replace them. The undo log lets the next start remove them, and lets a save
//! leave them out. A file that the user has changed since then stays as it is.
//!
//! An entry is a line of JSON, then the bytes of the file that the change replaced. The user can
//! write to the log, and helpers outside the job's cgroup read it, so every read has a limit.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, Read, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLock, RwLockReadGuard};

use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::node::{Node, Time};
use super::root::{Last, Root, shown_path};

/// The limit on the log, and on the files that are restored from it. A usual log has 10 KB.
const MAX_SIZE: u64 = 256 << 20;

/// How long a change stays in a named container.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Persistence {
    UntilNextStart,
    /// Later starts keep the change, and only a save leaves it out.
    #[serde(rename = "ForGood")]
    Persistent,
}

/// Enough of a node to tell whether it is still the one that a start made.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Fingerprint {
    Absent,
    Directory,
    File { size: usize, modified: Time },
    Symlink(#[serde(with = "crate::bytes_as_text")] PathBuf),
}

impl Fingerprint {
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
pub struct UndoEntry {
    #[serde(with = "crate::bytes_as_text")]
    path: PathBuf,
    before: Node,
    before_size: usize,
    #[serde(rename = "made")]
    after: Fingerprint,
    /// The lines that the change added. They are removed even if the user has edited the file.
    lines: Vec<String>,
    #[serde(rename = "stay")]
    persistence: Persistence,
}

impl UndoEntry {
    /// `path` must be free of symbolic links.
    pub fn for_change(
        path: PathBuf,
        before: Node,
        after: &Node,
        lines: &[String],
        persistence: Persistence,
    ) -> Self {
        Self {
            path,
            before_size: content_of(&before).len(),
            before,
            after: Fingerprint::of(after),
            lines: lines.to_vec(),
            persistence,
        }
    }

    fn is_persistent(&self) -> bool {
        self.persistence == Persistence::Persistent
    }

    fn write_to(&self, bytes: &mut Vec<u8>) -> io::Result<()> {
        serde_json::to_writer(&mut *bytes, self)?;
        bytes.push(b'\n');
        bytes.extend(content_of(&self.before));
        Ok(())
    }

    /// Returns what `node` would be without this entry's change.
    fn revert(&self, mut node: Node) -> Node {
        if Fingerprint::of(&node) == self.after {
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

pub struct UndoLog {
    path: PathBuf,
    /// [`UndoLog::undo`] may replace the file.
    file: RwLock<File>,
}

impl UndoLog {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self {
            path: path.to_owned(),
            file: open_file(path)?.into(),
        })
    }

    /// Call this before the change is made. An entry whose change was never made has no effect.
    pub fn record(&self, entry: &UndoEntry) -> io::Result<()> {
        let mut bytes = Vec::new();
        entry.write_to(&mut bytes)?;
        let length = self.length()?;
        self.check_size(length + bytes.len() as u64)?;
        // Half an entry, on a full disk, would hide all that come after it.
        (&*self.file())
            .write_all(&bytes)
            .inspect_err(|_| drop(self.file().set_len(length)))
    }

    /// Returns what must be put back in `root` to revert every change, children before their
    /// parents. [`Node::Absent`] for a directory holds only if the directory is otherwise empty.
    pub fn originals(&self, root: &Root) -> io::Result<Vec<(PathBuf, Node)>> {
        self.originals_of(&parse(&self.read()?), root)
    }

    /// Reverts the changes that are not persistent. Nothing may be mounted on `root` yet.
    pub fn undo(&self, root: &Root) -> io::Result<()> {
        let old = self.read()?;
        let (persistent, temporary): (Vec<_>, Vec<_>) =
            parse(&old).into_iter().partition(UndoEntry::is_persistent);
        for (path, original) in self.originals_of(&temporary, root)? {
            match original.put_keeping_parent_time(&root.locate(&path, Last::Keep)?) {
                Err(e) if Errno::from_io_error(&e) == Some(Errno::NOTEMPTY) => {}
                other => other?,
            }
        }
        let mut new = Vec::new();
        (persistent.iter()).try_for_each(|entry| entry.write_to(&mut new))?;
        // Both ways are atomic, so a start that is killed loses no persistent entry.
        match old.starts_with(&new) {
            true => self.file().set_len(new.len() as u64),
            false => self.replace(&new),
        }
    }

    fn replace(&self, content: &[u8]) -> io::Result<()> {
        let staged = self.path.with_extension("new");
        let mut file = open_file(&staged)?;
        file.set_len(0)?;
        file.write_all(content)?;
        std::fs::rename(staged, &self.path)?;
        *self.file.write().unwrap_or_else(PoisonError::into_inner) = file;
        Ok(())
    }

    fn file(&self) -> RwLockReadGuard<'_, File> {
        self.file.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn read(&self) -> io::Result<Vec<u8>> {
        let length = self.length()?;
        self.check_size(length)?;
        let mut content = vec![0; length as usize];
        self.file().read_exact_at(&mut content, 0)?;
        Ok(content)
    }

    fn length(&self) -> io::Result<u64> {
        let metadata = self.file().metadata()?;
        match metadata.is_file() {
            true => Ok(metadata.len()),
            false => Err(self.unusable("is not a regular file")),
        }
    }

    fn check_size(&self, size: u64) -> io::Result<()> {
        match size <= MAX_SIZE {
            true => Ok(()),
            false => Err(self.unusable(&format!("covers more than {} MiB", MAX_SIZE >> 20))),
        }
    }

    fn unusable(&self, cause: &str) -> io::Error {
        io::Error::other(format!(
            "the undo log {} {cause}: delete it, and the container keeps what its starts added",
            shown_path(&self.path).display()
        ))
    }

    fn originals_of(&self, entries: &[UndoEntry], root: &Root) -> io::Result<Vec<(PathBuf, Node)>> {
        let mut histories: BTreeMap<PathBuf, Vec<&UndoEntry>> = BTreeMap::new();
        for entry in entries {
            histories.entry(entry.path.clone()).or_default().push(entry);
            if !entry.lines.is_empty() {
                // `useradd` and `groupadd` keep the old list under this name.
                let mut backup = entry.path.clone();
                backup.as_mut_os_string().push("-");
                histories.entry(backup).or_default().push(entry);
            }
        }
        let (mut originals, mut size) = (Vec::new(), 0);
        for (path, history) in histories.into_iter().rev() {
            let place = root.locate(&path, Last::Keep).ok();
            let place = place.filter(|place| place.path() == path);
            let Some(now) = place.and_then(|place| Node::read(&place).ok()) else {
                continue;
            };
            let original = (history.iter()).rfold(now.clone(), |node, entry| entry.revert(node));
            if original != now {
                size += content_of(&original).len() as u64;
                self.check_size(size)?;
                originals.push((path, original));
            }
        }
        Ok(originals)
    }
}

/// `O_NONBLOCK` keeps a FIFO or a device in the log's place from blocking the caller.
fn open_file(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).append(true).create(true);
    options.custom_flags(libc::O_NONBLOCK).open(path)
}

/// Returns the entries before the first one that a power cut has left incomplete.
fn parse(mut rest: &[u8]) -> Vec<UndoEntry> {
    let next = || {
        let mut line = Vec::new();
        rest.read_until(b'\n', &mut line).ok()?;
        let mut entry: UndoEntry = serde_json::from_slice(&line).ok()?;
        if let Node::File { content, .. } = &mut entry.before {
            content.resize(Some(entry.before_size).filter(|&n| n <= rest.len())?, 0);
            rest.read_exact(content).ok()?;
        }
        Some(entry)
    };
    std::iter::from_fn(next).collect()
}

fn content_of(node: &Node) -> &[u8] {
    match node {
        Node::File { content, .. } => content,
        _ => &[],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_format_is_that_of_release_0_1_0() {
        let stored = concat!(
            r#"{"path":"/etc/group","before":{"File":{"mode":420,"modified":{"seconds":1,"#,
            r#""nanoseconds":0}}},"before_size":10,"made":{"File":{"size":21,"modified":"#,
            r#"{"seconds":2,"nanoseconds":0}}},"lines":["alice:x:7:"],"stay":"UntilNextStart"}"#,
            "\nroot:x:0:\n",
            r#"{"path":"/home/alice","before":"Absent","before_size":0,"made":"Directory","#,
            r#""lines":[],"stay":"ForGood"}"#,
            "\n",
        );
        let entries = parse(format!("{stored}{{\"path\":").as_bytes());
        let persistent = entries.iter().map(UndoEntry::is_persistent);
        assert_eq!(Vec::from_iter(persistent), [false, true]);
        let mut written = Vec::new();
        for entry in entries {
            entry.write_to(&mut written).unwrap();
        }
        assert_eq!(String::from_utf8(written).unwrap(), stored);
    }
}
