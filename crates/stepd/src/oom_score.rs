//! A task's `oom_score_adj`. Only root can open it, since a task that has become its user is not dumpable.

use std::fs::File;
use std::io;
use std::sync::OnceLock;

use pyxis_spank::Task;

static OWN_SCORE: OnceLock<File> = OnceLock::new();

pub(crate) fn open() -> io::Result<()> {
    let file = File::options()
        .write(true)
        .open("/proc/self/oom_score_adj")?;
    OWN_SCORE.get_or_init(|| file);
    Ok(())
}

/// The kernel checks a write against the task's own privileges.
pub fn file(_: &Task) -> Option<&'static File> {
    OWN_SCORE.get()
}
