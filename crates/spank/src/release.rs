//! Lets one binary load in every Slurm release whose SPANK ABI is known to be the same.
//!
//! Slurm accepts a plugin only if its `plugin_version` names Slurm's own release, and reads that
//! symbol after the library's constructors have run.

use std::ffi::c_long;
use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::ffi;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Release {
    pub year: u8,
    pub month: u8,
}

/// The releases from API version 37 on, one for each version.
const KNOWN: [(u8, u8); 10] = [
    (21, 8),
    (22, 5),
    (23, 2),
    (23, 11),
    (24, 5),
    (24, 11),
    (25, 5),
    (25, 11),
    (26, 5),
    (26, 11),
];
const FIRST_API_VERSION: c_long = 37;

impl Release {
    /// Every release that this binary loads in: the known ones, and that of the build's header.
    pub fn supported() -> Vec<Self> {
        let [_, header_year, header_month, _] = ffi::pyxis_header_release.to_be_bytes();
        let header = Some((header_year, header_month)).filter(|r| r.0 != 0 && !KNOWN.contains(r));
        let releases = KNOWN.into_iter().chain(header);
        releases.map(|(year, month)| Self { year, month }).collect()
    }

    fn of_api(version: c_long) -> Option<Self> {
        let &(year, month) =
            KNOWN.get(usize::try_from((version >> 16) - FIRST_API_VERSION).ok()?)?;
        Some(Self { year, month })
    }

    fn number(self) -> u32 {
        u32::from_be_bytes([0, self.year, self.month, 0])
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:02}", self.year, self.month)
    }
}

#[unsafe(export_name = "plugin_version")]
static PLUGIN_VERSION: AtomicU32 = AtomicU32::new(ffi::pyxis_header_release);

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = adopt_host_release;

extern "C" fn adopt_host_release() {
    // SAFETY: looks up a symbol. In every release it is a function without arguments that
    // returns a long, and a null pointer becomes `None`.
    let api_version: Option<extern "C" fn() -> c_long> = unsafe {
        std::mem::transmute(libc::dlsym(
            libc::RTLD_DEFAULT,
            c"slurm_api_version".as_ptr(),
        ))
    };
    if let Some(release) = api_version.and_then(|version| Release::of_api(version())) {
        PLUGIN_VERSION.store(release.number(), Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn api_versions_map_to_releases() {
        let number = |api: c_long| Release::of_api(api << 16).map(Release::number);
        assert_eq!(number(36), None);
        assert_eq!(number(37), Some(0x150800));
        assert_eq!(number(42), Some(0x180b00));
        assert_eq!(number(45), Some(0x1a0500));
        assert_eq!(number(46), Some(0x1a0b00));
        assert_eq!(number(47), None);
    }
}
