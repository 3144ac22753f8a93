//! Makes srun fail when a save has.
//!
//! Slurm gives a plugin no way to change a task's exit code after the task has ended. So a node
//! leaves a note in the user's home, or else in srun's directory, until its save has succeeded,
//! and srun looks for one.

use std::fs::{self, DirEntry};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use tracing::error;

use crate::environment::Environment;
use crate::plugin::options::{JobOptions, Setting};
use crate::store::container::unique_name;
use crate::sys::process::on_exit;

static NOTE: OnceLock<Option<PathBuf>> = OnceLock::new();

/// What the notes' paths start with, if the step is to be saved.
pub fn watch(options: &JobOptions, variables: &Environment) -> Option<PathBuf> {
    options
        .get(Setting::Save)
        .filter(|_| options.wants_container())?;
    let start = || {
        let name = format!(".pyxis-unsaved-{}-", unique_name().ok()?);
        let places = [
            variables.path("HOME").map(Path::to_owned),
            std::env::current_dir().ok(),
        ];
        let is_writable =
            |place: &PathBuf| rustix::fs::access(place, rustix::fs::Access::WRITE_OK).is_ok();
        let note = places.into_iter().flatten().find(is_writable)?.join(name);
        note.to_str()?;
        on_exit(look_for_notes);
        Some(note)
    };
    NOTE.get_or_init(start).clone()
}

fn look_for_notes(code: i32) {
    let notes = NOTE.get().and_then(|note| take_notes(note.as_ref()?));
    for text in notes.iter().flatten() {
        error!("--container-save failed: {}", text.trim_end());
    }
    if notes.is_some_and(|notes| !notes.is_empty()) {
        // glibc goes on with the other exit handlers, and takes the new code.
        std::process::exit(code.max(1));
    }
}

fn take_notes(note: &Path) -> Option<Vec<String>> {
    let start = note.file_name()?.to_str()?;
    let take = |entry: DirEntry| {
        entry.file_name().to_str()?.strip_prefix(start)?;
        let text = fs::read_to_string(entry.path()).unwrap_or_default();
        let _ = fs::remove_file(entry.path());
        Some(text)
    };
    Some(
        fs::read_dir(note.parent()?)
            .ok()?
            .flatten()
            .filter_map(take)
            .collect(),
    )
}
