//! Text of an environment file with `${NAME}`, `${NAME:-default}` and `$$` in it.

use std::ffi::{OsStr, OsString};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::expand::bracketed;
use crate::environment::Environment;

/// How deep one default may lie in another.
const MAX_NESTING: usize = 16;

/// The text, with each variable's value kept apart from what surrounds it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Template(Vec<Part>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Part {
    Text(String),
    Variable { name: String, value: String },
}

impl Template {
    /// Any other `$` is text.
    pub fn parse(text: &str, variables: &Environment) -> Result<Self> {
        ensure!(!text.contains('\0'), "{text:?} has a NUL character in it");
        Self::parse_nested(text, variables, 0)
    }

    fn parse_nested(text: &str, variables: &Environment, depth: usize) -> Result<Self> {
        ensure!(
            depth <= MAX_NESTING,
            "defaults are nested more than {MAX_NESTING} deep"
        );
        let (mut parts, mut rest) = (Vec::new(), text);
        while let Some((before, after)) = rest.split_once('$') {
            if after.starts_with('{') {
                let (inner, after) = bracketed(after, '{', '}')
                    .context("a ${ is not closed: add the }, or write $$ for a dollar sign")?;
                parts.extend([
                    Part::Text(before.into()),
                    variable(inner, variables, depth)?,
                ]);
                rest = after;
            } else {
                parts.push(Part::Text(format!("{before}$")));
                rest = after.strip_prefix('$').unwrap_or(after);
            }
        }
        parts.push(Part::Text(rest.into()));
        parts.retain(|part| *part != Part::Text(String::new()));
        Ok(Self(parts))
    }

    pub fn text(&self) -> String {
        self.0.iter().map(Part::text).collect()
    }

    /// The text with the values of `preferred`, where it has one that is not empty.
    pub fn text_with(&self, preferred: &Environment) -> OsString {
        let mut text = OsString::new();
        for part in &self.0 {
            let value = match part {
                Part::Variable { name, .. } => preferred.get(name),
                Part::Text(_) => None,
            };
            text.push((value.filter(|value| !value.is_empty())).unwrap_or(part.text().as_ref()));
        }
        text
    }

    /// Splits the text at each `separator` that is not in a variable's value.
    pub fn fields(&self, separator: char) -> Vec<String> {
        let (mut fields, mut last) = (Vec::new(), String::new());
        for part in &self.0 {
            for character in part.text().chars() {
                match character == separator && matches!(part, Part::Text(_)) {
                    true => fields.push(std::mem::take(&mut last)),
                    false => last.push(character),
                }
            }
        }
        fields.push(last);
        fields
    }
}

impl Part {
    fn text(&self) -> &str {
        let (Self::Text(text) | Self::Variable { value: text, .. }) = self;
        text
    }
}

/// `inner` is what stands between the braces.
fn variable(inner: &str, variables: &Environment, depth: usize) -> Result<Part> {
    let (name, default) = match inner.split_once(":-") {
        Some((name, default)) => (name, Some(default)),
        None => (inner, None),
    };
    ensure!(
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'),
        "{:?} is neither ${{NAME}} nor ${{NAME:-default}}: write $$ for a dollar sign",
        format!("${{{inner}}}")
    );
    let value = match (variables.get(name).map(OsStr::to_str), default) {
        (None | Some(Some("")), Some(default)) => {
            Template::parse_nested(default, variables, depth + 1)?.text()
        }
        (Some(Some(value)), _) => value.to_owned(),
        (Some(None), _) => bail!("the value of the variable {name} is not UTF-8"),
        (None, None) => {
            bail!("the variable {name} is not set: export it, or write ${{{name}:-default}}")
        }
    };
    let name = name.to_owned();
    Ok(Part::Variable { name, value })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Template> {
        let variables = [("A", "a"), ("EMPTY", ""), ("ODD", "${A}:$(id)")];
        Template::parse(text, &Environment::from_iter(variables))
    }

    #[test]
    fn only_the_three_forms_expand() {
        for (text, expected) in [
            ("${A}/${A}", "a/a"),
            ("[${EMPTY}]", "[]"),
            ("${A:-d} ${EMPTY:-d} ${NONE:-d} [${NONE:-}]", "a d d []"),
            ("${NONE:-${A}/b} ${A:-${NONE}}", "a/b a"),
            ("$${A} $$$$ $$${A}", "${A} $$ $a"),
            ("$A $(id) `id` $", "$A $(id) `id` $"),
            ("${ODD}", "${A}:$(id)"),
        ] {
            assert_eq!(parse(text).unwrap().text(), expected, "{text}");
        }
    }

    #[test]
    fn a_mistake_is_named() {
        let deep = format!("{}{}", "${NONE:-".repeat(100), "}".repeat(100));
        for (text, expected) in [
            ("${NONE}", "the variable NONE is not set"),
            ("${NONE:-${OTHER}}", "the variable OTHER is not set"),
            ("${A", "a ${ is not closed"),
            ("${A-d}", "\"${A-d}\" is neither"),
            ("${}", "\"${}\" is neither"),
            ("a\0", "\"a\\0\" has a NUL"),
            (&deep, "defaults are nested"),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{text}: {error}");
        }
    }

    #[test]
    fn a_value_never_starts_a_field() {
        let fields = parse("/${ODD}:${NONE:-/d}:ro").unwrap().fields(':');
        assert_eq!(fields, ["/${A}:$(id)", "/d", "ro"]);
    }

    #[test]
    fn preferred_values_replace_those_of_the_submission() {
        let image = Environment::from_iter([("A", "image"), ("NONE", "some"), ("ODD", "")]);
        let template = parse("${A} ${NONE:-d} ${EMPTY:-e} ${ODD}").unwrap();
        assert_eq!(template.text_with(&image), "image some e ${A}:$(id)");
    }
}
