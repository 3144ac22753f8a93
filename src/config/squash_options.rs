//! `ENROOT_SQUASH_OPTIONS`, the flags that Enroot gives to `mksquashfs`.

use anyhow::{Context, Result, anyhow, bail};
use serde::de::value::{Error as ValueError, StrDeserializer};
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::save::{BlockSize, Compressor, SaveSettings, Uncompressed, WriteOptions};
use super::site::Site;
use crate::environment::Environment;

const NAME: &str = "ENROOT_SQUASH_OPTIONS";

/// Flags that ask for what the writer always does.
const ALWAYS_SO: [&str; 12] = [
    "-all-root",
    "-root-owned",
    "-exit-on-error",
    "-no-duplicates",
    "-no-exports",
    "-no-recovery",
    "-no-tailends",
    "-noappend",
    "-one-file-system",
    "-quiet",
    "-reproducible",
    "-xattrs",
];

/// The setting's value for one user.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SquashOptions {
    text: String,
    /// Whether it comes from the user's variables, which outrank `pyxis.toml`.
    is_users: bool,
}

/// What the flags say. Each is kept as it was written, with its arguments.
#[derive(Default)]
struct Flags {
    options: WriteOptions,
    of_compression: Vec<String>,
    of_block_size: Vec<String>,
    without_effect: Vec<String>,
}

impl SquashOptions {
    /// For a user who is about to write an image. It warns of the flags that the writer lacks.
    pub fn for_writing(site: &Site, environment: &Environment) -> Result<Option<Self>> {
        let Some(options) = Self::in_force(site, environment)? else {
            return Ok(None);
        };
        let flags = options.parse()?.without_effect;
        if !flags.is_empty() {
            warn!("{NAME}: ignoring {}", flags.join(", "));
        }
        Ok(Some(options))
    }

    fn in_force(site: &Site, environment: &Environment) -> Result<Option<Self>> {
        let settings = site.enroot.given(environment)?;
        let text = settings.text(NAME).filter(|text| !text.trim().is_empty());
        Ok(text.map(|text| Self {
            text: text.to_owned(),
            is_users: environment.text(NAME) == Some(text),
        }))
    }

    fn parse(&self) -> Result<Flags> {
        Flags::parse(&self.text).with_context(|| format!("{NAME} is {:?}", self.text))
    }

    /// Merges the flags with the `[save]` table. The compression comes whole from one of the two.
    fn merge(&self, table: &SaveSettings) -> Result<Flags> {
        let mut flags = self.parse()?;
        let options = &mut flags.options;
        if !self.is_users && (table.compressor.is_some() || table.level.is_some()) {
            (options.settings.compressor, options.settings.level) = (table.compressor, table.level);
            options.uncompressed = Uncompressed::empty();
            flags.without_effect.append(&mut flags.of_compression);
        }
        let block_size = &mut options.settings.block_size;
        if table.block_size.is_some() && (!self.is_users || block_size.is_none()) {
            *block_size = table.block_size;
            flags.without_effect.append(&mut flags.of_block_size);
        }
        Ok(flags)
    }
}

impl WriteOptions {
    pub(crate) fn new(table: &SaveSettings, flags: Option<&SquashOptions>) -> Result<Self> {
        flags.map_or(Ok(table.into()), |flags| Ok(flags.merge(table)?.options))
    }
}

/// The flags in force that the writer lacks, or that the `[save]` table outranks. It fails for a value
/// with which no image can be written.
pub(crate) fn flags_without_effect(site: &Site, environment: &Environment) -> Result<Vec<String>> {
    let options = SquashOptions::in_force(site, environment)?;
    let flags = options.map(|options| options.merge(&site.settings.save));
    Ok(flags.transpose()?.unwrap_or_default().without_effect)
}

impl Flags {
    fn parse(text: &str) -> Result<Self> {
        let (mut flags, mut level) = (Self::default(), None);
        // This is the default of mksquashfs.
        let mut compressor = Compressor::Gzip;
        let words: Vec<_> = text.split_whitespace().collect();
        let is_argument = |word: &str| !word.starts_with('-') || word.parse::<i32>().is_ok();
        for group in words.chunk_by(|_, next| is_argument(next)) {
            let (options, written) = (&mut flags.options, group.join(" "));
            match *group {
                ["-comp", name] => {
                    compressor = Compressor::deserialize(StrDeserializer::<ValueError>::new(name))
                        .map_err(|_| anyhow!("-comp takes gzip, lz4, lzo, xz or zstd"))?;
                    flags.of_compression.push(written);
                }
                ["-Xcompression-level", number] => {
                    let number = number.parse::<i32>().ok();
                    level = Some((number.context("the level must be a number")?, written));
                }
                ["-b", size] => {
                    options.settings.block_size = Some(block_size(size)?);
                    flags.of_block_size.push(written);
                }
                [flag @ ("-comp" | "-Xcompression-level" | "-b"), ..] => {
                    bail!("{flag} takes one argument")
                }
                [flag] if ALWAYS_SO.contains(&flag) => {}
                [flag] if !uncompressed_by(flag).is_empty() => {
                    options.uncompressed |= uncompressed_by(flag);
                    flags.of_compression.push(written);
                }
                _ => flags.without_effect.push(written),
            }
        }
        flags.options.settings.compressor = Some(compressor);
        match level {
            // mksquashfs has levels for LZO, and negative ones for zstd.
            Some((number, written)) if number < 0 || compressor.levels().is_none() => {
                flags.without_effect.push(written)
            }
            Some((number, written)) => {
                flags.options.settings.level = Some(number.try_into().unwrap_or(u8::MAX));
                flags.options.settings.check().map_err(anyhow::Error::msg)?;
                flags.of_compression.push(written);
            }
            None => {}
        }
        Ok(flags)
    }
}

