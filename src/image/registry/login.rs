//! Answering a registry's challenge, with a password or with a token from its token service.

use anyhow::{Context as _, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::blocking::Request;
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{Method, Url};

use super::address::{host_of, is_same_server};
use super::challenge::Challenge;
use super::endpoint::Endpoint;
use super::failure::{Failure, Kind};
use super::retry::Wait;
use super::{reason, response};
use crate::config::SETTINGS_PATH;
use crate::config::registries::Host;
use crate::image::credentials::{Login, LoginQuery, Secret};

const MAX_TOKEN_ANSWER: u64 = 1 << 20;

/// The `Authorization` header that each request to `server` carries after `challenge`.
pub struct Authorization {
    pub server: Url,
    pub challenge: Challenge,
    pub header: Option<HeaderValue>,
    /// The login behind it, as an auth file has it.
    pub login: Option<serde_json::Value>,
    /// The text that follows "access denied" in an error.
    pub description: String,
}

/// A registry that asks for a login: an endpoint, or another registry that it has redirected to.
pub struct Challenger<'a> {
    endpoint: &'a Endpoint,
    url: &'a Url,
    host: Host,
    repository: &'a str,
    is_endpoint: bool,
}

impl<'a> Challenger<'a> {
    /// None if `url` is no registry's, but such as an object store's.
    pub fn at(endpoint: &'a Endpoint, url: &'a Url) -> Option<Self> {
        let is_endpoint = endpoint.serves(url);
        let (host, repository) = match is_endpoint {
            true => (endpoint.host.clone(), &*endpoint.repository),
            false => (host_of(url).parse().ok()?, repository_in(url)?),
        };
        Some(Self {
            endpoint,
            url,
            host,
            repository,
            is_endpoint,
        })
    }

    /// Looks the login up afresh each time, as a helper's password expires too.
    pub fn authorize(&self, challenge: &Challenge, wait: Wait) -> Result<Authorization, Failure> {
        let realm = match challenge {
            Challenge::Basic => None,
            Challenge::Bearer { realm, .. } => Some(
                (Url::parse(realm).ok().filter(|url| url.has_host()))
                    .with_context(|| format!("{} names no valid token service", self.host))?,
            ),
        };
        // A redirect chooses its own repository, so its target gets no login but its own.
        let user = self.endpoint.user.as_ref().filter(|_| self.is_endpoint);
        let token_service = realm.as_ref().filter(|_| self.is_endpoint);
        let query = LoginQuery {
            registry: &self.host,
            repository: self.repository,
            token_service: token_service.and_then(Url::host_str),
            user: user.map(|user| user.name()),
            password: user.and_then(|user| user.password()),
        };
        let answer = |login: &Login| {
            Ok::<_, Failure>(Authorization {
                server: self.url.clone(),
                challenge: challenge.clone(),
                header: self.header(login, challenge, realm.as_ref(), wait)?,
                login: login.secret.as_ref().map(Secret::auth_entry),
                description: login.description.clone(),
            })
        };
        let keyring = &self.endpoint.context.keyring;
        let login = keyring.find(&query);
        answer(&login).or_else(|failure| {
            let is_denial = failure.kind == Kind::Refused;
            let other = is_denial.then(|| keyring.second_choice(&query, &login));
            answer(&other.flatten().ok_or(failure)?)
        })
    }

    fn header(
        &self,
        login: &Login,
        challenge: &Challenge,
        realm: Option<&Url>,
        wait: Wait,
    ) -> Result<Option<HeaderValue>, Failure> {
        if login.secret.is_some() {
            self.check_plain_http(self.url)?;
        }
        match (&login.secret, realm) {
            (Some(Secret::RegistryToken(token)), _) => sensitive("Bearer", token).map(Some),
            (Some(Secret::Password { user, password }), None) => basic(user, password).map(Some),
            (_, None) => Ok(None),
            (_, Some(realm)) => {
                sensitive("Bearer", &self.token(login, challenge, realm, wait)?).map(Some)
            }
        }
    }

    fn token(
        &self,
        login: &Login,
        challenge: &Challenge,
        realm: &Url,
        wait: Wait,
    ) -> Result<String, Failure> {
        let secret = login.secret.as_ref();
        let request = self.token_request(challenge, realm.clone(), secret)?;
        let header = match secret {
            Some(Secret::Password { user, password }) => Some(basic(user, password)?),
            _ => None,
        };
        let for_realm = |url: &Url| header.clone().filter(|_| is_same_server(realm, url));
        let answer = self.endpoint.transport()?.send(request, wait, for_realm)?;
        if answer.status().is_success() {
            let message = format!("the token service {} sent no token", host_of(realm));
            let content = response::body(answer, MAX_TOKEN_ANSWER)?;
            return token_in(&content).ok_or(Kind::Transient.because(message));
        }
        let failure = match answer.status().as_u16() {
            // OAuth 2 refuses with 400.
            status @ (400 | 401 | 403) => {
                Kind::Refused.because(format!("access denied ({status}) {}", login.description))
            }
            _ => response::status_failure(&answer),
        };
        let secret = secret.map(Secret::text);
        Err(reason::add(failure, answer, header.as_ref(), secret))
    }

