//! The configuration script of `start --conf` and `batch`, and its `#ENROOT_NAME=value` lines.

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context as _, Result, ensure};
use tracing::warn;

use crate::cli::Context;
use crate::environment::Environment;
use crate::launch::ConfigScript;

/// Prints each pair of a name and a text as `NAME=value`. A text may use the names before it.
/// One that bash cannot evaluate, such as a comment with an apostrophe, is empty, as under Enroot.
const EVALUATE: &str = r#"while [ $# -gt 0 ]; do
    value=$(eval "echo $2") || echo "so $1 is unset" >&2
    export "$1=$value"; printf '%s=%s\0' "$1" "$value"
    shift 2
done"#;

/// Reads the script. Also returns `context` with the script's settings, which outrank the caller's.
pub fn load(
    context: &Context,
    path: &Path,
    command: &[OsString],
) -> Result<(ConfigScript, Context)> {
    let name = path.display();
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {name}"))?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    let is_clean = !bytes.starts_with("\u{feff}".as_bytes()) && !text.contains("\r\n");
    let mut environment = context.environment.clone();
    let settings = settings(context, path, &text)
        .with_context(|| format!("cannot use the #ENROOT_ lines of {name}"))?;
    environment.extend(settings.iter());
    // An empty variable alone would let the site's yes count.
    for (key, _) in settings.iter().filter(|(_, value)| value.is_empty()) {
        let key = key.to_string_lossy();
        if let Ok(Some(true)) = context.site.enroot.switch(&key, &environment, None) {
            environment.set(&*key, "n");
        }
    }
    let script = ConfigScript {
        path: std::path::absolute(path)?,
        clean_text: (!is_clean || !path.is_file()).then(|| text.replace("\r\n", "\n")),
        arguments: command.to_vec(),
    };
    let site = context.site.clone();
    Ok((script, Context { site, environment }))
}

fn settings(context: &Context, path: &Path, script: &str) -> Result<Environment> {
    let words = Vec::from_iter(script.lines().filter_map(setting).flatten());
    if words.is_empty() {
        return Ok(Environment::default());
    }
    let mut bash = Command::new("bash");
    bash.args(["-uc", EVALUATE, "bash"]).args(words);
    bash.envs(context.site.enroot.in_force(&context.environment)?.iter());
    let output = bash
        .stdin(Stdio::null())
        .output()
        .context("cannot run bash")?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{}", errors.trim_end());
    if !errors.is_empty() {
        let errors = Vec::from_iter(errors.lines()).join("; ");
        warn!("the #ENROOT_ lines of {}: {errors}", path.display());
    }
    Ok(Environment::from_entries(output.stdout.split(|&b| b == 0)))
}

/// The name and the text of a line such as `#ENROOT_REMAP_ROOT=y` or `# ENROOT_ROOTFS ubuntu`.
fn setting(line: &str) -> Option<[&str; 2]> {
    let separators = [' ', '\t', '='];
    let (name, text) = line.strip_prefix('#')?.trim().split_once(separators)?;
    let rest = name.strip_prefix("ENROOT_")?;
    let is_key = rest.chars().all(|c| c.is_ascii_uppercase() || c == '_');
    is_key.then(|| [name, text.trim_start_matches(separators)])
}
