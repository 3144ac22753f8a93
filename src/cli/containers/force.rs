//! `--force`, and the setting that stands for it.

use anyhow::Result;

use crate::cli::Context;

pub fn is_forced(flag: bool, context: &Context) -> Result<bool> {
    let Context { site, environment } = context;
    Ok(flag
        || site
            .enroot
            .switch("ENROOT_FORCE_OVERRIDE", environment, None)?
            == Some(true))
}
