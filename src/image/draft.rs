//! An image that is being made. It keeps all that its base's config has, also what we do not read.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::config::in_any_case;
use super::manifest::{Document, check_layer_count};
use super::{Documents, ImageConfig, LayerBlob, Platform};

/// Go matches these in any case, so a base's other spelling would compete with ours.
const RUN_KEYS: [&str; 12] = [
    "Cmd",
    "Entrypoint",
    "Env",
    "ExposedPorts",
    "Healthcheck",
    "Labels",
    "OnBuild",
    "Shell",
    "StopSignal",
    "User",
    "Volumes",
    "WorkingDir",
];
/// These describe the container that Docker committed the base from.
const STALE_KEYS: [&str; 5] = [
    "container",
    "container_config",
    "docker_version",
    "id",
    "parent",
];
/// RFC 3339 has no year after 9999.
const LAST_TIME: i64 = 253_402_300_799;

/// The `config` object of an image's config.
#[derive(Clone, Default)]
pub struct RunConfig(Map<String, Value>);

impl RunConfig {
    /// What Docker gives an image that sets no `PATH`.
    pub const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

    fn new(object: Option<Value>) -> Self {
        let Some(Value::Object(object)) = object else {
            return Self::default();
        };
        let usual = |(key, value): (String, Value)| {
            let known = RUN_KEYS.iter().find(|name| name.eq_ignore_ascii_case(&key));
            (!value.is_null()).then(|| (known.map_or(key, |&name| name.into()), value))
        };
        Self(object.into_iter().filter_map(usual).collect())
    }

    /// The part that applies without a daemon.
    pub fn parsed(&self) -> ImageConfig {
        in_any_case(Value::Object(self.0.clone())).unwrap_or_default()
    }

    pub fn text(&self, key: &str) -> &str {
        self.0.get(key).and_then(Value::as_str).unwrap_or_default()
    }

    pub fn words(&self, key: &str) -> Vec<String> {
        let words = self.0.get(key).and_then(Value::as_array).into_iter();
        (words.flatten().filter_map(Value::as_str))
            .map(Into::into)
            .collect()
    }

    /// An empty list removes the key.
    pub fn set(&mut self, key: &str, value: impl Serialize) {
        match json!(value) {
            Value::Array(list) if list.is_empty() => self.0.remove(key),
            value => self.0.insert(key.into(), value),
        };
    }

    /// Sets a member of the object at `key`.
    pub fn insert(&mut self, key: &str, name: &str, value: Value) {
        let object = self.0.entry(key).or_insert(Value::Null);
        if !object.is_object() {
            *object = json!({});
        }
        object[name] = value;
    }

    /// A variable that is there already keeps its place.
    pub fn set_variable(&mut self, name: &str, value: &str) {
        let (mut entries, entry) = (self.parsed().env, format!("{name}={value}"));
        let has_name = |old: &&mut String| old.split('=').next() == Some(name);
        match entries.iter_mut().rfind(has_name) {
            Some(old) => *old = entry,
            None => entries.push(entry),
        }
        self.set("Env", entries);
    }
}

#[derive(Clone)]
pub struct Draft {
    pub config: RunConfig,
    /// The config's other keys.
    rest: Map<String, Value>,
    history: Vec<Value>,
    layers: Vec<LayerBlob>,
}

impl Draft {
    pub fn empty(platform: &Platform) -> Self {
        let rest = [
            ("os", "linux".into()),
            ("architecture", platform.architecture().into()),
            ("created", timestamp(0)),
        ];
        Self {
            config: RunConfig::default(),
            rest: rest
                .map(|(key, value)| (key.into(), value))
                .into_iter()
                .collect(),
            history: Vec::new(),
            layers: Vec::new(),
        }
    }

    pub fn on(base: &Documents) -> Result<Self> {
        let mut rest: Map<String, Value> = Document::Config.parse(&base.config)?;
        rest.retain(|key, value| !STALE_KEYS.contains(&key.as_str()) && !value.is_null());
        let mut take = |name: &str| {
            let key = rest
                .keys()
                .find(|key| key.eq_ignore_ascii_case(name))?
                .clone();
            rest.remove(&key)
        };
        let (config, history, _) = (take("config"), take("history"), take("rootfs"));
        let mut history = Vec::from_iter(
            history
                .iter()
                .filter_map(Value::as_array)
                .flatten()
                .cloned(),
        );
        let created = rest.entry("created").or_insert(timestamp(0));
        // Podman pairs the history with the layers, and some builders write none.
        let with_layers = history.iter().filter(|entry| entry["empty_layer"] != true);
        if with_layers.count() != base.layers.len() {
            history = vec![json!({ "created": created }); base.layers.len()];
        }
        Ok(Self {
            config: RunConfig::new(config),
            rest,
            history,
            layers: base.layers.clone(),
        })
    }

    pub fn layers(&self) -> &[LayerBlob] {
        &self.layers
    }

    pub fn set_author(&mut self, author: &str) {
        self.rest.insert("author".into(), author.into());
    }

    /// Dates the image, and the steps that are added from now on.
    pub fn set_time(&mut self, seconds: i64) {
        self.rest.insert("created".into(), timestamp(seconds));
    }

    /// Adds a line to the history, with the layer that it has made.
    pub fn add_step(&mut self, command: &str, layer: Option<LayerBlob>) -> Result<()> {
        let mut entry = json!({ "created": self.rest["created"], "created_by": command });
        if layer.is_none() {
            entry["empty_layer"] = true.into();
        }
        self.history.push(entry);
        self.layers.extend(layer);
        check_layer_count(self.layers.len())
    }

    pub fn finish(&self) -> Result<Documents> {
        let diff_ids = Vec::from_iter(self.layers.iter().map(|layer| &layer.diff_id));
        let mut config = Value::Object(self.rest.clone());
        config["config"] = self.config.0.clone().into();
        config["history"] = self.history.clone().into();
        config["rootfs"] = json!({ "type": "layers", "diff_ids": diff_ids });
        let config = config.to_string().into_bytes();
        Document::Config.check_size(config.len() as u64)?;
        Ok(Documents::new(config, self.layers.clone()))
    }
}

fn timestamp(seconds: i64) -> Value {
    let time = UNIX_EPOCH + Duration::from_secs(seconds.clamp(0, LAST_TIME) as u64);
    humantime::format_rfc3339_seconds(time).to_string().into()
}
