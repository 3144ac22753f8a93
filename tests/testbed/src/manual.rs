//! The code blocks of the README and the manual, so that tests run what readers are shown.

use std::fs;
use std::path::Path;

pub struct Block {
    pub page: String,
    /// The word after the fence. Output and other plain text has none.
    pub language: String,
    pub text: String,
}

pub fn blocks() -> Vec<Block> {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let pages = fs::read_dir(top.join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let mut blocks = Vec::new();
    for path in pages.chain([top.join("README.md")]) {
        let page = fs::read_to_string(&path).unwrap();
        for block in page.split("```").skip(1).step_by(2) {
            let (language, text) = block.split_once('\n').unwrap();
            blocks.push(Block {
                page: path.file_name().unwrap().to_string_lossy().into(),
                language: language.into(),
                text: text.into(),
            });
        }
    }
    blocks
}

/// The code block that has `text`. Two pages may show the same block.
#[track_caller]
pub fn example(text: &str) -> String {
    let mut found = Vec::from_iter(blocks().into_iter().map(|block| block.text));
    found.retain(|block| block.contains(text));
    found.dedup();
    assert_eq!(found.len(), 1, "the blocks with {text:?}: {found:#?}");
    found.remove(0)
}
