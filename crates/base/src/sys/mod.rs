//! The system calls around processes that need `unsafe`, behind safe functions.

mod command;
mod credentials;
mod descriptors;
mod fork;
mod library;
mod signals;
mod supervise;

pub use self::command::{CommandSetup, HelperSetup};
pub use self::credentials::{Credentials, NO_GROUP, become_unused_user, restore_real_ids};
pub use self::fork::{Fork, Orphan, become_daemon, exit_now, wait_for_exit};
pub use self::library::own_path;
pub use self::signals::end_after;
pub use self::supervise::continue_in_child;
