//! The values of `--secret`, which are held only in memory.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, bail};

use crate::environment::Environment;
use crate::image::regular_file;

const MAX_BYTES: u64 = 1 << 20;

pub struct Secrets(BTreeMap<String, Vec<u8>>);

impl Secrets {
    pub fn read(options: &[String], environment: &Environment) -> Result<Self> {
        let read = |option: &String| read_one(option, environment).context("--secret");
        options.iter().map(read).collect::<Result<_>>().map(Self)
    }

    pub(super) fn get(&self, id: &str) -> Option<&[u8]> {
        self.0.get(id).map(Vec::as_slice)
    }
}

/// An error quotes no unknown field, which may be the secret itself.
fn read_one(option: &str, environment: &Environment) -> Result<(String, Vec<u8>)> {
    const FORM: &str = "write id=ID,src=FILE or id=ID,env=VARIABLE";
    let (mut id, mut source, mut is_variable) = (None, None, None);
    for field in option.split(',') {
        match field.split_once('=') {
            Some(("id", value)) => id = Some(value),
            Some(("src" | "source", value)) => source = Some(value),
            Some(("env", value)) => (source, is_variable) = (Some(value), Some(true)),
            Some(("type", kind @ ("env" | "file"))) => is_variable = Some(kind == "env"),
            _ => bail!(FORM),
        }
    }
    let id = id.filter(|id| !id.is_empty()).context(FORM)?;
    let is_variable = is_variable.unwrap_or(source.is_none() && environment.contains(id));
    let source = source.unwrap_or(id);
    let content = if is_variable {
        let value = environment.get(source);
        (value
            .with_context(|| format!("the variable for {id} is not set: export it"))?
            .as_bytes())
        .into()
    } else {
        // No shell expands `~` in the middle of a word.
        let in_home = environment.path("HOME").zip(source.strip_prefix("~/"));
        let path = in_home.map_or(Path::new(source).into(), |(home, rest)| home.join(rest));
        regular_file::read_file_or_pipe(&path, MAX_BYTES)
            .with_context(|| format!("cannot read {} for {id}", path.display()))?
    };
    Ok((id.into(), content))
}
