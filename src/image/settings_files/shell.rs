//! Enough of the shell's quoting to write words, and to read back a script without running it.

/// A word or an operator.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Word {
    /// The word's text, without its quotes.
    pub text: Vec<u8>,
    pub quoted: bool,
    /// Whether the shell would do more than take `text` as it is.
    pub special: bool,
}

pub fn single_quote(word: &str) -> String {
    format!("'{}'", word.replace('\0', "").replace('\'', r"'\''"))
}

pub fn double_quote(word: &str) -> String {
    let mut quoted = String::from('"');
    for c in word.chars().filter(|&c| c != '\0') {
        if "\"\\$`".contains(c) {
            quoted.push('\\');
        }
        quoted.push(c);
    }
    quoted + "\""
}

/// The words of each line that has any. An unclosed quote makes its word special.
pub fn lines(script: &[u8]) -> Vec<Vec<Word>> {
    let mut rest = script;
    let mut lines = vec![Vec::new()];
    while let Some(&byte) = rest.first() {
        match byte {
            b'#' => rest = &rest[rest.iter().take_while(|&&b| b != b'\n').count()..],
            b'\n' => {
                lines.push(Vec::new());
                rest = &rest[1..];
            }
            b' ' | b'\t' => rest = &rest[1..],
            _ => lines
                .last_mut()
                .into_iter()
                .for_each(|line| line.push(word(&mut rest))),
        }
    }
    lines.retain(|line| !line.is_empty());
    lines
}

fn next(rest: &mut &[u8]) -> Option<u8> {
    rest.split_off_first().copied()
}

fn word(rest: &mut &[u8]) -> Word {
    let mut word = Word::default();
    while rest.first().is_some_and(|b| !b" \t\n".contains(b)) {
        let closed = match next(rest) {
            Some(b'\'') => single_quoted(rest, &mut word),
            Some(b'"') => double_quoted(rest, &mut word),
            Some(b'$') if rest.starts_with(b"'") => escape_quoted(rest, &mut word),
            Some(b'\\') => next(rest)
                .filter(|&b| b != b'\n')
                .map(|b| word.text.push(b)),
            other => {
                word.text.extend(other);
                word.special |= other.is_some_and(|b| b"$`*?[{~;&|<>()".contains(&b));
                continue;
            }
        };
        word.quoted = true;
        word.special |= closed.is_none();
    }
    word
}

fn single_quoted(rest: &mut &[u8], word: &mut Word) -> Option<()> {
    loop {
        match next(rest)? {
            b'\'' => return Some(()),
            byte => word.text.push(byte),
        }
    }
}

fn double_quoted(rest: &mut &[u8], word: &mut Word) -> Option<()> {
    loop {
        match next(rest)? {
            b'"' => return Some(()),
            b'\\' if b"\"\\$`\n".contains(rest.first()?) => {
                word.text.extend(next(rest).filter(|&b| b != b'\n'));
            }
            byte => {
                word.special |= b"$`".contains(&byte);
                word.text.push(byte);
            }
        }
    }
}

/// `$'...'`, as bash quotes a word with control characters.
fn escape_quoted(rest: &mut &[u8], word: &mut Word) -> Option<()> {
    next(rest);
    loop {
        let byte = match next(rest)? {
            b'\'' => return Some(()),
            b'\\' => match next(rest)? {
                b'a' => 0x07,
                b'b' => 0x08,
                b'e' | b'E' => 0x1b,
                b'f' => 0x0c,
                b'n' => b'\n',
                b'r' => b'\r',
                b't' => b'\t',
                b'v' => 0x0b,
                byte @ (b'\\' | b'\'' | b'"') => byte,
                first @ b'0'..=b'3' => {
                    let digits = [first, next(rest)?, next(rest)?];
                    u8::from_str_radix(str::from_utf8(&digits).ok()?, 8).ok()?
                }
                _ => return None,
            },
            byte => byte,
        };
        word.text.push(byte);
    }
}
