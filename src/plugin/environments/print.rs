//! Writes a merged environment as one file.

use anyhow::Result;
use toml::{Table, Value};

use super::keys::{ANNOTATIONS, Form, LIBRARIES, MOUNTS, OPTION_KEYS, VARIABLES};
use crate::environment::parse_switch;
use crate::messages::JobOptions;

pub(crate) fn to_toml(options: &JobOptions) -> Result<String> {
    let mut table = Table::new();
    for (name, key, form) in OPTION_KEYS {
        let Some(text) = options.value(key).and_then(|value| value.text.to_str()) else {
            continue;
        };
        let value = match form {
            Form::Text => string(text),
            Form::Switch => parse_switch(text).map_or(string(text), Value::Boolean),
            Form::List => Value::Array(text.split(',').map(string).collect()),
        };
        table.insert(name.into(), value);
    }
    let definition = options.definition.clone().unwrap_or_default();
    let mounts = definition.mounts.iter().map(|mount| mount.to_string());
    for (name, items) in [
        (MOUNTS, mounts.collect()),
        (LIBRARIES, definition.libraries),
    ] {
        let items = Vec::from_iter(items.iter().map(|item| string(item)));
        table.extend((!items.is_empty()).then(|| (name.into(), Value::Array(items))));
    }
    let variables = (definition.variables.into_iter()).map(|(name, value)| (name, value.text()));
    for (name, pairs) in [
        (VARIABLES, variables.collect()),
        (ANNOTATIONS, definition.annotations),
    ] {
        let pairs = Table::from_iter(pairs.into_iter().map(|(name, text)| (name, string(&text))));
        table.extend((!pairs.is_empty()).then(|| (name.into(), Value::Table(pairs))));
    }
    Ok(toml::to_string_pretty(&table)?)
}

/// Read again, it gives the same text.
fn string(text: &str) -> Value {
    Value::String(text.replace('$', "$$"))
}