    fn token_request(
        &self,
        challenge: &Challenge,
        mut realm: Url,
        secret: Option<&Secret>,
    ) -> Result<Request, Failure> {
        if secret.is_some() {
            self.check_plain_http(&realm)?;
        }
        let own_scope = format!("repository:{}:pull", self.repository);
        let mut fields = vec![("scope", own_scope.as_str())];
        if let Challenge::Bearer { service, scope, .. } = challenge {
            fields.extend(service.as_deref().map(|service| ("service", service)));
            // A registry must not choose what our login at another host's service opens for it.
            if secret.is_none() || realm.host_str() == Some(self.host.without_port()) {
                let scope = scope.as_deref().filter(|scope| !scope.is_empty());
                fields[0].1 = scope.unwrap_or(&own_scope);
            }
        }
        let scopes = self.endpoint.scopes.as_ref().filter(|_| self.is_endpoint);
        let joined = scopes.map(|scopes| scopes.join(" "));
        if let Some((scopes, joined)) = scopes.zip(joined.as_deref()) {
            fields.remove(0);
            match secret {
                // OAuth 2 has one field for all scopes.
                Some(Secret::IdentityToken(_)) => fields.push(("scope", joined)),
                _ => fields.extend(scopes.iter().map(|scope| ("scope", scope.as_str()))),
            }
        }
        let Some(Secret::IdentityToken(token)) = secret else {
            realm.query_pairs_mut().extend_pairs(fields);
            return Ok(Request::new(Method::GET, realm));
        };
        fields.extend([
            ("grant_type", "refresh_token"),
            ("client_id", "pyxis"),
            ("refresh_token", token),
        ]);
        let encode =
            |(name, value)| format!("{name}={}", utf8_percent_encode(value, NON_ALPHANUMERIC));
        let form: Vec<_> = fields.into_iter().map(encode).collect();
        let mut request = Request::new(Method::POST, realm);
        let form_type = HeaderValue::from_static("application/x-www-form-urlencoded");
        request.headers_mut().insert(CONTENT_TYPE, form_type);
        *request.body_mut() = Some(form.join("&").into());
        Ok(request)
    }

    /// Fails unless a login may be sent to `url`.
    fn check_plain_http(&self, url: &Url) -> Result<(), Failure> {
        let (context, host) = (&self.endpoint.context, host_of(url));
        let is_allowed = url.scheme() == "https"
            || context.allow_http
            || (self.is_endpoint && self.endpoint.is_plain_http())
            || host.parse().is_ok_and(|host| context.is_plain_http(&host));
        match is_allowed {
            true => Ok(()),
            false => Err(Kind::Refused.because(format!(
                "{host} wants the login over plain HTTP; to allow that, set plain_http = true \
                 under [registries.hosts.\"{host}\"] in {SETTINGS_PATH}"
            ))),
        }
    }
}

/// The repository in `/v2/REPOSITORY/manifests/NAME` or `/v2/REPOSITORY/blobs/DIGEST`.
fn repository_in(url: &Url) -> Option<&str> {
    let (rest, _) = url.path().strip_prefix("/v2/")?.rsplit_once('/')?;
    (rest.strip_suffix("/manifests")).or(rest.strip_suffix("/blobs"))
}

fn token_in(content: &[u8]) -> Option<String> {
    let json: serde_json::Value = serde_json::from_slice(content).ok()?;
    let field = |name| json[name].as_str().filter(|token| !token.is_empty());
    field("token").or(field("access_token")).map(Into::into)
}

fn basic(user: &str, password: &str) -> Result<HeaderValue, Failure> {
    let pair = BASE64_STANDARD.encode(format!("{user}:{password}"));
    sensitive("Basic", &pair)
}

fn sensitive(scheme: &str, secret: &str) -> Result<HeaderValue, Failure> {
    let mut value = HeaderValue::try_from(format!("{scheme} {secret}"))
        .map_err(|_| anyhow!("the token has characters that HTTP does not allow"))?;
    value.set_sensitive(true);
    Ok(value)
}
