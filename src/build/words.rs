//! Quotes, escapes and variables in the arguments of an instruction.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

use anyhow::{Context, Result, bail, ensure};
use regex_lite::NoExpand;

use super::pattern::{compile, for_text};

/// The kernel passes no longer variable to a program.
const MAX_VALUE_BYTES: usize = 128 << 10;
const MAX_NESTING: usize = 32;

pub type Variables = BTreeMap<String, String>;

/// Splits at the spaces that no quote or escape protects. The words keep their quotes.
pub fn split(text: &str, escape: char) -> Vec<&str> {
    let (mut quote, mut is_escaped) = (None, false);
    let is_separator = |c: char| {
        match quote {
            _ if std::mem::take(&mut is_escaped) => {}
            Some(open) if c == open => quote = None,
            None | Some('"') if c == escape => is_escaped = true,
            None if c == '"' || c == '\'' => quote = Some(c),
            _ => return quote.is_none() && c.is_whitespace(),
        }
        false
    };
    text.split(is_separator)
        .filter(|word| !word.is_empty())
        .collect()
}

#[derive(Clone, Copy)]
pub struct Expander<'a> {
    pub variables: &'a Variables,
    pub escape: char,
}

impl Expander<'_> {
    pub fn word(self, text: &str) -> Result<String> {
        Scanner::new(self, text, true).until(None, Escapes::Removed)
    }

    /// Quotes mean nothing in a here-document.
    pub fn here_document(self, text: &str) -> Result<String> {
        Scanner::new(
            Self {
                escape: '\\',
                ..self
            },
            text,
            false,
        )
        .until(None, Escapes::Removed)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Escapes {
    Removed,
    /// A pattern needs them.
    Kept,
}

struct Scanner<'a> {
    expander: Expander<'a>,
    rest: Peekable<Chars<'a>>,
    has_quotes: bool,
    depth: usize,
    /// What variables have added to the text.
    added_bytes: usize,
}

impl<'a> Scanner<'a> {
    fn new(expander: Expander<'a>, text: &'a str, has_quotes: bool) -> Self {
        Self {
            expander,
            rest: text.chars().peekable(),
            has_quotes,
            depth: 0,
            added_bytes: 0,
        }
    }

    fn until(&mut self, end: Option<char>, escapes: Escapes) -> Result<String> {
        let (mut text, escape) = (String::new(), self.expander.escape);
        let is_quoted = end == Some('"');
        loop {
            match self.rest.next() {
                next if next == end => return Ok(text),
                None => bail!("a closing {} is missing", end.unwrap_or_default()),
                Some('$') => text += &self.variable()?,
                Some('"') if self.has_quotes => text += &self.until(Some('"'), escapes)?,
                Some('\'') if self.has_quotes && !is_quoted => loop {
                    match self.rest.next().context("a closing ' is missing")? {
                        '\'' => break,
                        c => text.push(c),
                    }
                },
                Some(c) if c == escape => {
                    let escaped =
                        (self.rest).next_if(|c| !is_quoted || ['"', '$', escape].contains(c));
                    if escapes == Escapes::Kept || (is_quoted && escaped.is_none()) {
                        text.push(c);
                    }
                    text.extend(escaped);
                }
                Some(c) => text.push(c),
            }
        }
    }

    /// Reads what follows a `$`.
    fn variable(&mut self) -> Result<String> {
        let has_braces = self.rest.next_if_eq(&'{').is_some();
        let name = self.name();
        let value = self.expander.variables.get(&name).cloned();
        let value = match has_braces {
            false if name.is_empty() => "$".into(),
            false => value.unwrap_or_default(),
            true => {
                self.depth += 1;
                ensure!(
                    self.depth <= MAX_NESTING,
                    "variables are nested deeper than the limit of {MAX_NESTING}"
                );
                ensure!(!name.is_empty(), "a variable's name is missing after ${{");
                self.modified(&name, value).inspect(|_| self.depth -= 1)?
            }
        };
        self.added_bytes += value.len();
        check_size(self.added_bytes).map(|()| value)
    }

    fn name(&mut self) -> String {
        let first = self.rest.peek().copied().unwrap_or_default();
        if "@*#?-$!".contains(first) {
            return self.rest.next().into_iter().collect();
        }
        let belongs = |c: &char| match first.is_ascii_digit() {
            true => c.is_ascii_digit(),
            false => c.is_alphanumeric() || *c == '_',
        };
        std::iter::from_fn(|| self.rest.next_if(belongs)).collect()
    }

