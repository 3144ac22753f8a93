//! Options as text, and which of several values for one option counts.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::{CommandLineOption, Effect, ROWS, Row, Setting};
use crate::environment::{Environment, parse_switch};
use crate::messages::{JobOptions, Key, OptionValue, Rank};

impl OptionValue {
    pub(crate) fn new(text: impl Into<OsString>, rank: Rank) -> Self {
        Self {
            text: text.into(),
            rank,
            directory: PathBuf::new(),
            digest: None,
        }
    }

    pub fn is_inherited(&self) -> bool {
        matches!(self.rank, Rank::InheritedOption | Rank::InheritedVariable)
    }
}

fn switch_text(on: bool) -> &'static OsStr {
    if on { "1" } else { "0" }.as_ref()
}

impl JobOptions {
    /// The options of one command line.
    pub fn typed(given: impl IntoIterator<Item = CommandLineOption>) -> Result<Self> {
        Self::of_rows((given.into_iter()).map(|option| (option.flag.row(), option.value)))
    }

    pub(crate) fn of_rows(given: impl IntoIterator<Item = (Row, OsString)>) -> Result<Self> {
        let mut options = Self::default();
        let mut seen = HashSet::new();
        for (row, value) in given {
            // Slurm may parse a command line more than once.
            if row.key.is_list() && !seen.insert((row.name, value.clone())) {
                continue;
            }
            let earlier = options.value(row.key).map(|value| &*value.text);
            let text = match (row.effect, earlier) {
                (Effect::Turns(on), Some(earlier)) if earlier != switch_text(on) => {
                    let is_opposite = |other: &&Row| other.key == row.key && other.name != row.name;
                    let opposite = ROWS.iter().find(is_opposite).unwrap_or(&row);
                    bail!(
                        "--{} and --{} contradict each other: give one",
                        opposite.name,
                        row.name
                    );
                }
                (Effect::Turns(on), _) => switch_text(on).to_owned(),
                (Effect::Value(_), Some(earlier)) if row.key.is_list() => {
                    [earlier, &value].join(",".as_ref())
                }
                (Effect::Value(_), _) => value,
            };
            options.insert(row.key, OptionValue::new(text, Rank::Option));
        }
        Ok(options)
    }

    /// The options that Slurm itself has passed on, as it does for a job that was submitted under
    /// another plugin of this name.
    pub fn passed_by_slurm(variables: &Environment) -> Self {
        let passed = |row: &Row| {
            let value = row
                .slurm_variables()
                .iter()
                .find_map(|name| variables.get(name))?;
            let text = match row.effect {
                Effect::Value(_) => value,
                Effect::Turns(on) => switch_text(on),
            };
            Some((row.key, OptionValue::new(text, Rank::InheritedOption)))
        };
        Self {
            values: ROWS.iter().filter_map(passed).collect(),
            definition: None,
        }
    }

    /// Adds the `PYXIS_CONTAINER_*` variables and `PYXIS_ENVIRONMENT`, where nothing outranks them.
    pub fn add_variables(&mut self, variables: &Environment) -> Result<()> {
        let mut rows = Vec::from_iter(&ROWS);
        // A new environment goes first, so that the others are not compared with the old one's values.
        rows.sort_by_key(|row| row.key != Key::Environment);
        for row in rows {
            let Some(mut text) = row.variable().and_then(|name| variables.get(name)) else {
                continue;
            };
            if let (Effect::Turns(on), Some(is_set)) =
                (row.effect, text.to_str().and_then(parse_switch))
            {
                text = switch_text(on == is_set);
            }
            match self.value(row.key) {
                Some(other) if other.rank > Rank::Variable => continue,
                // The inherited one knows its directory.
                Some(other) if other.text == text => continue,
                Some(other) => ensure!(
                    other.is_inherited(),
                    "PYXIS_CONTAINER_WRITABLE and PYXIS_CONTAINER_READONLY contradict each other: unset one"
                ),
                None => {}
            }
            self.insert(row.key, OptionValue::new(text, Rank::Variable));
        }
        Ok(())
    }

    /// These, and for every other setting the one in `weaker`.
    pub fn over(self, mut weaker: Self) -> Self {
        if self.names_container() {
            weaker.remove(Setting::OnHost);
        }
        // `Key::Environment` is the first.
        for (key, value) in self.values {
            weaker.insert(key, value);
        }
        weaker.definition = self.definition.or(weaker.definition);
        weaker
    }

    fn insert(&mut self, key: Key, value: OptionValue) {
        self.remove(key);
        self.values.insert(key, value);
    }

