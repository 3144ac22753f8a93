//! Images and indexes, and the manifests that they come to.

use serde_json::{Value, json};

use crate::{Blob, Compression, Layer};

/// Whose media types a manifest uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    Docker,
    #[default]
    Oci,
}

impl Format {
    fn choose(self, docker: &'static str, oci: &'static str) -> &'static str {
        match self {
            Self::Docker => docker,
            Self::Oci => oci,
        }
    }

    fn layer_type(self, compression: Compression) -> &'static str {
        match compression {
            Compression::Gzip => self.choose(
                "application/vnd.docker.image.rootfs.diff.tar.gzip",
                "application/vnd.oci.image.layer.v1.tar+gzip",
            ),
            Compression::Zstd => "application/vnd.oci.image.layer.v1.tar+zstd",
            Compression::Plain => self.choose(
                "application/vnd.docker.image.rootfs.diff.tar",
                "application/vnd.oci.image.layer.v1.tar",
            ),
        }
    }
}

/// A manifest or an index as it is stored, with all that it refers to.
#[derive(Clone)]
pub struct Manifest {
    pub media_type: &'static str,
    pub blob: Blob,
    /// An image's config, then its layers.
    pub blobs: Vec<Blob>,
    /// An index's manifests.
    pub children: Vec<Manifest>,
}

/// What can be given a tag.
pub trait Pushable {
    fn manifest(&self) -> Manifest;
}

impl Pushable for Manifest {
    fn manifest(&self) -> Manifest {
        self.clone()
    }
}

#[derive(Clone)]
pub struct Image {
    /// Bottom first.
    pub layers: Vec<Layer>,
    /// The config, less its `rootfs`.
    pub config: Value,
    pub format: Format,
}

/// This program's architecture, as OCI images name it. Debian's names for the first two are the same.
pub(crate) fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64le",
        other => other,
    }
}

impl Default for Image {
    fn default() -> Self {
        Self {
            layers: Vec::new(),
            config: json!({ "os": "linux", "architecture": architecture(), "config": {} }),
            format: Format::default(),
        }
    }
}

impl Image {
    /// An empty OCI image for this machine's platform.
    pub fn new() -> Self {
        Self::default()
    }

    pub fn layer(mut self, layer: Layer) -> Self {
        self.layers.push(layer);
        self
    }

    pub fn format(mut self, format: Format) -> Self {
        self.format = format;
        self
    }

    /// `OS/ARCHITECTURE[/VARIANT]`.
    pub fn platform(mut self, platform: &str) -> Self {
        for (key, part) in PLATFORM_KEYS.into_iter().zip(platform.split('/')) {
            self.config[key] = part.into();
        }
        self
    }

    /// Adds a `NAME=value`.
    pub fn env(mut self, variable: &str) -> Self {
        match &mut self.config["config"]["Env"] {
            Value::Array(variables) => variables.push(variable.into()),
            unset => *unset = json!([variable]),
        }
        self
    }

    pub fn workdir(self, directory: &str) -> Self {
        self.setting("WorkingDir", directory)
    }

    pub fn entrypoint(self, words: &[&str]) -> Self {
        self.setting("Entrypoint", words)
    }

    pub fn command(self, words: &[&str]) -> Self {
        self.setting("Cmd", words)
    }

    /// Sets any key of the config's `config`, such as `Labels` or `Volumes`.
    pub fn setting(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.config["config"][key] = value.into();
        self
    }
}

const PLATFORM_KEYS: [&str; 3] = ["os", "architecture", "variant"];

impl Pushable for Image {
    fn manifest(&self) -> Manifest {
        let media_type = self.format.choose(
            "application/vnd.docker.distribution.manifest.v2+json",
            "application/vnd.oci.image.manifest.v1+json",
        );
        let config_type = self.format.choose(
            "application/vnd.docker.container.image.v1+json",
            "application/vnd.oci.image.config.v1+json",
        );
        let layers = || self.layers.iter();
        let mut config = self.config.clone();
        let diff_ids: Vec<_> = layers().map(|layer| &layer.diff_id).collect();
        config["rootfs"] = json!({ "type": "layers", "diff_ids": diff_ids });
        let config = Blob::new(config.to_string());
        let descriptors: Vec<_> = layers()
            .map(|layer| {
                layer
                    .blob
                    .descriptor(self.format.layer_type(layer.compression))
            })
            .collect();
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": media_type,
            "config": config.descriptor(config_type),
            "layers": descriptors,
        });
        Manifest {
            media_type,
            blob: Blob::new(manifest.to_string()),
            blobs: [config]
                .into_iter()
                .chain(layers().map(|layer| layer.blob.clone()))
                .collect(),
            children: Vec::new(),
        }
    }
}

/// Images for several platforms under one tag.
#[derive(Clone, Default)]
pub struct Index {
    format: Format,
    descriptors: Vec<Value>,
    children: Vec<Manifest>,
}

impl Index {
    pub fn new(format: Format) -> Self {
        Self {
            format,
            ..Self::default()
        }
    }

    /// Lists `image` under the platform of its config.
    pub fn image(mut self, image: &Image) -> Self {
        let manifest = image.manifest();
        let mut descriptor = manifest.blob.descriptor(manifest.media_type);
        for key in PLATFORM_KEYS {
            if let Some(part) = image.config.get(key) {
                descriptor["platform"][key] = part.clone();
            }
        }
        self.descriptors.push(descriptor);
        self.children.push(manifest);
        self
    }

    /// Adds the kind of entry in which BuildKit attests to `subject`.
    pub fn attestation(mut self, subject: &Image) -> Self {
        let statement = Layer::from_tar(b"{}", Compression::Plain);
        self = self.image(&Image::new().platform("unknown/unknown").layer(statement));
        self.descriptors.last_mut().unwrap()["annotations"] = json!({
            "vnd.docker.reference.type": "attestation-manifest",
            "vnd.docker.reference.digest": subject.manifest().blob.digest,
        });
        self
    }
}

impl Pushable for Index {
    fn manifest(&self) -> Manifest {
        let media_type = self.format.choose(
            "application/vnd.docker.distribution.manifest.list.v2+json",
            "application/vnd.oci.image.index.v1+json",
        );
        let index =
            json!({ "schemaVersion": 2, "mediaType": media_type, "manifests": self.descriptors });
        Manifest {
            media_type,
            blob: Blob::new(index.to_string()),
            blobs: Vec::new(),
            children: self.children.clone(),
        }
    }
}
