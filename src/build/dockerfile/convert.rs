//! From the parser's instructions to ours, which outlive the text.

use anyhow::{Result, ensure};
use parse_dockerfile::{
    self as parser, HealthcheckArguments, Instruction as Parsed, JsonOrStringArray, Keyword,
    Source, UnescapedString,
};

use super::instruction::{Command, Copy, CopySource, Flag, Instruction};
use super::lines::{join, next_line, run_command};

/// The keyword and the flags of an instruction.
pub fn head<'a>(parsed: &'a Parsed) -> (&'a Keyword, &'a [parser::Flag<'a>]) {
    match parsed {
        Parsed::Add(one) => (&one.add, &one.options),
        Parsed::Copy(one) => (&one.copy, &one.options),
        Parsed::From(one) => (&one.from, &one.options),
        Parsed::Healthcheck(one) => (&one.healthcheck, &one.options),
        Parsed::Run(one) => (&one.run, &one.options),
        Parsed::Arg(one) => (&one.arg, &[]),
        Parsed::Cmd(one) => (&one.cmd, &[]),
        Parsed::Entrypoint(one) => (&one.entrypoint, &[]),
        Parsed::Env(one) => (&one.env, &[]),
        Parsed::Expose(one) => (&one.expose, &[]),
        Parsed::Label(one) => (&one.label, &[]),
        Parsed::Maintainer(one) => (&one.maintainer, &[]),
        Parsed::Onbuild(one) => (&one.onbuild, &[]),
        Parsed::Shell(one) => (&one.shell, &[]),
        Parsed::Stopsignal(one) => (&one.stopsignal, &[]),
        Parsed::User(one) => (&one.user, &[]),
        Parsed::Volume(one) => (&one.volume, &[]),
        Parsed::Workdir(one) => (&one.workdir, &[]),
        _ => unreachable!("the parser's release has no other instruction"),
    }
}

pub fn flag(flag: &parser::Flag) -> Flag {
    Flag {
        name: owned(&flag.name),
        value: flag.value.as_ref().map(owned),
    }
}

/// `text` is what the parser has read. For a command with here-documents, which the parser may not
/// have seen, this also returns where it must go on.
pub fn instruction<'a>(
    parsed: &Parsed,
    text: &'a str,
    escape: char,
) -> Result<(Instruction, Option<&'a str>)> {
    let command = |command: &parser::Command| match command {
        parser::Command::Exec(words) => Command::Exec(all_owned(&words.value)),
        parser::Command::Shell(line) => Command::Shell(join(line.value, escape).0),
        _ => unreachable!("the parser's release has no other form"),
    };
    let instruction = match parsed {
        Parsed::From(one) => Instruction::From {
            image: owned(&one.image),
            name: one.as_.as_ref().map(|(_, name)| name.value.to_lowercase()),
        },
        Parsed::Run(one) if matches!(one.arguments, parser::Command::Shell(_)) => {
            let start = one
                .options
                .last()
                .map_or(one.run.span.end, |flag| flag.span().end);
            let (command, rest) = run_command(&text[start..], escape)?;
            ensure!(
                command != Command::Shell(String::new()),
                "RUN has no command"
            );
            let has_documents = rest.len() < join(&text[start..], escape).1.len();
            return Ok((Instruction::Run(command), has_documents.then_some(rest)));
        }
        Parsed::Run(one) => Instruction::Run(command(&one.arguments)),
        Parsed::Add(one) => copy(true, &one.src, &one.dest, text),
        Parsed::Copy(one) => copy(false, &one.src, &one.dest, text),
        Parsed::Arg(one) => Instruction::Arg(owned(&one.arguments)),
        Parsed::Env(one) => Instruction::Env(owned(&one.arguments)),
        Parsed::Label(one) => Instruction::Label(owned(&one.arguments)),
        Parsed::Cmd(one) => Instruction::Cmd(command(&one.arguments)),
        Parsed::Entrypoint(one) => Instruction::Entrypoint(command(&one.arguments)),
        Parsed::Shell(one) => Instruction::Shell(all_owned(&one.arguments)),
        Parsed::Workdir(one) => Instruction::Workdir(owned(&one.arguments)),
        Parsed::User(one) => Instruction::User(owned(&one.arguments)),
        Parsed::Expose(one) => Instruction::Expose(all_owned(&one.arguments)),
        Parsed::Volume(one) => Instruction::Volume(match &one.arguments {
            JsonOrStringArray::Json(paths) => all_owned(&paths.value),
            JsonOrStringArray::String(paths) => all_owned(paths),
        }),
        Parsed::Stopsignal(one) => Instruction::StopSignal(owned(&one.arguments)),
        Parsed::Maintainer(one) => Instruction::Maintainer(owned(&one.name)),
        Parsed::Healthcheck(one) => Instruction::Healthcheck(match &one.arguments {
            HealthcheckArguments::Cmd { arguments, .. } => Some(command(arguments)),
            _ => None,
        }),
        Parsed::Onbuild(one) => {
            let trigger = join(&text[one.onbuild.span.end..], escape).0;
            ensure!(
                !trigger.contains(" <<"),
                "a here-document in ONBUILD is not supported"
            );
            Instruction::OnBuild(trigger)
        }
        _ => unreachable!("the parser's release has no other instruction"),
    };
    Ok((instruction, None))
}

fn copy(
    is_add: bool,
    sources: &[Source],
    destination: &UnescapedString,
    text: &str,
) -> Instruction {
    let source = |source: &Source| match source {
        Source::Path(path) => CopySource::Path(owned(path)),
        Source::HereDoc(document) => CopySource::HereDocument {
            name: next_line(&text[document.span.end..]).0.into(),
            text: document.value.to_string(),
            has_variables: document.expand,
        },
        _ => unreachable!("the parser's release has no other source"),
    };
    Instruction::Copy(Copy {
        is_add,
        sources: sources.iter().map(source).collect(),
        destination: owned(destination),
    })
}

fn owned(text: &UnescapedString) -> String {
    text.value.to_string()
}

fn all_owned(texts: &[UnescapedString]) -> Vec<String> {
    texts.iter().map(owned).collect()
}
