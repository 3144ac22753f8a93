//! Options as text, and which of several values for one option counts.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::{CommandLineOption, Effect, FLAGS, Flag, Setting};
use crate::environment::{Environment, parse_switch};
use crate::messages::{JobOptions, OptionValue, Rank};

impl OptionValue {
    fn new(text: impl Into<OsString>, rank: Rank) -> Self {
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
        let mut options = Self::default();
        let mut seen = HashSet::new();
        for CommandLineOption { flag, value } in given {
            // Slurm may parse a command line more than once.
            if flag.setting.is_list() && !seen.insert((flag.name, value.clone())) {
                continue;
            }
            let earlier = options.get(flag.setting).map(|value| &*value.text);
            let text = match (flag.effect, earlier) {
                (Effect::Turns(on), Some(earlier)) if earlier != switch_text(on) => {
                    let is_opposite =
                        |other: &&Flag| other.setting == flag.setting && other.name != flag.name;
                    let opposite = FLAGS.iter().find(is_opposite).unwrap_or(flag);
                    bail!(
                        "--{} and --{} contradict each other: give one",
                        opposite.name,
                        flag.name
                    );
                }
                (Effect::Turns(on), _) => switch_text(on).to_owned(),
                (Effect::Value(_), Some(earlier)) if flag.setting.is_list() => {
                    [earlier, &value].join(",".as_ref())
                }
                (Effect::Value(_), _) => value,
            };
            options
                .0
                .insert(flag.setting, OptionValue::new(text, Rank::Option));
        }
        Ok(options)
    }

    /// The options that Slurm itself has passed on, as it does for a job that was submitted under
    /// another plugin of this name.
    pub fn passed_by_slurm(variables: &Environment) -> Self {
        let passed = |flag: &Flag| {
            let value = flag
                .slurm_variables()
                .iter()
                .find_map(|name| variables.get(name))?;
            let text = match flag.effect {
                Effect::Value(_) => value,
                Effect::Turns(on) => switch_text(on),
            };
            Some((flag.setting, OptionValue::new(text, Rank::InheritedOption)))
        };
        Self(FLAGS.iter().filter_map(passed).collect())
    }

    /// Adds the `PYXIS_CONTAINER_*` variables that nothing outranks.
    pub fn add_variables(&mut self, variables: &Environment) -> Result<()> {
        for flag in &FLAGS {
            let Some(mut text) = flag.variable().and_then(|name| variables.get(name)) else {
                continue;
            };
            if let (Effect::Turns(on), Some(is_set)) =
                (flag.effect, text.to_str().and_then(parse_switch))
            {
                text = switch_text(on == is_set);
            }
            match self.get(flag.setting) {
                Some(other) if other.rank > Rank::Variable => continue,
                // The inherited one knows its directory.
                Some(other) if other.text == text => continue,
                Some(other) => ensure!(
                    other.is_inherited(),
                    "PYXIS_CONTAINER_WRITABLE and PYXIS_CONTAINER_READONLY contradict each other: unset one"
                ),
                None => {}
            }
            self.0
                .insert(flag.setting, OptionValue::new(text, Rank::Variable));
        }
        Ok(())
    }

    /// These, and for every other setting the one in `weaker`.
    pub fn over(self, mut weaker: Self) -> Self {
        if self.names_container() {
            weaker.0.remove(&Setting::OnHost);
        }
        weaker.0.extend(self.0);
        weaker
    }

    pub fn get(&self, setting: Setting) -> Option<&OptionValue> {
        self.0.get(&setting)
    }

    pub fn get_mut(&mut self, setting: Setting) -> Option<&mut OptionValue> {
        self.0.get_mut(&setting)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Setting, &OptionValue)> {
        self.0.iter().map(|(setting, value)| (*setting, value))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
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
        for value in inherited.0.values_mut() {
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
        self.0.remove(&Setting::Save);
        if let Some(name) = self.get_mut(Setting::Name)
            && let Some(bare) = name.text.as_bytes().strip_suffix(b":create")
        {
            name.text = OsStr::from_bytes(bare).into();
        }
    }
}