    /// Reads what follows `${NAME`.
    fn modified(&mut self, name: &str, mut value: Option<String>) -> Result<String> {
        let has_colon = self.rest.next_if_eq(&':').is_some();
        value.take_if(|value| has_colon && value.is_empty());
        let modifier = self.rest.next().context("a closing } is missing")?;
        if "-+?".contains(modifier) {
            let word = self.until(Some('}'), Escapes::Removed)?;
            return match (modifier, value) {
                ('-', None) | ('+', Some(_)) => Ok(word),
                ('?', None) if word.is_empty() => bail!("{name} has no value: give it --build-arg"),
                ('?', None) => bail!("{name}: {word}"),
                (_, value) => Ok(value.unwrap_or_default()),
            };
        }
        ensure!(
            !has_colon && "}#%/".contains(modifier),
            "${{{name}{}{modifier}...}} is not a form that a Dockerfile has: do it in a RUN",
            if has_colon { ":" } else { "" }
        );
        let value = value.unwrap_or_default();
        if modifier == '}' {
            return Ok(value);
        }
        let is_doubled = self.rest.next_if_eq(&modifier).is_some();
        let pattern = self.until(Some(if modifier == '/' { '/' } else { '}' }), Escapes::Kept)?;
        let (greedy, lazy) = (for_text(&pattern, ".*"), for_text(&pattern, ".*?"));
        let kept = match (modifier, is_doubled) {
            ('#', false) => format!("^{lazy}(.*)$"),
            ('#', true) => format!("^{greedy}(.*)$"),
            ('%', false) => format!("^(.*){greedy}$"),
            ('%', true) => format!("^(.*?){greedy}$"),
            _ => {
                let (regex, new) = (
                    compile(&greedy, &pattern)?,
                    self.until(Some('}'), Escapes::Removed)?,
                );
                let most = if is_doubled {
                    regex.find_iter(&value).count()
                } else {
                    1
                };
                check_size(most * new.len())?;
                return Ok(regex.replacen(&value, most, NoExpand(&new)).into());
            }
        };
        let found = compile(&kept, &pattern)?.captures(&value);
        Ok(found.map_or(value.clone(), |found| found[1].into()))
    }
}

fn check_size(bytes: usize) -> Result<()> {
    ensure!(
        bytes <= MAX_VALUE_BYTES,
        "variables expand to more than the limit of {} KiB",
        MAX_VALUE_BYTES >> 10
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expand(text: &str) -> Result<String> {
        let variables = [("V", "12.4.1"), ("EMPTY", ""), ("TWO", "a b")];
        let variables = &variables.map(|(k, v)| (k.into(), v.into())).into();
        Expander {
            variables,
            escape: '\\',
        }
        .word(text)
    }

    #[test]
    fn words_expand_as_in_docker() {
        for (text, expected) in [
            ("$V-${V}x$UNSET", "12.4.1-12.4.1x"),
            (r#"'$V' "$V 'q'" \$V"#, "$V 12.4.1 'q' $V"),
            (r#""a\nb\"c" a\ b"#, r#"a\nb"c a b"#),
            ("${EMPTY:-d} ${EMPTY-d} ${UNSET-$V}", "d  12.4.1"),
            ("${EMPTY:+x}|${EMPTY+x}|${V:+:$TWO}", "|x|:a b"),
            (
                "${V%.*} ${V%%.*} ${V#*.} ${V##*.} ${V#x}",
                "12.4 12 4.1 1 12.4.1",
            ),
            ("${V/./-} ${V//./} ${V//x/y}", "12-4.1 1241 12.4.1"),
            ("5$ $(id)", "5$ $(id)"),
        ] {
            assert_eq!(expand(text).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn a_bad_word_names_its_fault() {
        let deep = "${U:-".repeat(40);
        for (text, expected) in [
            ("\"open", "a closing \" is missing"),
            ("it's", "a closing ' is missing"),
            ("${V", "a closing } is missing"),
            ("${V:0:2}", "${V:0...} is not a form"),
            ("${UNSET:?name the model}", "UNSET: name the model"),
            (&deep, "nested deeper than the limit of 32"),
            (&"$V".repeat(30_000), "more than the limit of 128 KiB"),
        ] {
            let error = expand(text).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn quotes_and_escapes_hold_words_together() {
        let words = split(r#" a="b c"  d=e\ f g='h\' i="\" j" "#, '\\');
        assert_eq!(words, [r#"a="b c""#, r"d=e\ f", r"g='h\'", r#"i="\" j""#]);
    }
}
