//! What Slurm does not tell a plugin about srun's command line.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::environment::Environment;
use crate::plugin::options::Typed;

const MOST_GROUPS: usize = 128;

/// The words of one component.
pub struct Segment<'a>(&'a [OsString]);

/// Splits the words at each `:`.
pub fn segments(words: &[OsString]) -> Vec<Segment<'_>> {
    words.split(|word| word == ":").map(Segment).collect()
}

/// Whether `word` is the long option `name`, which may be cut short to `shortest` letters.
fn is_option(word: &OsString, name: &str, shortest: usize) -> bool {
    let word = word.to_string_lossy();
    let given = word
        .strip_prefix("--")
        .and_then(|rest| rest.split('=').next());
    given.is_some_and(|given| given.len() >= shortest && name.starts_with(given))
}

/// Tells which of the options, in the order in which Slurm parsed them, stood in which segment.
pub fn distribute(typed: Vec<Typed>, segments: &[Segment]) -> Vec<Vec<Typed>> {
    let numbered = segments.iter().enumerate();
    let mut words =
        numbered.flat_map(|(number, segment)| segment.0.iter().map(move |word| (number, word)));
    let mut lists: Vec<Vec<Typed>> = segments.iter().map(|_| Vec::new()).collect();
    let mut current = 0;
    for option in typed {
        let is_this = |(_, word): &(usize, &OsString)| {
            let value = word.as_encoded_bytes().splitn(2, |&b| b == b'=').nth(1);
            is_option(word, option.flag.name, "no-co".len())
                && value.is_none_or(|value| value == option.value.as_encoded_bytes())
        };
        current = words.find(is_this).map_or(current, |(number, _)| number);
        lists[current].push(option);
    }
    lists
}

impl Segment<'_> {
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
        Some(ranges?.into_iter().flatten().collect())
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
}
