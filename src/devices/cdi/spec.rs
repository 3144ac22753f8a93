//! The parts of a CDI spec that apply to a container with one user id.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    #[serde(skip)]
    pub path: PathBuf,
    pub kind: String,
    pub devices: Vec<Device>,
    /// These edits apply to a container that has any of the devices.
    #[serde(default)]
    pub container_edits: Edits,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Device {
    pub name: String,
    #[serde(default)]
    pub container_edits: Edits,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Edits {
    pub env: Vec<String>,
    pub device_nodes: Vec<Node>,
    pub mounts: Vec<SpecMount>,
    pub hooks: Vec<Hook>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    pub path: PathBuf,
    host_path: Option<PathBuf>,
}

#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SpecMount {
    pub host_path: PathBuf,
    pub container_path: PathBuf,
    #[serde(default)]
    pub options: Vec<String>,
    r#type: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Hook {
    pub path: PathBuf,
    #[serde(default)]
    args: Vec<String>,
}

impl Spec {
    pub fn parse(path: &Path, text: &str) -> Result<Self> {
        let spec: Result<Self> = match path.extension().is_some_and(|e| e == "json") {
            true => serde_json::from_str(text).map_err(Into::into),
            false => serde_norway::from_str(text).map_err(Into::into),
        };
        let spec = spec.with_context(|| format!("cannot read {}", path.display()))?;
        let path = path.to_owned();
        Ok(Self { path, ..spec })
    }
}

impl Node {
    /// Its path on the host.
    pub fn source(&self) -> &Path {
        self.host_path.as_deref().unwrap_or(&self.path)
    }
}

impl SpecMount {
    pub fn is_tmpfs(&self) -> bool {
        self.r#type.as_deref() == Some("tmpfs")
    }
}

impl Hook {
    /// Which of NVIDIA's hooks it is, if it is one.
    pub fn nvidia_name(&self) -> Option<&str> {
        let position = match self.path.file_name()?.to_str()? {
            "nvidia-cdi-hook" => 1,
            "nvidia-ctk" => 2,
            _ => return None,
        };
        self.args.get(position).map(String::as_str)
    }

    /// The values of an option, written `--option value` or `--option=value`.
    pub fn values<'a>(&'a self, option: &'a str) -> impl Iterator<Item = &'a str> {
        let arguments = self.args.iter().enumerate();
        arguments.filter_map(move |(at, argument)| match argument.strip_prefix(option)? {
            "" => self.args.get(at + 1).map(String::as_str),
            rest => rest.strip_prefix('='),
        })
    }
}
