//! `login` and `logout`.

use std::io::{IsTerminal, Read, stdin};
use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use encoding_rs::UTF_8;
use tracing::warn;

use super::Context;
use super::output::print;
use crate::config::registries::{Host, is_repository_part};
use crate::image::check_login;
use crate::image::credentials::edit::edit_logins;
use crate::image::credentials::{
    Keyring, Login as Found, LoginQuery, Secret, lasting_auth_file, runtime_auth_file,
};

const MAX_PASSWORD_BYTES: u64 = 64 << 10;

#[derive(Args)]
struct Place {
    /// The file with the logins [default: $REGISTRY_AUTH_FILE, or ~/.config/containers/auth.json]
    #[arg(long, value_name = "FILE")]
    authfile: Option<PathBuf>,
    /// The registry, or REGISTRY/NAMESPACE [default: the site's default registry]
    registry: Option<String>,
}

#[derive(Args)]
pub struct Login {
    /// The user's name at the registry [default: ask]
    #[arg(short, long, value_name = "USER")]
    username: Option<String>,
    /// The password, which other users can see in the list of processes [default: ask]
    #[arg(short, long, allow_hyphen_values = true)]
    password: Option<String>,
    /// Read the password from standard input
    #[arg(long, requires = "username", conflicts_with = "password")]
    password_stdin: bool,
    #[command(flatten)]
    place: Place,
}

#[derive(Args)]
pub struct Logout {
    /// Remove the logins to all registries
    #[arg(short, long, conflicts_with = "registry")]
    all: bool,
    #[command(flatten)]
    place: Place,
}

/// What a login is for.
struct Scope {
    host: Host,
    namespace: String,
}

impl Scope {
    /// Of a URL only the host counts, as for Docker.
    fn parse(text: &str) -> Result<Self> {
        let url = text.split_once("://").map(|(_, rest)| rest);
        let rest = url.unwrap_or(text).trim_end_matches('/');
        let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
        let namespace = url.map_or(path, |_| "");
        ensure!(
            namespace.is_empty() || namespace.split('/').all(is_repository_part),
            "{text:?} is neither REGISTRY nor REGISTRY/NAMESPACE: leave out any tag"
        );
        Ok(Self {
            host: host.parse()?,
            namespace: namespace.into(),
        })
    }

    fn key(&self) -> String {
        let key = format!("{}/{}", self.host, self.namespace);
        key.trim_end_matches('/').into()
    }

    /// The login that a pull would use.
    fn login_in_force(&self, context: &Context) -> Result<Found> {
        let keyring = Keyring::new(&context.site, &context.environment)?;
        Ok(keyring.find(&LoginQuery {
            registry: &self.host,
            repository: &self.namespace,
            token_service: None,
            user: None,
            password: None,
        }))
    }
}

impl Place {
    fn scope(&self, context: &Context) -> Result<Scope> {
        let default = context.site.settings.registries.default.as_str();
        Scope::parse(self.registry.as_deref().unwrap_or(default))
    }

    fn chosen_file(&self, context: &Context) -> Option<PathBuf> {
        let named = context.environment.get("REGISTRY_AUTH_FILE");
        let named = named.filter(|path| !path.is_empty()).map(PathBuf::from);
        self.authfile.clone().or(named)
    }
}

impl Login {
    pub fn run(self, context: &Context) -> Result<()> {
        let Context { site, environment } = context;
        let scope = self.place.scope(context)?;
        // Podman's own default is on this machine alone, where no job would find it.
        let file = (self.place.chosen_file(context)).or_else(|| lasting_auth_file(environment));
        let file = file.context("HOME is not set: name the file with --authfile")?;
        let (user, password) = self.credentials()?;
        check_login(&scope.host, (&user, &password), site, environment)
            .with_context(|| format!("cannot log in to {}", scope.host))?;
        let secret = Secret::Password { user, password };
        edit_logins(&file, |logins| {
            _ = logins.insert(scope.key(), secret.auth_entry())
        })?;
        let in_force = scope.login_in_force(context)?;
        if in_force.secret.is_some_and(|other| other != secret) {
            warn!(
                "pulls and pushes will ask {}, which comes first: remove that one",
                in_force.description
            );
        }
        print(format_args!(
            "logged in to {}: the login is in {}",
            scope.key(),
            file.display()
        ))
    }

    fn credentials(&self) -> Result<(String, String)> {
        let has_all = self.username.is_some() && (self.password.is_some() || self.password_stdin);
        ensure!(
            has_all || stdin().is_terminal(),
            "there is no terminal to ask at: give --username and --password-stdin"
        );
        let user = match &self.username {
            Some(user) => user.clone(),
            None => {
                eprint!("Username: ");
                stdin()
                    .lines()
                    .next()
                    .transpose()?
                    .unwrap_or_default()
                    .trim()
                    .into()
            }
        };
        ensure!(
            !user.is_empty() && !user.contains(':'),
            "a user's name cannot be empty, or have a colon"
        );
        let password = match &self.password {
            Some(password) => password.clone(),
            None if self.password_stdin => read_password()?,
            None => rpassword::prompt_password("Password: ").context("cannot read a password")?,
        };
        ensure!(!password.is_empty(), "the password is empty");
        Ok((user, password))
    }
}

fn read_password() -> Result<String> {
    let mut content = Vec::new();
    let length = stdin()
        .take(MAX_PASSWORD_BYTES + 1)
        .read_to_end(&mut content)?;
    ensure!(
        length as u64 <= MAX_PASSWORD_BYTES,
        "the password is longer than the limit of {} KiB",
        MAX_PASSWORD_BYTES >> 10
    );
    Ok(UTF_8
        .decode(&content)
        .0
        .trim_end_matches(['\r', '\n'])
        .into())
}

impl Logout {
    pub fn run(self, context: &Context) -> Result<()> {
        let (scope, environment) = (self.place.scope(context)?, &context.environment);
        let files = match self.place.chosen_file(context) {
            Some(file) => vec![file],
            None => [
                lasting_auth_file(environment),
                runtime_auth_file(environment),
            ]
            .into_iter()
            .flatten()
            .collect(),
        };
        let is_due =
            |key: &str| self.all || Scope::parse(key).is_ok_and(|own| own.key() == scope.key());
        let mut has_removed = false;
        for file in &files {
            has_removed |= edit_logins(file, |logins| logins.retain(|key, _| !is_due(key)))?;
        }
        if self.all {
            return print("logged out of all registries");
        }
        let in_force = scope.login_in_force(context)?;
        if in_force.secret.is_some() {
            warn!(
                "pulls and pushes will still ask {}: remove that one by hand",
                in_force.description
            );
        }
        ensure!(has_removed, "{files:?} have no login to {}", scope.key());
        print(format_args!("logged out of {}", scope.key()))
    }
}
