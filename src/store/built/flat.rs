//! Makes an image of one layer from files that no manifest describes, such as those of a `.sqsh`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::blobs::NewBlob;
use super::steps::{Step, StepKey};
use crate::image::settings_files::{read_environment, read_rc};
use crate::image::{Draft, Platform, RunConfig};
use crate::progress::Progress;
use crate::squashfs::tree::Tree;
use crate::store::container::Lower;
use crate::store::snapshot::{Edit, Files, Layer, Snapshot};
use crate::store::{ImageId, Store};

/// Takes into `config` those settings files that `files` has. Returns what a layer must add for them.
/// `all` is the whole image, of which `files` may be the top.
pub fn read_settings(
    config: &mut RunConfig,
    files: &Files,
    all: &Files,
) -> Result<Vec<(PathBuf, Edit)>> {
    if let Some(content) = files.read("etc/environment")? {
        read_environment(config, &content);
    }
    let Some(content) = files.read("etc/rc")? else {
        return Ok(Vec::new());
    };
    // As at a start, a script that its user has edited may count on bash.
    let mut shells = ["/usr/bin/bash", "/bin/bash"].into_iter();
    let shell = shells.find(|path| matches!(all.find(path[1..].as_ref()), Ok(Some(_))));
    let copy = read_rc(config, &content, shell.unwrap_or("/bin/sh"));
    let (mode, mtime) = (0o644, 0);
    let edit = Edit::Replace {
        content,
        mode,
        mtime,
    };
    Ok(Vec::from_iter(copy.map(|path| (path.into(), edit))))
}

/// The config that [`flat_image`] gives.
pub fn flat_config(lower: &Lower) -> Result<RunConfig> {
    Ok(settings_of(&lower.snapshot_layers()?)?.0)
}

fn settings_of(layers: &[Layer]) -> Result<(RunConfig, Vec<(PathBuf, Edit)>)> {
    let (mut config, files) = (RunConfig::default(), Files::of(layers)?);
    let edits = read_settings(&mut config, &files, &files)?;
    Ok((config, edits))
}

/// The layer is kept in the build cache, and from eviction by the returned step. Equal files give the
/// same digests on every node, so that a registry gets them once.
pub fn flat_image(
    store: &Store,
    lower: &Lower,
    name: &str,
    progress: &Progress,
) -> Result<(Draft, Step)> {
    let id = match lower {
        Lower::Stored(id, _) => Some(id.clone()),
        Lower::File(file) => Some(ImageId::of_file(&file.identity)),
        Lower::None => None,
    };
    let layers = match lower {
        Lower::File(file) => vec![Layer::Image(file.read_in_order()?)],
        other => other.snapshot_layers()?,
    };
    let (key, (config, edits)) = (StepKey::of(&json!({ "flat": id })), settings_of(&layers)?);
    let step = match Step::find(store, &key) {
        Some(step) => step,
        None if id.is_none() => Step::new(store, None, 0)?,
        None => {
            let tree = Snapshot { layers, edits }.tree()?;
            let layer = NewBlob::write(store, &tree, None, progress)?;
            lower.check_whole()?;
            let time = tree[Tree::ROOT].attributes.mtime.tv_sec;
            Step::new(store, Some(layer), time)?.remember(store, &key, name)?
        }
    };
    let mut draft = Draft::empty(&Platform::host());
    draft.config = config;
    if let Some(layer) = &step.layer {
        draft.set_time(step.time);
        draft.add_step("pyxis: the files of a SquashFS image", Some(layer.clone()))?;
    }
    Ok((draft, step))
}
