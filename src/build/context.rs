//! The directory that a build reads from, with its Dockerfile and its list of ignored files.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use encoding_rs::UTF_8;

use super::dockerfile::Dockerfile;
use super::ignore::Ignore;

const MAX_TEXT_BYTES: u64 = 1 << 20;

pub struct Context {
    pub(super) directory: PathBuf,
    pub(super) dockerfile: Dockerfile,
    pub(super) ignore: Ignore,
}

impl Context {
    /// `file` starts at the working directory, and `-` stands for standard input.
    pub fn open(directory: &Path, file: Option<&Path>) -> Result<Self> {
        ensure!(
            directory.is_dir(),
            "the context {directory:?} is no directory: name the one that COPY reads from, such as ."
        );
        let usual = ["Dockerfile", "Containerfile", "dockerfile"].map(|name| directory.join(name));
        let file = file.or(usual
            .iter()
            .map(PathBuf::as_path)
            .find(|path| path.exists()));
        let file = file.with_context(|| {
            format!("{directory:?} has no Dockerfile or Containerfile: name one with --file")
        })?;
        let (name, text) = match file.to_str() {
            Some("-") => ("standard input".into(), read_text(io::stdin())),
            _ => (shown(file), read_file(file)),
        };
        let text = text.with_context(|| format!("cannot read {name}"))?;
        let mut own_list = file.as_os_str().to_owned();
        own_list.push(".dockerignore");
        let lists = [
            own_list.into(),
            directory.join(".containerignore"),
            directory.join(".dockerignore"),
        ];
        let parse = |path: &PathBuf| {
            let text = read_file(path).with_context(|| format!("cannot read {}", shown(path)))?;
            Ignore::parse(&shown(path), &text)
        };
        let ignore = lists
            .iter()
            .find(|path| path.exists())
            .map(parse)
            .transpose()?;
        Ok(Self {
            directory: std::path::absolute(directory)?,
            dockerfile: Dockerfile::parse(&name, &text)?,
            ignore: ignore.unwrap_or_default(),
        })
    }
}

fn shown(path: &Path) -> String {
    path.strip_prefix(".").unwrap_or(path).display().to_string()
}

fn read_file(path: &Path) -> Result<String> {
    read_text(File::open(path)?)
}

/// The text of a file as any editor may have saved it, with plain line ends.
fn read_text(file: impl Read) -> Result<String> {
    let mut content = Vec::new();
    let length = file.take(MAX_TEXT_BYTES + 1).read_to_end(&mut content)?;
    ensure!(
        length as u64 <= MAX_TEXT_BYTES,
        "it is larger than the limit of {} MiB",
        MAX_TEXT_BYTES >> 20
    );
    Ok(UTF_8
        .decode(&content)
        .0
        .replace("\r\n", "\n")
        .replace('\r', "\n"))
}
