//! `enroot-mount`, the name under which hooks find this program.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Parser;

use crate::channel::memory_file;
use crate::config::enroot;
use crate::environment::Environment;
use crate::launch::drop_ins::{ROOT_VARIABLE, read_fstab};
use crate::launch::hooks::{MOUNT_PROGRAM, UNDO_LOG_VARIABLE};
use crate::runtime::root::descriptor_path;
use crate::runtime::rootfs::Rootfs;
use crate::runtime::undo_log::UndoLog;

/// Carry out the lines of fstab files.
#[derive(Parser)]
#[command(name = MOUNT_PROGRAM)]
pub struct EnrootMount {
    /// The directory that the targets are in
    #[arg(long, default_value = "/")]
    root: PathBuf,
    /// Take the lines whose last field is this number
    #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
    pass: i32,
    /// The files, or - for standard input
    #[arg(required = true)]
    fstab: Vec<PathBuf>,
}

impl EnrootMount {
    pub fn if_called() -> Option<Self> {
        let program = std::env::args_os().next()?;
        (Path::new(&program).ends_with(MOUNT_PROGRAM)).then(Self::parse)
    }

    pub fn run(self) -> Result<()> {
        let variables = Environment::of_process();
        let directory = std::env::current_dir().unwrap_or_default();
        let root = directory.join(&self.root);
        // Only the container's own mount points belong in its log.
        let unkept = memory_file("undo log")?;
        let log = variables.path(UNDO_LOG_VARIABLE);
        let log = log.filter(|_| variables.path(ROOT_VARIABLE) == Some(&root));
        let log = log.map_or_else(|| descriptor_path(&unkept.as_fd()), Path::to_owned);
        let rootfs = Rootfs::new(&root, UndoLog::open(&log)?)?;
        for file in &self.fstab {
            let (name, text) = match file == Path::new("-") {
                true => (
                    MOUNT_PROGRAM.into(),
                    std::io::read_to_string(std::io::stdin())?,
                ),
                false => (file.display().to_string(), read_existing(file)?),
            };
            let entries = read_fstab(&name, &text, None, &directory)?;
            let mut entries = entries.iter().filter(|entry| entry.pass == self.pass);
            entries.try_for_each(|entry| rootfs.apply_entry(entry))?;
        }
        Ok(())
    }
}

fn read_existing(file: &Path) -> Result<String> {
    anyhow::ensure!(file.exists(), "there is no file {}", file.display());
    enroot::read(file)
}
