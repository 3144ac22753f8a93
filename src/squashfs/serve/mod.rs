//! Serving an image over FUSE.

mod connection;
mod filesystem;
mod owner;
mod protocol;

use std::fs::File;
use std::os::fd::OwnedFd;

use anyhow::{Context, Result};

pub(crate) use self::connection::Connection;
use self::connection::MAX_THREADS;
use self::filesystem::ImageFs;
pub use self::owner::Owner;
use super::Image;
use crate::channel::Fd;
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
        self.serve_shared(&Connection::new(Fd::new(fuse), None)?)
    }

    /// The same on a connection that other servers of this image may have too.
    pub(crate) fn serve_shared(&self, connection: &Connection) -> Result<()> {
        // Threads also wait for the disk or the network, so few cores still need several.
        let threads = processors::available().clamp(4, MAX_THREADS);
        let served = connection.serve(threads, || ImageFs::new(self.image.clone(), self.owner));
        served.with_context(|| format!("cannot serve the image {}", self.image.name().display()))
    }

    /// Serves from an identical copy from now on, after which the first file may change or vanish.
    pub fn switch(&self, copy: File) -> Result<()> {
        let name = self.image.name().display();
        let switched = self.image.raw().switch(copy);
        switched.with_context(|| format!("cannot use the copy of the image {name}"))
    }
}
