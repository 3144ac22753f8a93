//! A real `docker-registry` on loopback.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use serde_json::json;

use crate::process::{Guard, script};
use crate::registry_storage::Storage;
use crate::{Blob, Certificates, Pushable, check, wait_for};

/// Whom a registry lets in.
#[derive(Clone, Debug, Default)]
pub enum Auth {
    #[default]
    Anonymous,
    /// An htpasswd file of one user.
    Basic { user: String, password: String },
    /// Bearer tokens from the service at the URL `realm`, signed by the key of `certificate`.
    /// Their issuer and audience are both `testbed`.
    Token { realm: String, certificate: PathBuf },
}

#[derive(Clone, Debug, Default)]
pub struct RegistryBuilder {
    auth: Auth,
    plain_http: bool,
    certificates: Option<Certificates>,
}

/// A running registry. Dropping it, or the death of this process, stops it and deletes its files.
pub struct Registry {
    directory: PathBuf,
    port: u16,
    certificates: Certificates,
    _guard: Guard,
}

/// A line of the registry's access log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub status: u16,
}

impl RegistryBuilder {
    pub fn auth(mut self, auth: Auth) -> Self {
        self.auth = auth;
        self
    }

    pub fn plain_http(mut self) -> Self {
        self.plain_http = true;
        self
    }

    /// In place of new ones, for [`Self::start`].
    pub fn certificates(mut self, certificates: Certificates) -> Self {
        self.certificates = Some(certificates);
        self
    }

    /// Starts it on a free port of 127.0.0.1.
    pub fn start(mut self) -> Registry {
        let directory = tempfile::Builder::new()
            .prefix("testbed-registry-")
            .tempdir()
            .unwrap()
            .keep();
        let create = || Certificates::create(&directory, &[]);
        let certificates = self.certificates.take().unwrap_or_else(create);
        self.launch(directory, certificates, 0, &[])
    }

    /// `wrapper` is a command that runs the server elsewhere, such as in a cluster's namespaces.
    pub(crate) fn launch(
        self,
        directory: PathBuf,
        certificates: Certificates,
        port: u16,
        wrapper: &[String],
    ) -> Registry {
        let mut config = json!({
            "version": "0.1",
            "storage": {
                "filesystem": { "rootdirectory": directory },
                "maintenance": { "uploadpurging": { "enabled": false } },
            },
            "http": { "addr": format!("127.0.0.1:{port}"), "secret": "testbed" },
        });
        if !self.plain_http {
            config["http"]["tls"] =
                json!({ "certificate": certificates.certificate, "key": certificates.key });
        }
        match self.auth {
            Auth::Anonymous => {}
            Auth::Basic { user, password } => {
                let path = directory.join("htpasswd");
                check(
                    Command::new("htpasswd")
                        .args(["-cbB", "-C4"])
                        .arg(&path)
                        .args([user, password]),
                );
                config["auth"]["htpasswd"] = json!({ "realm": "testbed", "path": path });
            }
            Auth::Token { realm, certificate } => {
                config["auth"]["token"] = json!({
                    "realm": realm, "service": "testbed", "issuer": "testbed", "rootcertbundle": certificate,
                });
            }
        }
        fs::write(directory.join("config.yml"), config.to_string()).unwrap();
        let log = directory.join("server.log");
        let mut guard = Guard::start(
            script(include_str!("scripts/registry.sh"))
                .arg(&directory)
                .args(wrapper)
                .stdout(File::create(directory.join("access.log")).unwrap())
                .stderr(File::create(&log).unwrap()),
        );
        let port = wait_for("docker-registry to listen", || {
            let ended = guard.has_ended();
            let log = fs::read_to_string(&log).unwrap();
            assert!(
                !ended && !log.contains("the server ended"),
                "docker-registry failed:\n{log}"
            );
            let (_, rest) = log.split_once("listening on 127.0.0.1:")?;
            rest.split_once([',', '"'])?.0.parse().ok()
        });
        Registry {
            directory,
            port,
            certificates,
            _guard: guard,
        }
    }
}

impl Registry {
    /// By default with TLS, and open to all.
    pub fn builder() -> RegistryBuilder {
        RegistryBuilder::default()
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// `localhost:PORT`, to start a reference with.
    pub fn host(&self) -> String {
        format!("localhost:{}", self.port)
    }

    pub fn certificates(&self) -> &Certificates {
        &self.certificates
    }

    /// Gives `image` the name `REPOSITORY[:TAG]`, and returns its digest.
    ///
    /// It goes straight into the server's storage: at once, unchecked and unlogged.
    pub fn push(&self, name: &str, image: &impl Pushable) -> String {
        self.storage().push(name, image)
    }

    /// From now on the server answers with `bytes` when asked for `blob`.
    pub fn replace(&self, blob: &Blob, bytes: impl Into<Vec<u8>>) {
        Blob::new(bytes).write_to(&self.blob_path(blob));
    }

    /// Where the server keeps `blob`.
    pub fn blob_path(&self, blob: &Blob) -> PathBuf {
        self.storage().blob_path(blob)
    }

    fn storage(&self) -> Storage {
        Storage::under(&self.directory)
    }

    /// Every request answered so far, oldest first.
    pub fn requests(&self) -> Vec<Request> {
        let parse = |line: &str| {
            let mut words = line.split_once('"')?.1.split(' ');
            Some(Request {
                method: words.next()?.to_owned(),
                path: words.next()?.to_owned(),
                status: words.nth(1)?.parse().ok()?,
            })
        };
        let log = fs::read_to_string(self.directory.join("access.log")).unwrap();
        log.lines().filter_map(parse).collect()
    }

    /// How many requests had `text` in their path.
    pub fn count(&self, text: &str) -> usize {
        self.requests()
            .iter()
            .filter(|request| request.path.contains(text))
            .count()
    }

    /// How many times `blob`, or a part of it, was sent.
    pub fn downloads(&self, blob: &Blob) -> usize {
        let sent = |request: &&Request| {
            request.method == "GET" && request.status < 300 && request.path.ends_with(&blob.digest)
        };
        self.requests().iter().filter(sent).count()
    }
}
