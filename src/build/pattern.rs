//! Docker's paths, and its wildcards as regular expressions.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use regex_lite::{Regex, escape};

/// A path without its leading slash. As for Docker, `..` cancels the name before it, and stays at the top.
pub fn from_top(path: impl AsRef<Path>) -> PathBuf {
    let mut clean = PathBuf::new();
    for part in path.as_ref().components() {
        match part {
            Component::Normal(name) => clean.push(name),
            Component::ParentDir => _ = clean.pop(),
            _ => {}
        }
    }
    clean
}

pub fn has_wildcard(text: &str) -> bool {
    text.contains(['*', '?', '['])
}

/// Matches a whole path. Only `**` matches a slash.
pub fn for_paths(pattern: &str) -> Result<Regex> {
    let (mut rest, mut expression) = (pattern.chars().peekable(), String::new());
    while let Some(c) = rest.next() {
        match c {
            '*' if rest.next_if_eq(&'*').is_none() => expression += "[^/]*",
            '*' if rest.next_if_eq(&'/').is_some() => expression += "(?:.*/)?",
            '*' => expression += ".*",
            '?' => expression += "[^/]",
            '[' => {
                let class = class(&mut rest);
                expression +=
                    &class.with_context(|| format!("the pattern {pattern:?} lacks a ]"))?;
            }
            '\\' => expression += &literal(rest.next().unwrap_or(c)),
            _ => expression += &literal(c),
        }
    }
    compile(&format!("^{expression}$"), pattern)
}

fn class(rest: &mut impl Iterator<Item = char>) -> Option<String> {
    let mut class = String::from("[");
    loop {
        match rest.next()? {
            ']' => return Some(class + "]"),
            c @ ('^' | '-') => class.push(c),
            '\\' => class += &literal(rest.next()?),
            c => class += &literal(c),
        }
    }
}

/// The expression for a pattern in `${NAME#PATTERN}`, with `star` in place of each `*`.
pub fn for_text(pattern: &str, star: &str) -> String {
    let (mut rest, mut expression) = (pattern.chars(), String::new());
    while let Some(c) = rest.next() {
        match c {
            '*' => expression += star,
            '?' => expression.push('.'),
            '\\' => expression += &literal(rest.next().unwrap_or(c)),
            _ => expression += &literal(c),
        }
    }
    expression
}

pub fn compile(expression: &str, pattern: &str) -> Result<Regex> {
    Regex::new(&format!("(?s){expression}"))
        .map_err(|_| anyhow!("the pattern {pattern:?} is not valid"))
}

fn literal(c: char) -> String {
    escape(c.encode_utf8(&mut [0; 4]))
}
