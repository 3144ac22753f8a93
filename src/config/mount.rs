//! Mounts as users and sites write them: `SRC[:DST[:FLAGS]]`, and the words for their flags.

use std::ffi::OsStr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use rustix::mount::{MountFlags, MountPropagationFlags};
use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct MountSpec {
    pub source: MountSource,
    /// `None` stands for the source's own path.
    pub target: Option<PathBuf>,
    pub flags: MountFlags,
    pub propagation: Option<MountPropagationFlags>,
    /// Options for a new file system, such as `size=1g`, or `sqsh` for a SquashFS file.
    pub options: Vec<String>,
    pub optional: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MountSource {
    /// As written: it may be relative, or start with `~/`.
    Path(PathBuf),
    New(FileSystem),
    Detach,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileSystem {
    Tmpfs,
    Devpts,
    Mqueue,
    Sysfs,
}

impl FileSystem {
    const ALL: [Self; 4] = [Self::Tmpfs, Self::Devpts, Self::Mqueue, Self::Sysfs];

    pub(super) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Tmpfs => "tmpfs",
            Self::Devpts => "devpts",
            Self::Mqueue => "mqueue",
            Self::Sysfs => "sysfs",
        }
    }
}

/// The flag of a data image.
const DATA_IMAGE: &str = "sqsh";

/// Each flag with the word that sets it and the word that clears it.
const FLAGS: [(MountFlags, &str, &str); 11] = [
    (MountFlags::RDONLY, "ro", "rw"),
    (MountFlags::NOSUID, "nosuid", "suid"),
    (MountFlags::NODEV, "nodev", "dev"),
    (MountFlags::NOEXEC, "noexec", "exec"),
    (MountFlags::NOATIME, "noatime", "atime"),
    (MountFlags::NODIRATIME, "nodiratime", "diratime"),
    (MountFlags::RELATIME, "relatime", "norelatime"),
    (MountFlags::STRICTATIME, "strictatime", "nostrictatime"),
    (MountFlags::NOSYMFOLLOW, "nosymfollow", "symfollow"),
    (MountFlags::SYNCHRONOUS, "sync", "async"),
    (MountFlags::DIRSYNC, "dirsync", "nodirsync"),
];

/// Words that ask for what every mount gets anyway, or that change nothing in a user namespace.
const IMPLIED: &str = "bind rbind defaults silent loud auto noauto x-create=dir x-create=file x-create=auto \
    user nouser users nousers owner noowner group nogroup mand nomand iversion noiversion lazytime nolazytime";

/// What the words after a mount's target say.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Flags {
    pub set: MountFlags,
    pub propagation: Option<MountPropagationFlags>,
    pub optional: bool,
    pub detaches: bool,
    /// The words that are no flags.
    pub others: Vec<String>,
}

impl Flags {
    pub(super) fn parse<'a>(words: impl IntoIterator<Item = &'a str>) -> Self {
        let mut flags = Self {
            set: MountFlags::empty(),
            propagation: None,
            optional: false,
            detaches: false,
            others: Vec::new(),
        };
        for word in words {
            if let Some((flag, on, _)) = FLAGS.iter().find(|f| word == f.1 || word == f.2) {
                flags.set.set(*flag, word == *on);
            } else if let Some(propagation) = propagation(word) {
                flags.propagation = Some(propagation);
            } else if word == "nofail" {
                flags.optional = true;
            } else if word == "x-detach" {
                flags.detaches = true;
            } else if !IMPLIED.split(' ').any(|implied| word == implied) {
                flags.others.push(word.to_owned());
            }
        }
        flags
    }
}

/// The message for a word among flags that are joined by `separator`.
pub(crate) fn unknown_flag(word: &str, separator: char) -> String {
    format!(
        "unknown mount flag {word:?}: use flags such as ro, nosuid or rprivate, joined by {separator:?}"
    )
}

impl MountSpec {
    /// Only a new file system takes words that are no flags.
    pub(super) fn with_flags(
        source: MountSource,
        target: Option<PathBuf>,
        flags: Flags,
        separator: char,
    ) -> Result<Self> {
        let source = if flags.detaches {
            MountSource::Detach
        } else {
            source
        };
        let is_refused = |word: &&String| word.is_empty() || !matches!(source, MountSource::New(_));
        if let Some(word) = flags.others.iter().find(is_refused) {
            bail!(unknown_flag(word, separator));
        }
        Ok(Self {
            source,
            target,
            flags: flags.set,
            propagation: flags.propagation,
            options: flags.others,
            optional: flags.optional,
        })
    }

    /// Parses one item of `--container-mounts`.
    pub fn parse(text: &OsStr) -> Result<Self> {
        let fields = text.as_bytes().splitn(3, |&b| b == b':');
        Self::from_fields(fields.map(OsStr::from_bytes))
    }

