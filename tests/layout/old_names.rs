//! Every deprecated name is defined in one file.

use std::path::Path;

use syn::Attribute;
use syn::visit::Visit;

use crate::DEPRECATED;
use crate::modules::Crate;

#[test]
fn one_file_holds_all_that_is_deprecated() {
    let mut files = Vec::new();
    for module in Crate::all()
        .into_iter()
        .flat_map(|c| c.modules.into_values())
    {
        let mut finder = HasDeprecated(false);
        module.items.iter().for_each(|item| finder.visit_item(item));
        if finder.0 && !files.contains(&module.file) {
            files.push(module.file);
        }
    }
    assert_eq!(files, [Path::new(DEPRECATED)]);
}

struct HasDeprecated(bool);

impl Visit<'_> for HasDeprecated {
    fn visit_attribute(&mut self, attribute: &Attribute) {
        self.0 |= attribute.path().is_ident("deprecated");
    }
}
