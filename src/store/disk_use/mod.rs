//! What fills a disk that has stores on it, and what would free it.

mod advice;
mod measure;

pub use self::advice::Reader;
pub use self::measure::DiskUse;
