//! Parses a crate into its modules, without their tests.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use syn::{Attribute, Item, ItemMod};

use crate::repository;

/// The names from a crate's root down to a module.
pub type ModulePath = Vec<String>;

pub struct Module {
    /// Relative to the repository.
    pub file: PathBuf,
    /// A child module is here only as its `mod` line.
    pub items: Vec<Item>,
}

pub struct Crate {
    pub modules: BTreeMap<ModulePath, Module>,
}

impl Crate {
    pub fn root_package() -> Self {
        Self::read(repository(), Path::new("src"))
    }

    /// The root package and each of `crates/*`.
    pub fn all() -> Vec<Self> {
        let members = fs::read_dir(repository().join("crates")).unwrap();
        let sources = members.map(|entry| Path::new("crates").join(entry.unwrap().file_name()));
        let members = sources.map(|member| Self::read(repository(), &member.join("src")));
        members.chain([Self::root_package()]).collect()
    }

    /// A crate for the tests of these checks, from the names and texts of its files.
    pub fn of_files(files: &[(&str, &str)]) -> Self {
        let top = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = top.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        Self::read(top.path(), Path::new(""))
    }

    fn read(top: &Path, sources: &Path) -> Self {
        let mut modules = BTreeMap::new();
        let lib = sources.join("lib.rs");
        let mut pending = vec![(ModulePath::new(), parse(&top.join(&lib)), lib)];
        while let Some((path, mut items, file)) = pending.pop() {
            items.retain(|item| !matches!(item, Item::Mod(m) if m.attrs.iter().any(is_cfg_test)));
            for item in &mut items {
                let Item::Mod(ItemMod { ident, content, .. }) = item else {
                    continue;
                };
                let child = [path.clone(), vec![ident.to_string()]].concat();
                let (items, file) = match content.take() {
                    Some((_, inline)) => (inline, file.clone()),
                    None => {
                        let file = module_file(top, &sources.join(child.join("/")));
                        (parse(&top.join(&file)), file)
                    }
                };
                pending.push((child, items, file));
            }
            modules.insert(path, Module { file, items });
        }
        Self { modules }
    }
}

fn module_file(top: &Path, stem: &Path) -> PathBuf {
    let flat = stem.with_extension("rs");
    match top.join(&flat).exists() {
        true => flat,
        false => stem.join("mod.rs"),
    }
}

fn parse(file: &Path) -> Vec<Item> {
    let text = fs::read_to_string(file).unwrap_or_else(|error| panic!("{file:?}: {error}"));
    let parsed = syn::parse_file(&text).unwrap_or_else(|error| panic!("{file:?}: {error}"));
    parsed.items
}

fn is_cfg_test(attribute: &Attribute) -> bool {
    let list = attribute.meta.require_list();
    list.is_ok_and(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
}
