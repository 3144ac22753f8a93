//! A login's secret, and the request that it is looked up for.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::config::registries::Host;
use crate::image::Reference;
use crate::image::reference::UserInfo;

#[derive(PartialEq, Eq)]
pub enum Secret {
    Password {
        user: String,
        password: String,
    },
    /// An OAuth 2 refresh token, which a token service exchanges for an access token.
    IdentityToken(String),
    /// A token for the registry itself.
    RegistryToken(String),
}

impl Secret {
    /// The login as an auth file has it.
    pub fn auth_entry(&self) -> Value {
        match self {
            Self::Password { user, password } => {
                json!({ "auth": BASE64_STANDARD.encode(format!("{user}:{password}")) })
            }
            Self::IdentityToken(token) => json!({ "identitytoken": token }),
            Self::RegistryToken(token) => json!({ "registrytoken": token }),
        }
    }

    /// The part that no message may show.
    pub fn text(&self) -> &str {
        match self {
            Self::Password { password, .. } => password,
            Self::IdentityToken(token) | Self::RegistryToken(token) => token,
        }
    }
}

/// The registry, repository and user that a login must match.
pub struct LoginQuery<'a> {
    pub registry: &'a Host,
    pub repository: &'a str,
    pub token_service: Option<&'a str>,
    pub user: Option<&'a str>,
    /// The password that came with the user's name.
    pub password: Option<&'a str>,
}

impl<'a> LoginQuery<'a> {
    /// For a request that no challenge has answered yet.
    pub fn of(reference: &'a Reference) -> Self {
        Self {
            registry: reference.registry(),
            repository: reference.repository(),
            token_service: None,
            user: reference.user(),
            password: reference.user_info().and_then(UserInfo::password),
        }
    }
}
