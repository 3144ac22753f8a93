//! Writing a tree into a directory, on several threads.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::mem;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustix::fs::{self, AtFlags, Mode, OFlags, Timestamps, XattrFlags};
use rustix::io::Errno;

use super::{Attributes, Directory, Kind, NodeId, Source, Step, Table, Tree, copy_range, shown};
use crate::pipeline::{self, Submit};
use crate::processors;
use crate::progress::Progress;
use crate::squashfs::format::inode::is_device;

/// Beyond this, threads only wait for each other in the file system.
const MAX_THREADS: usize = 16;
/// The most that one job writes. It is a multiple of every block size.
const JOB_BYTES: u64 = 4 << 20;
const JOB_FILES: usize = 64;
const BUFFER_BYTES: u64 = 1 << 20;

enum Job {
    /// Whole entries of one directory.
    Entries(Vec<(PathBuf, NodeId)>),
    Part(Arc<Transfer>, Range<u64>),
    /// This job is collected after all parts of the file.
    Finish(Arc<Transfer>),
}

/// A regular file that is being filled.
struct Transfer {
    id: NodeId,
    path: PathBuf,
    source: Source,
    target: File,
}

pub(super) struct Extraction<'a> {
    tree: &'a Tree,
    root: Directory,
    progress: &'a Progress,
}

impl Tree {
    /// Fills an empty directory. Devices are left out, since only root can make them.
    pub fn extract(&self, directory: &Path, progress: &Progress) -> Result<()> {
        let names = self.count_names()?;
        progress.expect(self.content_size(&names));
        let extraction = &Extraction::new(self, directory, progress)?;
        let worker = |_| {
            let mut buffer = vec![0; BUFFER_BYTES as usize];
            move |job| extraction.work(job, &mut buffer)
        };
        pipeline::run(
            (0..processors::available().min(MAX_THREADS))
                .map(worker)
                .collect(),
            |submit| extraction.plan(submit),
            |done| done.map_or(Ok(()), |transfer| extraction.finish(&transfer)),
        )?;

        extraction.finish_tree(&names)
    }

    pub(super) fn is_device(&self, id: NodeId) -> bool {
        is_device(self[id].kind.file_type())
    }
}

impl<'a> Extraction<'a> {
    pub fn new(tree: &'a Tree, directory: &Path, progress: &'a Progress) -> Result<Self> {
        Ok(Self {
            tree,
            root: Directory::open(directory)?,
            progress,
        })
    }

    /// Makes the hard links, and gives the directories their attributes. It can be repeated.
    pub fn finish_tree(&self, names: &Table<u32>) -> Result<()> {
        let (tree, mut first_names) = (self.tree, HashMap::new());
        tree.walk(|step, path, id| match step {
            Step::First if names[id] > 1 && !tree.is_device(id) => {
                first_names.insert(id, path.to_owned());
                Ok(())
            }
            Step::Link if !tree.is_device(id) => at(path, || self.link(&first_names[&id], path)),
            _ => Ok(()),
        })?;
        // A directory's mode may forbid changes, and a change would set its time.
        tree.walk(|step, path, id| match step {
            Step::Leave => at(path, || {
                let directory = self.root.open_below(path, OFlags::DIRECTORY)?;
                apply(&tree[id].attributes, &directory)
            }),
            _ => Ok(()),
        })
    }

    fn plan(&self, submit: Submit<Job>) -> Result<()> {
        let (mut batch, mut batch_bytes) = (Vec::new(), 0);
        self.tree.walk(|step, path, id| {
            let leaves_directory = matches!(step, Step::Enter | Step::Leave);
            let full = batch.len() >= JOB_FILES || batch_bytes >= JOB_BYTES;
            if !batch.is_empty() && (leaves_directory || full) {
                batch_bytes = 0;
                submit(Job::Entries(mem::take(&mut batch)))?;
            }
            match (step, &self.tree[id].kind) {
                (Step::Enter, _) if id != Tree::ROOT => at(path, || {
                    Ok(fs::mkdirat(self.parent(path)?, name(path), Mode::RWXU)?)
                })?,
                (Step::First, &Kind::File { size, .. }) if size > JOB_BYTES => {
                    let parent = at(path, || self.parent(path))?;
                    let transfer = Arc::new(self.begin(&parent, path, id)?);
                    self.parts(&transfer, size, |part| {
                        submit(Job::Part(transfer.clone(), part))
                    })?;
                    submit(Job::Finish(transfer))?;
                }
                (Step::First, kind) if !self.tree.is_device(id) => {
                    batch.push((path.to_owned(), id));
                    if let Kind::File { size, .. } = kind {
                        batch_bytes += size;
                    }
                }
                _ => {}
            }
            Ok(())
        })
    }

    fn work(&self, job: Job, buffer: &mut [u8]) -> Result<Option<Arc<Transfer>>> {
        match job {
            Job::Entries(entries) => {
                let parent = at(&entries[0].0, || self.parent(&entries[0].0))?;
                for (path, id) in &entries {
                    self.create(&parent, path, *id, buffer)?;
                }
            }
            Job::Part(transfer, part) => self.fill(&transfer, part, buffer)?,
            Job::Finish(transfer) => return Ok(Some(transfer)),
        }
        Ok(None)
    }

