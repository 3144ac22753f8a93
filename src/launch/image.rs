//! From an image's name to something that a container can lie on.

use anyhow::{Context, Result};

use super::Launcher;
use super::request::WantedImage;
use crate::image::{Digest, Source};
use crate::messages::{Cleanup, Importer, Pull, Unpack};
use crate::progress::display::Style;
use crate::store::Located;
use crate::store::container::{ImageFile, Lower, Record};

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
                lower: self.store.nearest_form(ImageFile::open(path)?)?,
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
        if let Some(located) = self.store.find(&image.pull)?
            && let Ok(obtained) = self.open(located)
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
        let located = self.program.ask(&request, self.job)?;
        // Another step's lease ends the reservation that the pull has made.
        self.open(located)
            .or_else(|_| self.open(self.program.ask(&request, self.job)?))
    }

    fn open(&self, located: Located) -> Result<Obtained> {
        let (lower, digest) = match located {
            Located::Stored { id, digest } => (self.store.open_stored(id)?, digest),
            Located::File { path, digest } => {
                (self.store.nearest_form(ImageFile::open(path)?)?, digest)
            }
        };
        Ok(Obtained {
            lower,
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
        self.store.open_stored(id)
    }
}
