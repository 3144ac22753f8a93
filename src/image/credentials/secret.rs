//! A login's secret, and the request that it is looked up for.

use crate::config::registries::Host;

pub enum Secret {
    Password {
        user: String,
        password: String,
    },
    /// What a token service exchanges for a token, by OAuth 2.
    IdentityToken(String),
    /// A token for the registry itself.
    RegistryToken(String),
}

/// What a login is needed for.
pub struct LoginQuery<'a> {
    pub registry: &'a Host,
    pub repository: &'a str,
    pub token_service: Option<&'a str>,
    pub user: Option<&'a str>,
}
