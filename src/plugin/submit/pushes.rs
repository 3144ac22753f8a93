//! What srun does about a step that pushes an image.

use std::ffi::OsString;
use std::path::Path;

use super::command_line;
use crate::messages::{Component, Setting};
use crate::plugin::options::{JobFacts, Pattern};

/// The value of a component's `--container-save`, unless that names a `.sqsh`.
fn destination(component: &Component) -> Option<Pattern> {
    let pattern = Pattern(component.options.get(Setting::Save)?.text.clone());
    pattern.is_push(&JobFacts::default()).then_some(pattern)
}

/// Of the components that would push to one place, only the first does.
pub fn keep_first_of_each(components: &mut [Component]) {
    let mut seen = Vec::new();
    for component in components
        .iter_mut()
        .filter(|one| one.options.wants_container())
    {
        match destination(component).filter(|pattern| !pattern.differs_by_node()) {
            Some(pattern) if seen.contains(&pattern) => component.options.remove(Setting::Save),
            other => seen.extend(other),
        }
    }
}

/// Whether the step saves to a registry, or its command is one of ours that can push.
pub fn may_move_a_tag(components: &[Component]) -> bool {
    let is_push = |pair: &[OsString]| {
        Path::new(&pair[0]).ends_with("pyxis")
            && ["build", "push", "export"]
                .iter()
                .any(|name| pair[1] == *name)
    };
    components.iter().any(|one| destination(one).is_some())
        || command_line::words().windows(2).any(is_push)
}
