//! The lines of `key=value` pairs that tell a site's log what has run.

use std::fmt::{self, Display, Write};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

/// How an event's line starts. No other text that the plugin logs has this anywhere in it.
pub const MARK: &str = "pyxis: event=";

/// Slurm drops the start of a line that is longer than 8 KiB.
const MAX_VALUE_BYTES: usize = 1024;
const MAX_REPORT_BYTES: usize = 8 * MAX_VALUE_BYTES;

pub struct Event(String);

impl Event {
    pub fn new(name: &'static str) -> Self {
        Self(format!("{MARK}{name}"))
    }

    /// A value that is no plain word is written as a JSON string with no `=` in it, so that a search
    /// for `key=` finds only real keys.
    pub fn with(mut self, key: &'static str, value: impl Display) -> Self {
        let value = value.to_string();
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-+.,:/@#".contains(c);
        let _ = match (1..=MAX_VALUE_BYTES).contains(&value.len()) && value.chars().all(is_plain) {
            true => write!(self.0, " {key}={value}"),
            false => write!(self.0, " {key}=\"{}\"", escape(&value)),
        };
        self
    }
}

impl Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

fn escape(value: &str) -> String {
    let mut escaped = String::new();
    for c in value.chars() {
        if escaped.len() >= MAX_VALUE_BYTES {
            return escaped + "...";
        }
        match c {
            '"' | '\\' => escaped.extend(['\\', c]),
            ' '..='~' if c != '=' => escaped.push(c),
            // Other scripts have line breaks and invisible characters of their own.
            _ => (c.encode_utf16(&mut [0; 2]).iter())
                .for_each(|unit| escaped += &format!("\\u{unit:04x}")),
        }
    }
    escaped
}

/// Values that a user's process leaves for an event of root's, in an order that both know. They
/// outlast that process, so root can name what a killed one was doing.
pub struct EventReport(pub File);

impl EventReport {
    /// Without its report an event only has empty values, so a failure is no reason to stop.
    pub fn add(&self, value: impl Display) {
        let mut value = value.to_string().replace('\0', "?").into_bytes();
        value.truncate(MAX_VALUE_BYTES + 1);
        value.push(0);
        let _ = io::Write::write_all(&mut &self.0, &value);
    }

    /// The first `N` values. Those that were never added are empty.
    pub fn values<const N: usize>(&self) -> [String; N] {
        let mut bytes = vec![0; MAX_REPORT_BYTES];
        let _ = self.0.read_at(&mut bytes, 0);
        let mut values = bytes.split(|&byte| byte == 0);
        [(); N].map(|()| String::from_utf8_lossy(values.next().unwrap_or_default()).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(value: &str) -> String {
        let line = Event::new("e").with("k", value).to_string();
        line.strip_prefix("pyxis: event=e k=").unwrap().into()
    }

    #[test]
    fn a_value_is_a_plain_word_or_a_json_string_in_ascii() {
        assert_eq!(written("nvcr.io/a_b:1@sha256:0"), "nvcr.io/a_b:1@sha256:0");
        assert_eq!(written("a b=\"c\"\n"), r#""a b\u003d\"c\"\u000a""#);
        for value in ["", "%s%n", "\\\"", "\r\u{1b}[2K\0\u{85}\u{2028}é🙂"] {
            let text = written(value);
            assert!(text.bytes().all(|b| matches!(b, b' '..=b'~')), "{text}");
            assert_eq!(serde_json::from_str::<String>(&text).unwrap(), value);
        }
    }

    #[test]
    fn a_long_value_is_cut_between_characters() {
        assert_eq!(written(&"a".repeat(1024)).len(), 1024);
        assert_eq!(
            written(&"a".repeat(1025)),
            format!("\"{}...\"", "a".repeat(1024))
        );
        let cut: String = serde_json::from_str(&written(&"🙂".repeat(9000))).unwrap();
        assert_eq!(cut, "🙂".repeat(86) + "...");
    }

    #[test]
    fn a_value_of_a_report_cannot_displace_the_next() {
        let report = EventReport(crate::channel::memory_file("test").unwrap());
        report.add("a\0b");
        report.add("c".repeat(100_000));
        report.add("d");
        assert_eq!(report.values(), ["a?b", &"c".repeat(1025), "d", ""]);
    }
}
