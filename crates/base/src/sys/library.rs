//! This code's own place in the process.

use std::ffi::{CStr, OsStr};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// The path of the shared object or program that holds this code, as it was loaded.
pub fn own_path() -> Option<PathBuf> {
    let mut info = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: `dladdr` fills `info` when it succeeds, and the name then lives as long as this
    // code is loaded.
    let name = unsafe {
        if libc::dladdr(own_path as *const _, info.as_mut_ptr()) == 0 {
            return None;
        }
        CStr::from_ptr(info.assume_init().dli_fname.as_ref()?)
    };
    Some(OsStr::from_bytes(name.to_bytes()).into())
}