fn uncompressed_by(flag: &str) -> Uncompressed {
    match flag {
        "-noI" | "-noInodeCompression" => Uncompressed::INODES | Uncompressed::IDS,
        "-noId" | "-noIdTableCompression" => Uncompressed::IDS,
        "-noD" | "-noDataCompression" => Uncompressed::DATA,
        "-noF" | "-noFragmentCompression" => Uncompressed::FRAGMENTS,
        "-noX" | "-noXattrCompression" => Uncompressed::XATTRS,
        "-no-compression" => Uncompressed::all(),
        _ => Uncompressed::empty(),
    }
}

fn block_size(text: &str) -> Result<BlockSize> {
    let value = match text.parse() {
        Ok(bytes) => toml::Value::Integer(bytes),
        Err(_) => toml::Value::String(text.to_uppercase()),
    };
    value
        .try_into::<BlockSize>()
        .map_err(|error| anyhow!("{}", error.message()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The compressor, the level, the block size, the uncompressed parts, and the flags without effect.
    fn outcome(text: &str, table: &str, is_users: bool) -> String {
        let text = text.to_owned();
        let flags = SquashOptions { text, is_users }.merge(&toml::from_str(table).unwrap());
        flags.map_or_else(
            |error| format!("{error:#}"),
            |flags| {
                let settings = flags.options.settings;
                let parts = flags
                    .options
                    .uncompressed
                    .iter_names()
                    .map(|(name, _)| name);
                format!(
                    "{} {} {} [{}] [{}]",
                    settings.compressor(),
                    settings.level.unwrap_or(0),
                    settings.block_size.map_or(0, BlockSize::bytes),
                    parts.collect::<Vec<_>>().join(" "),
                    flags.without_effect.join(", ")
                )
            },
        )
    }

    #[test]
    fn flags_mean_what_they_do_to_mksquashfs() {
        for (text, expected) in [
            ("-comp lzo -noD -exit-on-error", "lzo 0 0 [DATA] []"),
            (
                "-Xcompression-level 3\t-comp  zstd -b 1M\r",
                "zstd 3 1048576 [] []",
            ),
            ("-b 256k", "gzip 0 262144 [] []"),
            ("-b 4096 -noId", "gzip 0 4096 [IDS] []"),
            (
                "-noI -noD -noF -noX -no-duplicates",
                "gzip 0 0 [INODES DATA FRAGMENTS XATTRS IDS] []",
            ),
            (
                "-no-compression",
                "gzip 0 0 [INODES DATA FRAGMENTS XATTRS IDS] []",
            ),
            (
                "-comp lz4 -Xhc -mem 2G -e a b",
                "lz4 0 0 [] [-Xhc, -mem 2G, -e a b]",
            ),
            (
                "-comp lzo -Xcompression-level 4",
                "lzo 0 0 [] [-Xcompression-level 4]",
            ),
            (
                "-comp zstd -Xcompression-level -5",
                "zstd 0 0 [] [-Xcompression-level -5]",
            ),
        ] {
            assert_eq!(outcome(text, "", false), expected, "{text}");
        }
    }

    #[test]
    fn the_table_ranks_between_the_user_and_enroot_conf() {
        let all = "-comp gzip -Xcompression-level 2 -noD -b 1M";
        for (text, table, is_users, expected) in [
            (
                all,
                "compressor = 'xz'",
                false,
                "xz 0 1048576 [] [-comp gzip, -noD, -Xcompression-level 2]",
            ),
            (
                all,
                "block_size = '4K'",
                false,
                "gzip 2 4096 [DATA] [-b 1M]",
            ),
            (
                all,
                "level = 19\nblock_size = '4K'",
                true,
                "gzip 2 1048576 [DATA] []",
            ),
            (
                "-comp lz4",
                "level = 19\nblock_size = '4K'",
                true,
                "lz4 0 4096 [] []",
            ),
        ] {
            assert_eq!(outcome(text, table, is_users), expected, "{table}");
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (text, expected) in [
            ("-comp lzma", "-comp takes gzip, lz4, lzo, xz or zstd"),
            ("-comp -noD", "-comp takes one argument"),
            ("-Xcompression-level high", "the level must be a number"),
            (
                "-Xcompression-level 300",
                "the level of gzip must be from 1 to 9",
            ),
            (
                "-b 2M",
                "the block size must be a power of two from \"4K\" to \"1M\"",
            ),
        ] {
            assert_eq!(
                outcome(text, "", true),
                format!("{NAME} is {text:?}: {expected}")
            );
        }
    }
}
