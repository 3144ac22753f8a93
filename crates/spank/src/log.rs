//! Sends `tracing` events to Slurm's log, which the user also sees while tasks run.

use std::ffi::CString;

use tracing::Level;

use crate::ffi;

pub fn install() {
    static INSTALLED: std::sync::Once = std::sync::Once::new();
    INSTALLED.call_once(|| pyxis_base::log::route_to(write));
}

fn write(level: Level, line: &str) {
    let line = CString::new(line.replace('\0', "\\0")).unwrap_or_default();
    // SAFETY: the format takes one C string, so nothing in the line is read as a format.
    unsafe {
        match level {
            Level::ERROR => ffi::slurm_error(c"%s".as_ptr(), line.as_ptr()),
            _ => ffi::slurm_spank_log(c"%s".as_ptr(), line.as_ptr()),
        }
    }
}
