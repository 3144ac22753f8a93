//! What each key of an environment file means, and how it merges with those of earlier files.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use toml::de::DeTable;

use super::file::{File, Value, items, string, table};
use crate::environment::Environment;
use crate::messages::{Definition, Key, MountFields, Setting};
use crate::plugin::options::check_variable_name;

const BASE: &str = "base_environment";
pub(super) const MOUNTS: &str = "mounts";
pub(super) const LIBRARIES: &str = "libraries";
pub(super) const VARIABLES: &str = "env";
pub(super) const ANNOTATIONS: &str = "annotations";

#[derive(Clone, Copy)]
pub(super) enum Form {
    Text,
    Switch,
    List,
}

/// The keys that stand for an option.
#[rustfmt::skip]
pub(super) const OPTION_KEYS: [(&str, Key, Form); 14] = [
    ("image", Key::Setting(Setting::Image), Form::Text),
    ("workdir", Key::Setting(Setting::Workdir), Form::Text),
    ("name", Key::Setting(Setting::Name), Form::Text),
    ("save", Key::Setting(Setting::Save), Form::Text),
    ("tmp", Key::Tmp, Form::Text),
    ("unshare", Key::Setting(Setting::Unshare), Form::List),
    ("entrypoint", Key::Setting(Setting::Entrypoint), Form::Switch),
    ("entrypoint_log", Key::Setting(Setting::EntrypointLog), Form::Switch),
    ("writable", Key::Setting(Setting::Writable), Form::Switch),
    ("mount_home", Key::Setting(Setting::MountHome), Form::Switch),
    ("mount_cwd", Key::Setting(Setting::MountCwd), Form::Switch),
    ("remap_root", Key::Setting(Setting::RemapRoot), Form::Switch),
    ("slurm_commands", Key::SlurmCommands, Form::Switch),
    ("warn_unsaved", Key::WarnUnsaved, Form::Switch),
];

/// The names of a file's bases, each with its `FILE:LINE`.
pub(super) fn bases(
    file: &File,
    keys: &DeTable,
    variables: &Environment,
) -> Result<Vec<(String, String)>> {
    let mut bases = Vec::new();
    for item in keys.get(BASE).map(items).unwrap_or_default() {
        let name = file.at(BASE, item, || string(item, variables))?.text();
        bases.extend((!name.is_empty()).then(|| (name, file.origin(item.span()))));
    }
    Ok(bases)
}

#[derive(Default)]
pub(super) struct Merged {
    /// As they would be given to their options. An empty one undoes that of a base.
    pub values: BTreeMap<Key, String>,
    pub definition: Definition,
}

impl Merged {
    /// Scalars replace, lists add up, and tables merge.
    pub fn add(&mut self, file: &File, keys: &DeTable, variables: &Environment) -> Result<()> {
        for (key, value) in keys {
            let (name, definition) = (&**key.get_ref(), &mut self.definition);
            match name {
                BASE => {}
                MOUNTS => {
                    for item in items(value) {
                        let mount = || MountFields::new(string(item, variables)?.fields(':'));
                        append(&mut definition.mounts, file.at(name, item, mount)?);
                    }
                }
                LIBRARIES => {
                    for item in items(value) {
                        let path = file.at(name, item, || library(item, variables))?;
                        append(&mut definition.libraries, path);
                    }
                }
                VARIABLES => {
                    for (key, value) in file.at(name, value, || table(value))? {
                        let name = &**key.get_ref();
                        let template = file.at(name, value, || {
                            check_variable_name(name.as_ref())?;
                            file.scalar(value, variables)
                        });
                        definition.variables.insert(name.into(), template?);
                    }
                }
                ANNOTATIONS => {
                    let annotations = file.at(name, value, || table(value))?;
                    self.add_annotations("", file, annotations, variables)?;
                }
                _ => {
                    let origin = file.origin(key.span());
                    let (key, form) = option_key(name).context(origin.clone())?;
                    let text =
                        |item| file.at(name, item, || option_text(file, item, form, variables));
                    let texts = match form {
                        Form::List => items(value).iter().map(text).collect::<Result<_>>()?,
                        Form::Text | Form::Switch => vec![text(value)?],
                    };
                    self.add_option(key, form, texts);
                    (self.definition.origins).insert(key, format!("{origin}: {name}"));
                }
            }
        }
        Ok(())
    }

    fn add_option(&mut self, key: Key, form: Form, texts: Vec<String>) {
        let earlier = self
            .values
            .remove(&key)
            .filter(|_| matches!(form, Form::List));
        let earlier = earlier.iter().flat_map(|list| list.split_terminator(','));
        let mut list = Vec::from_iter(earlier.map(str::to_owned));
        texts.into_iter().for_each(|text| append(&mut list, text));
        self.values.insert(key, list.join(","));
    }

    /// Nested tables and dotted keys both give a name with dots.
    fn add_annotations(
        &mut self,
        prefix: &str,
        file: &File,
        annotations: &DeTable,
        variables: &Environment,
    ) -> Result<()> {
        for (key, value) in annotations {
            let name = format!("{prefix}{}", key.get_ref());
            if let Some(inner) = value.get_ref().as_table() {
                self.add_annotations(&format!("{name}."), file, inner, variables)?;
            } else {
                let text = file.at(&name, value, || file.scalar(value, variables))?;
                self.definition.annotations.insert(name, text.text());
            }
        }
        Ok(())
    }
}

fn option_key(name: &str) -> Result<(Key, Form)> {
    let found = OPTION_KEYS.iter().find(|(known, ..)| *known == name);
    found.map(|&(_, key, form)| (key, form)).with_context(|| {
        let known = OPTION_KEYS.iter().map(|(known, ..)| *known);
        let known = Vec::from_iter(known.chain([BASE, MOUNTS, LIBRARIES, VARIABLES, ANNOTATIONS]));
        format!("unknown key {name:?}: the keys are {}", known.join(", "))
    })
}

fn option_text(file: &File, value: &Value, form: Form, variables: &Environment) -> Result<String> {
    let template = match form {
        Form::Switch => file.scalar(value, variables),
        Form::Text | Form::List => string(value, variables),
    };
    Ok(template?.text())
}

fn library(value: &Value, variables: &Environment) -> Result<String> {
    let path = string(value, variables)?.text();
    ensure!(
        path.starts_with(['/', '.']),
        "{path:?} must start with / or .: give the library's path on the nodes"
    );
    Ok(path)
}

/// A base that is reached twice must not add its items twice.
fn append<T: PartialEq>(list: &mut Vec<T>, item: T) {
    list.retain(|earlier| *earlier != item);
    list.push(item);
}
