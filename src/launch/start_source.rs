//! Where a start has got its container from, as the site's log tells it.

use super::launcher::Launcher;
use super::locking::State;
use crate::store::container::Record;

#[derive(Clone, Copy)]
pub enum StartSource {
    /// A named container that exists, or an image that needed no download on this node.
    Store,
    Pull,
    /// A `.sqsh` of the user's or of the site's importer.
    File,
    /// A container that was running.
    Join,
}

impl StartSource {
    pub(super) fn of(launcher: &Launcher, state: &State, record: &Record) -> Self {
        match state {
            State::Running { .. } => Self::Join,
            _ if launcher.has_pulled.get() => Self::Pull,
            State::New { .. } if record.digest.is_none() => Self::File,
            State::New { .. } | State::Idle(_) => Self::Store,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Store => "store",
            Self::Pull => "pull",
            Self::File => "file",
            Self::Join => "join",
        }
    }
}
