//! Which file imports which, within one crate.
//!
//! A file imports another if it names an item that the other defines, be it through re-exports.
//! Neither a `mod` line nor a `pub use` that only re-exports is an import.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::DEPRECATED;
use crate::modules::{Crate, ModulePath};
use crate::paths::Paths;

/// For each file, the files that it imports, each with the name of one imported item.
pub type Imports = BTreeMap<PathBuf, BTreeMap<PathBuf, String>>;

pub fn imports(krate: &Crate) -> Imports {
    let modules = krate.modules.iter();
    let paths = modules.map(|(path, module)| (path.clone(), Paths::of(&module.items)));
    let resolver = Resolver(paths.collect());
    let mut imports = Imports::new();
    for (module, paths) in &resolver.0 {
        let file = &krate.modules[module].file;
        let resolve = |path: &Vec<String>| resolver.resolve(module, path, &[]);
        let used = paths.uses.iter().filter(|leaf| !leaf.is_reexport);
        // Where a module and a function share a name, the paths that are written tell which is meant.
        let used = (used.map(|leaf| resolve(&leaf.path))).filter(|targets| targets.len() == 1);
        let written = BTreeSet::from_iter(&paths.written).into_iter().map(resolve);
        for target in used.chain(written).flatten() {
            if let Target::Item(module, name) = target
                && let other = &krate.modules[&module].file
                && other != file
            {
                let of_file = imports.entry(file.clone()).or_default();
                of_file.insert(other.clone(), name);
            }
        }
    }
    imports.remove(Path::new(DEPRECATED));
    imports
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Target {
    Module(ModulePath),
    Item(ModulePath, String),
}

/// The look-ups in progress. `use a::a` and globs of each other would otherwise never end.
type Stack<'a> = [(&'a ModulePath, &'a str)];

struct Resolver(BTreeMap<ModulePath, Paths>);

impl Resolver {
    /// Finds nothing for a local variable, or for a path into another crate.
    fn resolve(&self, from: &ModulePath, path: &[String], stack: &Stack) -> BTreeSet<Target> {
        let mut targets = BTreeSet::new();
        let mut module = from.clone();
        for segment in path {
            targets = self.look_up(&module, segment, stack);
            let inner = targets.iter().find_map(|target| match target {
                Target::Module(inner) => Some(inner.clone()),
                Target::Item(..) => None,
            });
            // What follows an item is its method or variant.
            let Some(inner) = inner else { break };
            module = inner;
        }
        targets
    }

    fn look_up(&self, module: &ModulePath, name: &str, stack: &Stack) -> BTreeSet<Target> {
        match name {
            "crate" => return [Target::Module(Vec::new())].into(),
            "self" => return [Target::Module(module.clone())].into(),
            "super" => return [Target::Module(module[..module.len() - 1].into())].into(),
            _ => {}
        }
        let paths = &self.0[module];
        let mut targets = BTreeSet::new();
        let child = [&module[..], &[name.to_owned()]].concat();
        if self.0.contains_key(&child) {
            targets.insert(Target::Module(child));
        }
        if paths.defined.iter().any(|defined| defined == name) {
            targets.insert(Target::Item(module.clone(), name.into()));
        }
        if stack.contains(&(module, name)) {
            return targets;
        }
        let stack = [stack, &[(module, name)]].concat();
        let leaves = |name| (paths.uses.iter()).filter(move |leaf| leaf.name.as_deref() == name);
        for leaf in leaves(Some(name)) {
            targets.extend(self.resolve(module, &leaf.path, &stack));
        }
        if targets.is_empty() && leaves(Some(name)).next().is_none() {
            for glob in leaves(None) {
                let path = [&glob.path[..], &[name.to_owned()]].concat();
                targets.extend(self.resolve(module, &path, &stack));
            }
            // A glob of an enum's variants ends at the enum, whatever the name.
            targets.retain(|target| !matches!(target, Target::Item(_, item) if item != name));
        }
        targets
    }
}

#[test]
fn each_way_to_name_an_item_is_an_import() {
    let parent = "mod c; pub use self::c::{Thing, Thing as Alias, c, work};";
    let child = "pub struct Thing; pub fn work() {} pub fn c() {}";
    for (text, is_import) in [
        ("use crate::b::c::Thing;", true),
        ("use super::{b::{self, Thing}};", true),
        ("use crate::b::Alias as _;", true),
        ("fn f() { use crate::b::work; }", true),
        ("fn f() { crate::b::Thing::new(); }", true),
        ("fn f(_: Vec<super::b::Thing>) {}", true),
        ("use crate::b; fn f() { b::c(); }", true),
        ("use crate::b; fn f() { dbg!(1, (b::work())); }", true),
        ("use crate::b::*; fn f() { work(); }", true),
        ("impl crate::b::Thing {}", true),
        ("mod inner { use super::super::b::Thing; }", true),
        ("pub use crate::b::Thing; fn f(_: Thing) {}", true),
        ("pub use crate::b::Thing;", false),
        ("use crate::b::*; fn f() { dbg!(x.work()); }", false),
        ("use std::b::Thing; fn f(_: Thing) {}", false),
        ("#[cfg(test)] mod tests { use crate::b::Thing; }", false),
    ] {
        let found = imports(&Crate::of_files(&[
            ("lib.rs", "mod a; mod b;"),
            ("a.rs", text),
            ("b/mod.rs", parent),
            ("b/c.rs", child),
        ]));
        let edges: Vec<_> = (found.iter())
            .flat_map(|(from, all)| all.keys().map(move |to| format!("{from:?} {to:?}")))
            .collect();
        let expected = Vec::from_iter(is_import.then_some(r#""a.rs" "b/c.rs""#));
        assert_eq!(edges, expected, "{text}");
    }
}
