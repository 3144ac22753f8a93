//! Enroot's `.credentials`: netrc, with secrets that the shell expands.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::secret::{LoginQuery, Secret};
use crate::config::registries::Host;
use crate::environment::Environment;
use crate::image::program;

#[derive(Default)]
struct Machine<'a> {
    line: usize,
    host: Option<Host>,
    login: Option<String>,
    password: Option<Password<'a>>,
}

enum Password<'a> {
    Literal(String),
    Expression(&'a str),
}

pub fn find(text: &str, query: &LoginQuery, environment: &Environment) -> Result<Option<Secret>> {
    let entries = parse(text);
    let registry = query.registry;
    let names = [registry.as_str(), registry.without_port()];
    let fitting = names
        .into_iter()
        .chain(query.token_service)
        .flat_map(|name| {
            entries.iter().filter(move |entry| {
                entry.host.as_ref().is_some_and(|m| m.as_str() == name)
                    && (query.user.is_none() || query.user == entry.login.as_deref())
            })
        });
    // For Enroot the registry's entry need only name the user, if the token service has one too.
    let entry = fitting.min_by_key(|entry| entry.password.is_none());
    let Some(entry) = entry else { return Ok(None) };
    let line = entry.line;
    let (user, password) = (entry.login.clone().zip(entry.password.as_ref()))
        .with_context(|| format!("line {line}: write machine HOST login USER password SECRET"))?;
    let password = match password {
        Password::Literal(password) => password.clone(),
        Password::Expression(expression) => {
            expand(expression, environment).with_context(|| format!("line {line}"))?
        }
    };
    Ok(Some(Secret::Password { user, password }))
}

fn parse(text: &str) -> Vec<Machine<'_>> {
    let mut entries = vec![];
    // The keyword whose value comes next, perhaps on a later line.
    let mut keyword: Option<String> = None;
    let mut in_macro = false;
    for (line, mut rest) in (1..).zip(text.lines().map(str::trim)) {
        in_macro &= !rest.is_empty();
        if in_macro || rest.starts_with('#') {
            continue;
        }
        while !rest.is_empty() {
            let whole = rest;
            let word = take_word(&mut rest);
            let Some(keyword) = keyword.take() else {
                match word.to_ascii_lowercase().as_str() {
                    // The default login would go to any registry that asks: it is never used.
                    "default" => entries.push(Machine::default()),
                    "macdef" => (in_macro, rest) = (true, ""),
                    known @ ("machine" | "login" | "user" | "password" | "account") => {
                        keyword = Some(known.into());
                    }
                    _ if whole.starts_with('#') => rest = "",
                    _ => {}
                }
                continue;
            };
            match (keyword.as_str(), entries.last_mut()) {
                ("machine", _) => entries.push(Machine {
                    line,
                    host: machine(&word),
                    ..Machine::default()
                }),
                ("login" | "user", Some(entry)) => entry.login = Some(word),
                ("password", Some(entry)) if whole.starts_with('$') => {
                    (entry.password, rest) = (Some(Password::Expression(whole)), "");
                }
                ("password", Some(entry)) => entry.password = Some(Password::Literal(word)),
                _ => {}
            }
        }
    }
    entries
}

/// Parses a machine's name, which may be a URL that was pasted from a browser.
fn machine(word: &str) -> Option<Host> {
    let rest = word.split_once("://").map_or(word, |(_, rest)| rest);
    rest.trim_end_matches('/').parse().ok()
}

/// Takes a bare word, or one in double quotes with curl's escapes, and the blanks after it.
fn take_word(rest: &mut &str) -> String {
    let bare = || {
        let (word, after) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
        (word.to_owned(), after)
    };
    let (word, after) = quoted(rest).unwrap_or_else(bare);
    *rest = after.trim_start();
    word
}

fn quoted(text: &str) -> Option<(String, &str)> {
    let mut characters = text.strip_prefix('"')?.chars();
    let mut word = String::new();
    loop {
        word.push(match characters.next()? {
            '"' => return Some((word, characters.as_str())),
            '\\' => match characters.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                other => other,
            },
            other => other,
        });
    }
}

/// The expression goes through a pipe, as arguments are public, and the shell's errors are
/// dropped, as they quote it.
fn expand(expression: &str, environment: &Environment) -> Result<String> {
    let shell = match Path::new("/bin/bash").exists() {
        true => "/bin/bash",
        false => "/bin/sh",
    };
    let script = format!("{{ set -- {expression}\nprintf %s \"$*\"; }} < /dev/null\n");
    let mut command = program::command(shell, environment);
    let (status, secret) = program::ask(command.env_remove("BASH_ENV"), &script)
        .context("cannot expand the password")?;
    let secret = secret.trim_end_matches(['\r', '\n']);
    ensure!(
        status.success() && !secret.is_empty(),
        "the password expands to nothing: try it in a shell on this node, \
         or put it in double quotes if its '$' is literal"
    );
    // Enroot puts the output into the netrc file, where quotes around a word are not part of it.
    let unquoted = quoted(secret).filter(|(_, rest)| rest.is_empty());
    Ok(unquoted.map_or_else(|| secret.into(), |(word, _)| word))
}
