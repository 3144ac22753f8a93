//! From an image's name to something that a container can lie on.

use anyhow::{Context, Result};

use super::Launcher;
use super::request::WantedImage;
use crate::image::{Digest, Source};
use crate::messages::{Cleanup, Importer, Pull, Unpack};
use crate::progress::display::Style;
use crate::store::container::{ImageFile, Lower, Record};
use crate::store::{Base, find_available, open_pulled};

pub struct Obtained {
    pub lower: Lower,
    pub digest: Option<Digest>,
    /// Whether it is a file that its user may overwrite.
    pub may_change: bool,
}

impl Launcher<'_> {
    pub(super) fn obtain(&self, image: &WantedImage, style: Style) -> Result<Obtained> {
        let source = &image.pull.source;
        let from_file = |path| {
            Ok(Obtained {
                lower: Lower::File(ImageFile::open(path)?).prefer_cached(&self.store)?,
                digest: None,
                may_change: true,
            })
        };
        let obtained = match (source, &image.importer) {
            (Source::Squashfs(path), _) => return from_file(path.clone()),
            (_, Some(importer)) => self.import(image, importer).and_then(from_file),
            (_, None) => self.pull(image, style),
        };
        obtained.with_context(|| match source.to_string() {
            full if full == image.name => format!("failed to import docker image: {full}"),
            full => format!(
                "failed to import docker image: {}: tried {full}",
                image.name
            ),
        })
    }

    fn import(&self, image: &WantedImage, importer: &Importer) -> Result<std::path::PathBuf> {
        image
            .pull
            .source
            .check_allowed(&self.site.settings.registries)?;
        self.add_cleanup(&Cleanup::Release(importer.clone()))?;
        match &image.pull.source {
            Source::Registry(_) if !image.name.starts_with("docker://") => {
                importer.get(&format!("docker://{}", image.name))
            }
            _ => importer.get(&image.name),
        }
    }

    fn pull(&self, image: &WantedImage, style: Style) -> Result<Obtained> {
        // What was found without the helper may be evicted before it is leased.
        if let Some(digest) = find_available(&self.store, &image.pull)?
            && let Ok(obtained) = self.open(image, digest)
        {
            return Ok(obtained);
        }
        let request = Pull {
            store: self.handle.clone(),
            request: image.pull.clone(),
            name: image.name.clone(),
            announce: image.announce,
            style,
        };
        let pull = || anyhow::Ok(self.program.ask(&request, self.job)?.into_digest());
        // Another step's lease ends the reservation that the pull has made.
        self.open(image, pull()?)
            .or_else(|_| self.open(image, pull()?))
    }

    fn open(&self, image: &WantedImage, digest: Digest) -> Result<Obtained> {
        let lower = open_pulled(&self.store, &digest, &image.pull.platform)?;
        let lower = lower.context("the image has gone from the store")?;
        Ok(Obtained {
            lower: lower.prefer_cached(&self.store)?,
            digest: Some(digest),
            may_change: false,
        })
    }

    /// What a named container of this image can lie on, and its record.
    pub fn lasting_base(&self, image: &WantedImage) -> Result<(Lower, Record)> {
        let Obtained { lower, digest, .. } = self.obtain(image, Style::Auto)?;
        let record = Record {
            image: image.pull.source.to_string(),
            digest,
            creator: None,
        };
        Ok((self.unpacked(lower, Style::Auto)?, record))
    }

    /// `lower` as directories in the store.
    pub(super) fn unpacked(&self, lower: Lower, style: Style) -> Result<Lower> {
        let Lower::File(image) = lower else {
            return Ok(lower);
        };
        let store = self.handle.clone();
        let id = self.program.ask(
            &Unpack {
                store,
                image,
                style,
            },
            self.job,
        )?;
        Lower::open(&self.store, Base::Image(id))
    }
}