    pub fn create(&self, parent: &File, path: &Path, id: NodeId, buffer: &mut [u8]) -> Result<()> {
        let (node, name) = (&self.tree[id], name(path));
        if let Kind::File { size, .. } = node.kind {
            let transfer = self.begin(parent, path, id)?;
            self.parts(&transfer, size, |part| self.fill(&transfer, part, buffer))?;
            return self.finish(&transfer);
        }
        at(path, || {
            if let Kind::Symlink(target) = &node.kind {
                fs::symlinkat(target, parent, name)?;
            } else {
                let mode = Mode::from_raw_mode(node.attributes.mode.into());
                fs::mknodat(parent, name, node.kind.file_type(), mode, 0)?;
                fs::chmodat(parent, name, mode, AtFlags::empty())?;
            }
            let times = times(&node.attributes);
            Ok(fs::utimensat(
                parent,
                name,
                &times,
                AtFlags::SYMLINK_NOFOLLOW,
            )?)
        })
    }

    fn begin(&self, parent: &File, path: &Path, id: NodeId) -> Result<Transfer> {
        let Kind::File { origin, .. } = &self.tree[id].kind else {
            unreachable!("only files have content");
        };
        let source = origin.open(path)?.with_context(|| changed(path))?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let create = || {
            Ok(fs::openat(
                parent,
                name(path),
                flags,
                Mode::RUSR | Mode::WUSR,
            )?)
        };
        Ok(Transfer {
            id,
            path: path.to_owned(),
            source,
            target: at(path, create)?.into(),
        })
    }

    /// Passes on the ranges that hold data, in pieces no larger than a job.
    fn parts(
        &self,
        transfer: &Transfer,
        size: u64,
        mut fill: impl FnMut(Range<u64>) -> Result<()>,
    ) -> Result<()> {
        let mut offset = 0;
        while let Some(data) = transfer.source.next_data(offset, size)? {
            self.progress.advance(data.start - offset);
            for start in data.clone().step_by(JOB_BYTES as usize) {
                fill(start..data.end.min(start + JOB_BYTES))?;
            }
            offset = data.end;
        }
        if offset < size {
            self.progress.advance(size - offset);
            at(&transfer.path, || Ok(transfer.target.set_len(size)?))?;
        }
        Ok(())
    }

    fn fill(&self, transfer: &Transfer, part: Range<u64>, buffer: &mut [u8]) -> Result<()> {
        let (path, target) = (&transfer.path, &transfer.target);
        if let Source::Disk(file) = &transfer.source {
            at(path, || {
                Ok(copy_range(file, part.clone(), target, part.start)?)
            })?;
        } else {
            for start in part.clone().step_by(buffer.len()) {
                let buffer = &mut buffer[..(part.end - start).min(BUFFER_BYTES) as usize];
                let length = transfer.source.read_at(buffer, start, path)?;
                ensure!(length == buffer.len(), changed(path));
                at(path, || Ok(target.write_all_at(buffer, start)?))?;
            }
        }
        self.progress.advance(part.end - part.start);
        Ok(())
    }

    fn finish(&self, transfer: &Transfer) -> Result<()> {
        let attributes = &self.tree[transfer.id].attributes;
        at(&transfer.path, || apply(attributes, &transfer.target))
    }

    fn link(&self, old: &Path, new: &Path) -> Result<()> {
        let (from, to) = (self.parent(old)?, self.parent(new)?);
        exists_is_fine(fs::linkat(from, name(old), to, name(new), AtFlags::empty()))
    }

    pub fn parent(&self, path: &Path) -> Result<File> {
        let parent = path.parent().unwrap_or(path);
        Ok(self.root.open_below(parent, OFlags::DIRECTORY)?)
    }
}

pub(super) fn apply(attributes: &Attributes, file: &File) -> Result<()> {
    for xattr in attributes.xattrs.iter().flat_map(|xattrs| xattrs.iter()) {
        match fs::fsetxattr(file, &*xattr.name, &xattr.value, XattrFlags::empty()) {
            // File systems differ in whether they take attributes, and how many.
            Ok(()) | Err(Errno::NOTSUP | Errno::NOSPC | Errno::TOOBIG | Errno::RANGE) => {}
            Err(other) => return Err(other.into()),
        }
    }
    fs::fchmod(file, Mode::from_raw_mode(attributes.mode.into()))?;
    Ok(fs::futimens(file, &times(attributes))?)
}

fn times(attributes: &Attributes) -> Timestamps {
    Timestamps {
        // As for a layer's files, an old time would invite a cleaner.
        last_access: fs::Timespec {
            tv_sec: 0,
            tv_nsec: fs::UTIME_NOW,
        },
        last_modification: attributes.mtime,
    }
}

pub(super) fn name(path: &Path) -> &OsStr {
    path.file_name().unwrap_or_default()
}

pub(super) fn at<T>(path: &Path, write: impl FnOnce() -> Result<T>) -> Result<T> {
    write().with_context(|| format!("cannot write {}", shown(path).display()))
}

pub(super) fn changed(path: &Path) -> String {
    format!("{} changed while it was copied", shown(path).display())
}

pub(super) fn exists_is_fine(made: Result<(), Errno>) -> Result<()> {
    match made {
        Err(Errno::EXIST) => Ok(()),
        other => Ok(other?),
    }
}
