//! Removes the named containers that nothing has used for as long as the site allows.

use std::time::Duration;

use anyhow::Result;

use super::{Container, ContainerId, ContainerName, SetupLock, rescue_name};
use crate::config::store::days;
use crate::store::Store;
use crate::store::cache::evict::Pruned;
use crate::store::disk::{age, make_private_directory, modified, remove_where, touch};

/// Holds an empty file for each removed container, by which its next step can tell its user.
const NOTES: &str = "expired";
const NOTE_LIFETIME: Duration = days(365);

/// Moves them into the trash. The container of a failed save stays, as it has the only copy of a job's work.
pub(crate) fn remove_idle(store: &Store, limit: Option<Duration>) -> Result<Pruned> {
    let Some(limit) = limit else {
        return Ok(Pruned::default());
    };
    let is_idle = |container: &Container| {
        container.last_use().is_some_and(|time| age(time) > limit)
            && container.unsaved_step().is_none()
    };
    let (notes, mut pruned) = (store.path().join(NOTES), Pruned::default());
    for name in store.container_names()? {
        let id = ContainerId::Named(name);
        let container = store.container(&id);
        if !is_idle(&container) || id.label().starts_with(&rescue_name("")) {
            continue;
        }
        // A step that wants the container would wait for this under the lock.
        let bytes = container.usage(None).bytes;
        if let Some(lock) = SetupLock::try_acquire(store, &id)?
            && lock.is_unused()?
            && is_idle(&container)
        {
            lock.discard(store)?;
            let _ = make_private_directory(&notes).and_then(|()| touch(&notes.join(id.label())));
            pruned
                .removed
                .push(format!("the idle container {}", id.label()));
            pruned.bytes += bytes;
        }
    }
    if !pruned.removed.is_empty() {
        remove_where(&notes, |_, age| age > NOTE_LIFETIME);
    }
    Ok(pruned)
}

/// How long ago the container of this name was removed as idle. Only the first call learns that.
pub(crate) fn take_removal_note(store: &Store, name: &ContainerName) -> Option<Duration> {
    let note = store.path().join(NOTES).join(name.as_str());
    let time = modified(&note)?;
    std::fs::remove_file(note).ok().map(|()| age(time))
}
