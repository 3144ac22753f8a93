//! The pull helper's reply, in the form that release 0.1.0 gave it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::image::{Digest, Platform};
use crate::store::image_directory::find_image_file;
use crate::store::{ImageId, Store};

/// This release reads neither `id` nor `path`. They are for a step that still runs the 0.1.0 plugin.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum PullReply {
    Stored {
        id: ImageId,
        digest: Digest,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        has_downloaded: bool,
    },
    File {
        #[serde(with = "crate::bytes_as_text")]
        path: PathBuf,
        digest: Digest,
    },
}

impl PullReply {
    pub fn new(store: &Store, digest: Digest, platform: &Platform, has_downloaded: bool) -> Self {
        let id = ImageId::of(&digest, platform);
        if !store.has_image(&id)
            && let Some(path) = find_image_file(&store.settings().store, &id)
        {
            return Self::File { path, digest };
        }
        Self::Stored {
            id,
            digest,
            has_downloaded,
        }
    }

    /// A node that has waited for another's download starts from a file, and has made none.
    pub fn has_downloaded(&self) -> bool {
        matches!(self, Self::Stored { has_downloaded, .. } if *has_downloaded)
    }

    pub fn into_digest(self) -> Digest {
        match self {
            Self::Stored { digest, .. } | Self::File { digest, .. } => digest,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_replies_of_the_first_release_are_read_and_written_unchanged() {
        let digest = Digest::of(b"");
        for json in [
            format!(r#"{{"Stored":{{"id":"0123abcd","digest":"{digest}"}}}}"#),
            format!(r#"{{"File":{{"path":"/site/0123abcd.sqsh","digest":"{digest}"}}}}"#),
        ] {
            let reply: PullReply = serde_json::from_str(&json).unwrap();
            assert_eq!(serde_json::to_string(&reply).unwrap(), json);
            assert_eq!(reply.into_digest(), digest);
        }
    }
}
