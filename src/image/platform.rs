//! The processor that an image is built for.

use std::cmp::Reverse;
use std::fmt;
use std::str::FromStr;

use anyhow::{Error, Result, ensure};
use serde::{Deserialize, Serialize};

/// A Linux platform, in the names of the OCI image specification.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Platform {
    architecture: String,
    /// None stands for the architecture's usual variant.
    variant: Option<String>,
}

/// How well an image suits a platform, the worst first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    /// The image names no platform.
    Unknown,
    /// A later variant, which most processors run too. All nodes must choose alike, so this
    /// machine's features do not count.
    Newer(Reverse<Vec<u32>>),
    /// The platform's own variant, or an earlier one.
    Runs(Vec<u32>),
}

const ARCHITECTURES: [&str; 9] = [
    "amd64", "arm64", "ppc64le", "s390x", "riscv64", "loong64", "mips64le", "386", "arm",
];

impl Platform {
    pub fn host() -> Self {
        Self::new(std::env::consts::ARCH, None)
    }

    /// Takes the kernel's, Debian's and Go's names alike.
    pub(super) fn new(architecture: &str, variant: Option<&str>) -> Self {
        let (architecture, implied) = match architecture {
            "x86_64" | "x86-64" => ("amd64", None),
            "aarch64" => ("arm64", None),
            "ppc64el" | "powerpc64" => ("ppc64le", None),
            "loongarch64" => ("loong64", None),
            "x86" | "i386" | "i686" => ("386", None),
            "armhf" | "armv7l" => ("arm", None),
            "armv6l" => ("arm", Some("v6")),
            "armel" => ("arm", Some("v5")),
            other => (other, None),
        };
        let variant = variant
            .filter(|&v| !v.is_empty() && v != usual_variant(architecture))
            .or(implied);
        Self {
            architecture: architecture.into(),
            variant: variant.map(Into::into),
        }
    }

    pub(crate) fn architecture(&self) -> &str {
        &self.architecture
    }

    pub(super) fn same_architecture(&self, other: &Self) -> bool {
        self.architecture == other.architecture
    }

    /// None for another architecture.
    pub(super) fn fit(&self, offered: &Self) -> Option<Fit> {
        let fit = match offered.level() {
            level if level <= self.level() => Fit::Runs(level),
            level => Fit::Newer(Reverse(level)),
        };
        self.same_architecture(offered).then_some(fit)
    }

    fn level(&self) -> Vec<u32> {
        let usual = usual_variant(&self.architecture);
        let variant = self.variant.as_deref().unwrap_or(usual);
        let numbers = variant.trim_start_matches('v').split_terminator('.');
        let mut level: Vec<u32> = numbers.map(|n| n.parse().unwrap_or(u32::MAX)).collect();
        level.resize(2, 0);
        level
    }
}

fn usual_variant(architecture: &str) -> &'static str {
    match architecture {
        "amd64" => "v1",
        "arm64" => "v8",
        "arm" => "v7",
        _ => "",
    }
}

/// Reads `[linux/]ARCHITECTURE[/VARIANT]`.
impl FromStr for Platform {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let rest = text.strip_prefix("linux/").unwrap_or(text);
        let (architecture, variant) = rest.split_once('/').unwrap_or((rest, ""));
        let platform = Self::new(architecture, Some(variant));
        ensure!(
            ARCHITECTURES.contains(&platform.architecture.as_str())
                && variant
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || c == '.'),
            "unknown architecture {text:?}: use one of {}",
            ARCHITECTURES.join(", ")
        );
        Ok(platform)
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "linux/{}", self.architecture.escape_debug())?;
        match &self.variant {
            Some(variant) => write!(f, "/{}", variant.escape_debug()),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings() {
        for (text, expected) in [
            ("x86_64", Some("linux/amd64")),
            ("aarch64", Some("linux/arm64")),
            ("linux/arm64/v8", Some("linux/arm64")),
            ("amd64/v3", Some("linux/amd64/v3")),
            ("ppc64el", Some("linux/ppc64le")),
            ("armv6l", Some("linux/arm/v6")),
            ("windows/amd64", None),
            ("amd64/../x", None),
            ("", None),
        ] {
            let found = text.parse::<Platform>().ok().map(|p| p.to_string());
            assert_eq!(found.as_deref(), expected, "{text}");
        }
    }
}
