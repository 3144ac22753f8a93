//! Adds and removes logins in Podman's `auth.json`, and keeps all else that it holds.

use std::fs::DirBuilder;
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Map, Value};

use super::read_text;

/// Lets `change` edit the logins by their keys. Returns whether that has changed the file, which
/// only its owner can read afterwards.
pub fn edit_logins(path: &Path, change: impl FnOnce(&mut Map<String, Value>)) -> Result<bool> {
    let edit = || {
        let path = std::path::absolute(path.canonicalize().unwrap_or(path.into()))?;
        let text = read_text(&path)?.filter(|text| !text.trim().is_empty());
        // The parser's own message may quote a value.
        let file = serde_json::from_str::<Map<_, _>>(text.as_deref().unwrap_or("{}")).ok();
        let mut file = file.context("it is not plain JSON: mend it, or move it away")?;
        let old = file.get("auths").and_then(Value::as_object);
        let old = old.cloned().unwrap_or_default();
        let mut logins = old.clone();
        change(&mut logins);
        if logins == old {
            return Ok(false);
        }
        file.insert("auths".into(), logins.into());
        let directory = path.parent().context("it is a directory")?;
        DirBuilder::new()
            .mode(0o700)
            .recursive(true)
            .create(directory)?;
        let mut draft = tempfile::NamedTempFile::new_in(directory)?;
        writeln!(draft, "{:#}", Value::Object(file))?;
        draft.as_file().sync_all()?;
        draft.persist(&path)?;
        anyhow::Ok(true)
    };
    edit().with_context(|| format!("cannot change {}", path.display()))
}
