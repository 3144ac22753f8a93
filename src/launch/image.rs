//! Opens the image that a request names, and pulls or unpacks it if that is needed.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::launcher::Launcher;
use super::request::ImageRequest;
use crate::image::{Digest, Platform, Source};
use crate::messages::{Cleanup, Importer, Pull, Unpack};
use crate::progress::display::Style;
use crate::store::container::{ImageFile, Lower, Record};
use crate::store::{Base, PullRequest, denial, find_available, has_same_files, open_pulled};

/// Returns the image, and the record of a container that is made from it. The record has no digest
/// if the image is a file of the user's or of the site's importer.
pub fn open(launcher: &Launcher, image: &ImageRequest, style: Style) -> Result<(Lower, Record)> {
    let source = &image.pull.source;
    let open_file = |path| Lower::File(ImageFile::open(path)?).prefer_cached(&launcher.store);
    let failure = || match source.to_string() {
        full if full == image.name => format!("failed to import docker image: {full}"),
        full => format!(
            "failed to import docker image: {}: tried {full}",
            image.name
        ),
    };
    let (lower, digest) = match (source, &image.importer) {
        (Source::Squashfs(path), _) => (open_file(path.clone())?, None),
        (_, Some(importer)) => {
            let lower = import(launcher, image, importer).and_then(open_file);
            (lower.with_context(failure)?, None)
        }
        (_, None) => {
            let (lower, digest) = pull(launcher, image, style).with_context(failure)?;
            (lower, Some(digest))
        }
    };
    let record = Record {
        image: source.to_string(),
        digest,
        creator: None,
    };
    Ok((lower, record))
}

/// As [`open`], but the result depends on no file outside the store.
pub fn open_unpacked(launcher: &Launcher, image: &ImageRequest) -> Result<(Lower, Record)> {
    let (lower, record) = open(launcher, image, Style::Auto)?;
    Ok((unpack(launcher, lower, Style::Auto)?, record))
}

/// Fetches the very image that a container was made from, for a `base` that has lost files.
pub fn fetch_again(
    launcher: &Launcher,
    record: &Record,
    base: &Base,
    platform: Platform,
    style: Style,
) -> Result<Lower> {
    let source = Source::parse(&record.image, &launcher.site.settings.registries)?;
    let is_file = matches!(source, Source::Squashfs(_));
    ensure!(
        is_file || record.digest.is_some(),
        "its digest is not known"
    );
    let request = ImageRequest {
        name: record.image.clone(),
        pull: PullRequest {
            pinned: record.digest.clone(),
            platform,
            ..PullRequest::new(source)
        },
        importer: None,
        announce: true,
    };
    let (lower, _) = open(launcher, &request, style)?;
    if !is_file {
        return Ok(lower);
    }
    let lower = unpack(launcher, lower, style)?;
    ensure!(
        has_same_files(&launcher.store, &lower.base(), base),
        "{} has changed",
        record.image
    );
    Ok(lower)
}

/// Unpacks `lower` in the store, if it is a file.
pub fn unpack(launcher: &Launcher, lower: Lower, style: Style) -> Result<Lower> {
    let Lower::File(image) = lower else {
        return Ok(lower);
    };
    let request = Unpack {
        store: launcher.store_handle.clone(),
        image,
        style,
    };
    let id = launcher.program.ask(&request, launcher.job)?;
    Lower::open(&launcher.store, Base::Image(id))
}

fn import(launcher: &Launcher, image: &ImageRequest, importer: &Importer) -> Result<PathBuf> {
    let source = &image.pull.source;
    source.check_allowed(&launcher.site.settings.registries)?;
    source.check_not_denied(&launcher.further_settings.denied)?;
    launcher.add_cleanup(&Cleanup::Release(importer.clone()))?;
    importer.get(&source.uri(&image.name))
}

fn pull(launcher: &Launcher, image: &ImageRequest, style: Style) -> Result<(Lower, Digest)> {
    let (store, denied) = (&launcher.store, &launcher.further_settings.denied);
    image.pull.source.check_not_denied(denied)?;
    let open = |digest: Digest| {
        denial::check_image(store, &digest, &image.pull.platform, denied)?;
        let lower = open_pulled(store, &digest, &image.pull.platform)?;
        let lower = lower.context("the image has gone from the store")?;
        anyhow::Ok((lower.prefer_cached(store)?, digest))
    };
    // An image that is found without the helper may be evicted before it is leased.
    if let Some(digest) = find_available(store, &image.pull)?
        && let Ok(opened) = open(digest)
    {
        return Ok(opened);
    }
    let request = Pull {
        store: launcher.store_handle.clone(),
        request: image.pull.clone(),
        name: image.name.clone(),
        announce: image.announce,
        style,
    };
    let pull = || {
        let reply = launcher.program.ask(&request, launcher.job)?;
        launcher
            .has_pulled
            .update(|has| has || reply.has_downloaded());
        anyhow::Ok(reply.into_digest())
    };
    // Another step's lease ends the reservation that the pull has made, so pull once more.
    open(pull()?).or_else(|_| open(pull()?))
}
