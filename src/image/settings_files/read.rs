//! From `/etc/environment` and `/etc/rc` back to an image's config.

use std::ffi::{OsStr, OsString};

use super::{parse_environment, parse_rc};
use crate::environment::Environment;
use crate::image::{Digest, RunConfig};

/// A config holds only plain values, so `${NAME}` is filled from the variables that it had before.
pub fn read_environment(config: &mut RunConfig, content: &[u8]) {
    let before = config.parsed().env;
    let mut before = Environment::from_entries(before.iter().map(String::as_bytes));
    before.set_default("PATH", RunConfig::DEFAULT_PATH);
    let entry = |(name, value): (&OsStr, &OsStr)| format!("{}={}", name.display(), value.display());
    let variables = parse_environment(content, &before);
    config.set("Env", Vec::from_iter(variables.iter().map(entry)));
}

/// A script that does more than a config can say becomes the entrypoint, which `shell` runs. Since
/// a pull replaces `/etc/rc`, this then returns the path at which the image needs a copy.
pub fn read_rc(config: &mut RunConfig, content: &[u8], shell: &str) -> Option<String> {
    let rc = parse_rc(content);
    let texts = |words: &[OsString]| Vec::from_iter(words.iter().map(|w| w.display().to_string()));
    if let Some(directory) = &rc.workdir {
        config.set("WorkingDir", directory.to_string_lossy());
    }
    if rc.is_stock {
        config.set("Entrypoint", texts(&rc.entrypoint));
        config.set("Cmd", texts(&rc.command));
        return None;
    }
    let copy = format!("/etc/rc.{}", &Digest::of(content).hex()[..12]);
    config.set("Entrypoint", [shell, &copy]);
    config.set("Cmd", [""; 0]);
    Some(copy)
}
