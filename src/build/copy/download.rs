//! The files that one `ADD` takes from the web.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;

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

pub fn file_name(url: &str) -> Option<String> {
    let (_, path) = url
        .split_once("://")?
        .1
        .split(['?', '#'])
        .next()?
        .split_once('/')?;
    let path = percent_decode_str(path).decode_utf8_lossy();
    Some(Path::new(&*path).file_name()?.to_str()?.into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_urls_file_name_is_decoded() {
        for (url, name) in [
            (
                "https://host/whl/torch-2.1.0%2Bcu121.whl?a=/b#c",
                Some("torch-2.1.0+cu121.whl"),
            ),
            ("https://host/a%2F..%2Fb", Some("b")),
            ("https://host/%2E%2E", None),
            ("https://host/", None),
        ] {
            assert_eq!(super::file_name(url).as_deref(), name);
        }
    }
}
