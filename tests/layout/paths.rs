//! Collects the names that a module defines, and the paths that it writes.

use proc_macro2::{Spacing, TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Item, ItemUse, UseTree, Visibility};

pub type Segments = Vec<String>;

/// One leaf of a `use` tree.
pub struct Use {
    /// None for a glob.
    pub name: Option<String>,
    pub path: Segments,
    pub is_reexport: bool,
}

#[derive(Default)]
pub struct Paths {
    /// The module's own items, except its child modules.
    pub defined: Vec<String>,
    pub uses: Vec<Use>,
    /// The paths in types, expressions, patterns and the arguments of macros.
    pub written: Vec<Segments>,
}

impl Paths {
    pub fn of(items: &[Item]) -> Self {
        let mut paths = Self::default();
        for item in items {
            paths.defined.extend(defined_name(item));
            paths.visit_item(item);
        }
        paths
    }

    fn add_use(&mut self, mut path: Segments, tree: &UseTree, is_reexport: bool) {
        let mut descend = |ident: &syn::Ident| {
            if ident != "self" || path.is_empty() {
                path.push(ident.to_string());
            }
            path.last().cloned()
        };
        let name = match tree {
            UseTree::Path(step) => {
                descend(&step.ident);
                return self.add_use(path, &step.tree, is_reexport);
            }
            UseTree::Group(group) => {
                let add = |tree| self.add_use(path.clone(), tree, is_reexport);
                return group.items.iter().for_each(add);
            }
            UseTree::Name(leaf) => descend(&leaf.ident),
            UseTree::Rename(leaf) => descend(&leaf.ident).and(Some(leaf.rename.to_string())),
            UseTree::Glob(_) => None,
        };
        self.uses.push(Use {
            name,
            path,
            is_reexport,
        });
    }

    /// `syn` does not parse a macro's arguments, so this picks out each `a::b::c` among them.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let mut path = Segments::new();
        let (mut colons, mut follows_dot) = (0, false);
        for token in tokens {
            match &token {
                TokenTree::Punct(p) if p.as_char() == ':' => colons += 1,
                TokenTree::Ident(ident) if colons == 2 => {
                    path.push(ident.to_string());
                    colons = 0;
                }
                _ => {
                    self.written.push(std::mem::take(&mut path));
                    colons = 0;
                    match &token {
                        TokenTree::Ident(ident) if !follows_dot => path.push(ident.to_string()),
                        TokenTree::Group(group) => self.add_tokens(group.stream()),
                        _ => {}
                    }
                }
            }
            follows_dot = matches!(&token, TokenTree::Punct(p)
                if p.as_char() == '.' && p.spacing() == Spacing::Alone);
        }
        self.written.push(path);
    }
}

impl Visit<'_> for Paths {
    fn visit_item_use(&mut self, item: &ItemUse) {
        let is_reexport = !matches!(item.vis, Visibility::Inherited);
        self.add_use(Segments::new(), &item.tree, is_reexport);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let segments = path.segments.iter().map(|s| s.ident.to_string());
        self.written.push(segments.collect());
        visit::visit_path(self, path);
    }

    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        self.add_tokens(tokens.clone());
    }
}

fn defined_name(item: &Item) -> Option<String> {
    let ident = match item {
        Item::Const(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Macro(item) => item.ident.as_ref()?,
        Item::Static(item) => &item.ident,
        Item::Struct(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Type(item) => &item.ident,
        Item::Union(item) => &item.ident,
        _ => return None,
    };
    Some(ident.to_string())
}
