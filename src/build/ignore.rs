//! `.dockerignore`: the files of a context that a build does not see.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use regex_lite::Regex;

use super::pattern;
use crate::image::layer::clean;

/// Each file of a context is matched against each pattern.
const MAX_PATTERNS: usize = 5000;

#[derive(Default)]
pub struct Ignore {
    /// The file's name, for messages.
    pub name: String,
    rules: Vec<Rule>,
}

struct Rule {
    pattern: Regex,
    /// For a rule that starts with `!`, the patterns of its leading names, up to any `**`.
    exception: Option<Exception>,
}

struct Exception {
    names: Vec<Regex>,
    has_any_depth: bool,
}

impl Ignore {
    pub fn parse(name: &str, text: &str) -> Result<Self> {
        let mut rules = Vec::new();
        for (number, line) in (1..)
            .zip(text.lines())
            .filter(|(_, line)| !line.starts_with('#'))
        {
            rules.extend(Rule::parse(line.trim()).with_context(|| format!("{name}:{number}"))?);
            ensure!(
                rules.len() <= MAX_PATTERNS,
                "{name} has more than the limit of {MAX_PATTERNS} patterns"
            );
        }
        let name = name.into();
        Ok(Self { name, rules })
    }

    /// The last rule decides that matches the path, or a directory above it.
    pub fn excludes(&self, path: &Path) -> bool {
        let paths = path.ancestors().filter(|path| !path.as_os_str().is_empty());
        let paths = Vec::from_iter(paths.map(Path::to_string_lossy));
        let matches = |rule: &&Rule| paths.iter().any(|path| rule.pattern.is_match(path));
        (self.rules.iter().rfind(matches)).is_some_and(|rule| rule.exception.is_none())
    }

    /// Whether an exception could apply to anything in `directory`.
    pub fn may_include_below(&self, directory: &Path) -> bool {
        let leads_there = |Exception {
                               names,
                               has_any_depth,
                           }: &Exception| {
            let mut pairs = names.iter().zip(directory);
            pairs.all(|(pattern, name)| pattern.is_match(&name.to_string_lossy()))
                && (*has_any_depth || names.len() > directory.iter().count())
        };
        self.rules
            .iter()
            .flat_map(|rule| &rule.exception)
            .any(leads_there)
    }
}

impl Rule {
    /// Returns `None` for a line that names nothing in the context.
    fn parse(line: &str) -> Result<Option<Self>> {
        let negated = line.strip_prefix('!').map(str::trim_start);
        let path = clean(negated.unwrap_or(line).as_bytes()).unwrap_or_default();
        let text = path.to_string_lossy();
        if text.is_empty() {
            return Ok(None);
        }
        let exception = |_| {
            let names = text.split('/').take_while(|name| !name.contains("**"));
            anyhow::Ok(Exception {
                names: names.map(pattern::for_paths).collect::<Result<_>>()?,
                has_any_depth: text.contains("**"),
            })
        };
        Ok(Some(Self {
            pattern: pattern::for_paths(&text)?,
            exception: negated.map(exception).transpose()?,
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_matching_rule_decides() {
        let text = "# note\n*.md\n!README.md\n/data/\n!data/keep/*.txt\n**/__pycache__\ntemp?\n  logs/[a-c]*  \n";
        let ignore = Ignore::parse("list", text).unwrap();
        for (path, is_excluded) in [
            ("notes.md", true),
            ("README.md", false),
            ("docs/notes.md", false),
            ("data/big/file", true),
            ("data/keep/a.txt", false),
            ("data/keep/a.bin", true),
            ("__pycache__/a.pyc", true),
            ("a/b/__pycache__", true),
            ("temp1", true),
            ("temp", false),
            ("logs/b1", true),
            ("logs/d1", false),
            ("# note", false),
        ] {
            assert_eq!(ignore.excludes(path.as_ref()), is_excluded, "{path}");
        }
        let entered = ["data", "data/keep", "data/big", "__pycache__"];
        assert_eq!(
            entered.map(|path| ignore.may_include_below(path.as_ref())),
            [true, true, false, false]
        );
    }
}
