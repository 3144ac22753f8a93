//! Enroot's fstab lines, in which every field after the first is optional.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::mount::{FileSystem, Flags, MountSource, MountSpec, unescape};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct FstabEntry {
    pub action: Action,
    /// `None` stands for a bind's source.
    pub target: Option<PathBuf>,
    pub flags: Flags,
    /// What a missing target is made as, where no source of a bind decides that.
    pub creates: Option<MountPoint>,
    /// Enroot mounts pass -1 before the hooks, and pass 0 after them.
    pub pass: i32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Bind(PathBuf),
    New {
        source: PathBuf,
        kind: String,
    },
    Move(PathBuf),
    /// With `of_bind` only this mount's flags change, and not those of its file system.
    Remount {
        of_bind: bool,
    },
    Detach,
    /// The line only creates its target, or sets its propagation.
    Nothing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MountPoint {
    File,
    Directory,
}

impl FstabEntry {
    pub fn parse(line: &str) -> Result<Self> {
        Self::parse_filling(line, |field| field)
    }

    /// `fill` gets each field once the line has been split, so that a value may hold spaces.
    pub fn parse_filling(line: &str, fill: impl Fn(PathBuf) -> PathBuf) -> Result<Self> {
        let fields = line.split_ascii_whitespace();
        let fields = Vec::from_iter(fields.take_while(|field| !field.starts_with('#')));
        let (source, target, kind, words) = match fields[..] {
            [] => bail!("the mount is empty"),
            [source] => (source, None, "none", ""),
            [source, words] | [source, "none", words] if are_options(words) => {
                (source, None, "none", words)
            }
            [source, target] => (source, Some(target), "none", ""),
            [source, target, words] if are_options(words) || words.contains('=') => {
                (source, Some(target), "none", words)
            }
            [source, target, kind] => (source, Some(target), kind, ""),
            [source, target, kind, words, ..] => (source, Some(target), kind, words),
        };
        let text = |field| fill(unescape(field)).to_string_lossy().into_owned();
        let (words, source) = (text(words), fill(unescape(source)));
        let words = Vec::from_iter(words.split(',').filter(|word| !word.is_empty()));
        let has = |word| words.contains(&word);
        let flags = Flags::parse(words.iter().copied().filter(|w| !ACTIONS.contains(w)));
        let is_bind = has("bind") || has("rbind") || are_options(kind);
        let is_known = FileSystem::named(&source.to_string_lossy()).is_some();
        let action = if flags.detaches {
            Action::Detach
        } else if has("remount") {
            Action::Remount { of_bind: is_bind }
        } else if has("x-move") {
            Action::Move(source)
        } else if kind == "none" && is_known && !is_bind {
            let kind = source.to_string_lossy().into_owned();
            Action::New { source, kind }
        } else if kind == "none" && source == Path::new("none") && !is_bind {
            Action::Nothing
        } else if kind == "none" || is_bind {
            Action::Bind(source)
        } else {
            let kind = text(kind);
            Action::New { source, kind }
        };
        let is_about_source = matches!(action, Action::Detach | Action::Remount { .. });
        let target = target.or(is_about_source.then_some(fields[0]));
        ensure!(
            target.is_some() || matches!(action, Action::Bind(_)),
            "{line:?} needs a target"
        );
        // The fifth field stands for the sixth if that is missing or 0.
        let number = |index| {
            fields
                .get(index)
                .and_then(|field: &&str| field.parse().ok())
        };
        Ok(Self {
            action,
            target: target.map(|target| fill(unescape(target))),
            flags,
            creates: match has("x-create=file") {
                true => Some(MountPoint::File),
                false => {
                    (has("x-create=dir") || has("x-create=auto")).then_some(MountPoint::Directory)
                }
            },
            pass: number(5)
                .filter(|&pass| pass != 0)
                .or(number(4))
                .unwrap_or(0),
        })
    }

    /// The words that are neither flags nor options for a file system. The kernel ignores them.
    pub fn unknown_flags(&self) -> &[String] {
        match self.action {
            Action::New { .. } | Action::Remount { of_bind: false } => &[],
            _ => &self.flags.others,
        }
    }

