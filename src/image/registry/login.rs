//! Answering a registry's challenge, with a password or with a token from its token service.

use anyhow::{Context as _, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::blocking::Request;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use reqwest::{Method, Url};

use super::address::host_of;
use super::challenge::Challenge;
use super::endpoint::Endpoint;
use super::failure::{Failure, Kind};
use super::response;
use super::retry::RetryPolicy;
use crate::config::SETTINGS_PATH;
use crate::image::credentials::{LoginQuery, Secret};

const MAX_TOKEN_ANSWER: u64 = 1 << 20;

/// The `Authorization` header that each request carries after a challenge.
pub struct Authorization {
    pub header: Option<HeaderValue>,
    /// The text that follows "access denied" in an error.
    pub description: String,
}

impl Authorization {
    pub fn denied(&self, status: u16) -> Failure {
        denied(status, &self.description)
    }
}

fn denied(status: u16, description: &str) -> Failure {
    Kind::Refused.because(format!("access denied ({status}) {description}"))
}

/// Looks the login up afresh each time, as a helper's password expires too.
pub fn authorize(
    endpoint: &Endpoint,
    challenge: &Challenge,
    retry: RetryPolicy,
) -> Result<Authorization, Failure> {
    let realm = match challenge {
        Challenge::Basic => None,
        Challenge::Bearer { realm, .. } => Some(
            (Url::parse(realm).ok().filter(|url| url.has_host()))
                .with_context(|| format!("{} names no valid token service", endpoint.host))?,
        ),
    };
    let login = endpoint.context.keyring.find(&LoginQuery {
        registry: &endpoint.host,
        repository: &endpoint.repository,
        token_service: realm.as_ref().and_then(Url::host_str),
        user: endpoint.user.as_deref(),
    });
    let header = match (&login.secret, realm) {
        (Some(Secret::RegistryToken(token)), _) => Some(sensitive("Bearer", token)?),
        (Some(Secret::Password { user, password }), None) => Some(basic(user, password)?),
        (_, None) => None,
        (secret, Some(realm)) => {
            let host = host_of(&realm);
            let request = token_request(endpoint, challenge, realm, secret.as_ref())?;
            let answer = endpoint.transport()?.send(request, retry)?;
            match answer.status().as_u16() {
                200..300 => {}
                // OAuth 2 refuses with 400.
                status @ (400 | 401 | 403) => return Err(denied(status, &login.description)),
                _ => return Err(response::status_failure(&answer)),
            }
            let token = token_in(&response::body(answer, MAX_TOKEN_ANSWER)?).ok_or_else(|| {
                Kind::Transient.because(format!("the token service {host} sent no token"))
            })?;
            Some(sensitive("Bearer", &token)?)
        }
    };
    Ok(Authorization {
        header,
        description: login.description,
    })
}

fn token_request(
    endpoint: &Endpoint,
    challenge: &Challenge,
    mut realm: Url,
    secret: Option<&Secret>,
) -> Result<Request, Failure> {
    if secret.is_some() && realm.scheme() != "https" {
        check_plain_http(endpoint, &realm)?;
    }
    let own_scope = format!("repository:{}:pull", endpoint.repository);
    let mut fields = vec![("scope", own_scope.as_str())];
    if let Challenge::Bearer { service, scope, .. } = challenge {
        fields.extend(service.as_deref().map(|service| ("service", service)));
        // A registry must not choose what our login at another host's service opens for it.
        if secret.is_none() || realm.host_str() == Some(endpoint.host.without_port()) {
            let scope = scope.as_deref().filter(|scope| !scope.is_empty());
            fields[0].1 = scope.unwrap_or(&own_scope);
        }
    }
    if let Some(Secret::IdentityToken(token)) = secret {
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
        return Ok(request);
    }
    realm.query_pairs_mut().extend_pairs(fields);
    let mut request = Request::new(Method::GET, realm);
    if let Some(Secret::Password { user, password }) = secret {
        (request.headers_mut()).insert(AUTHORIZATION, basic(user, password)?);
    }
    Ok(request)
}

fn check_plain_http(endpoint: &Endpoint, realm: &Url) -> Result<(), Failure> {
    let host = host_of(realm);
    let hosts = &endpoint.context.settings.hosts;
    let settings = host.parse().ok().and_then(|host| hosts.get(&host));
    if endpoint.is_plain_http() || settings.is_some_and(|settings| settings.plain_http) {
        return Ok(());
    }
    Err(Kind::Refused.because(format!(
        "the token service {host} wants the login over plain HTTP; to allow that, set \
         plain_http = true under [registries.hosts.\"{host}\"] in {SETTINGS_PATH}"
    )))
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
