//! No file imports itself by way of others.

use std::collections::BTreeSet;
use std::path::Path;

use crate::imports::{Imports, imports};
use crate::modules::Crate;

#[test]
fn no_files_import_each_other() {
    let mut found = Vec::new();
    for krate in Crate::all() {
        let imports = imports(&krate);
        assert!(!imports.is_empty(), "a crate's imports were not read");
        found.extend(cycles(&imports));
    }
    assert!(
        found.is_empty(),
        "move one item of each cycle to a file of its own:\n{}",
        found.join("\n")
    );
}

#[test]
fn a_cycle_through_a_parent_is_found() {
    let krate = Crate::of_files(&[
        ("lib.rs", "mod a; mod b; struct Top; fn f() { a::f() }"),
        ("a.rs", "pub fn f() { crate::b::g() }"),
        ("b.rs", "use super::Top; pub fn g() {}"),
    ]);
    assert_eq!(
        cycles(&imports(&krate)),
        ["a.rs -(g)-> b.rs -(Top)-> lib.rs -(f)-> a.rs"]
    );
}

/// At least one cycle for each group of files that import each other.
fn cycles(imports: &Imports) -> Vec<String> {
    let (mut seen, mut found) = (BTreeSet::new(), Vec::new());
    for file in imports.keys() {
        search(imports, file, &mut Vec::new(), &mut seen, &mut found);
    }
    found
}

/// Searches depth first. `trail` holds the files that led here, each with the item that it imports.
fn search<'a>(
    imports: &'a Imports,
    file: &'a Path,
    trail: &mut Vec<(&'a Path, &'a str)>,
    seen: &mut BTreeSet<&'a Path>,
    found: &mut Vec<String>,
) {
    if let Some(start) = trail.iter().position(|(earlier, _)| *earlier == file) {
        let step = |(file, item): &(&Path, &str)| format!("{} -({item})-> ", file.display());
        let steps: String = trail[start..].iter().map(step).collect();
        found.push(format!("{steps}{}", file.display()));
    } else if seen.insert(file) {
        for (next, item) in imports.get(file).into_iter().flatten() {
            trail.push((file, item));
            search(imports, next, trail, seen, found);
            trail.pop();
        }
    }
}
