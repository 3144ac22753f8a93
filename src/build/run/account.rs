//! The ids and the home that `USER` stands for in a stage.

use anyhow::{Context, Result};

use crate::runtime::user_namespace::Ids;
use crate::store::Files;

pub struct Account {
    pub ids: Ids,
    pub home: String,
}

impl Account {
    /// `text` is `USER[:GROUP]`, each by name or by number. A number needs no entry.
    pub fn find(text: &str, files: &Files) -> Result<Self> {
        let (user, group) = text.split_once(':').unwrap_or((text, ""));
        let user = if user.is_empty() { "0" } else { user };
        let (uid, entry) = look_up(files, "etc/passwd", user)?;
        let gid = match group {
            "" => entry.get(3).and_then(|gid| gid.parse().ok()).unwrap_or(0),
            group => look_up(files, "etc/group", group)?.0,
        };
        Ok(Self {
            ids: Ids { uid, gid },
            home: entry.get(5).map_or("/", String::as_str).into(),
        })
    }
}

/// The id for a name or a number, and the fields of its entry if it has one.
fn look_up(files: &Files, list: &str, word: &str) -> Result<(u32, Vec<String>)> {
    let content = files.read(list)?.unwrap_or_default();
    let content = String::from_utf8_lossy(&content);
    let mut entries = content
        .lines()
        .map(|line| Vec::from_iter(line.split(':').map(String::from)));
    let entry = entries.find(|fields| fields.len() > 2 && (fields[0] == word || fields[2] == word));
    let id = entry
        .as_ref()
        .map_or(word, |fields| &fields[2])
        .parse()
        .ok();
    let id = id.or((word == "root").then_some(0));
    let id = id.with_context(|| {
        format!("USER names {word:?}, which /{list} lacks: add it in an earlier RUN")
    })?;
    Ok((id, entry.unwrap_or_default()))
}
