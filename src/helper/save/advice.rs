//! What a user is told of their work after a failed save. None of it promises more than is known.

use std::path::Path;

use crate::store::location::may_go_with_job;
use crate::sys::host_name;

/// For a container that has just been seen in the store at `store`.
pub fn kept(name: &str, store: &Path) -> String {
    let (node, command) = (host_name(), export(name));
    let limit = match may_go_with_job(store) {
        true => format!(
            ", until the site deletes {}, as it may at the job's end",
            store.display()
        ),
        false => String::new(),
    };
    format!("the container is kept on {node}{limit}: {command}")
}

/// For a save that is stopped from outside, and so cannot look.
pub fn unless_deleted(name: &str) -> String {
    let (node, command) = (host_name(), export(name));
    format!("unless its store has been deleted, the container stays on {node}: {command}")
}

/// Whatever has deleted the image's files may yet reach the container's.
pub fn without_image(name: &str) -> String {
    let (node, command) = (host_name(), export(name));
    format!(
        "if `pyxis list` on {node} still shows the container, `pyxis start {name} true` fetches them \
         again: then {command}"
    )
}

pub fn partly_lost(name: &str) -> String {
    let (node, command) = (host_name(), export(name));
    format!(
        "some of the job's changes are lost; if `pyxis list` on {node} still shows the rest, {command}"
    )
}

pub fn lost(store: &Path) -> String {
    format!(
        "the job's changes are lost: ask the site to keep what deletes files away from {} on {}",
        store.display(),
        host_name()
    )
}

fn export(name: &str) -> String {
    format!("run `pyxis export -o FILE {name}` there")
}
