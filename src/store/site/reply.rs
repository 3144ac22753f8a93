//! What the unprivileged process of a site pull tells root: three words, and no JSON.

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, bail};

use crate::image::Digest;

pub struct Reply {
    pub digest: Digest,
    /// Whether the site's file of this image is damaged.
    pub replaces: bool,
    /// The CRC-32 of the file that the process has written.
    pub checksum: Option<u32>,
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let checksum = self.checksum.map_or("-".into(), |sum| sum.to_string());
        write!(f, "{} {} {checksum}", self.digest, self.replaces)
    }
}

impl FromStr for Reply {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let [digest, replaces, checksum] = text.split(' ').collect::<Vec<_>>()[..] else {
            bail!("the worker process has sent a bad reply");
        };
        Ok(Self {
            digest: digest.parse()?,
            replaces: replaces.parse()?,
            checksum: checksum.parse().ok(),
        })
    }
}
