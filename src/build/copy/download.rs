//! The files that one `ADD` takes from the web.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use crate::build::options::Options;
use crate::image::{Digest, Hasher, download_url};
use crate::store::SpaceGuard;

pub struct Downloads<'a> {
    options: &'a Options<'a>,
    fetched: RefCell<HashMap<String, (Arc<File>, Digest)>>,
}

impl<'a> Downloads<'a> {
    pub fn new(options: &'a Options) -> Self {
        let fetched = RefCell::default();
        Self { options, fetched }
    }

    /// Downloads `url` once, into a file without a name.
    pub fn fetch(&self, url: &str, checksum: Option<&Digest>) -> Result<(Arc<File>, Digest)> {
        if let Some(known) = self.fetched.borrow().get(url) {
            return Ok(known.clone());
        }
        let Options { store, caller, .. } = *self.options;
        let (mut file, guard) = (
            tempfile::tempfile_in(store.scratch()?.path())?,
            SpaceGuard::new(store),
        );
        download_url(url, &file, caller, &|| Ok(guard.ensure_space()?))
            .context("cannot download it")?;
        let mut hasher = checksum.map_or_else(Hasher::sha256, Digest::hasher);
        file.rewind()?;
        io::copy(&mut BufReader::with_capacity(256 << 10, &file), &mut hasher)?;
        let digest = hasher.finish();
        ensure!(
            checksum.is_none_or(|expected| *expected == digest),
            "the download has the checksum {digest}, and not that of --checksum"
        );
        let fetched = (Arc::new(file), digest);
        self.fetched
            .borrow_mut()
            .insert(url.into(), fetched.clone());
        Ok(fetched)
    }
}

pub fn file_name(url: &str) -> Option<&str> {
    let (_, path) = url
        .split_once("://")?
        .1
        .split(['?', '#'])
        .next()?
        .rsplit_once('/')?;
    Some(path).filter(|name| !["", ".", ".."].contains(name))
}
