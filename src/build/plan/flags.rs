//! The flags of instructions.

use anyhow::{Context, Result, bail};

use crate::build::dockerfile::{Flag, Instruction, Line};
use crate::build::words::Expander;

/// Refuses a flag that the instruction does not have, or that we do not support.
pub fn check(line: &Line) -> Result<()> {
    let known: &[&str] = match &line.instruction {
        Instruction::From { .. } => &["platform"],
        Instruction::Run(_) => &["mount", "network"],
        Instruction::Copy(copy) if copy.is_add => &["checksum", "chmod", "chown", "link"],
        Instruction::Copy(_) => &["from", "chmod", "chown", "link"],
        _ => &[
            "interval",
            "timeout",
            "start-period",
            "start-interval",
            "retries",
        ],
    };
    match (line.flags.iter()).find(|flag| !known.contains(&flag.name.as_str())) {
        Some(Flag { name, .. }) => bail!(
            "--{name} is not supported: the flags are --{}",
            known.join(", --")
        ),
        None => Ok(()),
    }
}

#[derive(Clone, Copy)]
pub struct Flags<'a>(pub &'a [Flag], pub Expander<'a>);

impl Flags<'_> {
    pub fn all(self, name: &str) -> Result<Vec<String>> {
        let expand = |flag: &Flag| {
            let value = flag
                .value
                .as_ref()
                .with_context(|| format!("--{name} needs a value: write --{name}=VALUE"))?;
            self.1.word(value)
        };
        self.0
            .iter()
            .filter(|flag| flag.name == name)
            .map(expand)
            .collect()
    }

    /// An empty value counts as none.
    pub fn get(self, name: &str) -> Result<Option<String>> {
        Ok(self.all(name)?.pop().filter(|value| !value.is_empty()))
    }
}
