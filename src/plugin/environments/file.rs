//! One environment file, and its values with the lines that they stand on.

use std::io::Read;
use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::config::line_number;
use crate::config::template::Template;
use crate::environment::Environment;

const MAX_SIZE: u64 = 256 << 10;

pub(super) type Value<'a> = Spanned<DeValue<'a>>;

pub(super) struct File {
    path: PathBuf,
    text: String,
}

impl File {
    pub fn read(path: PathBuf) -> Result<Self> {
        let mut bytes = Vec::new();
        std::fs::File::open(&path)
            .and_then(|file| file.take(MAX_SIZE + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read the environment {path:?}"))?;
        ensure!(
            bytes.len() as u64 <= MAX_SIZE,
            "{path:?} is no environment file: it has more than {} KiB",
            MAX_SIZE >> 10
        );
        let text = encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n");
        Ok(Self { path, text })
    }

    pub fn parse(&self) -> Result<DeTable<'_>> {
        let table = DeTable::parse(&self.text).map_err(|error| {
            let origin = self.origin(error.span().unwrap_or_default());
            anyhow!("{origin}: {}", error.message())
        });
        Ok(table?.into_inner())
    }

    /// `FILE:LINE`.
    pub fn origin(&self, span: Range<usize>) -> String {
        let line = line_number(&self.text, span.start);
        format!("{}:{line}", self.path.to_string_lossy().escape_debug())
    }

    /// Runs `take`, and has its error name the line of `value` and the key `name`.
    pub fn at<T>(&self, name: &str, value: &Value, take: impl FnOnce() -> Result<T>) -> Result<T> {
        take().with_context(|| format!("{}: {}", self.origin(value.span()), name.escape_debug()))
    }

    /// A number or a switch counts as the text that it is written as.
    pub fn scalar(&self, value: &Value, variables: &Environment) -> Result<Template> {
        match value.get_ref() {
            DeValue::Integer(_) | DeValue::Float(_) | DeValue::Boolean(_) => {
                Template::parse(&self.text[value.span()], variables)
            }
            _ => string(value, variables),
        }
    }
}

pub(super) fn string(value: &Value, variables: &Environment) -> Result<Template> {
    match value.get_ref() {
        DeValue::String(text) => Template::parse(text, variables),
        other => bail!("expected a string in quotes, not this {}", other.type_str()),
    }
}

/// A single value counts as a list of one.
pub(super) fn items<'a, 'b>(value: &'a Value<'b>) -> &'a [Value<'b>] {
    match value.get_ref() {
        DeValue::Array(items) => items,
        _ => std::slice::from_ref(value),
    }
}

pub(super) fn table<'a, 'b>(value: &'a Value<'b>) -> Result<&'a DeTable<'b>> {
    let found = value.get_ref();
    (found.as_table()).with_context(|| format!("expected a table, not this {}", found.type_str()))
}
