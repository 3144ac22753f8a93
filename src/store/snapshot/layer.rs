//! One layer of a snapshot.

use std::path::PathBuf;

use crate::squashfs::Image;

pub enum Layer {
    /// A layer of an overlay with `userxattr`: a device numbered 0:0 is a whiteout, and
    /// `user.overlay.opaque` hides a lower directory.
    Directory(PathBuf),
    Image(Image),
}
