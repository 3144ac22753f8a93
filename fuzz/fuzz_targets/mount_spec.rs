//! An item of `--container-mounts`, and a line of an fstab file.

#![no_main]

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use spank_pyxis::config::mount::MountSpec;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let of_option = MountSpec::parse(OsStr::from_bytes(bytes));
    let of_fstab = MountSpec::parse_fstab(&String::from_utf8_lossy(bytes));
    for spec in [of_option, of_fstab].into_iter().flatten() {
        spec.relative_to(Path::new("/job"));
    }
});
