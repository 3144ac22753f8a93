//! Serving an image over FUSE.

mod filesystem;
mod owner;

use std::fs::File;
use std::os::fd::OwnedFd;

use anyhow::{Context, Result};
use fuser::{Config, Session, SessionACL};

use self::filesystem::ImageFs;
pub use self::owner::Owner;
use super::Image;
use crate::processors;

#[derive(Clone)]
pub struct Server {
    image: Image,
    owner: Owner,
}

impl Server {
    pub fn new(image: Image, owner: Owner) -> Self {
        Self { image, owner }
    }

    /// Answers the kernel on a mounted `/dev/fuse` until the file system is gone. It should be
    /// mounted read-only, or the kernel asks for a file's access time after every read.
    pub fn serve(&self, fuse: OwnedFd) -> Result<()> {
        let mut config = Config::default();
        // Threads also wait for the disk or the network, so few cores still need several.
        config.n_threads = Some(processors::available().clamp(4, 16));
        let filesystem = ImageFs::new(self.image.clone(), self.owner);
        // The kernel already keeps other users out.
        match Session::from_fd(filesystem, fuse, SessionACL::All, config) {
            // The file system was unmounted before its first use.
            Err(e) if e.kind() == std::io::ErrorKind::NotConnected => Ok(()),
            session => session.and_then(Session::run),
        }
        .with_context(|| format!("cannot serve the image {}", self.image.name().display()))
    }

    /// Serves from an identical copy from now on, after which the first file may change or vanish.
    pub fn switch(&self, copy: File) -> Result<()> {
        let name = self.image.name().display();
        let switched = self.image.raw().switch(copy);
        switched.with_context(|| format!("cannot use the copy of the image {name}"))
    }
}
