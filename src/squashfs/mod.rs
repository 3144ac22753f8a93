//! SquashFS images: a reader, a writer and a FUSE server.

mod file;
mod format;

pub use self::file::{FileIdentity, open_file};
