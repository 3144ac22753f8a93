//! The `[store]` table of `pyxis.toml`.

use std::fmt;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::table::table_with_further_keys;

pub const DEFAULT_PATH: &str = pyxis_base::site::DEFAULT_STORES;

table_with_further_keys! {
    pub struct StoreSettings {
        /// The directory that holds a store for each user, and this node's site images.
        #[serde(deserialize_with = "absolute")]
        pub path: Option<PathBuf>,
        /// What one user's cached images may take.
        pub max_size: Space,
        /// What eviction keeps free on the store's disk.
        pub min_free: Space,
        /// Images that nothing has used for this long are removed. Zero keeps them.
        pub max_idle_days: u32,
        /// A directory on a file system that all nodes share.
        #[serde(deserialize_with = "absolute")]
        pub shared_cache: Option<PathBuf>,
        /// How long the holder of a lock in the store or the shared cache may be silent before another takes over.
        pub takeover_seconds: NonZeroU16,
    }

    pub(super) struct StoreTable {
        pub max_container_idle_days: u32,
    }
}

impl Default for StoreSettings {
    fn default() -> Self {
        Self {
            path: None,
            max_size: Space::Bytes(100 << 30),
            min_free: Space::Percent(10),
            max_idle_days: 30,
            shared_cache: None,
            takeover_seconds: const { NonZeroU16::new(30).unwrap() },
        }
    }
}

impl StoreSettings {
    /// The directory that holds all users' stores.
    pub fn root(&self) -> &Path {
        self.path.as_deref().unwrap_or(Path::new(DEFAULT_PATH))
    }

    pub fn user_directory(&self, uid: u32) -> PathBuf {
        self.root().join(uid.to_string())
    }

    pub fn takeover(&self) -> Duration {
        Duration::from_secs(self.takeover_seconds.get().into())
    }

    pub fn max_idle(&self) -> Option<Duration> {
        (self.max_idle_days > 0).then(|| days(self.max_idle_days))
    }
}

pub const fn days(count: u32) -> Duration {
    Duration::from_secs(count as u64 * 24 * 3600)
}

fn absolute<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<PathBuf>, D::Error> {
    let path = PathBuf::deserialize(deserializer)?;
    if path.is_relative() {
        return Err(D::Error::custom(format!(
            "{path:?} is not an absolute path"
        )));
    }
    Ok(Some(path))
}

/// An amount of disk space, such as `200G` or `10%`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum Space {
    Bytes(u64),
    Percent(u8),
}

impl Space {
    /// The amount on a disk of `capacity` bytes.
    pub fn bytes_of(self, capacity: u64) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Percent(percent) => capacity / 100 * u64::from(percent),
        }
    }
}

impl FromStr for Space {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let unit = text.trim_start_matches(|c: char| c.is_ascii_digit());
        let number = text[..text.len() - unit.len()].parse::<u64>().ok();
        let scaled = |shift: u32| number?.checked_mul(1 << shift).map(Self::Bytes);
        match unit.trim_start().to_ascii_uppercase().as_str() {
            "%" => number.filter(|&n| n <= 100).map(|n| Self::Percent(n as u8)),
            "" | "B" => scaled(0),
            "K" | "KB" | "KIB" => scaled(10),
            "M" | "MB" | "MIB" => scaled(20),
            "G" | "GB" | "GIB" => scaled(30),
            "T" | "TB" | "TIB" => scaled(40),
            _ => None,
        }
        .ok_or_else(|| format!("{text:?} is not a size: write one like \"200G\" or \"10%\""))
    }
}

impl TryFrom<String> for Space {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Bytes(bytes) => indicatif::HumanBytes(bytes).fmt(f),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_in_powers_of_two() {
        for (text, expected) in [
            ("0", Some(Space::Bytes(0))),
            ("3k", Some(Space::Bytes(3072))),
            ("200 GiB", Some(Space::Bytes(200 << 30))),
            ("10%", Some(Space::Percent(10))),
            ("101%", None),
            ("1.5T", None),
            ("G", None),
            ("99999999999T", None),
        ] {
            assert_eq!(text.parse().ok(), expected, "{text}");
        }
    }
}
