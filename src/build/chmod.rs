//! The value of `COPY --chmod`: a number, or clauses such as `u=rwX,go=rX`.

use anyhow::{Context, Result};
use serde::Serialize;

#[derive(Serialize)]
pub enum Chmod {
    Number(u32),
    Clauses(String),
}

impl Chmod {
    pub fn parse(text: &str) -> Result<Self> {
        let number = parse_mode(text).ok().map(Self::Number);
        let clauses = || apply_clauses(text, 0, false).map(|_| Self::Clauses(text.into()));
        (number.or_else(clauses))
            .with_context(|| format!("--chmod={text} is neither like 755 nor like u+x,go=r"))
    }

    pub fn apply(&self, mode: u32, is_directory: bool) -> u32 {
        match self {
            Self::Number(mode) => *mode,
            Self::Clauses(text) => apply_clauses(text, mode, is_directory).unwrap_or(mode),
        }
    }
}

pub fn parse_mode(text: &str) -> Result<u32> {
    let mode = u32::from_str_radix(text, 8)
        .ok()
        .filter(|&mode| mode <= 0o7777);
    mode.with_context(|| format!("{text:?} is no mode: write one such as 0755"))
}

fn apply_clauses(text: &str, mut mode: u32, is_directory: bool) -> Option<u32> {
    for clause in text.split(',') {
        let (classes, rest) = clause.split_at(clause.find(['+', '-', '='])?);
        let of_class = |c| {
            [('u', 0o4700), ('g', 0o2070), ('o', 0o1007), ('a', 0o7777)]
                .into_iter()
                .find(|x| x.0 == c)
        };
        let mask = match classes
            .chars()
            .try_fold(0, |mask, c| Some(mask | of_class(c)?.1))?
        {
            0 => 0o7777,
            mask => mask,
        };
        let of_letter = |c| match c {
            'r' => Some(0o444),
            'w' => Some(0o222),
            'X' if !is_directory && mode & 0o111 == 0 => Some(0),
            'x' | 'X' => Some(0o111),
            's' => Some(0o6000),
            't' => Some(0o1000),
            _ => None,
        };
        let bits = mask
            & rest[1..]
                .chars()
                .try_fold(0, |bits, c| Some(bits | of_letter(c)?))?;
        mode = match &rest[..1] {
            "+" => mode | bits,
            "-" => mode & !bits,
            _ => mode & !mask | bits,
        };
    }
    Some(mode)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_replaces_the_mode_and_clauses_change_it() {
        for (text, before, is_directory, after) in [
            ("0750", 0o644, false, 0o750),
            ("+x", 0o640, false, 0o751),
            ("u=rwX,go=rX", 0o600, false, 0o644),
            ("u=rwX,go=rX", 0o700, true, 0o755),
            ("a-w,g+s", 0o775, true, 0o2555),
        ] {
            assert_eq!(
                Chmod::parse(text).unwrap().apply(before, is_directory),
                after,
                "{text}"
            );
        }
        for text in ["", "888", "17777", "rwx", "u+q"] {
            assert!(Chmod::parse(text).is_err(), "{text}");
        }
    }
}
