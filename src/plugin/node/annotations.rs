//! An environment's annotations, which reach the site's hooks as variables.

use std::collections::BTreeMap;
use std::fs;

use anyhow::Result;
use tracing::warn;

use crate::config::enroot::DropIn;
use crate::config::site::Site;
use crate::environment::Environment;

const PREFIX: &str = "OCI_ANNOTATION_";

/// `com.hooks.cxi.enabled` gives `OCI_ANNOTATION_com__hooks__cxi__enabled`.
pub fn variable(annotation: &str) -> String {
    let name = annotation.replace('.', "__");
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    format!("{PREFIX}{name}")
}

/// An annotation counts as handled if one of the drop-ins names its variable.
pub fn warn_of_unhandled(
    annotations: &BTreeMap<String, String>,
    site: &Site,
    job: &Environment,
) -> Result<()> {
    if annotations.is_empty() {
        return Ok(());
    }
    let mut text = String::new();
    for kind in [DropIn::Hooks, DropIn::Mounts, DropIn::Variables] {
        for content in site.enroot.drop_ins(kind, job)?.iter().flat_map(fs::read) {
            text.extend([&String::from_utf8_lossy(&content), "\n"]);
        }
    }
    let unhandled = annotations.keys().filter(|name| !is_named(name, &text));
    let unhandled = Vec::from_iter(unhandled.map(|name| format!("{name:?}")));
    if !unhandled.is_empty() {
        warn!(
            "no hook on this node handles these annotations, so they have no effect: {}",
            unhandled.join(", ")
        );
    }
    Ok(())
}

/// A hook may name only the start of a group of variables, as in `${!OCI_ANNOTATION_com__hooks@}`.
fn is_named(annotation: &str, text: &str) -> bool {
    let variable = variable(annotation);
    let mut words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.any(|word| {
        let rest = variable
            .strip_prefix(word)
            .filter(|_| word.starts_with(PREFIX));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with("__") || word.ends_with('_'))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hook_names_a_variable_or_its_group() {
        for (hook, expected) in [
            ("[ $OCI_ANNOTATION_com__aws_ofi__enabled = true ]", true),
            ("for name in ${!OCI_ANNOTATION_com__aws_ofi@}", true),
            ("env | grep ^OCI_ANNOTATION_", true),
            ("$OCI_ANNOTATION_com__aws_ofi__enable", false),
            ("$OCI_ANNOTATION_com__aws_ofi__enabled_too", false),
            ("OCI hooks", false),
        ] {
            assert_eq!(is_named("com.aws-ofi.enabled", hook), expected, "{hook}");
        }
    }
}
