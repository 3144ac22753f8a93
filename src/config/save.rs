//! The `[save]` table of `pyxis.toml`.

use std::fmt;
use std::ops::RangeInclusive;

use serde::Deserialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Table")]
pub struct SaveSettings {
    /// Without one, see [`Self::compressor`].
    pub compressor: Option<Compressor>,
    pub level: Option<u8>,
    pub block_size: Option<BlockSize>,
}

impl SaveSettings {
    pub fn compressor(&self) -> Compressor {
        self.compressor.unwrap_or(Compressor::Zstd)
    }

    pub(super) fn check(&self) -> Result<(), String> {
        let compressor = self.compressor();
        match (self.level, compressor.levels()) {
            (Some(_), None) => Err(format!("{compressor} has no levels: remove `level`")),
            (Some(level), Some(levels)) if !levels.contains(&level) => Err(format!(
                "the level of {compressor} must be from {} to {}",
                levels.start(),
                levels.end()
            )),
            _ => Ok(()),
        }
    }
}

/// How one image is to be written.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct WriteOptions {
    pub settings: SaveSettings,
    pub uncompressed: Uncompressed,
}

impl From<&SaveSettings> for WriteOptions {
    fn from(settings: &SaveSettings) -> Self {
        Self {
            settings: *settings,
            uncompressed: Uncompressed::empty(),
        }
    }
}

bitflags::bitflags! {
    /// The parts of an image that are stored as they are. The bits are those of its superblock.
    #[derive(Clone, Copy, Debug, Default)]
    pub(crate) struct Uncompressed: u16 {
        const INODES = 0x0001;
        const DATA = 0x0002;
        const FRAGMENTS = 0x0008;
        const XATTRS = 0x0100;
        const IDS = 0x0800;
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    compressor: Option<Compressor>,
    level: Option<u8>,
    block_size: Option<BlockSize>,
}

impl TryFrom<Table> for SaveSettings {
    type Error = String;

    fn try_from(table: Table) -> Result<Self, String> {
        let settings = Self {
            compressor: table.compressor,
            level: table.level,
            block_size: table.block_size,
        };
        settings.check().map(|()| settings)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Compressor {
    Gzip,
    Lz4,
    Lzo,
    Xz,
    Zstd,
}

impl Compressor {
    pub(super) fn levels(self) -> Option<RangeInclusive<u8>> {
        match self {
            Self::Gzip | Self::Xz => Some(1..=9),
            Self::Zstd => Some(1..=22),
            Self::Lz4 | Self::Lzo => None,
        }
    }
}

impl fmt::Display for Compressor {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Gzip => "gzip",
            Self::Lz4 => "lz4",
            Self::Lzo => "lzo",
            Self::Xz => "xz",
            Self::Zstd => "zstd",
        })
    }
}

/// How much of a file is compressed at a time: a power of two from 4 KiB to 1 MiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct BlockSize(u32);

impl BlockSize {
    pub fn new(bytes: u64) -> Option<Self> {
        let valid = bytes.is_power_of_two() && (1 << 12..=1 << 20).contains(&bytes);
        valid.then_some(Self(bytes as u32))
    }

    pub fn bytes(self) -> u32 {
        self.0
    }
}

impl Default for BlockSize {
    fn default() -> Self {
        Self(128 << 10)
    }
}

impl TryFrom<toml::Value> for BlockSize {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        let with_unit = |text: &str| {
            let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
            let shift = match unit.trim_start() {
                "K" | "KiB" => 10,
                "M" | "MiB" => 20,
                _ => return None,
            };
            Some(u64::from(number.parse::<u32>().ok()?) << shift)
        };
        let bytes = match value {
            toml::Value::Integer(bytes) => bytes.try_into().ok(),
            other => other.as_str().and_then(with_unit),
        };
        let size = bytes.and_then(Self::new);
        size.ok_or("the block size must be a power of two from \"4K\" to \"1M\"")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn block_sizes_take_a_unit_or_none() {
        for (text, bytes) in [("4096", 4096), ("'256K'", 262_144), ("'1 MiB'", 1_048_576)] {
            let settings: SaveSettings = toml::from_str(&format!("block_size = {text}")).unwrap();
            assert_eq!(settings.block_size.unwrap().bytes(), bytes);
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (text, expected) in [
            ("level = 23", "the level of zstd must be from 1 to 22"),
            ("compressor = 'gzip'\nlevel = 0", "from 1 to 9"),
            ("compressor = 'lz4'\nlevel = 1", "lz4 has no levels"),
            ("compressor = 'bzip2'", "expected one of `gzip`"),
            ("block_size = '2M'", "a power of two"),
            ("block_size = 5000", "a power of two"),
            ("blocksize = 4096", "unknown field"),
        ] {
            let error = toml::from_str::<SaveSettings>(text).unwrap_err();
            assert!(error.to_string().contains(expected), "{text}: {error}");
        }
    }
}
