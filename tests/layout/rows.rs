//! No import points up the rows of `src/lib.rs`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use crate::imports::imports;
use crate::modules::Crate;
use crate::repository;

#[test]
fn imports_point_down_the_rows() {
    let rows = rows();
    assert!(rows["plugin"] < rows["launch"] && rows["launch"] < rows["store"]);
    let row = |file: &Path| {
        let top = Path::new(file.iter().nth(1).unwrap()).file_stem().unwrap();
        rows[top.to_str().unwrap()]
    };
    let mut upward = Vec::new();
    for (file, imported) in imports(&Crate::root_package()) {
        for (other, item) in imported {
            if row(&other) < row(&file) {
                upward.push(format!("{file:?} imports {item} from {other:?}"));
            }
        }
    }
    assert!(upward.is_empty(), "{}", upward.join("\n"));
}

/// Each top module's row, counted from the top. A row is a paragraph of `src/lib.rs`.
fn rows() -> BTreeMap<String, usize> {
    let text = fs::read_to_string(repository().join("src/lib.rs")).unwrap();
    let mut rows = BTreeMap::new();
    for (row, paragraph) in text.split("\n\n").enumerate() {
        for line in paragraph.lines() {
            if let [.., "mod", name] = line
                .split([' ', ';'])
                .filter(|w| !w.is_empty())
                .collect::<Vec<_>>()[..]
            {
                rows.insert(name.to_owned(), row);
            }
        }
    }
    rows
}
