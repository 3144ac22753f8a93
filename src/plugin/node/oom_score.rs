//! A task's `oom_score_adj`, which puts it before the container's daemons in the OOM killer's order.

use std::fs::File;
use std::io::{self, Write};
use std::sync::OnceLock;

use crate::helper::reserve::OomScores;

static OWN_SCORE: OnceLock<File> = OnceLock::new();

/// Call this in the task while it is root. Later it is not dumpable, and cannot open the file.
pub fn open() -> io::Result<()> {
    let file = File::options()
        .write(true)
        .open("/proc/self/oom_score_adj")?;
    OWN_SCORE.get_or_init(|| file);
    Ok(())
}

/// Call this once the task has started the daemons, which would inherit the score.
pub fn raise(scores: &OomScores) -> io::Result<()> {
    let write = |mut file: &File| file.write_all(scores.task.to_string().as_bytes());
    OWN_SCORE.get().map_or(Ok(()), write)
}
