//! Bounds on what an image may hold. `docs/registries.md` lists them.

/// Each layer may need a patch, and an overlay takes 500 directories.
pub const LAYERS: usize = 240;
/// The kernel's limit, less room for the name of the layer's root.
pub const PATH_BYTES: usize = 4000;
pub const NAME_BYTES: usize = 255;
pub const DEPTH: usize = 256;
pub const ENTRIES: u64 = 10_000_000;
/// The paths of a layer's directories, whiteouts and links to lower layers stay in memory.
pub const REMEMBERED_BYTES: usize = 128 << 20;
pub const UNPACKED_BYTES: u64 = 1 << 40;
pub const HEADER_BYTES: u64 = 1 << 20;
