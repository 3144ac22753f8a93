//! The crate that runs as root stays small enough to audit.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use crate::repository;

const MAX_LINES: usize = 2000;
const MAX_CRATES: usize = 35;

#[test]
fn roots_crate_is_short() {
    let directory = glob::Pattern::escape(repository().to_str().unwrap());
    let files = glob::glob(&format!("{directory}/crates/stepd/**/*.rs")).unwrap();
    let texts = files.map(|file| fs::read_to_string(file.unwrap()).unwrap());
    let lines: usize = texts.map(|text| text.lines().count()).sum();
    assert!((1..=MAX_LINES).contains(&lines), "{lines} lines");
}

#[test]
fn roots_crate_has_few_dependencies_and_not_the_root_package() {
    let output = Command::new(env!("CARGO"))
        .args("tree -p pyxis-stepd -e normal --prefix none --locked --offline".split(' '))
        .current_dir(repository())
        .output()
        .unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{errors}");
    let tree = String::from_utf8(output.stdout).unwrap();
    // A line starts with a name and a version. Two versions of a crate count as two.
    let crates: BTreeSet<Vec<&str>> = (tree.lines())
        .map(|line| line.split(' ').take(2).collect())
        .collect();
    let has = |name| crates.iter().any(|krate| krate[0] == name);
    assert!(has("pyxis-spank") && !has(env!("CARGO_PKG_NAME")), "{tree}");
    assert!(crates.len() <= MAX_CRATES, "{}:\n{tree}", crates.len());
}
