//! A user's images and containers on this machine's disk.

mod save_target;

pub use self::save_target::{Overwrite, SaveTarget};
