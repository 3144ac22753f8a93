//! The instructions that change only a stage's settings.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::flags::Flags;
use crate::build::dockerfile::{Command, Instruction};
use crate::build::pattern::from_top;
use crate::build::stage::Settings;
use crate::build::words::{self, Expander};
use crate::image::RunConfig;

impl Settings {
    /// Those of a stage that starts from an image with `config`.
    pub fn of_image(mut config: RunConfig) -> Self {
        let entries = config.parsed().env;
        let pairs = entries.iter().filter_map(|entry| entry.split_once('='));
        let mut variables: words::Variables = pairs
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        if !variables.contains_key("PATH") {
            variables.insert("PATH".into(), RunConfig::DEFAULT_PATH.into());
            config.set_variable("PATH", RunConfig::DEFAULT_PATH);
        }
        Self {
            config,
            variables,
            author: None,
        }
    }

    /// `flags` expands with the variables from before the instruction. `has_cmd` tells whether the
    /// stage has had a `CMD` of its own.
    pub fn apply(
        &mut self,
        instruction: &Instruction,
        flags: Flags,
        has_cmd: &mut bool,
    ) -> Result<()> {
        let expander = flags.1;
        match instruction {
            Instruction::Env(text) => {
                for (name, value) in pairs(text, expander)? {
                    self.config.set_variable(&name, &value);
                    self.variables.insert(name, value);
                }
            }
            Instruction::Label(text) => {
                for (name, value) in pairs(text, expander)? {
                    self.config.insert("Labels", &name, value.into());
                }
            }
            Instruction::Cmd(command) => {
                self.config.set("Cmd", self.words(command));
                *has_cmd = true;
            }
            Instruction::Entrypoint(command) => {
                self.config.set("Entrypoint", self.words(command));
                if !*has_cmd {
                    self.config.set("Cmd", [""; 0]);
                }
            }
            Instruction::Shell(words) => self.config.set("Shell", words),
            Instruction::Workdir(path) => self
                .config
                .set("WorkingDir", self.absolute(&expander.word(path)?)),
            Instruction::User(user) => self.config.set("User", expander.word(user)?),
            Instruction::StopSignal(signal) => {
                self.config.set("StopSignal", expander.word(signal)?)
            }
            Instruction::Maintainer(name) => self.author = Some(name.clone()),
            Instruction::Volume(paths) => {
                for path in paths {
                    let path = expander.word(path)?;
                    ensure!(!path.is_empty(), "a volume's path is empty");
                    self.config.insert("Volumes", &path, json!({}));
                }
            }
            Instruction::Expose(words) => {
                for word in words {
                    for text in expander.word(word)?.split_whitespace() {
                        let ports = ports(text).with_context(|| {
                            format!("{text:?} is not like 80, 53/udp or 8000-8009")
                        })?;
                        ports.for_each(|port| self.config.insert("ExposedPorts", &port, json!({})));
                    }
                }
            }
            Instruction::Healthcheck(command) => self
                .config
                .set("Healthcheck", health_check(command.as_ref(), flags)?),
            Instruction::OnBuild(trigger) => {
                self.config.set(
                    "OnBuild",
                    [self.config.words("OnBuild"), vec![trigger.clone()]].concat(),
                );
            }
            Instruction::From { .. }
            | Instruction::Arg(_)
            | Instruction::Run(_)
            | Instruction::Copy(_) => {}
        }
        Ok(())
    }

    /// The words that run `command`.
    pub fn words(&self, command: &Command) -> Vec<String> {
        match command {
            Command::Exec(words) => words.clone(),
            Command::Shell(text) | Command::Script(text) => {
                let shell = Some(self.config.words("Shell")).filter(|words| !words.is_empty());
                let shell = shell.unwrap_or_else(|| vec!["/bin/sh".into(), "-c".into()]);
                [shell, vec![text.clone()]].concat()
            }
        }
    }

    /// `path` from the working directory.
    pub fn absolute(&self, path: &str) -> String {
        format!(
            "/{}",
            from_top(Path::new(self.config.text("WorkingDir")).join(path)).display()
        )
    }
}

/// Reads `NAME=value ...`, or the older `NAME value`.
fn pairs(text: &str, expander: Expander) -> Result<Vec<(String, String)>> {
    let words = words::split(text, expander.escape);
    let written = match words[..] {
        [name, ..] if !name.contains('=') => {
            let value = text.trim_start()[name.len()..].trim();
            ensure!(!value.is_empty(), "{name} has no value: write {name}=VALUE");
            vec![(name, value)]
        }
        _ => {
            let split = |word| {
                str::split_once(word, '=')
                    .with_context(|| format!("{word:?} has no =: quote a value with spaces"))
            };
            words.into_iter().map(split).collect::<Result<_>>()?
        }
    };
    let expand = |(name, value)| {
        let name = expander.word(name)?;
        ensure!(!name.is_empty(), "a name is missing before =");
        Ok((name, expander.word(value)?))
    };
    written.into_iter().map(expand).collect()
}

fn ports(text: &str) -> Option<impl Iterator<Item = String> + use<>> {
    let (range, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
    let protocol = Some(protocol.to_lowercase())
        .filter(|name| ["tcp", "udp", "sctp"].contains(&name.as_str()))?;
    // Docker takes `HOST:PORT` too, and keeps only the port.
    let range = range.rsplit(':').next()?;
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    let range = first.parse::<u16>().ok()?..=last.parse().ok()?;
    (!range.is_empty()).then(|| range.map(move |port| format!("{port}/{protocol}")))
}

fn health_check(command: Option<&Command>, flags: Flags) -> Result<Value> {
    let test = match command {
        None => vec!["NONE"],
        Some(Command::Shell(text) | Command::Script(text)) => vec!["CMD-SHELL", text],
        Some(Command::Exec(words)) => ["CMD"]
            .into_iter()
            .chain(words.iter().map(String::as_str))
            .collect(),
    };
    let mut check = json!({ "Test": test });
    let times = [
        ("interval", "Interval"),
        ("timeout", "Timeout"),
        ("start-period", "StartPeriod"),
        ("start-interval", "StartInterval"),
    ];
    for (flag, key) in times {
        if let Some(text) = flags.get(flag)? {
            let time = humantime::parse_duration(&text)
                .ok()
                .and_then(|time| i64::try_from(time.as_nanos()).ok());
            check[key] = time
                .with_context(|| format!("--{flag}={text} is no time such as 30s or 1m30s"))?
                .into();
        }
    }
    if let Some(text) = flags.get("retries")? {
        check["Retries"] = text
            .parse::<u32>()
            .context("--retries needs a number")?
            .into();
    }
    Ok(check)
}
