//! The host's names for a container's files.

use std::ffi::OsString;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::messages::Bind;
use crate::runtime::root::Root;

pub(super) struct Translator<'a> {
    root: Root,
    /// The root of a process in the container, under `/proc`.
    view: PathBuf,
    binds: &'a [Bind],
}

impl<'a> Translator<'a> {
    pub fn new(process: &Path, binds: &'a [Bind]) -> std::io::Result<Self> {
        let view = process.join("root");
        let root = Root::open(view.join("."))?;
        Ok(Self { root, view, binds })
    }

    /// Where the host has the file that is at `path`, which is free of links, if it has it.
    pub fn on_host(&self, path: &Path) -> Option<PathBuf> {
        let identity = |path: &Path| path.metadata().map(|m| (m.dev(), m.ino())).ok();
        let wanted = identity(&self.through_process(path))?;
        let mut candidates = self.binds.iter().rev().filter_map(|bind| {
            let rest = path.strip_prefix(&bind.target).ok()?;
            Some(bind.source.join(rest).components().collect::<PathBuf>())
        });
        candidates.find(|candidate| identity(candidate) == Some(wanted))
    }

    fn through_process(&self, path: &Path) -> PathBuf {
        self.view.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// Replaces the first argument that names a script. sbatch takes only one that starts with `#!`.
    pub fn translate_script(&self, arguments: &mut [OsString], directory: &Path) {
        let script = |argument: &OsString| {
            let path = self.root.canonicalize(directory.join(argument))?;
            let mut start = [0; 2];
            self.root
                .open_file(&path)
                .ok()??
                .read_exact(&mut start)
                .ok()?;
            (start == *b"#!").then_some(path)
        };
        if arguments
            .iter()
            .any(|word| word.as_encoded_bytes().starts_with(b"--wrap"))
        {
            return;
        }
        let is_job_name = |index: usize| {
            index > 0
                && ["-J", "--job-name"]
                    .iter()
                    .any(|name| arguments[index - 1] == *name)
        };
        let mut candidates = (0..arguments.len()).filter(|&index| !is_job_name(index));
        if let Some((path, index)) =
            candidates.find_map(|index| Some((script(&arguments[index])?, index)))
        {
            let on_host = self.on_host(&path);
            arguments[index] = on_host
                .unwrap_or_else(|| self.through_process(&path))
                .into();
        }
    }
}
