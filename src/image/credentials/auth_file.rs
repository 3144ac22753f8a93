//! Docker's `config.json` and Podman's `auth.json`, and the credential helpers that they name.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use serde::{Deserialize, Deserializer};

use super::secret::{LoginQuery, Secret};
use crate::config::registries::Host;
use crate::environment::Environment;
use crate::image::config::null_as_default;
use crate::image::program;

/// The name under which `docker login` keeps Docker Hub.
const DOCKER_HUB_KEY: &str = "https://index.docker.io/v1/";
/// Under these a login through the browser keeps tokens for Docker's web site, not for the registry.
const OAUTH_PATHS: [&str; 2] = ["v1/access-token", "v1/refresh-token"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AuthFile {
    #[serde(deserialize_with = "without_nulls")]
    auths: BTreeMap<String, AuthEntry>,
    #[serde(deserialize_with = "without_nulls")]
    cred_helpers: BTreeMap<String, String>,
    creds_store: Option<String>,
}

/// Docker reads a `null`, for the map or for one of its values, as nothing.
fn without_nulls<'de, D, T>(deserializer: D) -> Result<BTreeMap<String, T>, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de>,
{
    let map: BTreeMap<String, Option<T>> = null_as_default(deserializer)?;
    Ok(map.into_iter().filter_map(|(k, v)| Some((k, v?))).collect())
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AuthEntry {
    auth: Option<String>,
    username: Option<String>,
    password: Option<String>,
    #[serde(alias = "identityToken", alias = "IdentityToken")]
    identitytoken: Option<String>,
    #[serde(alias = "registryToken", alias = "RegistryToken")]
    registrytoken: Option<String>,
}

pub fn find(text: &str, query: &LoginQuery, environment: &Environment) -> Result<Option<Secret>> {
    let file = parse(text)?;
    let entry = best(&file.auths, query);
    let server = match entry {
        Some((key, _)) => key,
        None if query.registry.is_docker_hub() => DOCKER_HUB_KEY,
        None => query.registry.as_str(),
    };
    let own_helper = best(&file.cred_helpers, query).map(|(_, name)| name);
    let mut secret = None;
    if let Some(helper) = own_helper.filter(|name| !name.is_empty()) {
        secret = ask_helper(helper, server, environment)?;
    }
    if let (None, Some((_, entry))) = (&secret, entry) {
        secret = entry.secret()?;
    }
    if let (None, None, Some(store)) = (&secret, own_helper, present(&file.creds_store)) {
        secret = ask_helper(store, server, environment)?;
    }
    Ok(secret.filter(|secret| match (secret, query.user) {
        (Secret::Password { user, .. }, Some(name)) => user == name,
        _ => true,
    }))
}

fn parse(text: &str) -> Result<AuthFile> {
    let is_comment = |line: &str| line.starts_with('#') || line.starts_with("//");
    let lines = text.lines().map(str::trim_start);
    let lines: Vec<_> = lines.map(|l| if is_comment(l) { "" } else { l }).collect();
    if lines.iter().all(|line| line.is_empty()) {
        return Ok(AuthFile::default());
    }
    // The parser's own message may quote a value.
    serde_json::from_str(&lines.join("\n")).map_err(|error| {
        let line = error.line();
        anyhow!("line {line}: not the JSON that docker login writes")
    })
}

/// The entry with the longest key that covers the repository: `HOST[/NAMESPACE]`, or else a URL.
/// Any path of a URL stands for the whole registry, and the shortest is preferred.
fn best<'a, T>(entries: &'a BTreeMap<String, T>, query: &LoginQuery) -> Option<(&'a str, &'a T)> {
    let repository = format!("{}/", query.repository);
    let fit = |key: &str| {
        let url = key.split_once("://").map(|(_, rest)| rest);
        let rest = url.unwrap_or(key).trim_end_matches('/');
        let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (namespace, url_path) = url.map_or((path, ""), |_| ("", path));
        let covers = namespace.is_empty() || repository.starts_with(&format!("{namespace}/"));
        let is_same = host.parse::<Host>().ok()? == *query.registry;
        let rank = (namespace.len(), url.is_none(), Reverse(url_path.len()));
        (is_same && covers && !OAUTH_PATHS.contains(&url_path)).then_some(rank)
    };
    let fitting = entries.iter().filter_map(|(k, v)| Some((fit(k)?, k, v)));
    let (_, key, entry) = fitting.max_by_key(|&(fit, ..)| fit)?;
    Some((key, entry))
}

fn present(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|text| !text.is_empty())
}

impl AuthEntry {
    fn secret(&self) -> Result<Option<Secret>> {
        if let Some(token) = present(&self.registrytoken) {
            return Ok(Some(Secret::RegistryToken(token.into())));
        }
        if let Some(token) = present(&self.identitytoken) {
            return Ok(Some(Secret::IdentityToken(token.into())));
        }
        let password = |(user, password): (&str, &str)| Secret::Password {
            user: user.into(),
            password: password.into(),
        };
        let Some(auth) = present(&self.auth) else {
            let pair = present(&self.username).zip(present(&self.password));
            return Ok(pair.map(password));
        };
        let bytes = BASE64_STANDARD_NO_PAD.decode(auth.replace(['=', ' ', '\r', '\n'], ""));
        let text = bytes.ok().and_then(|bytes| String::from_utf8(bytes).ok());
        // `echo USER:PASSWORD | base64` leaves a line end in.
        let pair = (text.as_ref()).and_then(|t| t.trim_end_matches(['\r', '\n']).split_once(':'));
        let pair = pair.context("\"auth\" is not USER:PASSWORD in base64")?;
        Ok(Some(password(pair)))
    }
}

fn ask_helper(name: &str, server: &str, environment: &Environment) -> Result<Option<Secret>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct HelperOutput {
        #[serde(default)]
        username: String,
        secret: String,
    }
    ensure!(!name.contains('/'), "{name:?} is not a helper's name");
    let helper = format!("docker-credential-{name}");
    let (status, output) = program::ask(program::command(&helper, environment).arg("get"), server)
        .with_context(|| format!("cannot run {helper}"))?;
    if !status.success() && output.contains("credentials not found") {
        return Ok(None);
    }
    let advice = format!("to see why, run: echo {server} | {helper} get");
    ensure!(status.success(), "{helper} failed ({status}); {advice}");
    let HelperOutput { username, secret } = serde_json::from_str(&output)
        .map_err(|_| anyhow!("{helper} gave no login in JSON; {advice}"))?;
    Ok(match username.as_str() {
        _ if secret.is_empty() => None,
        "<token>" => Some(Secret::IdentityToken(secret)),
        _ => Some(Secret::Password {
            user: username,
            password: secret,
        }),
    })
}
