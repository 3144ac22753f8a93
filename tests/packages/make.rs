//! The Makefile, run on the binaries under test.

use std::path::Path;
use std::process::Command;

use tempfile::TempDir;
use testbed::{build_directory, check};

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Runs `make` as root does after a user's build: without cargo. `$OUT` in the arguments is `out`.
pub fn make(out: &Path, arguments: &str) {
    let command = format!("umask 077; make -C \"$0\" CARGO=false BUILD=\"$1\" {arguments}");
    let mut make = Command::new("sh");
    make.args(["-c", &command, CHECKOUT]).arg(build_directory());
    check(make.env("OUT", out).env_remove("MAKEFLAGS"));
}

pub fn scratch() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// Runs a script in `directory`, and returns its output if it succeeds.
#[track_caller]
pub fn run_in(directory: &Path, script: &str) -> String {
    let mut bash = Command::new("bash");
    bash.args(["-ec", script]).current_dir(directory);
    check(bash.env("CHECKOUT", CHECKOUT).env("LC_ALL", "C.UTF-8"))
}
