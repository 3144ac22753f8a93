//! Writes to Slurm's log. The user also sees `tracing`'s messages while tasks run, but no [`Event`].

use std::ffi::CString;

use pyxis_base::event::{Event, MARK};
use tracing::Level;

use crate::ffi;

/// Slurm drops the start of a line that is longer than 8 KiB, which would let a user's text begin it.
const MAX_LINE_BYTES: usize = 4096;
const CONTINUATION: &str = "pyxis:     ";

pub fn install() {
    static INSTALLED: std::sync::Once = std::sync::Once::new();
    INSTALLED.call_once(|| pyxis_base::log::route_to(write));
}

pub fn log_event(event: &Event) {
    let line = CString::new(event.to_string()).unwrap_or_default();
    // SAFETY: the format takes one C string, so nothing in the line is read as a format.
    unsafe { ffi::slurm_info(c"%s".as_ptr(), line.as_ptr()) }
}

fn write(level: Level, message: &str) {
    for line in lines(message) {
        let line = CString::new(line).unwrap_or_default();
        // SAFETY: the format takes one C string, so nothing in the line is read as a format.
        unsafe {
            match level {
                Level::ERROR => ffi::slurm_error(c"%s".as_ptr(), line.as_ptr()),
                _ => ffi::slurm_spank_log(c"%s".as_ptr(), line.as_ptr()),
            }
        }
    }
}

/// A message may quote a user's text, which must neither start a line nor pass for an event.
fn lines(message: &str) -> Vec<String> {
    let (mut lines, mut line) = (Vec::new(), String::new());
    for c in message.replace(MARK, &MARK.replace('=', "\\=")).chars() {
        if c == '\n' || line.len() >= MAX_LINE_BYTES {
            lines.push(std::mem::replace(&mut line, CONTINUATION.into()));
        }
        match c {
            '\n' => {}
            '\0' => line.push_str("\\0"),
            _ if c.is_control() && c != '\t' => line.extend(c.escape_default()),
            _ => line.push(c),
        }
    }
    lines.push(line);
    lines
}
