//! Checks of the code's structure: the size of what runs as root, what the plugin links, the
//! direction of imports, and that the manual's examples are tested. `docs/architecture.md` has the reasons.

mod cycles;
mod examples;
mod imports;
mod link;
mod modules;
mod old_names;
mod paths;
mod rows;
mod slurm_variables;
mod stepd;

use std::path::Path;

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The one file that may import anything, and that holds every deprecated name.
const DEPRECATED: &str = "src/deprecated.rs";
