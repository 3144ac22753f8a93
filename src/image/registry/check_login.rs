//! Asks a registry whether it takes a password.

use std::sync::Arc;

use anyhow::Result;
use reqwest::Method;
use reqwest::header::HeaderMap;

use super::context::Context;
use super::endpoint::Endpoint;
use super::retry::Backoff;
use super::session::{Session, Target};
use crate::config::registries::Host;
use crate::config::site::Site;
use crate::environment::Environment;
use crate::image::reference::UserInfo;

/// A registry that is open to all takes any.
pub fn check_login(
    host: &Host,
    (user, password): (&str, &str),
    site: &Site,
    environment: &Environment,
) -> Result<()> {
    let context = Arc::new(Context::new(site, environment)?);
    let endpoint = Endpoint::of_host(host, false, &context).with_scopes(Vec::new());
    let session = Session::new(endpoint.with_user(UserInfo::new(user, password)));
    let ask = |wait| session.request(Method::GET, Target::Path(""), &HeaderMap::new(), wait);
    Ok(Backoff::new(context.limits.retries).repeat(ask).map(drop)?)
}