    /// Makes a relative source absolute. A missing target is the source as it was written.
    pub fn relative_to(mut self, directory: &Path, home: Option<&Path>) -> Self {
        if let Action::Bind(source) | Action::Move(source) = &mut self.action {
            if let Some((home, rest)) = home.zip(source.strip_prefix("~").ok()) {
                *source = home.join(rest);
            }
            self.target.get_or_insert_with(|| source.clone());
            if !source.as_os_str().is_empty() {
                *source = directory.join(&source).components().collect();
            }
        }
        self
    }
}

const ACTIONS: [&str; 2] = ["remount", "x-move"];

/// Whether a field in the place of the target or the type holds the options.
fn are_options(field: &str) -> bool {
    field.contains(',') || ACTIONS.contains(&field) || Flags::parse([field]).others.is_empty()
}

impl From<MountSpec> for FstabEntry {
    fn from(spec: MountSpec) -> Self {
        Self {
            flags: Flags {
                set: spec.flags,
                propagation: spec.propagation,
                optional: spec.optional,
                detaches: spec.source == MountSource::Detach,
                others: spec.options,
            },
            action: match spec.source {
                MountSource::Path(source) => Action::Bind(source),
                MountSource::New(kind) => Action::New {
                    source: kind.name().into(),
                    kind: kind.name().into(),
                },
                MountSource::Detach => Action::Detach,
            },
            target: spec.target,
            creates: None,
            pass: 0,
        }
    }
}

impl MountSpec {
    /// Parses an fstab line that binds, unmounts, or mounts a [`FileSystem`].
    pub fn parse_fstab(line: &str) -> Result<Self> {
        let entry = FstabEntry::parse(line)?;
        let source = match entry.action {
            Action::Bind(source) => Some(MountSource::Path(source)),
            Action::New { kind, .. } => FileSystem::named(&kind).map(MountSource::New),
            Action::Detach => Some(MountSource::Detach),
            Action::Move(_) | Action::Remount { .. } | Action::Nothing => None,
        };
        let source = source.with_context(|| format!("{line:?} is no plain mount"))?;
        Self::with_flags(source, entry.target, entry.flags, ',')
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_fields_are_guessed() {
        let bind = || Action::Bind("/a".into());
        let new = |source: &str, kind: &str| Action::New {
            source: source.into(),
            kind: kind.into(),
        };
        for (line, action, target, pass) in [
            ("/a", bind(), None, 0),
            ("/a rbind", bind(), None, 0),
            ("/a none ro,bind # why", bind(), None, 0),
            ("/a /b,c none bind", bind(), Some("/b,c"), 0),
            ("/a /b\\\\040 tmpfs bind 0 -1", bind(), Some("/b\\040"), -1),
            ("/a /b bind ro -1", bind(), Some("/b"), -1),
            ("/a /b none bind 1 2", bind(), Some("/b"), 2),
            ("tmpfs /b size=1g", new("tmpfs", "tmpfs"), Some("/b"), 0),
            (
                "tmpfs /b none mode=700",
                new("tmpfs", "tmpfs"),
                Some("/b"),
                0,
            ),
            ("none /b ramfs", new("none", "ramfs"), Some("/b"), 0),
            ("/a /b x-move", Action::Move("/a".into()), Some("/b"), 0),
            ("/a x-detach", Action::Detach, Some("/a"), 0),
            ("none /b none slave", Action::Nothing, Some("/b"), 0),
            (
                "none /b remount,bind,ro",
                Action::Remount { of_bind: true },
                Some("/b"),
                0,
            ),
        ] {
            let entry = FstabEntry::parse(line).unwrap();
            assert!(entry.unknown_flags().is_empty(), "{line}");
            let expected = (action, target.map(PathBuf::from), pass);
            assert_eq!((entry.action, entry.target, entry.pass), expected, "{line}");
        }
        let error = FstabEntry::parse("tmpfs").unwrap_err();
        assert_eq!(error.to_string(), "\"tmpfs\" needs a target");
    }
}
