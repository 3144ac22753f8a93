//! Fills in `$` forms as release 0.1.0 did for enroot.conf, which tells where its stores are.

use anyhow::{Context, Result, bail};
use nix::unistd::{Group, User, getegid, geteuid, gethostname};

use crate::environment::Environment;

/// Expands `$VAR`, `${VAR}`, `${VAR:-default}`, and `$(id -u)` and its kin.
pub fn expand(text: &str, variables: &Environment) -> Result<String> {
    let value = |name| variables.text(name).unwrap_or_default();
    let mut out = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('$') {
        out.push_str(before);
        if let Some((inner, after)) = bracketed(after, '{', '}') {
            match inner.split_once(":-").or_else(|| inner.split_once('-')) {
                Some((name, default)) if value(name).is_empty() => {
                    out.push_str(&expand(default, variables)?);
                }
                Some((name, _)) => out.push_str(value(name)),
                None => out.push_str(value(inner)),
            }
            rest = after;
        } else if let Some((command, after)) = bracketed(after, '(', ')') {
            out.push_str(&output_of(command)?);
            rest = after;
        } else {
            let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
            let (name, after) = after.split_at(after.find(|c| !is_name(c)).unwrap_or(after.len()));
            out.push_str(if name.is_empty() { "$" } else { value(name) });
            rest = after;
        }
    }
    Ok(out + rest)
}

/// Splits `text`, which starts with `open`, at the matching `close`.
pub(super) fn bracketed(text: &str, open: char, close: char) -> Option<(&str, &str)> {
    let text = text.strip_prefix(open)?;
    let mut depth = 1;
    let end = text.find(|c| {
        depth += i32::from(c == open) - i32::from(c == close);
        depth == 0
    })?;
    Some((&text[..end], &text[end + 1..]))
}

pub(super) fn output_of(command: &str) -> Result<String> {
    let host = || anyhow::Ok(gethostname()?.to_string_lossy().into_owned());
    Ok(match command.split_whitespace().collect::<Vec<_>>()[..] {
        ["id", "-u"] => geteuid().to_string(),
        ["id", "-g"] => getegid().to_string(),
        ["id", "-un" | "-nu"] | ["id", "-u", "-n"] | ["whoami"] => {
            let user = User::from_uid(geteuid())?;
            user.context("this user has no name")?.name
        }
        ["id", "-gn" | "-ng"] | ["id", "-g", "-n"] => {
            let group = Group::from_gid(getegid())?;
            group.context("this group has no name")?.name
        }
        ["hostname"] => host()?,
        ["hostname", "-s"] => host()?.split('.').take(1).collect(),
        _ => bail!("cannot expand $({command}): only id, whoami and hostname are understood"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forms() {
        let variables = Environment::from_iter([("A", "x"), ("B", "$A")]);
        for (text, expected) in [
            ("/$A/${A}y/$B/$", "/x/xy/$A/$".to_owned()),
            ("${C:-${A}/d}${A:-no}$C.", "x/dx.".to_owned()),
            ("user-$(id -u)", format!("user-{}", geteuid())),
        ] {
            assert_eq!(expand(text, &variables).unwrap(), expected);
        }
        let error = expand("$(touch x)", &variables).unwrap_err();
        assert!(error.to_string().starts_with("cannot expand $(touch x)"));
    }
}
