//! What builds keep in a store. Each part is an entry, and is evicted like any other.

mod blobs;
mod cache_mount;
mod flat;
mod image;
mod listing;
mod steps;

pub use self::blobs::{Blobs, NewBlob};
pub use self::cache_mount::CacheMount;
pub use self::flat::{flat_config, flat_image, read_settings};
pub use self::image::{add_image, stack};
pub use self::listing::Inventory;
pub use self::steps::{Step, StepKey, now};
