//! The value of `RUN --mount`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::build::chmod::parse_mode;
use crate::build::secrets::Secrets;
use crate::build::stage::{From, Mount, Settings};
use crate::environment::parse_switch;

/// The fields that have not been taken yet.
struct Fields<'a>(BTreeMap<String, Option<&'a str>>);

impl<'a> Fields<'a> {
    fn text(&mut self, names: &[&str]) -> Option<&'a str> {
        names.iter().filter_map(|name| self.0.remove(*name)?).last()
    }

    fn switch(&mut self, names: &[&str]) -> Result<Option<bool>> {
        let parse = |value: Option<&str>| value.map_or(Some(true), parse_switch);
        let given = names.iter().filter_map(|name| self.0.remove(*name)).last();
        given
            .map(|value| parse(value).with_context(|| format!("{} is true or false", names[0])))
            .transpose()
    }

    fn is_writable(&mut self, by_default: bool) -> Result<bool> {
        let (writable, read_only) = (
            self.switch(&["rw", "readwrite"])?,
            self.switch(&["ro", "readonly"])?,
        );
        Ok(writable.or(read_only.map(|on| !on)).unwrap_or(by_default))
    }

    fn mode(&mut self, by_default: u32) -> Result<u32> {
        // With one id, the file belongs to whoever runs the command.
        self.text(&["uid", "gid"]);
        self.text(&["mode"]).map_or(Ok(by_default), parse_mode)
    }
}

/// `find` gives the stage that `from=` names.
pub fn parse(
    text: &str,
    settings: &Settings,
    secrets: &Secrets,
    find: impl FnOnce(&str) -> Result<From>,
) -> Result<Mount> {
    let field = |field| match str::split_once(field, '=') {
        Some((name, value)) => (name.to_lowercase(), Some(value)),
        None => (field.to_lowercase(), None),
    };
    let mut fields = Fields(
        text.split(',')
            .filter(|field| !field.is_empty())
            .map(field)
            .collect(),
    );
    let kind = fields.text(&["type"]).unwrap_or("bind").to_lowercase();
    let target = fields
        .text(&["target", "dst", "destination"])
        .map(|path| settings.absolute(path));
    ensure!(
        target.as_deref() != Some("/"),
        "a mount cannot replace the root: set WORKDIR first, or name another target"
    );
    let required_target = || target.clone().context("--mount needs target=PATH");
    let mount = match kind.as_str() {
        "bind" => Mount::Bind {
            target: required_target()?,
            source: fields.text(&["source", "src"]).unwrap_or_default().into(),
            is_writable: fields.is_writable(false)?,
            from: fields.text(&["from"]).map_or(Ok(None), find)?,
        },
        "cache" => Mount::Cache {
            id: fields
                .text(&["id"])
                .map_or_else(required_target, |id| Ok(id.into()))?,
            target: required_target()?,
            mode: fields.mode(0o755)?,
            is_shared: match fields.text(&["sharing"]).unwrap_or("shared") {
                "shared" => true,
                "locked" | "private" => false,
                other => bail!("sharing={other} is none of shared, locked and private"),
            },
            is_writable: fields.is_writable(true)?,
        },
        "tmpfs" => {
            // The job's memory is its limit.
            fields.text(&["size"]);
            Mount::Tmpfs {
                target: required_target()?,
            }
        }
        "secret" => secret(&mut fields, target, secrets)?,
        "ssh" => bail!("--mount=type=ssh is not supported: pass a key or a token with type=secret"),
        other => bail!(
            "--mount=type={other} is not supported: the types are bind, cache, secret and tmpfs"
        ),
    };
    match fields.0.keys().next() {
        Some(name) => bail!("the field {name:?} is not supported in --mount=type={kind}"),
        None => Ok(mount),
    }
}

fn secret(fields: &mut Fields, target: Option<String>, secrets: &Secrets) -> Result<Mount> {
    let last_name = |path| Path::new(path).file_name()?.to_str();
    let id = fields
        .text(&["id", "source", "src"])
        .or(target.as_deref().and_then(last_name));
    let id = id.context("--mount=type=secret needs id=ID")?.to_owned();
    ensure!(
        fields.switch(&["required"])? != Some(true) || secrets.get(&id).is_some(),
        "the secret {id} is required: give --secret id={id},src=FILE"
    );
    fields.is_writable(false)?;
    let variable = fields.text(&["env"]).map(String::from);
    let usual = format!("/run/secrets/{}", last_name(&id).unwrap_or(&id));
    Ok(Mount::Secret {
        target: target.clone().or(variable.is_none().then_some(usual)),
        mode: fields.mode(0o400)?,
        variable,
        id: id.clone(),
    })
}
