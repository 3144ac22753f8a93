//! A test runs each example of the README and the manual.

use std::fs;

use testbed::manual::{Block, blocks};

use crate::repository;

/// These build and test the project, and so cannot be run by its tests.
const OWN_TOOLS: [&str; 3] = ["make", "cargo test", "tests/gpu/accept"];

/// The texts by which the tests ask for their blocks.
fn keys() -> Vec<String> {
    let top = glob::Pattern::escape(repository().to_str().unwrap());
    let files = glob::glob(&format!("{top}/tests/**/*.rs")).unwrap();
    let call = regex_lite::Regex::new(r#"\bexample\(("(?:[^"\\]|\\.)*")\)"#).unwrap();
    let mut keys = Vec::new();
    for text in files.map(|file| fs::read_to_string(file.unwrap()).unwrap()) {
        let literals = call
            .captures_iter(&text)
            .map(|found| syn::parse_str::<syn::LitStr>(&found[1]));
        keys.extend(literals.map(|literal| literal.unwrap().value()));
    }
    keys
}

#[test]
fn a_test_asks_for_each_code_block() {
    let keys = keys();
    let is_covered = |Block { language, text, .. }: &Block| {
        language.is_empty()
            || OWN_TOOLS.iter().any(|tool| text.starts_with(tool))
            || keys.iter().any(|key| text.contains(key))
    };
    let missing = blocks().into_iter().filter(|block| !is_covered(block));
    let missing: Vec<_> = missing
        .map(|block| format!("{}:\n{}", block.page, block.text))
        .collect();
    assert!(
        missing.is_empty(),
        "run these with `testbed::example`:\n{}",
        missing.join("\n")
    );
}

/// Otherwise a test that only runs now and then would lose its block unnoticed.
#[test]
fn each_test_finds_one_block() {
    let keys = keys();
    assert!(!keys.is_empty());
    keys.iter().for_each(|key| drop(testbed::example(key)));
}
