//! This code's own place in the process.

pub use pyxis_base::sys::own_path;

/// The program built from `stub/main.rs`.
pub static STUB: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/stub"));
