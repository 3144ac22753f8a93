//! How an image asks to be run.

use std::collections::BTreeMap;

use serde::de::{Error, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

/// The `config` object of an image's configuration, as far as it applies without a daemon.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ImageConfig {
    /// `NAME=value` entries.
    #[serde(deserialize_with = "words")]
    pub env: Vec<String>,
    #[serde(deserialize_with = "words")]
    pub entrypoint: Vec<String>,
    #[serde(deserialize_with = "words")]
    pub cmd: Vec<String>,
    #[serde(deserialize_with = "null_as_default")]
    pub working_dir: String,
    #[serde(deserialize_with = "texts")]
    pub labels: BTreeMap<String, String>,
    #[serde(deserialize_with = "keys")]
    pub volumes: Vec<String>,
}

/// Reads the object as Go does, whose fields match keys in any case.
pub(super) fn in_any_case<'de, D: Deserializer<'de>>(from: D) -> Result<ImageConfig, D::Error> {
    const FIELDS: [&str; 6] = [
        "Env",
        "Entrypoint",
        "Cmd",
        "WorkingDir",
        "Labels",
        "Volumes",
    ];
    let object: Map<String, Value> = null_as_default(from)?;
    let field = |name: &str| {
        let is_field =
            |(key, value): &(&String, &Value)| key.eq_ignore_ascii_case(name) && !value.is_null();
        Some((name.to_owned(), object.iter().find(is_field)?.1.clone()))
    };
    let known = Value::from_iter(FIELDS.into_iter().filter_map(field));
    serde_json::from_value(known).map_err(D::Error::custom)
}

/// Go reads a `null` among a map's strings as an empty one.
pub(super) fn texts<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<BTreeMap<String, String>, D::Error> {
    let map: BTreeMap<String, Option<String>> = null_as_default(deserializer)?;
    let pairs = map.into_iter();
    Ok(pairs.map(|(k, v)| (k, v.unwrap_or_default())).collect())
}

/// Go writes an empty list or map as `null`.
pub(super) fn null_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

/// Docker takes a string for a list of one, a `null` for an empty string, and `[""]` for none.
fn words<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a list of strings")]
    enum Words {
        One(String),
        Many(Vec<Option<String>>),
    }
    let words = match Option::deserialize(deserializer)? {
        Some(Words::One(word)) => vec![word],
        Some(Words::Many(words)) => words.into_iter().map(Option::unwrap_or_default).collect(),
        None => Vec::new(),
    };
    Ok(if words == [""] { Vec::new() } else { words })
}

/// A set is written as a map to empty objects.
fn keys<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a map of paths")]
    enum Set {
        Map(BTreeMap<String, IgnoredAny>),
        List(Vec<String>),
    }
    Ok(match Option::deserialize(deserializer)? {
        Some(Set::Map(map)) => map.into_keys().collect(),
        Some(Set::List(list)) => list,
        None => Vec::new(),
    })
}
