//! How much room a container takes, and when it was made and last used.

use std::time::{Instant, SystemTime};

use super::Container;
use super::locks::IN_USE_LOCK;
use crate::store::disk::modified;
use crate::store::space::Usage;
use crate::store::walk::usage_of;

impl Container {
    /// The room of its own files and of a `/tmp` on the disk, without the image that it shares.
    pub(crate) fn usage(&self, deadline: Option<Instant>) -> Usage {
        usage_of(&self.files(), deadline) + usage_of(&self.temporary_area(), deadline)
    }

    /// Returns `None` on a file system that keeps no time of birth.
    pub(crate) fn created(&self) -> Option<SystemTime> {
        self.files().metadata().ok()?.created().ok()
    }

    /// A keeper makes and removes its socket in the directory, also in release 0.1.0. It renews the
    /// lock's file every hour, and so does the cleanup after its step.
    pub(crate) fn last_use(&self) -> Option<SystemTime> {
        modified(self.path()).max(modified(&self.path().join(IN_USE_LOCK)))
    }
}
