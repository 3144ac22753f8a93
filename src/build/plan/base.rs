//! Finds the image that a `FROM` or a `--from` names.

use anyhow::Result;
use tracing::info;

use crate::build::options::Options;
use crate::build::stage::{Base, Settings};
use crate::image::{Draft, RunConfig, Source};
use crate::progress::display::Style;
use crate::store::built::flat_config;
use crate::store::container::{ImageFile, Lower};
use crate::store::{self, PullRequest};

/// A tag resolves as it does for a job. A relative path starts at the context.
pub fn open(options: &Options, name: &str) -> Result<(Base, Settings)> {
    let Options { store, caller, .. } = *options;
    if name == "scratch" {
        return Ok((Base::Scratch, Settings::of_image(RunConfig::default())));
    }
    let source = Source::parse(name, &caller.0.settings.registries)?;
    let request = match source.relative_to(&options.context.directory) {
        Source::Squashfs(path) => {
            let name = path.display().to_string();
            let lower = Lower::File(ImageFile::open(path)?);
            let settings = Settings::of_image(flat_config(&lower)?);
            return Ok((Base::File(lower, name), settings));
        }
        source => PullRequest::new(source),
    };
    let announce = |label: &str| info!("{label}");
    let (digest, _opened) = store::pull_and_open(store, &request, caller, Style::Auto, announce)?;
    let image = store::describe(store, &request, &digest, caller)?;
    let settings = Settings::of_image(Draft::on(&image.documents)?.config);
    let image = Box::new(image);
    Ok((Base::Image { image, _opened }, settings))
}
