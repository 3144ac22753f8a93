//! The syntax of Enroot's files.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub const SITE_DIRECTORY: &str = "/etc/enroot";

/// A line of `enroot.conf`, or of a file in `enroot.conf.d`.
#[derive(Clone, Debug)]
pub struct Setting {
    pub file: PathBuf,
    pub line: usize,
    pub name: String,
    /// The rest of the line, which is for bash to evaluate.
    pub text: String,
}

impl Setting {
    /// The text without a comment after it, and without quotes around it.
    pub fn bare_text(&self) -> &str {
        let ends = [" #", "\t#"].map(|mark| self.text.find(mark));
        let end = ends.into_iter().flatten().min();
        let text = &self.text[..end.unwrap_or(self.text.len())];
        text.trim().trim_matches(['"', '\''])
    }

    /// The directory that a path is in, or is, for every user: the text up to the last slash before
    /// anything that bash would interpret.
    pub fn literal_directory(&self) -> Option<&Path> {
        let text = self.bare_text();
        let end = match text.find(|c| !is_literal(c)) {
            Some(special) => text[..special].rfind('/')?,
            None => text.len(),
        };
        Some(Path::new(&text[..end])).filter(|path| path.is_absolute())
    }
}

/// Whether bash leaves this character as it is, wherever it stands in a word.
pub fn is_literal(c: char) -> bool {
    c.is_ascii_alphanumeric() || "/._,:=@%+-".contains(c)
}

/// The settings in `directory`, in the order in which Enroot reads them.
pub fn settings(directory: &Path) -> Result<Vec<Setting>> {
    let is_separator = |c: char| c == '=' || c.is_whitespace();
    let mut settings = Vec::new();
    let extra = files(&directory.join("enroot.conf.d"), "conf")?;
    for file in [directory.join("enroot.conf")].into_iter().chain(extra) {
        settings.extend(lines(&read(&file)?).map(|(line, content)| {
            let (name, text) = content.split_once(is_separator).unwrap_or((content, ""));
            Setting {
                file: file.clone(),
                line,
                name: name.into(),
                text: text.trim_start_matches(is_separator).into(),
            }
        }));
    }
    Ok(settings)
}

/// The first line that gives `name` any text.
pub fn first<'a>(settings: &'a [Setting], name: &str) -> Option<&'a Setting> {
    (settings.iter()).find(|setting| setting.name == name && !setting.bare_text().is_empty())
}

/// The text of a file; empty if there is none.
pub fn read(path: &Path) -> Result<String> {
    match std::fs::read(path) {
        Ok(bytes) => Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned()),
        Err(e) if e.kind() == ErrorKind::NotFound => Ok(String::new()),
        Err(e) => Err(e).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// The lines that are neither blank nor comments, trimmed, with their numbers.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..)
        .zip(text.lines().map(str::trim))
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}

/// The files in `directory` with this extension, in name order.
pub fn files(directory: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    use ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    let entries = match std::fs::read_dir(directory) {
        Err(e) if matches!(e.kind(), NotFound | NotADirectory | PermissionDenied) => {
            return Ok(Vec::new());
        }
        other => other.with_context(|| format!("cannot read {}", directory.display()))?,
    };
    let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    paths.retain(|path| path.extension().is_some_and(|e| e == extension) && path.is_file());
    paths.sort();
    Ok(paths)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_literal_directory_ends_before_the_first_expansion() {
        for (text, expected) in [
            ("/tmp/enroot-data", Some("/tmp/enroot-data")),
            ("\"/raid/data/user-$(id -u)\" # why", Some("/raid/data")),
            ("/tmp/enroot-data-${UID}", Some("/tmp")),
            ("/mnt/ssd/${UID}/enroot", Some("/mnt/ssd")),
            ("/a/`id -u`/b", Some("/a")),
            ("/$USER", None),
            ("$HOME/data", None),
            ("~/data", None),
        ] {
            let setting = Setting {
                file: PathBuf::new(),
                line: 1,
                name: String::new(),
                text: text.into(),
            };
            assert_eq!(
                setting.literal_directory(),
                expected.map(Path::new),
                "{text}"
            );
        }
    }
}
