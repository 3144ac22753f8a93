//! Makes srun fail when a save has, and wait for one that is still at work. The nodes' notes tell it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use pyxis_spank::slurm_conf;
use tracing::{error, info};

use crate::environment::Environment;
use crate::helper::save::note;
use crate::helper::save::peers::SrunsList;
use crate::messages::Component;
use crate::plugin::options::{JobFacts, JobOptions, Pattern, Setting};
use crate::store::SaveTarget;
use crate::store::container::unique_name;
use crate::sys::process::on_exit;

const CHECK_INTERVAL: Duration = Duration::from_millis(200);

static WATCH: OnceLock<Option<Watch>> = OnceLock::new();
/// The directories of the targets, as this host sees them.
static TARGETS: Mutex<BTreeMap<PathBuf, Option<SrunsList>>> = Mutex::new(BTreeMap::new());

pub struct Watch {
    pub save_id: String,
    /// What the notes' paths start with. They are in the user's home, or else in srun's directory.
    pub note: PathBuf,
}

/// Returns `None` unless the step is to be saved.
pub fn watch(options: &JobOptions, variables: &Environment) -> Option<&'static Watch> {
    (options.get(Setting::Save)).filter(|_| options.wants_container())?;
    let start = || {
        let save_id = unique_name().ok()?;
        let places = [
            variables.path("HOME").map(Path::to_owned),
            std::env::current_dir().ok(),
        ];
        let is_usable = |place: &PathBuf| {
            place.to_str().is_some()
                && rustix::fs::access(place, rustix::fs::Access::WRITE_OK).is_ok()
        };
        // A node that cannot write there has its note beside the target.
        let place = places
            .into_iter()
            .flatten()
            .find(is_usable)
            .unwrap_or("/".into());
        on_exit(finish);
        Some(Watch {
            note: place.join(format!(".pyxis-unsaved-{save_id}-")),
            save_id,
        })
    };
    WATCH.get_or_init(start).as_ref()
}

/// Notes where a component saves to, and signs the list by which several nodes find each other there.
pub fn before_launch(
    component: &Component,
    facts: &JobFacts,
    is_spread: bool,
    variables: &Environment,
) {
    let Some((save, save_id)) = component
        .options
        .get(Setting::Save)
        .zip(component.save_id.as_ref())
    else {
        return;
    };
    // A node that sees this file knows that its note there will be seen.
    let _ = component.failure_note.as_ref().map(fs::File::create);
    let pattern = Pattern(save.text.clone());
    let mut targets = TARGETS.lock().unwrap_or_else(PoisonError::into_inner);
    if pattern.is_push(facts) {
        targets.entry(save.directory.clone()).or_default();
        return;
    }
    let target = SaveTarget::open(&pattern.path(facts, &save.directory, variables));
    let Some(directory) = target
        .as_ref()
        .ok()
        .and_then(|target| target.path().parent())
    else {
        return;
    };
    let list = targets.entry(directory.to_owned()).or_default();
    if is_spread && !pattern.differs_by_node() && list.is_none() {
        *list = SrunsList::sign(directory, save_id).ok();
    }
}

fn finish(code: i32) {
    let Some(Some(watch)) = WATCH.get() else {
        return;
    };
    let _ = fs::remove_file(&watch.note);
    let targets = std::mem::take(&mut *TARGETS.lock().unwrap_or_else(PoisonError::into_inner));
    let directories = targets
        .keys()
        .map(PathBuf::as_path)
        .chain(watch.note.parent());
    let directories: Vec<_> = directories.collect();
    let notes = wait_for_saves(|| read_notes(&directories, &watch.note));
    let by_node: BTreeMap<_, _> = notes
        .iter()
        .map(|(path, text)| (path.file_name(), text))
        .collect();
    for text in by_node.values() {
        match note::parse(text) {
            (message, true) => error!("--container-save failed: {message}"),
            (message, false) => error!("--container-save: {message}"),
        }
    }
    notes.keys().for_each(|path| drop(fs::remove_file(path)));
    let may_still_save = notes.values().any(|text| !note::parse(text).1);
    (targets.into_values().flatten()).for_each(|list| list.leave(may_still_save));
    if !notes.is_empty() {
        // glibc goes on with the other exit handlers, and takes the new code.
        std::process::exit(code.max(1));
    }
}

type Notes = BTreeMap<PathBuf, String>;

/// After a cancel, srun stops waiting for its step sooner than a node stops its save.
fn wait_for_saves(read: impl Fn() -> Notes) -> Notes {
    let is_final = |notes: &Notes| notes.values().all(|text| note::parse(text).1);
    let mut notes = read();
    if is_final(&notes) {
        return notes;
    }
    info!("waiting for --container-save");
    let (start, limit) = (
        Instant::now(),
        slurm_conf::unkillable_step_timeout() + note::SILENCE,
    );
    let mut last_change = start;
    while !is_final(&notes) && last_change.elapsed() < note::SILENCE && start.elapsed() < limit {
        std::thread::sleep(CHECK_INTERVAL);
        let before = std::mem::replace(&mut notes, read());
        if notes != before {
            last_change = Instant::now();
        }
    }
    if notes.is_empty() {
        info!("--container-save has finished");
    }
    notes
}

fn read_notes(directories: &[&Path], start: &Path) -> Notes {
    let start = start.file_name().unwrap_or_default().as_encoded_bytes();
    let read = |entry: fs::DirEntry| {
        entry.file_name().as_encoded_bytes().strip_prefix(start)?;
        let text = match fs::read_to_string(entry.path()) {
            Err(e) if e.kind() == std::io::ErrorKind::NotFound => return None,
            other => other.unwrap_or_default(),
        };
        Some((entry.path(), text))
    };
    let entries = directories.iter().flat_map(fs::read_dir).flatten();
    entries.flatten().filter_map(read).collect()
}
