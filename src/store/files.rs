//! What the store keeps of `.sqsh` files: unpacked trees, and copies.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use anyhow::{Context, Result};
use rustix::fs::FlockOperation;

use super::entry::{self, Record, Sealed};
use super::evict::Goal;
use super::{Area, ImageId, Store, is_full_disk};
use crate::progress::Progress;
use crate::squashfs::{self, FileIdentity, Image};
use crate::sys::writeback::start_writeback;

impl Store {
    pub fn find_unpacked(&self, identity: &FileIdentity) -> Result<Option<ImageId>> {
        Ok(Some(ImageId::of_file(identity)).filter(|id| self.has_image(id)))
    }

    /// Unpacks a file once for all callers, and keeps the result from eviction until it is leased.
    pub fn unpack(
        &self,
        image: &Image,
        identity: &FileIdentity,
        progress: &Progress,
    ) -> Result<ImageId> {
        let id = ImageId::of_file(identity);
        let destination = self.image_directory(&id);
        let unpack = || -> Result<()> {
            let lock = self.lock(&id.0)?;
            if entry::reserve(&destination)? {
                return Ok(());
            }
            // If that finds no room, unpacking may still fit into the space that is kept free.
            let _ = self.evict(Goal::RoomFor(squashfs::unpacked_size(image)?));
            let scratch = self.scratch()?;
            let tree = scratch.path().join("0");
            std::fs::create_dir(&tree)?;
            squashfs::unpack(image, &tree, progress)?;
            let record = Record {
                name: image.name().display().to_string(),
                height: 1,
                ..Record::default()
            };
            self.discard(&destination)?;
            let sealed = Sealed::new(scratch, destination.clone(), record, &HashMap::new())?;
            let _hold = entry::publish(vec![sealed])?;
            drop(lock);
            self.evict_after_growth();
            entry::reserve(&destination).map(drop)
        };
        unpack().map_err(|error| self.clean_up_after(error))?;
        Ok(id)
    }

    pub(super) fn copy_directory(&self, identity: &FileIdentity) -> PathBuf {
        self.area(Area::Copies).join(identity.key())
    }

    /// The copy of a file. It is safe from eviction while the result is open.
    pub fn find_copy(&self, identity: &FileIdentity) -> Result<Option<File>> {
        let directory = self.copy_directory(identity);
        let Some(_hold) = entry::hold(&directory)? else {
            return Ok(None);
        };
        let path = directory.join(entry::COPY);
        let copy = File::open(&path).with_context(|| format!("cannot open {}", path.display()))?;
        rustix::io::retry_on_intr(|| rustix::fs::flock(&copy, FlockOperation::LockShared))?;
        Ok(Some(copy))
    }

    /// Copies a file once for all callers. `None` if the store has no room for it.
    pub fn copy_file(&self, file: &File, identity: &FileIdentity) -> Result<Option<File>> {
        let copy = || -> Result<Option<File>> {
            let _lock = self.lock(&identity.key())?;
            if let Some(copy) = self.find_copy(identity)? {
                return Ok(Some(copy));
            }
            if !self.evict(Goal::RoomOrNothing(identity.size()))?.fits {
                return Ok(None);
            }
            let _hold = entry::publish(vec![self.write_copy(file, identity)?])?;
            self.find_copy(identity)
        };
        match copy().map_err(|error| self.clean_up_after(error)) {
            Err(error) if is_full_disk(&error) => Ok(None),
            other => other,
        }
    }

    fn write_copy(&self, file: &File, identity: &FileIdentity) -> Result<Sealed> {
        let scratch = self.scratch()?;
        let mut copy = File::create_new(scratch.path().join(entry::COPY))?;
        let (mut buffer, mut checksum) = (vec![0; 4 << 20], flate2::Crc::new());
        for offset in (0..identity.size()).step_by(buffer.len()) {
            let length = (identity.size() - offset).min(buffer.len() as u64);
            let piece = &mut buffer[..length as usize];
            let read = file.read_exact_at(piece, offset);
            identity.check_unchanged(file)?;
            read?;
            checksum.update(piece);
            copy.write_all(piece)?;
            start_writeback(copy.as_fd());
        }
        let name = std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()));
        let name = name.unwrap_or_default().display().to_string();
        let checksums = HashMap::from([(copy.metadata()?.ino(), checksum.sum())]);
        let destination = self.copy_directory(identity);
        self.discard(&destination)?;
        Sealed::new(
            scratch,
            destination,
            Record {
                name,
                ..Record::default()
            },
            &checksums,
        )
    }
}
