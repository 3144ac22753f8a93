//! Removes what killed processes have left in a store and in the shared cache.

use anyhow::Result;

use super::cache::partial::discard_abandoned;
use super::disk::readable_names_in;
use super::heartbeat_lock::HeartbeatLock;
use super::image_directory::ImageDirectory;
use super::layout::Area;
use super::lock::LockFile;
use super::{Store, links};

pub(crate) fn delete_leftovers(store: &Store) -> Result<()> {
    release_dead_locks(store);
    links::remove_dead(store.cache_path());
    store.discard_dead_scratch()?;
    discard_abandoned(store)?;
    store.empty_trash()
}

/// A lock's file stays only if its holder was killed. That process may also have held the lock of the
/// same name in the shared cache, for which the other nodes would wait.
fn release_dead_locks(store: &Store) {
    let locks = store.area(Area::Locks);
    for work in readable_names_in(&locks) {
        if let Ok(Some(_lock)) = LockFile::try_acquire(locks.join(&work))
            && let Some(shared) = ImageDirectory::of_caller(&store.settings().store)
            && let Some(abandoned) = HeartbeatLock::abandoned_by(store, &shared.locks(), &work)
        {
            // The next holder's file has the same prefix, so the lock goes last.
            shared.remove_partial(&work);
            drop(abandoned);
        }
    }
}
