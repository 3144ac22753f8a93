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

use anyhow::{Context, Result};
use tracing::info;

use crate::channel::Fd;
use crate::messages::SaveNode;
use crate::runtime::root::descriptor_path;
use crate::store::location::is_on_network;

const SRUN: &str = "srun";
const FINISHED: &str = ".finished";

/// srun's hold on a list. Dropping it removes the list.
pub struct SrunsList(PathBuf);

impl SrunsList {
    pub fn sign(directory: &Path, save_id: &str) -> io::Result<Self> {
        let list = Self(list_in(directory, save_id));
        sign(&list.0, SRUN).map(|()| list)
    }
}

impl Drop for SrunsList {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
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
    rank: (usize, u32),
    has_finished: bool,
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
        let signed = sign(&self.list, &self.own_name());
        signed.with_context(|| format!("cannot save to {}", self.target.display()))
    }

    /// For a node whose container has not started.
    pub fn withdraw(&self) {
        let _ = fs::remove_file(self.list.join(self.own_name()));
        let _ = fs::remove_dir(&self.list);
    }

    pub(super) fn has_earlier(&self) -> bool {
        (self.signatures().iter())
            .any(|other| other.file == self.file && other.rank < self.node.rank)
    }

    pub(super) fn finish(&self) {
        let is_peer = |other: &Signature| other.file == self.file && other.rank != self.node.rank;
        let told = self.list.join(format!("told.{}", self.file));
        if self.signatures().iter().any(is_peer) && File::create_new(told).is_ok() {
            info!(
                "{} is one file for several nodes, so only the first node's container is saved: put \
                 %N in the path to save each node's",
                self.target.display()
            );
        }
        let own = self.own_name();
        // A rename could hide the node from another's listing, and a new file needs an inode.
        let (signed, finished) = (self.list.join(&own), self.list.join(own + FINISHED));
        let _ = fs::hard_link(signed, &finished).or_else(|_| File::create(finished).map(drop));
        let all = self.signatures();
        let finished = all.iter().filter(|one| one.has_finished).count();
        let may_be_shared = || self.list.join(SRUN).exists() || is_on_network(&self.list);
        if all.len() == 2 * finished && (Some(finished) == self.node.node_count || !may_be_shared())
        {
            let _ = fs::remove_dir_all(&self.list);
        }
    }

    fn own_name(&self) -> String {
        let (component, index) = self.node.rank;
        format!("{}.{component}.{index}", self.file)
    }

    fn signatures(&self) -> Vec<Signature> {
        let parse = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().ok()?;
            let mut words = name.split('.');
            Some(Signature {
                file: words.next()?.parse().ok()?,
                rank: (words.next()?.parse().ok()?, words.next()?.parse().ok()?),
                has_finished: name.ends_with(FINISHED),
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