    /// Takes `SRC`, and then `DST` and `FLAGS` if they are given.
    pub(crate) fn from_fields<'a>(fields: impl Iterator<Item = &'a OsStr>) -> Result<Self> {
        let mut fields = fields.map(OsStr::as_bytes);
        let (first, second) = (fields.next().unwrap_or_default(), fields.next());
        let words = fields.next().map(String::from_utf8_lossy);
        let mut words = Vec::from_iter(words.iter().flat_map(|words| words.split('+')));
        let is_data_image = words.contains(&DATA_IMAGE);
        words.retain(|word| *word != DATA_IMAGE);
        let source = match first {
            [_, ..] if is_data_image => MountSource::Path(path(first)),
            b"tmpfs" => MountSource::New(FileSystem::Tmpfs),
            b"umount" => MountSource::Detach,
            [b'/' | b'.', ..] | b"~" | [b'~', b'/', ..] => MountSource::Path(path(first)),
            _ => bail!(
                "mount source {:?} must start with /, . or ~/, or be tmpfs or umount",
                path(first)
            ),
        };
        let target = match second {
            Some(word @ [b'/' | b'.', ..]) => Some(path(word)),
            Some(word) => bail!("mount target {:?} must start with / or .", path(word)),
            None if matches!(source, MountSource::Path(_)) => None,
            None => bail!(
                "{0:?} needs a target, as in {0}:/path",
                String::from_utf8_lossy(first)
            ),
        };
        let mut spec = Self::with_flags(source, target, Flags::parse(words), '+')?;
        spec.options
            .extend(is_data_image.then(|| DATA_IMAGE.into()));
        Ok(spec)
    }

    /// Whether the source is a SquashFS file whose content is to be mounted.
    pub(crate) fn is_data_image(&self) -> bool {
        matches!(self.source, MountSource::Path(_)) && self.options == [DATA_IMAGE]
    }

    /// Makes a relative source absolute.
    pub fn relative_to(mut self, directory: &Path) -> Self {
        if let MountSource::Path(source) = &mut self.source
            && !source.starts_with("~")
        {
            *source = directory.join(&source).components().collect();
        }
        self
    }
}

impl TryFrom<String> for MountSpec {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        Self::parse(text.as_ref())
    }
}

fn propagation(word: &str) -> Option<MountPropagationFlags> {
    let plain = |word| match word {
        "private" => Some(MountPropagationFlags::PRIVATE),
        "slave" => Some(MountPropagationFlags::DOWNSTREAM),
        "shared" => Some(MountPropagationFlags::SHARED),
        "unbindable" => Some(MountPropagationFlags::UNBINDABLE),
        _ => None,
    };
    plain(word).or_else(|| Some(plain(word.strip_prefix('r')?)? | MountPropagationFlags::REC))
}

fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

/// Undoes fstab's escapes: octal ones such as `\040` for a space, and `\\` for a backslash.
pub fn unescape(field: &str) -> PathBuf {
    let without_octal = |part: &str| {
        let mut pieces = part.split('\\');
        let mut bytes = pieces.next().unwrap_or_default().as_bytes().to_vec();
        for piece in pieces {
            match piece.get(..3).and_then(|n| u8::from_str_radix(n, 8).ok()) {
                Some(byte) => bytes.extend([byte].iter().chain(&piece.as_bytes()[3..])),
                None => bytes.extend(b"\\".iter().chain(piece.as_bytes())),
            }
        }
        bytes
    };
    let parts = Vec::from_iter(field.split("\\\\").map(without_octal));
    std::ffi::OsString::from_vec(parts.join(&b'\\')).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bind(source: &str, target: Option<&str>) -> MountSpec {
        let (source, target) = (MountSource::Path(source.into()), target.map(Into::into));
        MountSpec::with_flags(source, target, Flags::parse([]), '+').unwrap()
    }

    #[test]
    fn option_items() {
        let parse = |text: &str| MountSpec::parse(text.as_ref());
        assert_eq!(parse("/a b").unwrap(), bind("/a b", None));
        assert_eq!(parse("~/x:./y").unwrap(), bind("~/x", Some("./y")));
        let flagged = parse("/a:/b:ro+nosuid+rw+rprivate").unwrap();
        assert_eq!(flagged.flags, MountFlags::NOSUID);
        assert_eq!(flagged.propagation, propagation("rprivate"));
        let tmpfs = parse("tmpfs:/t:huge=within_size+noexec").unwrap();
        assert_eq!(tmpfs.options, ["huge=within_size"]);
        for (text, message) in [
            ("data:/data", "mount source \"data\" must start"),
            ("/a:b", "mount target \"b\" must start"),
            ("/a:", "mount target \"\" must start"),
            ("tmpfs", "needs a target"),
            ("/a:/b:readonly", "unknown mount flag \"readonly\""),
            ("/a:/b:", "unknown mount flag \"\""),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.contains(message), "{text}: {error}");
        }
    }

    #[test]
    fn fstab_lines() {
        let parse = |line| MountSpec::parse_fstab(line).unwrap();
        assert_eq!(parse("/a\\040b"), bind("/a b", None));
        assert_eq!(
            parse("/a /b none x-create=dir,rbind 0 -1"),
            bind("/a", Some("/b"))
        );
        assert_eq!(parse("/a /b ro,bind").flags, MountFlags::RDONLY);
        assert!(parse("/a /b none bind,nofail,silent").optional);
        assert_eq!(parse("none /b none x-detach").source, MountSource::Detach);
        for line in ["tmpfs /t", "none /t tmpfs", "tmpfs /t tmpfs size=1g"] {
            assert_eq!(parse(line).source, MountSource::New(FileSystem::Tmpfs));
        }
    }
}
