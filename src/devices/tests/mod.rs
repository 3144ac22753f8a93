//! What containers get on fake machines. `tests/slurm/{gpus,drivers}.rs` apply such plans.

mod cdi;
mod compat;
mod driver;
mod nodes;

use std::path::{Path, PathBuf};

use anyhow::Result;
use tempfile::TempDir;
use testbed::gpus::{Layout, Tree};

use super::additions::additions_from;
use super::loader::{CACHE, Cache, Machine};
use super::variables::{MELLANOX_DEVICES, NVIDIA_CAPABILITIES, NVIDIA_DEVICES};
use super::*;
use crate::config::devices::DeviceSettings;
use crate::environment::{Change, Environment};
use crate::runtime::plan::{Operation, Source};
use crate::runtime::root::Root;

/// A machine, an image and a step's GPUs.
struct Fixture {
    host: Host,
    root: Root,
    settings: DeviceSettings,
    allocation: Allocation,
    directory: TempDir,
}

fn nvidia_machine() -> Tree {
    Tree::new().nvidia_gpus().nvidia_driver(Layout::Ubuntu)
}

fn variables(pairs: &[(&str, &str)]) -> Environment {
    pairs.iter().copied().collect()
}

impl Fixture {
    /// The step has the GPUs at the indexes `granted` among those that the machine reports.
    fn new(machine: &Tree, image: &Tree, granted: &[usize]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let top = directory.path().canonicalize().unwrap();
        machine.write_to(&top.join("host"));
        std::fs::create_dir(top.join("image")).unwrap();
        image.write_to(&top.join("image"));
        let host = Host::at(top.join("host"));
        let settings = DeviceSettings {
            cdi_directories: Vec::new(),
            ..DeviceSettings::default()
        };
        let listed = Allocation::everything_on(&host, &settings).listed;
        Self {
            allocation: Allocation::new(listed, granted, Holder::Step, &settings),
            root: Root::open(top.join("image")).unwrap(),
            host,
            settings,
            directory,
        }
    }

    fn try_plan(&self, container: &[(&str, &str)]) -> Result<Additions> {
        let request = Request {
            allocation: &self.allocation,
            job: &Environment::default(),
            container: &variables(container),
            root: &self.root,
            settings: &self.settings,
        };
        additions_from(&self.host, &request, &[])
    }

    fn plan(&self, container: &[(&str, &str)]) -> Additions {
        self.try_plan(container).unwrap()
    }

    /// The host's file that the loader would open for `name`, or the image's.
    fn loaded(&self, plan: &Additions, name: &str) -> Option<String> {
        let cache = Cache::parse(plan.file(CACHE)?).unwrap();
        let path = cache.find(name, Machine::NATIVE.cache_flags())?;
        Some(self.origin(plan, str::from_utf8(path).unwrap()))
    }

    /// Where a path in the container leads, through the plan's links and mounts.
    fn origin(&self, plan: &Additions, path: impl AsRef<Path>) -> String {
        let path = path.as_ref();
        for operation in plan.operations.iter().rev() {
            match operation {
                Operation::Symlink { path: link, target } if link == path => {
                    return self.origin(plan, path.parent().unwrap().join(target));
                }
                Operation::Mount(mount) if mount.target == path => {
                    let Source::Host(source) = &mount.source else {
                        continue;
                    };
                    let inside = source.strip_prefix(self.host.path("/")).unwrap();
                    return format!("host:/{}", inside.display());
                }
                _ => {}
            }
        }
        path.display().to_string()
    }

    fn image(&self) -> PathBuf {
        self.directory.path().join("image")
    }
}

impl Additions {
    /// The nodes in `/dev`, joined by spaces.
    fn nodes(&self) -> String {
        let node = |operation: &Operation| match operation {
            Operation::Mount(m) => Some(m.target.strip_prefix("/dev").ok()?.display().to_string()),
            _ => None,
        };
        Vec::from_iter(self.operations.iter().filter_map(node)).join(" ")
    }

    fn file(&self, wanted: impl AsRef<Path>) -> Option<&[u8]> {
        let mut operations = self.operations.iter();
        operations.find_map(|operation| match operation {
            Operation::File { path, content, .. } if path == wanted.as_ref() => Some(&content[..]),
            _ => None,
        })
    }

    fn text(&self, path: impl AsRef<Path>) -> Option<&str> {
        self.file(path).map(|bytes| str::from_utf8(bytes).unwrap())
    }
}
