//! The file by which a node tells srun that its save has not succeeded.
//!
//! Slurm gives a plugin no way to change a task's exit code after the task has ended. So a node
//! keeps a note until its save has succeeded, and srun looks for one. The note is made before the
//! job's command runs, since that may use up the user's quota. Its first line is for the user. A
//! second one is there while the save may still succeed, and changes while the save is at work.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{self, AtFlags, Mode, OFlags};

use crate::messages::Save;
use crate::store::Heartbeat;
use crate::sys::host_name;

/// srun gives up on a save whose note has not changed for this long.
pub const SILENCE: Duration = Duration::from_secs(10);
const UNFINISHED: &str = "\nunfinished ";

/// The message in a note, and whether that is the node's last word.
pub fn parse(text: &str) -> (&str, bool) {
    match text.split_once(UNFINISHED) {
        Some((message, _)) => (message, false),
        // A full disk may have had no room for the text.
        None if text.is_empty() => (
            "a save did not finish: see `pyxis list` on the step's nodes",
            false,
        ),
        None => (text.trim_end(), true),
    }
}

/// The directory for a note, held open so that a task still reaches it from inside its container.
pub struct Place {
    directory: OwnedFd,
    name: OsString,
}

impl Place {
    pub fn of(note: &Path) -> Option<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Self::beside(fs::open(note.parent()?, flags, Mode::empty()).ok()?, note)
    }

    /// The place of the same name in another directory.
    fn beside(directory: impl AsFd, note: &Path) -> Option<Self> {
        Some(Self {
            directory: directory.as_fd().try_clone_to_owned().ok()?,
            name: note.file_name()?.to_owned(),
        })
    }

    fn open(&self) -> Option<File> {
        let flags =
            OFlags::WRONLY | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = fs::openat(&self.directory, &self.name, flags, Mode::RUSR | Mode::WUSR);
        file.ok().map(File::from)
    }
}

/// Makes the note of a step that is about to run: at `usual`, and beside the target unless that
/// is known to reach srun.
pub fn create(usual: Option<Place>, is_seen_by_srun: bool, save: &Save) {
    let beside_target = || Place::beside(&save.directory, save.failure_note.as_ref()?)?.open();
    let text = format!(
        "the save to {} did not begin: see `pyxis list` on {}{UNFINISHED}0\n",
        save.path.display(),
        host_name()
    );
    let mut files = Vec::from_iter(usual.and_then(|place| place.open()));
    if files.is_empty() || !is_seen_by_srun {
        files.extend(beside_target());
    }
    write(&files, &text);
}

/// A running save's note. It is also beside the target, since srun may not share the node's home.
pub(super) struct Note {
    places: Vec<Place>,
    files: Arc<[File]>,
    target: PathBuf,
    advice: String,
    heartbeat: Option<Heartbeat>,
}

impl Note {
    pub fn open(save: &Save) -> Self {
        let places = |note: &PathBuf| [Place::of(note), Place::beside(&save.directory, note)];
        let places: Vec<_> = save
            .failure_note
            .iter()
            .flat_map(places)
            .flatten()
            .collect();
        let note = Self {
            files: places.iter().filter_map(Place::open).collect(),
            places,
            target: save.path.clone(),
            advice: format!("see `pyxis list` on {}", host_name()),
            heartbeat: None,
        };
        note.beat();
        note
    }

    pub fn advise(&mut self, advice: String) {
        (self.heartbeat, self.advice) = (None, advice);
        self.beat();
    }

    fn beat(&self) {
        self.beater()(0);
    }

    /// Starts a thread.
    pub fn keep_beating(&mut self) {
        self.heartbeat = Heartbeat::start(SILENCE, self.beater()).ok();
    }

    fn beater(&self) -> impl Fn(u64) + use<> {
        let (files, target) = (Arc::clone(&self.files), self.target.display());
        let message = format!(
            "the save to {target} did not finish while srun waited; {}",
            self.advice
        );
        move |_| {
            write(
                &files,
                &format!("{message}{UNFINISHED}{}\n", fastrand::u32(..)),
            )
        }
    }

    pub fn fail(mut self) {
        self.heartbeat = None;
        let (target, advice) = (self.target.display(), self.advice);
        write(
            &self.files,
            &format!("the save to {target} did not finish; {advice}\n"),
        );
    }

    pub fn remove(self) {
        // NFS keeps a file that is still open, under another name.
        drop((self.heartbeat, self.files));
        for place in self.places {
            let _ = fs::unlinkat(&place.directory, &place.name, AtFlags::empty());
        }
    }
}

/// Writes in place, which needs no new inode or block. An empty note still tells of a failure.
fn write(files: &[File], text: &str) {
    for file in files {
        let _ = (file.write_all_at(text.as_bytes(), 0))
            .and_then(|()| file.set_len(text.len() as u64))
            // A file server gets the text when a descriptor is closed.
            .and_then(|()| file.try_clone());
    }
}
