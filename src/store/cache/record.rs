//! An entry's record, and the names of its other files.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::checksum::SizeAndChecksum;
use crate::image::{Digest, Platform};
use crate::store::space::Usage;

pub const RECORD: &str = "record.json";
/// The file in a copy's entry. Its readers lock it in place of the record.
pub const COPY: &str = "image.sqsh";
pub const SENTINEL_FILE: &str = "sentinel";
pub const SENTINEL_DIRECTORY: &str = "sentinel.d";
/// An image's documents. Those of release 0.1.0 get them later, or never.
pub const MANIFEST: &str = "manifest.json";
pub const CONFIG: &str = "config.json";
/// The names that the record's size and checksum leave out.
pub const NOT_CONTENT: [&str; 5] = [RECORD, SENTINEL_FILE, SENTINEL_DIRECTORY, MANIFEST, CONFIG];

/// The kernel's limit for an overlay's lower directories.
const MAX_LOWER_DIRECTORIES: usize = 500;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct EntryRecord {
    /// The name under which the user first asked for the entry.
    pub name: String,
    pub digest: Option<Digest>,
    pub platform: Option<Platform>,
    /// The layer entries that an image needs.
    pub layers: Vec<String>,
    /// More entries among the layers that stay for as long as this one does. It is whole without them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub retained: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub built: Option<Built>,
    /// How many directories an image stacks. Their names are their numbers, 0 at the bottom.
    #[serde(rename = "height", deserialize_with = "lower_directory_count")]
    pub lower_directories: usize,
    #[serde(rename = "survey")]
    pub content: SizeAndChecksum,
}

/// What an entry among the images is, if `pyxis build` has made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Built {
    Image,
    /// The result of one instruction.
    Step,
    /// The directory of a `RUN --mount=type=cache`, whose files change.
    CacheMount,
}

impl EntryRecord {
    pub fn usage(&self) -> Usage {
        Usage {
            bytes: self.content.bytes,
            inodes: self.content.files,
        }
    }
}

/// A lease holds a name for each directory in memory, so a damaged count must not get that far.
fn lower_directory_count<'de, D: Deserializer<'de>>(input: D) -> Result<usize, D::Error> {
    match usize::deserialize(input)? {
        count @ ..=MAX_LOWER_DIRECTORIES => Ok(count),
        _ => Err(Error::custom(format!(
            "an overlay takes at most {MAX_LOWER_DIRECTORIES} directories"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_of_the_first_release_is_read_and_written_unchanged() {
        let json = concat!(
            r#"{"name":"/a.sqsh","digest":null,"platform":null,"layers":[],"height":1,"#,
            r#""survey":{"bytes":4096,"files":2,"fingerprint":7}}"#
        );
        let record: EntryRecord = serde_json::from_str(json).unwrap();
        assert_eq!((record.lower_directories, record.content.checksum), (1, 7));
        assert_eq!(serde_json::to_string(&record).unwrap(), json);
    }
}
