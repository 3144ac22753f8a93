//! Warns before a job is queued that its `.sqsh` cannot be used.
//!
//! That is no error, because an earlier job may yet write the file, or only the nodes may have it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use tracing::warn;

use super::command_line;
use super::hetjob::is_script;
use crate::image::Source;
use crate::plugin::options::{JobOptions, Options, Setting};
use crate::squashfs;

/// The components of a heterogeneous job often have the same image.
static CHECKED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

pub fn warn_of_bad_file(parsed: &Options, options: &JobOptions) {
    let (Some(Source::Squashfs(path)), Some(value)) = (&parsed.image, options.get(Setting::Image))
    else {
        return;
    };
    let path = job_directory().join(&value.directory).join(path);
    let path = std::path::absolute(&path).unwrap_or(path);
    if let Ok(mut checked) = CHECKED.lock()
        && !checked.contains(&path)
    {
        if let Err(error) = squashfs::open_file(&path) {
            warn!(
                "{error:#}; the job will fail unless its nodes have an image there when it starts"
            );
        }
        checked.push(path);
    }
}

/// The value of `--chdir`, which Slurm does not tell a plugin. The command line beats the script.
fn job_directory() -> PathBuf {
    let words = command_line::words();
    let script = words
        .iter()
        .skip(1)
        .map(Path::new)
        .find(|word| is_script(word));
    let text = script.and_then(|script| std::fs::read_to_string(script).ok());
    let directives = text.iter().flat_map(|text| text.lines());
    let directives = directives.filter_map(|line| line.strip_prefix("#SBATCH"));
    let in_script: Vec<_> = directives
        .flat_map(str::split_whitespace)
        .map(OsString::from)
        .collect();
    (command_line::chdir(&words).or_else(|| command_line::chdir(&in_script))).unwrap_or_default()
}
