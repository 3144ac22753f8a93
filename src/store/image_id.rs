//! The names that images are stored under.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::image::{Digest, Platform};
use crate::squashfs::FileIdentity;

const LENGTH: usize = 32;

/// The name of an image's directory in the store.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ImageId(pub(super) String);

impl ImageId {
    pub(super) fn of(digest: &Digest, platform: &Platform) -> Self {
        Self(hashed_name(&[&digest.to_string(), &platform.to_string()]))
    }

    /// Returns `None` for text that is not shaped like an id.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let is_id = text.len() == LENGTH && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_id.then(|| Self(text.into()))
    }

    pub(super) fn of_file(identity: &FileIdentity) -> Self {
        Self(hashed_name(&["file", &identity.key()]))
    }
}

impl fmt::Display for ImageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A file name of fixed length that is a hash of `parts`.
pub(super) fn hashed_name(parts: &[&str]) -> String {
    Digest::of(parts.join("\0").as_bytes()).hex()[..LENGTH].to_owned()
}
