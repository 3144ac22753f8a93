//! Reads a Dockerfile.

mod convert;
mod instruction;
mod lines;

use anyhow::{Context, Result, anyhow, ensure};

pub use self::instruction::{Command, Copy, CopySource, Flag, Instruction, Line};
use self::lines::join;

const MAX_INSTRUCTIONS: usize = 2000;

pub struct Dockerfile {
    /// The file's name, for messages.
    pub name: String,
    pub escape: char,
    pub lines: Vec<Line>,
}

impl Dockerfile {
    pub fn parse(name: &str, text: &str) -> Result<Self> {
        let directives = text
            .lines()
            .take_while(|line| line.trim_start().starts_with('#'));
        let directives = Vec::from_iter(directives.chain(["FROM scratch"])).join("\n");
        let parsed = parse_dockerfile::parse(&directives).ok();
        let escape = parsed.and_then(|parsed| parsed.parser_directives.escape);
        let mut file = Self {
            name: name.into(),
            escape: escape.map_or('\\', |escape| escape.value.value),
            lines: Vec::new(),
        };
        // Where the parser falls short, it starts again after that instruction, as if in a stage.
        let prologue = format!("# escape={}\nFROM scratch\n", file.escape);
        let mut rest = file.read(("", text), 1)?;
        while let Some(length) = rest {
            let (done, to_do) = text.split_at(text.len() - length);
            rest = file.read((&prologue, to_do), 1 + done.matches('\n').count())?;
        }
        Ok(file)
    }

    /// Reads `part`, which starts in the line `first`. If it stops early, it returns how many bytes are left.
    fn read(&mut self, (prologue, part): (&str, &str), first: usize) -> Result<Option<usize>> {
        let (text, skipped) = (format!("{prologue}{part}"), prologue.lines().count());
        let (name, escape) = (self.name.clone(), self.escape);
        let number_of =
            |line_in_text: usize| (line_in_text + first).saturating_sub(skipped + 1).max(1);
        let explain = |error: parse_dockerfile::Error| {
            let words = error.to_string();
            let words = words
                .rsplit_once(" at line ")
                .map_or(&*words, |(words, _)| words);
            anyhow!("{name}:{}: {words}", number_of(error.line()))
        };
        let instructions = parse_dockerfile::parse_iter(&text).map_err(explain)?;
        let (mut position, mut line_in_text) = (0, 1);
        for parsed in instructions.skip(skipped.min(1)) {
            ensure!(
                self.lines.len() < MAX_INSTRUCTIONS,
                "{name} has more than the limit of {MAX_INSTRUCTIONS} instructions"
            );
            let parsed = match parsed {
                Ok(parsed) => parsed,
                Err(error) => {
                    let lines = text
                        .split_inclusive('\n')
                        .take(error.line().saturating_sub(1));
                    let from_line = &text[lines.map(str::len).sum()..];
                    let rest = self.read_empty_entrypoint(from_line, number_of(error.line()));
                    return rest.map(Some).ok_or_else(|| explain(error));
                }
            };
            let (keyword, flags) = convert::head(&parsed);
            line_in_text += text[position..keyword.span.start].matches('\n').count();
            position = keyword.span.start;
            let number = number_of(line_in_text);
            let (instruction, rest) = convert::instruction(&parsed, &text, escape)
                .with_context(|| format!("{name}:{number}"))?;
            self.lines.push(Line {
                number,
                text: join(&text[position..], escape).0,
                flags: flags.iter().map(convert::flag).collect(),
                instruction,
            });
            if let Some(rest) = rest {
                return Ok(Some(rest.len()));
            }
        }
        Ok(None)
    }

    /// The parser refuses `ENTRYPOINT []`, by which Dockerfiles drop their base's entrypoint.
    fn read_empty_entrypoint(&mut self, from_line: &str, number: usize) -> Option<usize> {
        let (text, rest) = join(from_line, self.escape);
        let is_in_stage =
            (self.lines.iter()).any(|line| matches!(line.instruction, Instruction::From { .. }));
        let is_it = text
            .replace([' ', '\t'], "")
            .eq_ignore_ascii_case("ENTRYPOINT[]");
        (is_it && is_in_stage).then(|| {
            self.lines.push(Line {
                number,
                text,
                flags: Vec::new(),
                instruction: Instruction::Entrypoint(Command::Exec(Vec::new())),
            });
            rest.len()
        })
    }
}
