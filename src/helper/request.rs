//! Work that a helper does while its caller waits.

use anyhow::{Context, Result};
use pyxis_base::executable::Helper;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::channel::Channel;

pub trait HelperRequest: Serialize + DeserializeOwned {
    const HELPER: Helper;
    type Reply: Serialize + DeserializeOwned;

    fn run(self) -> Result<Self::Reply>;
}

/// The helper's side.
pub(super) fn reply<R: HelperRequest>(channel: &Channel) -> Result<()> {
    let request: R = channel.receive()?.context("no request came")?;
    let outcome = request.run().map_err(|error| format!("{error:#}"));
    Ok(channel.send(&outcome)?)
}
