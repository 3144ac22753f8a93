//! The `.sqsh` that a container is based on, opened.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::Container;
use crate::channel::Fd;
use crate::progress::Progress;
use crate::squashfs::{self, Access, FileIdentity, Image, Original};
use crate::store::file_copy::{Allowance, FileCopy};
use crate::store::{Base, Store};
use crate::sys::lease;

/// An open `.sqsh`, or the store's copy of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ImageFile {
    file: Fd,
    pub identity: FileIdentity,
    #[serde(with = "crate::bytes_as_text")]
    pub path: PathBuf,
    pub is_copy: bool,
    /// The table of checksums that tells `touch` from a write.
    #[serde(default)]
    checksums: Option<Fd>,
    #[serde(skip)]
    holds_off_writers: bool,
}

impl ImageFile {
    pub fn open(path: PathBuf) -> Result<Self> {
        let (file, identity) = squashfs::open_file(&path)?;
        Ok(Self {
            file: Fd::new(file),
            identity,
            path,
            is_copy: false,
            checksums: None,
            holds_off_writers: false,
        })
    }

    /// Opens the file that a container was made from. Its bytes are checked as they are read.
    pub(super) fn reopen(
        path: PathBuf,
        identity: FileIdentity,
        checksums: Option<File>,
    ) -> Result<Self> {
        let image = Self {
            file: Fd::new(squashfs::open_unread(&path)?),
            identity,
            path,
            is_copy: false,
            checksums: checksums.map(Fd::new),
            holds_off_writers: false,
        };
        image.original()?.check(0..0).map_err(|_| {
            anyhow::anyhow!(
                "the container's image {} has changed since the container was made",
                image.path.display()
            )
        })?;
        Ok(image)
    }

    pub(super) fn of_copy(copy: File, identity: &FileIdentity, path: &Path) -> Self {
        Self {
            file: Fd::new(copy),
            identity: identity.clone(),
            path: path.to_owned(),
            is_copy: true,
            checksums: None,
            holds_off_writers: false,
        }
    }

    /// The same image, read from the store's `copy`.
    pub(crate) fn with_copy(&self, copy: File) -> Self {
        Self::of_copy(copy, &self.identity, &self.path)
    }

    pub(crate) fn base(&self) -> Base {
        Base::File {
            identity: self.identity.clone(),
            path: self.path.clone(),
        }
    }

    /// Whether this is a file that its user may overwrite, and so has checksums.
    pub(crate) fn may_change(&self) -> bool {
        self.checksums.is_some()
    }

    /// Makes programs that open the file for writing wait, where the kernel allows that.
    pub(crate) fn hold_off_writers(&mut self) {
        self.holds_off_writers = lease::hold_off_writers(self.file.as_fd());
    }

    pub(crate) fn has_waiting_writer(&self) -> bool {
        self.holds_off_writers && lease::is_broken(self.file.as_fd())
    }

    pub(crate) fn admit_writers(&self) {
        lease::admit_writers(self.file.as_fd());
    }

    /// Keeps the file's checksums with a container that is made from it.
    pub(crate) fn keep_checksums_in(&mut self, container: &Container) -> std::io::Result<()> {
        let mut options = File::options();
        let options = options.read(true).write(true).create(true);
        self.checksums = Some(Fd::new(options.open(container.base_checksums())?));
        Ok(())
    }

    /// Takes the checksums of the file's last `length` bytes.
    pub(crate) fn take_checksums(&self, length: u64) -> Result<()> {
        self.original()?.take_checksums(length)
    }

    /// Copies the file into the store, if that has space within its limits.
    pub(crate) fn copy_into(&self, store: &Store) -> Result<()> {
        let original = self.original()?;
        let copy = FileCopy::new(store, &original, Allowance::WithinLimits);
        self.sum_unless_copied(copy.run(&Progress::default())?)
    }

    /// Copies the file for as long as no other process waits for that.
    pub(crate) fn copy_in_background(&self, store: &Store, allowance: Allowance) -> Result<()> {
        let original = self.original()?;
        self.sum_unless_copied(FileCopy::new(store, &original, allowance).run_in_background()?)
    }

    /// Takes the space for [`Self::copy_for_container`].
    pub(crate) fn reserve_copy(&self, store: &Store) -> Result<()> {
        let original = self.original()?;
        FileCopy::new(store, &original, Allowance::DownToFloor)
            .reserve()
            .map(drop)
    }

    /// Makes the copy that a named container needs, and opens it.
    pub(crate) fn copy_for_container(&self, store: &Store, progress: &Progress) -> Result<Self> {
        let original = self.original()?;
        let copy = FileCopy::new(store, &original, Allowance::DownToFloor).run(progress)?;
        Ok(self.with_copy(copy.context("the store has no space for it")?))
    }

    fn sum_unless_copied(&self, copy: Option<File>) -> Result<()> {
        copy.map_or_else(|| self.take_checksums(u64::MAX), |_| Ok(()))
    }

    /// Fails if the file shows signs of a write since it was opened.
    pub fn file(&self) -> Result<File> {
        let file = File::from(self.file.clone().into_owned()?);
        if !self.is_copy {
            let unchanged = self.identity.check_unchanged(&file);
            unchanged.with_context(|| format!("cannot read {}", self.path.display()))?;
        }
        Ok(file)
    }

    pub fn read(&self) -> Result<Image> {
        self.read_for(Access::Random)
    }

    /// The same with less memory, for a caller that reads each file once.
    pub(crate) fn read_in_order(&self) -> Result<Image> {
        self.read_for(Access::InOrder)
    }

    fn read_for(&self, access: Access) -> Result<Image> {
        let original = match self.is_copy {
            true => Original::as_it_is(self.file()?, &self.path)?,
            false => self.original()?,
        };
        Image::open_original(original, &self.path, access)
    }

    fn original(&self) -> Result<Original> {
        let open = |descriptor: &Fd| descriptor.clone().into_owned().map(File::from);
        let checksums = self.checksums.as_ref().map(open).transpose()?;
        Ok(Original::new(
            open(&self.file)?,
            self.identity.clone(),
            checksums,
        ))
    }
}
