//! Only the code that deals with Slurm names Slurm's variables.

use std::path::PathBuf;

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::Visit;
use syn::{Attribute, Lit};

use crate::DEPRECATED;
use crate::modules::Crate;

const ALLOWED: [&str; 8] = [
    "crates/spank",
    "crates/stepd",
    "src/plugin",
    "src/messages/job_variables.rs",
    "src/helper/relay",
    "src/cli/doctor",
    "src/cli/job_access/slurm.rs",
    DEPRECATED,
];

#[test]
fn only_slurms_front_ends_name_its_variables() {
    let mut found: Vec<_> = Crate::all().iter().flat_map(mentions).collect();
    assert!(!found.is_empty(), "the plugin's own were not found");
    found.retain(|(file, _)| !ALLOWED.iter().any(|allowed| file.starts_with(allowed)));
    assert!(found.is_empty(), "let src/plugin read these: {found:#?}");
}

#[test]
fn a_name_is_found_in_each_kind_of_string_and_in_no_comment() {
    let text = r#"
        /// SLURM_DOC
        fn f() { g("SLURM_A", b"SLURM_B"); format!("{}", h("X=$SLURM_C")); } // "SLURM_COMMENT"
    "#;
    let found = mentions(&Crate::of_files(&[("lib.rs", text)]));
    let texts: Vec<_> = found.iter().map(|(_, text)| text).collect();
    assert_eq!(texts, [r#""SLURM_A""#, r#"b"SLURM_B""#, r#""X=$SLURM_C""#]);
}

fn mentions(krate: &Crate) -> Vec<(PathBuf, String)> {
    let mut found = Vec::new();
    for module in krate.modules.values() {
        let mut strings = Strings(Vec::new());
        module.items.iter().for_each(|i| strings.visit_item(i));
        strings.0.retain(|text| text.contains("SLURM"));
        found.extend((strings.0.into_iter()).map(|text| (module.file.clone(), text)));
    }
    found
}

/// String literals, as the source spells them.
struct Strings(Vec<String>);

impl Visit<'_> for Strings {
    fn visit_attribute(&mut self, attribute: &Attribute) {
        if !attribute.path().is_ident("doc") {
            self.visit_meta(&attribute.meta);
        }
    }

    fn visit_lit(&mut self, literal: &Lit) {
        let token = match literal {
            Lit::Str(text) => text.token(),
            Lit::ByteStr(text) => text.token(),
            Lit::CStr(text) => text.token(),
            _ => return,
        };
        self.0.push(token.to_string());
    }

    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        for token in tokens.clone() {
            match token {
                TokenTree::Literal(literal) => self.0.push(literal.to_string()),
                TokenTree::Group(group) => self.visit_token_stream(&group.stream()),
                _ => {}
            }
        }
    }
}
