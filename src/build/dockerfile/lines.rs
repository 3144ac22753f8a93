//! Continued lines and the here-documents of `RUN`.
//!
//! The parser leaves a command's lines as they are, and knows a here-document only as a command's
//! first word. `RUN python3 <<EOF` and `RUN cat <<EOF >file` need more.

use anyhow::{Context, Result};

use super::instruction::Command;
use crate::build::words;

/// Joins the line that `text` starts in with those that continue it. Also returns what follows.
pub fn join(text: &str, escape: char) -> (String, &str) {
    let (mut joined, mut rest) = (String::new(), text);
    loop {
        let (line, after) = next_line(rest);
        let is_first = rest.len() == text.len();
        rest = after;
        let is_skipped = line.trim_start().chars().next().is_none_or(|c| c == '#');
        match line.trim_end_matches([' ', '\t']).strip_suffix(escape) {
            _ if is_skipped && !is_first => {}
            Some(start) => joined += start,
            None => return ((joined + line).trim().into(), rest),
        }
        if rest.is_empty() {
            return (joined.trim().into(), rest);
        }
    }
}

pub fn next_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

/// A word such as `<<-"EOF"`.
struct Marker {
    name: String,
    strips_tabs: bool,
    /// A shell's `1 << n` looks the same as `<< EOF`.
    is_certain: bool,
}

/// Reads the command that `text` starts with, and its here-documents. Also returns what follows.
pub fn run_command(text: &str, escape: char) -> Result<(Command, &str)> {
    let (line, mut rest) = join(text, escape);
    let words = words::split(&line, '\\');
    let mut command = line.clone();
    for index in 0..words.len() {
        let Some((marker, length)) = Marker::parse(&words[index..]) else {
            continue;
        };
        let found = marker.read(rest);
        if found.is_none() && !marker.is_certain {
            continue;
        }
        let (body, after) =
            found.with_context(|| format!("no line ends the here-document {}", marker.name))?;
        rest = after;
        if length == words.len() {
            let lines = body.split_inclusive('\n');
            let script: String = lines.map(|line| marker.strip(line)).collect();
            return Ok(match script.starts_with("#!") {
                true => (Command::Script(script), rest),
                false => (Command::Shell(script), rest),
            });
        }
        command += &format!("\n{body}{}", marker.name);
    }
    Ok((Command::Shell(command), rest))
}

impl Marker {
    /// Also returns how many of the words it takes.
    fn parse(words: &[&str]) -> Option<(Self, usize)> {
        let word = words[0]
            .trim_start_matches(|c: char| c.is_ascii_digit())
            .strip_prefix("<<")?;
        let (strips_tabs, word) = word
            .strip_prefix('-')
            .map_or((false, word), |rest| (true, rest));
        let is_certain = !word.is_empty();
        let word = if is_certain { word } else { words.get(1)? };
        let name = word
            .split([';', '|', '&', '>', ')'])
            .next()?
            .replace(['"', '\'', '\\'], "");
        let marker = Self {
            is_certain: is_certain && !name.starts_with(|c: char| c.is_ascii_digit() || c == '$'),
            strips_tabs,
            name,
        };
        let is_name = !marker.name.is_empty() && !marker.name.contains('<');
        is_name.then_some((marker, if is_certain { 1 } else { 2 }))
    }

    fn strip<'a>(&self, line: &'a str) -> &'a str {
        line.trim_start_matches(|c| self.strips_tabs && c == '\t')
    }

    /// The here-document that `text` starts with, and what follows its last line.
    fn read<'a>(&self, text: &'a str) -> Option<(&'a str, &'a str)> {
        let mut rest = text;
        while !rest.is_empty() {
            let (line, after) = next_line(rest);
            if self.strip(line) == self.name {
                return Some((&text[..text.len() - rest.len()], after));
            }
            rest = after;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_takes_its_continued_lines_and_here_documents() {
        let shell = |text: &str| Command::Shell(text.into());
        for (text, expected) in [
            ("a \\\n  # note\n\n  b \\  \n c\n", shell("a   b  c")),
            ("<<EOF\na\nb\nEOF\n", shell("a\nb\n")),
            (
                "<<-'EOF'\n\t#!/bin/sh\n\ta\n\tEOF\n",
                Command::Script("#!/bin/sh\na\n".into()),
            ),
            (
                "python3 - <<PY\n# x\n\nPY\n",
                shell("python3 - <<PY\n# x\n\nPY"),
            ),
            (
                "cat << \"A\" >a && cat <<B >b\n1\nA\n2\nB\n",
                shell("cat << \"A\" >a && cat <<B >b\n1\nA\n2\nB"),
            ),
            (
                "echo $((1 << 4)) '<<A' <<<word\n",
                shell("echo $((1 << 4)) '<<A' <<<word"),
            ),
        ] {
            let text = format!("{text}NEXT\n");
            assert_eq!(run_command(&text, '\\').unwrap(), (expected, "NEXT\n"));
        }
    }
}
