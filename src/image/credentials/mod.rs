//! A user's logins to registries. No type here that holds a secret can be printed.

mod auth_file;
pub mod edit;
mod netrc;
mod secret;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::Result;
use encoding_rs::UTF_8;
use serde_json::{Map, Value, json};

pub use self::secret::{LoginQuery, Secret};
use crate::config::site::Site;
use crate::environment::Environment;
use crate::image::{Reference, regular_file};

const MAX_FILE_BYTES: u64 = 4 << 20;
/// Holds the text of an auth file, for a process that may not run a credential helper.
const SAVED_LOGINS: &str = "PYXIS_SAVED_LOGINS";

pub struct Login {
    pub secret: Option<Secret>,
    /// The text that follows "access denied": where the secret is from, or why there is none.
    pub description: String,
}

/// The places where a user keeps logins.
pub struct Keyring {
    netrc: Option<PathBuf>,
    environment: Environment,
}

#[derive(Clone, Copy)]
enum Format {
    Netrc,
    AuthFile,
}

impl Keyring {
    pub fn new(site: &Site, environment: &Environment) -> Result<Self> {
        let directory = site.enroot.user_directory(environment)?;
        Ok(Self {
            netrc: directory.map(|directory| directory.join(".credentials")),
            environment: environment.clone(),
        })
    }

    /// The first login that fits. A broken file or helper does not stand in the way of a public
    /// image: it is named when access is denied.
    pub fn find(&self, query: &LoginQuery) -> Login {
        if let Some((user, password)) = query.user.zip(query.password) {
            let (user, password) = (user.to_owned(), password.to_owned());
            return Login {
                description: format!("for the password that was given for {user}"),
                secret: Some(Secret::Password { user, password }),
            };
        }
        let mut problems = String::new();
        for (path, format) in self.files() {
            let found = read_text(&path).and_then(|text| match (text, format) {
                (None, _) => Ok(None),
                (Some(text), Format::Netrc) => netrc::find(&text, query, &self.environment),
                (Some(text), Format::AuthFile) => auth_file::find(&text, query, &self.environment),
            });
            let place = self.abbreviate(&path);
            match found {
                Ok(None) => {}
                Ok(secret) => {
                    let description = format!("for the login in {place}{problems}");
                    return Login {
                        secret,
                        description,
                    };
                }
                Err(error) => match self.saved_login(query) {
                    Some(login) => return login,
                    None => problems += &format!("; {place}: {error:#}"),
                },
            }
        }
        let description = match (problems.strip_prefix("; "), &self.netrc) {
            (Some(problems), _) => format!("without a login: {problems}"),
            (None, Some(netrc)) => format!(
                "without a login: check the name, or add \"machine {} login {} password SECRET\" to {}",
                query.registry.without_port(),
                query.user.unwrap_or("USER"),
                self.abbreviate(netrc)
            ),
            (None, None) => "without a login: HOME is not set, so none can be found".into(),
        };
        Login {
            secret: None,
            description,
        }
    }

    /// Adds logins, as an auth file has them, to `variables`. A keyring that is made from those takes
    /// them in place of a login that it cannot get.
    pub fn save_logins<'a>(
        logins: impl Iterator<Item = (&'a Reference, Value)>,
        variables: &mut Environment,
    ) {
        let key =
            |reference: &Reference| format!("{}/{}", reference.registry(), reference.repository());
        let auths = Map::from_iter(logins.map(|(reference, login)| (key(reference), login)));
        variables.set(SAVED_LOGINS, json!({ "auths": auths }).to_string());
    }

    fn saved_login(&self, query: &LoginQuery) -> Option<Login> {
        let saved = auth_file::find(
            self.environment.text(SAVED_LOGINS)?,
            query,
            &self.environment,
        );
        Some(Login {
            secret: Some(saved.ok()??),
            description: "for the login that was valid when the step began".into(),
        })
    }

    /// The same user's password in the netrc entry for the token service, if it is not the one that
    /// was `refused`. Enroot sends only that, so the registry's entry may never have been right.
    pub fn second_choice(&self, query: &LoginQuery, refused: &Login) -> Option<Login> {
        let (Some(Secret::Password { user, .. }), None) = (&refused.secret, query.password) else {
            return None;
        };
        let query = LoginQuery {
            registry: &query.token_service?.parse().ok()?,
            user: Some(user),
            ..*query
        };
        let path = self.netrc.as_ref()?;
        let secret = netrc::find(&read_text(path).ok()??, &query, &self.environment).ok()?;
        (secret.is_some() && secret != refused.secret).then(|| Login {
            secret,
            description: format!("for the login in {}", self.abbreviate(path)),
        })
    }

    fn files(&self) -> impl Iterator<Item = (PathBuf, Format)> {
        let under = |variable, name| Some(self.environment.path(variable)?.join(name));
        let named = |variable| self.environment.get(variable).filter(|v| !v.is_empty());
        let auth_files = [
            named("REGISTRY_AUTH_FILE").map(PathBuf::from),
            named("DOCKER_CONFIG")
                .map(|directory| Path::new(directory).join("config.json"))
                .or_else(|| under("HOME", ".docker/config.json")),
            runtime_auth_file(&self.environment),
            lasting_auth_file(&self.environment),
        ];
        let auth_files = auth_files.into_iter().flatten();
        let netrc = self.netrc.clone().map(|path| (path, Format::Netrc));
        (netrc.into_iter()).chain(auth_files.map(|path| (path, Format::AuthFile)))
    }

    fn abbreviate(&self, path: &Path) -> String {
        let home = self.environment.path("HOME");
        match home.and_then(|home| path.strip_prefix(home).ok()) {
            Some(rest) => format!("~/{}", rest.display()),
            None => path.display().to_string(),
        }
    }
}

/// Podman's default, which is on one machine until its user logs out.
pub fn runtime_auth_file(environment: &Environment) -> Option<PathBuf> {
    Some(
        environment
            .path("XDG_RUNTIME_DIR")?
            .join("containers/auth.json"),
    )
}

/// The file that Podman and skopeo read next.
pub fn lasting_auth_file(environment: &Environment) -> Option<PathBuf> {
    let directory = environment.path("XDG_CONFIG_HOME").map(Path::to_owned);
    let directory = directory.or_else(|| Some(environment.path("HOME")?.join(".config")));
    Some(directory?.join("containers/auth.json"))
}

/// The text of a file as any editor may have saved it, with plain line ends.
fn read_text(path: &Path) -> Result<Option<String>> {
    let content = match regular_file::read_file_or_pipe(path, MAX_FILE_BYTES) {
        Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        other => other?,
    };
    let (text, ..) = UTF_8.decode(&content);
    Ok(Some(text.replace("\r\n", "\n").replace('\r', "\n")))
}
