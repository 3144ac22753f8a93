//! `/etc/environment`: an image's variables.
//!
//! The format cannot hold every value: it has no escapes, drops quotes and fills in `${VAR}`. Such
//! a variable is written twice: exactly, in a comment, and then as nearly as the format allows.
//! The comment counts only while the line after it is unchanged, so an edit of that line wins.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use encoding_rs::UTF_8;

use crate::environment::Environment;

/// Starts a comment that holds `NAME=value` as a JSON string.
const EXACT: &str = "# pyxis-exact: ";

pub(super) fn render(entries: &[String]) -> String {
    let mut text = String::new();
    for entry in entries.iter().filter(|entry| !entry.contains('\0')) {
        let Some(line) = nearest_line(entry) else {
            continue;
        };
        let is_exact =
            line == *entry && !entry.contains("${") && assigned_name(line.as_bytes()).is_some();
        if !is_exact {
            text.extend([EXACT, &serde_json::Value::from(&**entry).to_string(), "\n"]);
        }
        text.extend([&line, "\n"]);
    }
    text
}

fn nearest_line(entry: &str) -> Option<String> {
    let entry = entry.replace(['\n', '\r'], " ");
    let (name, value) = entry.split_once('=').filter(|(name, _)| !name.is_empty())?;
    Some(
        match value.starts_with(['"', '\'']) || value.trim() != value {
            true => format!("{name}=\"{value}\""),
            false => entry,
        },
    )
}

/// The variables that the file sets, with `${VAR}` filled in from `job`.
pub fn parse_environment(content: &[u8], job: &Environment) -> Environment {
    let mut variables = Environment::default();
    let mut exact: Option<String> = None;
    for line in content
        .split(|&b| b == b'\n')
        .filter(|line| !line.contains(&0))
    {
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        // The text has no byte order mark. A value comes from `line`, since it need not be UTF-8.
        let (text, ..) = UTF_8.decode(line);
        let is_unchanged = |entry: &String| {
            !entry.contains('\0') && nearest_line(entry).is_some_and(|near| near.as_bytes() == line)
        };
        if let Some(entry) = exact.take().filter(is_unchanged) {
            variables.extend(entry.split_once('='));
        } else if let Some(json) = text.strip_prefix(EXACT) {
            exact = serde_json::from_str(json).ok();
        } else if let Some(name) = assigned_name(text.trim_ascii_start().as_bytes())
            && let Some(value) = line.splitn(2, |&b| b == b'=').nth(1)
        {
            let value = fill_variables(unquote(value), job);
            variables.set(OsStr::from_bytes(name), OsStr::from_bytes(&value));
        }
    }
    variables
}

fn assigned_name(line: &[u8]) -> Option<&[u8]> {
    let (name, rest) = split_name(line)?;
    rest.starts_with(b"=").then_some(name)
}

/// Splits off the shell variable name that `text` starts with.
fn split_name(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let length = text
        .iter()
        .take_while(|&&b| b.is_ascii_alphanumeric() || b == b'_')
        .count();
    (length > 0 && !text[0].is_ascii_digit()).then(|| text.split_at(length))
}

fn unquote(value: &[u8]) -> &[u8] {
    match value.trim_ascii_end() {
        [b'"', inner @ .., b'"'] | [b'\'', inner @ .., b'\''] => inner,
        _ => value,
    }
}

/// Replaces each `${NAME}` by its value, or by nothing if it has none.
pub fn fill_variables(mut text: &[u8], variables: &Environment) -> Vec<u8> {
    let mut filled = Vec::with_capacity(text.len());
    while let Some((&first, rest)) = text.split_first() {
        if let Some((name, [b'}', after @ ..])) = text.strip_prefix(b"${").and_then(split_name) {
            let value = variables.get(OsStr::from_bytes(name)).unwrap_or_default();
            filled.extend(value.as_bytes());
            text = after;
        } else {
            filled.push(first);
            text = rest;
        }
    }
    filled
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(text: &str) -> Environment {
        parse_environment(text.as_bytes(), &[("X", "job")].into_iter().collect())
    }

    #[test]
    fn reads_enroots_format() {
        let text = "\u{feff}A=1\r\n# B=2\n\nnot a line\n1C=3\nD=\"a b\" \nE='${X}:${NONE}:$X:${X'\nF=\nA=2=3";
        let expected = [("A", "2=3"), ("D", "a b"), ("E", "job::$X:${X"), ("F", "")];
        assert_eq!(parse(text), expected.into_iter().collect());
    }

    #[test]
    fn a_value_need_not_be_utf8() {
        let variables = parse_environment(b"\xef\xbb\xbfA=caf\xe9", &Environment::default());
        assert_eq!(variables.get("A"), Some(OsStr::from_bytes(b"caf\xe9")));
    }

    #[test]
    fn an_edit_beats_the_exact_value() {
        let text = render(&["PLAIN=a b".into(), "A=${X}\n".into()]);
        assert_eq!(
            text,
            "PLAIN=a b\n# pyxis-exact: \"A=${X}\\n\"\nA=\"${X} \"\n"
        );
        assert_eq!(parse(&text).text("A"), Some("${X}\n"));
        assert_eq!(parse(&text.replace("} \"", "}!\"")).text("A"), Some("job!"));
        assert_eq!(parse(&text.replace("A=\"${X} \"\n", "")).text("A"), None);
        assert_eq!(parse(&(text + "A=later")).text("A"), Some("later"));
    }

    proptest! {
        #[test]
        fn every_value_comes_back(
            pairs in prop::collection::vec(("[AB1.# \n]{1,3}", r#"([a=é"' \t\r\n\\#]|\$\{X\}){0,6}"#), 0..5)
        ) {
            let entries: Vec<_> = pairs.iter().map(|(name, value)| format!("{name}={value}")).collect();
            prop_assert_eq!(parse(&render(&entries)), pairs.into_iter().collect());
        }
    }
}