    /// An environment takes all that its file has given with it.
    pub(crate) fn remove(&mut self, key: impl Into<Key>) {
        let key = key.into();
        self.values.remove(&key);
        if let Some(dropped) = self.definition.take_if(|_| key == Key::Environment) {
            (self.values).retain(|key, _| !dropped.origins.contains_key(key));
        } else if let Some(definition) = &mut self.definition {
            definition.origins.remove(&key);
        }
    }

    pub fn get(&self, setting: Setting) -> Option<&OptionValue> {
        self.value(setting.into())
    }

    pub(crate) fn value(&self, key: Key) -> Option<&OptionValue> {
        self.values.get(&key)
    }

    pub fn get_mut(&mut self, setting: Setting) -> Option<&mut OptionValue> {
        self.values.get_mut(&setting.into())
    }

    pub fn iter(&self) -> impl Iterator<Item = (Setting, &OptionValue)> {
        self.values.iter().filter_map(|(key, value)| match key {
            Key::Setting(setting) => Some((*setting, value)),
            _ => None,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// Whether the value of `key` is from this command or its variables, and not inherited.
    pub(crate) fn is_own(&self, key: impl Into<Key>) -> bool {
        (self.value(key.into())).is_some_and(|value| !value.is_inherited())
    }

    /// The option, the variable or the line of a file that gave the value of `key`.
    pub(crate) fn origin(&self, key: Key) -> String {
        let by_variable = self
            .value(key)
            .is_some_and(|value| matches!(value.rank, Rank::Variable | Rank::InheritedVariable));
        match (
            self.line_of(key),
            key.row().variable().filter(|_| by_variable),
        ) {
            (Some(line), _) => line.clone(),
            (None, Some(_)) if key == Setting::Writable.into() => {
                "PYXIS_CONTAINER_WRITABLE or PYXIS_CONTAINER_READONLY".into()
            }
            (None, Some(variable)) => variable,
            (None, None) => format!("--{}", key.row().name),
        }
    }

    /// Whether `key` has its value from an option or a variable that outranks the environment's file.
    pub(crate) fn outranks_file(&self, key: Key) -> bool {
        let ranks = self.value(key).zip(self.value(Key::Environment));
        self.line_of(key).is_none() && ranks.is_some_and(|(own, file)| own.rank >= file.rank)
    }

    pub(crate) fn is_from_file(&self, key: Key) -> bool {
        self.line_of(key).is_some()
    }

    fn line_of(&self, key: Key) -> Option<&String> {
        self.definition.as_ref()?.origins.get(&key)
    }

    /// Those that the user is told of if they have no effect: this command's options, and its environment.
    pub(crate) fn deliberate_names(&self) -> Vec<String> {
        let is_deliberate = |key: &Key| match key {
            Key::Environment => self.is_own(*key),
            _ => self.values[key].rank == Rank::Option && !self.is_from_file(*key),
        };
        let keys = self.values.keys().copied().filter(is_deliberate);
        keys.map(|key| self.origin(key)).collect()
    }

    pub fn names_container(&self) -> bool {
        self.get(Setting::Image)
            .or(self.get(Setting::Name))
            .is_some()
    }

    pub fn wants_container(&self) -> bool {
        self.names_container() && self.get(Setting::OnHost).is_none()
    }

    /// Whether both name the same image or, lacking one, the same container.
    pub fn has_image_of(&self, other: &Self) -> bool {
        let setting = if other.get(Setting::Image).is_some() {
            Setting::Image
        } else {
            Setting::Name
        };
        let [ours, theirs] =
            [self, other].map(|options| options.get(setting).map(|value| &value.text));
        ours.is_some() && ours == theirs
    }

    /// What the steps of a job in `directory` start from.
    pub fn for_inner_steps(&self, directory: &Path) -> Self {
        let mut inherited = self.clone();
        for value in inherited.values.values_mut() {
            value.rank = match value.rank {
                Rank::Option | Rank::InheritedOption => Rank::InheritedOption,
                Rank::Variable | Rank::InheritedVariable => Rank::InheritedVariable,
            };
            value.directory = directory.join(&value.directory).components().collect();
        }
        inherited
    }

    /// Takes out what a containerised script does once for the whole job.
    pub fn remove_once_only(&mut self) {
        self.remove(Setting::Save);
        if let Some(name) = self.get_mut(Setting::Name)
            && let Some(bare) = name.text.as_bytes().strip_suffix(b":create")
        {
            name.text = OsStr::from_bytes(bare).into();
        }
    }
}
