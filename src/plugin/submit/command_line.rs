//! What Slurm does not tell a plugin about srun's command line.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::environment::Environment;
use crate::sys::process::parsed_words;

const MOST_GROUPS: usize = 128;

/// This command's words as they were given. Slurm overwrites the colons in `argv` as it parses.
pub fn words() -> Vec<OsString> {
    let text = std::fs::read("/proc/self/cmdline").unwrap_or_default();
    let words = text.strip_suffix(b"\0").unwrap_or(&text).split(|&b| b == 0);
    words.map(|word| OsStr::from_bytes(word).into()).collect()
}

/// The words of one component.
pub struct Segment<'a>(&'a [OsString]);

impl<'a> Segment<'a> {
    /// The options that srun has just parsed: those after `number` colons, up to the command.
    pub fn of(words: &'a [OsString], number: usize) -> Self {
        let mut segments = words.get(1..).unwrap_or_default().split(|word| word == ":");
        let segment = segments.nth(number).unwrap_or_default();
        Self(&segment[..parsed_words().saturating_sub(1).min(segment.len())])
    }

    fn value(&self, name: &str, shortest: usize) -> Option<String> {
        let position = self
            .0
            .iter()
            .position(|word| is_option(word, name, shortest))?;
        match self.0[position].to_str()?.split_once('=') {
            Some((_, value)) => Some(value.to_owned()),
            None => Some(self.0.get(position + 1)?.to_str()?.to_owned()),
        }
    }

    /// The parts of the job that `--het-group` names.
    pub fn groups(&self) -> Option<Vec<usize>> {
        let list = self
            .value("het-group", 3)
            .or_else(|| self.value("pack-group", 4))?;
        let range = |item: &str| {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            Some(first.parse().ok()?..=last.parse::<usize>().ok()?.min(MOST_GROUPS))
        };
        let ranges: Option<Vec<_>> = list
            .trim_matches(['[', ']'])
            .split(',')
            .map(range)
            .collect();
        Some(Vec::from_iter(ranges?.into_iter().flatten())).filter(|groups| !groups.is_empty())
    }

    /// Slurm adds up the flags of the variable and of each `--gres-flags`.
    pub fn shares_gpus(&self, variables: &Environment) -> bool {
        let given = (0..self.0.len())
            .filter_map(|start| Self(&self.0[start..]).value("gres-flags", "gres-".len()));
        let mut lists = given.chain(variables.text("SLURM_GRES_FLAGS").map(Into::into));
        lists.any(|list| list.to_lowercase().contains("allow-task-sharing"))
    }

    pub fn task_prolog(&self, variables: &Environment) -> Option<PathBuf> {
        let default = || variables.text("SLURM_TASK_PROLOG").map(Into::into);
        self.value("task-prolog", "task-p".len())
            .map(Into::into)
            .or_else(default)
    }

    pub fn broadcasts(&self, variables: &Environment) -> bool {
        variables.contains("SLURM_BCAST") || self.0.iter().any(|word| is_option(word, "bcast", 2))
    }

    pub fn waits_for_children(&self) -> bool {
        (self.0.iter()).any(|word| is_option(word, "wait-for-children", "wait-f".len()))
    }
}

/// The directory that `--chdir` or `-D` names among `words`.
pub fn chdir(words: &[OsString]) -> Option<PathBuf> {
    let short = || {
        let position = (words.iter()).position(|word| word.as_bytes().starts_with(b"-D"))?;
        match &words[position].to_str()?[2..] {
            "" => Some(words.get(position + 1)?.to_str()?.to_owned()),
            joined => Some(joined.to_owned()),
        }
    };
    let value = Segment(words).value("chdir", "chd".len()).or_else(short)?;
    Some(value.trim_matches(['"', '\'']).into())
}

/// Whether `word` is the long option `name`, which may be cut short to `shortest` letters.
fn is_option(word: &OsString, name: &str, shortest: usize) -> bool {
    let word = word.to_string_lossy();
    let given = word
        .strip_prefix("--")
        .and_then(|rest| rest.split('=').next());
    given.is_some_and(|given| given.len() >= shortest && name.starts_with(given))
}
