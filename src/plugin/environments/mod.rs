//! Environment files: TOML that stands for a line of `--container-*` options, in the format of
//! CSCS's Container Engine.

mod file;
mod keys;
mod print;
mod search;
#[cfg(test)]
mod tests;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use self::file::File;
use self::keys::Merged;
pub(crate) use self::print::to_toml;
pub(crate) use self::search::Search;
use crate::environment::Environment;
use crate::messages::{JobOptions, Key, OptionValue, Rank, Setting};

/// How many levels of `base_environment` a file may have under it.
const MAX_LEVELS: usize = 10;
/// Ten levels of lists could otherwise take for ever.
const MAX_FILES: usize = 256;

impl JobOptions {
    /// All options of a command that has these on its command line, with their environment read, and
    /// runs under a job with the options `of_job`.
    pub(crate) fn complete(
        self,
        of_job: Self,
        variables: &Environment,
        directory: &Path,
    ) -> Result<Self> {
        let mut options = self.over(of_job);
        options.add_variables(variables)?;
        options.read_environment(variables, directory)?;
        Ok(options)
    }

    /// Reads the environment that these name, unless it has been read. Its values go to the
    /// settings that have none. Relative paths start at `directory`.
    pub(crate) fn read_environment(
        &mut self,
        variables: &Environment,
        directory: &Path,
    ) -> Result<()> {
        let is_needed = self.definition.is_none() && self.get(Setting::OnHost).is_none();
        let Some(named) = self.value(Key::Environment).filter(|_| is_needed) else {
            return Ok(());
        };
        let (search, rank) = (Search::new(variables, directory), named.rank);
        let path = search.find(&named.text);
        let path = path.with_context(|| self.origin(Key::Environment))?;
        let Merged {
            values,
            mut definition,
        } = merge(path, &search, variables)?;
        definition.directory = directory.to_owned();
        for (key, text) in values {
            if text.is_empty() || self.value(key).is_some() {
                definition.origins.remove(&key);
                continue;
            }
            let mut value = OptionValue::new(text, rank);
            match key {
                Key::Setting(Setting::Image) => value.directory = directory.to_owned(),
                Key::Setting(Setting::Workdir) => {
                    value.text = definition.anchored(value.text.as_ref()).into();
                }
                _ => {}
            }
            self.values.insert(key, value);
        }
        self.definition = Some(definition);
        Ok(())
    }

    /// The options that the environment `name` alone gives.
    pub(crate) fn of_environment(
        name: &OsStr,
        variables: &Environment,
        directory: &Path,
    ) -> Result<Self> {
        let mut options = Self::default();
        let named = OptionValue::new(name, Rank::Option);
        options.values.insert(Key::Environment, named);
        // This way the error for a missing name blames no option.
        Search::new(variables, directory).find(name)?;
        options.read_environment(variables, directory)?;
        Ok(options)
    }
}

fn merge(path: PathBuf, search: &Search, variables: &Environment) -> Result<Merged> {
    let mut merger = Merger {
        search,
        variables,
        chain: Vec::new(),
        files: 0,
        merged: Merged::default(),
    };
    merger.add(path)?;
    Ok(merger.merged)
}

struct Merger<'a> {
    search: &'a Search,
    variables: &'a Environment,
    /// The files that lead to the one being read, without symbolic links.
    chain: Vec<PathBuf>,
    files: usize,
    merged: Merged,
}

impl Merger<'_> {
    /// Adds a file's bases in their order, and then the file.
    fn add(&mut self, path: PathBuf) -> Result<()> {
        self.chain.push(resolved(&path));
        self.files += 1;
        let file = File::read(path)?;
        let table = file.parse()?;
        for (name, origin) in keys::bases(&file, &table, self.variables)? {
            let base = self.find_base(&name).context(origin)?;
            self.add(base)?;
        }
        self.chain.pop();
        self.merged.add(&file, &table, self.variables)
    }

    fn find_base(&self, name: &str) -> Result<PathBuf> {
        let path = self.search.find(name.as_ref())?;
        let identity = resolved(&path);
        if let Some(start) = self.chain.iter().position(|file| *file == identity) {
            let cycle = self.chain[start..].iter().chain([&identity]);
            let cycle = Vec::from_iter(cycle.map(|file| file.to_string_lossy()));
            bail!(
                "the base environment {name:?} makes a cycle: {}",
                cycle.join(" -> ")
            );
        }
        ensure!(
            self.chain.len() <= MAX_LEVELS,
            "the base environment {name:?} is more than {MAX_LEVELS} levels down: merge some of the files"
        );
        ensure!(
            self.files < MAX_FILES,
            "the environment has more than {MAX_FILES} bases in all: merge some of the files"
        );
        Ok(path)
    }
}

fn resolved(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}
