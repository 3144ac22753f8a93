//! Removes a container that may be in use, and finds it again for those who use it.

use std::time::Duration;

use anyhow::{Context, Result};

use super::{Container, ContainerId, InUseLock, PREFIX, SetupLock};
use crate::store::Store;

/// The label of a container that has been removed while in use.
const REMOVED: &str = "<removed>";

/// Frees the container's name. If it is still in use after `timeout`, it becomes an unnamed
/// container, which the sweep after its last user deletes.
pub(crate) fn remove(store: &Store, lock: SetupLock, timeout: Duration) -> Result<()> {
    if lock.wait_until_unused(timeout)? {
        return lock.discard(store);
    }
    let unnamed = store.container(&ContainerId::fresh(REMOVED)?);
    std::fs::rename(lock.container.path(), unnamed.path())
        .with_context(|| format!("cannot remove {}", lock.container.path().display()))
}

impl ContainerId {
    pub(crate) fn is_removed(&self) -> bool {
        !self.is_named() && self.label() == REMOVED
    }

    /// The name in listings and in the log. Scripts look for the prefix, so a removed container does
    /// not get it.
    pub(crate) fn shown_name(&self) -> String {
        let has_prefix = !self.is_named() && !self.is_removed();
        format!("{}{}", if has_prefix { PREFIX } else { "" }, self.label())
    }
}

impl InUseLock {
    /// Finds and opens the container of this lock, which was last seen as `id`. Returns `None` if
    /// its directory has been deleted.
    pub(crate) fn find(&self, store: &Store, id: &ContainerId) -> Option<(ContainerId, Container)> {
        let open = |id: ContainerId| {
            let container = store.container(&id).opened().ok()?;
            Some((id, container))
        };
        let unmoved = open(id.clone());
        let is_ours = |(_, container): &(_, Container)| self.is_of(container) == Some(true);
        if unmoved.as_ref().is_some_and(is_ours) {
            return unmoved;
        }
        let unnamed = store.unnamed_containers().unwrap_or_default().into_iter();
        let mut removed = unnamed.filter(ContainerId::is_removed).filter_map(open);
        // A cleaner may have deleted the lock's file alone.
        let lacks_lock = |(_, container): &(_, Container)| self.is_of(container).is_none();
        removed.find(is_ours).or(unmoved.filter(lacks_lock))
    }
}
