//! A command's standard output.

use std::io::{ErrorKind, Write};

use anyhow::Result;

/// Prints a line. A reader that has seen enough, such as `head`, is no failure.
pub fn print(line: impl std::fmt::Display) -> Result<()> {
    match writeln!(std::io::stdout(), "{line}") {
        Err(e) if e.kind() == ErrorKind::BrokenPipe => Ok(()),
        other => Ok(other?),
    }
}
