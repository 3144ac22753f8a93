//! `%j`, `%A`, `%a`, `%N` and `%%`, as in Slurm's `--output`.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::config::registries::RegistrySettings;
use crate::environment::Environment;
use crate::image::Destination;
use crate::plugin::job::node_name;

/// What Slurm puts for `%a` outside an array.
const NO_ARRAY_TASK: u32 = 0xffff_fffe;
const WIDEST: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern(pub OsString);

#[derive(Default)]
pub struct JobFacts {
    pub job: u32,
    /// The array's job id, and this task's index.
    pub array: Option<(u32, u32)>,
    pub node: String,
}

impl JobFacts {
    pub fn of(job: u32, variables: &Environment) -> Self {
        let number = |name| variables.text(name)?.parse().ok();
        Self {
            job,
            array: number("SLURM_ARRAY_JOB_ID").zip(number("SLURM_ARRAY_TASK_ID")),
            node: node_name(variables).unwrap_or_default().into(),
        }
    }
}

impl Pattern {
    /// The file that this names from `directory`.
    pub fn path(&self, facts: &JobFacts, directory: &Path, variables: &Environment) -> PathBuf {
        let path = PathBuf::from(self.expand(facts));
        // No shell expands `~` after `=`, or in an `#SBATCH` line.
        match (path.strip_prefix("~"), variables.path("HOME")) {
            (Ok(rest), Some(home)) => directory.join(home).join(rest),
            _ => directory.join(path),
        }
    }

    /// Where this has a container pushed to. Returns `None` if it names a `.sqsh`.
    pub(crate) fn destination(
        &self,
        facts: &JobFacts,
        registries: &RegistrySettings,
    ) -> Result<Option<Destination>> {
        Destination::of_output(self.expand(facts).as_ref(), registries)
    }

    /// Whether this names a place to push to, valid or not.
    pub(crate) fn is_push(&self, facts: &JobFacts) -> bool {
        !matches!(
            self.destination(facts, &RegistrySettings::default()),
            Ok(None)
        )
    }

    pub fn differs_by_node(&self) -> bool {
        let on = |node: &str| {
            self.expand(&JobFacts {
                node: node.into(),
                ..JobFacts::default()
            })
        };
        on("a") != on("b")
    }

    /// A `%` that starts nothing known stays as it is.
    pub fn expand(&self, facts: &JobFacts) -> OsString {
        let (mut rest, mut expanded) = (self.0.as_bytes(), Vec::new());
        while let Some((&first, after)) = rest.split_first() {
            match (first == b'%').then(|| field(after, facts)).flatten() {
                Some((text, following)) => {
                    expanded.extend(text.as_bytes());
                    rest = following;
                }
                None => {
                    expanded.push(first);
                    rest = after;
                }
            }
        }
        OsString::from_vec(expanded)
    }
}

/// The value of the field that `text` starts with, and what follows it.
fn field<'a>(text: &'a [u8], facts: &JobFacts) -> Option<(String, &'a [u8])> {
    let (digits, rest) = text.split_at(text.iter().position(|b| !b.is_ascii_digit())?);
    let width = str::from_utf8(digits)
        .ok()?
        .parse()
        .unwrap_or(0)
        .min(WIDEST);
    let (array_job, array_task) = facts.array.unwrap_or((facts.job, NO_ARRAY_TASK));
    let value = match rest[0] {
        b'j' => format!("{:0width$}", facts.job),
        b'A' => format!("{array_job:0width$}"),
        b'a' => format!("{array_task:0width$}"),
        b'N' => facts.node.clone(),
        b'%' if digits.is_empty() => "%".into(),
        _ => return None,
    };
    Some((value, &rest[1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_expand_and_other_text_stays() {
        let facts = JobFacts {
            job: 12,
            array: Some((10, 2)),
            node: "n1".into(),
        };
        for (pattern, expected) in [
            ("a%j.%A_%3a@%N", "a12.10_002@n1"),
            ("100%%j", "100%j"),
            ("%s %n%5", "%s %n%5"),
            ("end%", "end%"),
        ] {
            assert_eq!(Pattern(pattern.into()).expand(&facts), expected);
        }
    }
}
