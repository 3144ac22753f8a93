//! The syntax that slurm.conf and gres.conf share.

use std::path::Path;

use anyhow::{Context, Result, ensure};

const MAX_INCLUDE_DEPTH: usize = 16;

/// A line of `Key=value` pairs, without its comment and with its continuations.
pub struct Line(String);

impl Line {
    /// Keys are not case-sensitive, and a value may be in double quotes.
    pub fn get(&self, key: &str) -> Option<&str> {
        let mut rest = self.0.as_str();
        while let Some((name, after)) = rest.split_once('=') {
            let after = after.trim_start();
            let (value, remainder) = match after.strip_prefix('"') {
                Some(quoted) => quoted.split_once('"').unwrap_or((quoted, "")),
                None => after.split_once(char::is_whitespace).unwrap_or((after, "")),
            };
            if name.trim().eq_ignore_ascii_case(key) {
                return Some(value);
            }
            rest = remainder;
        }
        None
    }
}

/// The value that holds for `key`.
pub fn last<'a>(lines: &'a [Line], key: &str) -> Option<&'a str> {
    lines.iter().rev().find_map(|line| line.get(key))
}

/// Reads the files of one cluster.
pub struct Reader<'a> {
    /// The directory of slurm.conf, which relative names start from.
    directory: &'a Path,
    /// What `%c` stands for in the name of an included file.
    cluster: String,
}

impl<'a> Reader<'a> {
    pub fn new(directory: &'a Path) -> Self {
        let cluster = String::new();
        Self { directory, cluster }
    }

    /// The lines of a file, with those of the files that it includes in their places.
    pub fn read(&mut self, file: &Path) -> Result<Vec<Line>> {
        let mut lines = Vec::new();
        self.read_into(&mut lines, file, 0)?;
        Ok(lines)
    }

    /// For the files that Slurm does without.
    pub(crate) fn read_if_present(&mut self, name: &str) -> Result<Vec<Line>> {
        match self.directory.join(name).exists() {
            true => self.read(name.as_ref()),
            false => Ok(Vec::new()),
        }
    }

    fn read_into(&mut self, lines: &mut Vec<Line>, file: &Path, depth: usize) -> Result<()> {
        let path = self.directory.join(file);
        ensure!(
            depth < MAX_INCLUDE_DEPTH,
            "{} includes itself",
            path.display()
        );
        let content =
            std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        for line in logical_lines(&String::from_utf8_lossy(&content)) {
            match line.0.trim().split_once(char::is_whitespace) {
                Some((word, name)) if word.eq_ignore_ascii_case("include") => {
                    let name = name.trim().trim_matches('"').replace("%c", &self.cluster);
                    // Slurm has no globs, and goes on without such a line.
                    if !name.contains('*') {
                        self.read_into(lines, name.as_ref(), depth + 1)?;
                    }
                }
                _ => {
                    if let Some(name) = line.get("ClusterName") {
                        self.cluster = name.to_lowercase();
                    }
                    lines.push(line);
                }
            }
        }
        Ok(())
    }
}

fn logical_lines(text: &str) -> Vec<Line> {
    let mut lines = Vec::new();
    let mut pending = String::new();
    for line in text.lines().chain([""]) {
        let mut hashes = line.match_indices('#').map(|(at, _)| at);
        let comment = hashes.find(|&at| !line[..at].ends_with('\\'));
        let line = line[..comment.unwrap_or(line.len())].trim_end();
        pending.push_str(line.strip_suffix('\\').unwrap_or(line));
        if !line.ends_with('\\') && !pending.is_empty() {
            lines.push(Line(std::mem::take(&mut pending)));
        }
    }
    lines
}
