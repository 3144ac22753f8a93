//! Lets the nodes of a step find out whether their targets are one file.
//!
//! Before it starts its container, each node signs a list: a directory beside its target. A node that
//! finds an earlier one there, for the same file name, does not save. The list must outlast the first
//! node until the last has seen it. So srun signs it too, if it reaches it, and then removes it as it
//! exits. Otherwise the last node to finish does.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tracing::info;

use crate::channel::Fd;
use crate::messages::SaveNode;
use crate::runtime::root::descriptor_path;
use crate::store::location::is_on_network;

const SRUN: &str = "srun";
const START_TIMEOUT: Duration = Duration::from_secs(5);
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// A node adds a name to the list at each of these.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Signed,
    Started,
    Finished,
}

const STAGES: [Stage; 3] = [Stage::Signed, Stage::Started, Stage::Finished];

/// srun's hold on a list.
pub struct SrunsList(PathBuf);

impl SrunsList {
    pub fn sign(directory: &Path, save_id: &str) -> io::Result<Self> {
        let list = list_in(directory, save_id);
        sign(&list, SRUN).map(|()| Self(list))
    }

    /// A node that `may_still_save` needs the list, and removes it itself.
    pub fn leave(self, may_still_save: bool) {
        let _ = match may_still_save {
            true => fs::remove_file(self.0.join(SRUN)),
            false => fs::remove_dir_all(&self.0),
        };
    }
}

/// One node's view of a list. It is good for as long as the directory's descriptor is open.
pub struct Peers<'a> {
    list: PathBuf,
    target: &'a Path,
    node: &'a SaveNode,
    /// Stands for the target's file name.
    file: u32,
}

/// A node's name in the list, parsed.
struct Signature {
    file: u32,
    rank: u32,
    stage: Stage,
}

impl<'a> Peers<'a> {
    pub fn new(directory: &Fd, target: &'a Path, node: &'a SaveNode) -> Self {
        Self {
            list: list_in(&descriptor_path(directory), &node.save_id),
            file: crc32fast::hash(target.file_name().unwrap_or_default().as_bytes()),
            target,
            node,
        }
    }

    pub fn sign(&self) -> Result<()> {
        let signed = sign(&self.list, &self.own_name(Stage::Signed));
        signed.with_context(|| format!("cannot save to {}", self.target.display()))
    }

    /// For a node whose container has not started.
    pub fn withdraw(&self) {
        let _ = fs::remove_file(self.own_path(Stage::Signed));
        let _ = fs::remove_dir(&self.list);
    }

    /// Tells the later nodes that this one will save.
    pub fn confirm(&self) {
        self.mark(Stage::Started);
    }

    /// Waits a little for an earlier node that is still starting. That one may never get to save, and
    /// if it does, it replaces this node's file.
    pub(super) fn has_earlier_soon(&self) -> bool {
        let start = Instant::now();
        while !self.has_earlier() {
            if !self.has_earlier_at(Stage::Signed) || start.elapsed() > START_TIMEOUT {
                return false;
            }
            std::thread::sleep(CHECK_INTERVAL);
        }
        true
    }

    pub(super) fn has_earlier(&self) -> bool {
        self.has_earlier_at(Stage::Started)
    }

    fn has_earlier_at(&self, stage: Stage) -> bool {
        (self.peers_at(stage)).any(|other| other.rank < self.node.rank)
    }

    pub(super) fn finish(&self) {
        let told = self.list.join(format!("told.{}", self.file));
        if self.peers_at(Stage::Started).next().is_some() && File::create_new(told).is_ok() {
            info!(
                "{} is one file for several nodes, so it holds only the first node's container: put \
                 %N in the path to save each node's",
                self.target.display()
            );
        }
        self.mark(Stage::Finished);
        let all = self.signatures();
        let count = |stage| all.iter().filter(|one| one.stage == stage).count();
        let finished = count(Stage::Finished);
        let may_be_shared = || self.list.join(SRUN).exists() || is_on_network(&self.list);
        if count(Stage::Signed) == finished
            && (finished == self.node.node_count || !may_be_shared())
        {
            let _ = fs::remove_dir_all(&self.list);
        }
    }

    /// A rename could hide the node from another's listing, and a new file needs an inode.
    fn mark(&self, stage: Stage) {
        let path = self.own_path(stage);
        let _ = fs::hard_link(self.own_path(Stage::Signed), &path)
            .or_else(|_| File::create(path).map(drop));
    }

    fn own_name(&self, stage: Stage) -> String {
        format!("{}.{}.{}", self.file, self.node.rank, stage as u8)
    }

    fn own_path(&self, stage: Stage) -> PathBuf {
        self.list.join(self.own_name(stage))
    }

    /// The other nodes that save to the same file, and have reached `stage`.
    fn peers_at(&self, stage: Stage) -> impl Iterator<Item = Signature> {
        let is_peer = move |other: &Signature| {
            other.file == self.file && other.rank != self.node.rank && other.stage == stage
        };
        self.signatures().into_iter().filter(is_peer)
    }

    fn signatures(&self) -> Vec<Signature> {
        let parse = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().ok()?;
            let mut words = name.split('.');
            Some(Signature {
                file: words.next()?.parse().ok()?,
                rank: words.next()?.parse().ok()?,
                stage: *STAGES.get(words.next()?.parse::<usize>().ok()?)?,
            })
        };
        let entries = fs::read_dir(&self.list).into_iter().flatten().flatten();
        entries.filter_map(parse).collect()
    }
}

fn list_in(directory: &Path, save_id: &str) -> PathBuf {
    directory.join(format!(".pyxis-nodes-{save_id}"))
}

fn sign(list: &Path, name: &str) -> io::Result<()> {
    let sign = || match fs::create_dir(list) {
        Err(e) if e.kind() != ErrorKind::AlreadyExists => Err(e),
        _ => File::create(list.join(name)).map(drop),
    };
    // Another node may remove the list between the two calls.
    sign().or_else(|_| sign())
}
