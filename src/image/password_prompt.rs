//! Asks at a terminal for the password of the user that a reference names.

use std::io::{IsTerminal, stdin};

use anyhow::{Context, Result};

use super::Source;
use super::credentials::{Keyring, LoginQuery};
use crate::config::site::Site;
use crate::environment::Environment;

/// Gives `source` a password if it has a `USER@` whose login no file holds.
pub(crate) fn ask_for_password(
    source: &mut Source,
    site: &Site,
    environment: &Environment,
) -> Result<()> {
    let Source::Registry(reference) = source else {
        return Ok(());
    };
    let Some(user) = reference.user_info().filter(|_| stdin().is_terminal()) else {
        return Ok(());
    };
    let login = Keyring::new(site, environment)?.find(&LoginQuery::of(reference));
    if login.secret.is_none() {
        let question = format!("Password for {} at {}: ", user.name(), reference.registry());
        let password = rpassword::prompt_password(question).context("cannot read a password")?;
        reference.set_password(&password);
    }
    Ok(())
}
