//! Gives all nodes of a step the same image, even if its tag moves while they start.

use std::collections::HashMap;

use anyhow::Result;
use pyxis_base::executable::Executable;

use crate::config::site::{Site, SitePaths};
use crate::environment::Environment;
use crate::helper::Program;
use crate::image::{Digest, Source};
use crate::messages::{Component, Resolve};
use crate::plugin::job::job_key;
use crate::plugin::options::Setting;
use crate::store::{Placement, PullRequest, pin_known_digest, unpin_expired};

/// Where that fails, each node resolves the tag, and says what is wrong.
pub fn resolve(components: &mut [Component], job: u32, variables: &Environment) {
    let mut known = HashMap::new();
    let options = components
        .iter_mut()
        .map(|component| &mut component.options);
    let images = options
        .filter(|options| options.wants_container())
        .filter_map(|c| c.get_mut(Setting::Image));
    for image in images.filter(|image| image.digest.is_none()) {
        let ask = || {
            digest(&image.text.to_string_lossy(), job, variables)
                .ok()
                .flatten()
        };
        image.digest = known.entry(image.text.clone()).or_insert_with(ask).clone();
    }
}

fn digest(name: &str, job: u32, variables: &Environment) -> Result<Option<Digest>> {
    let site = Site::load(SitePaths::default())?;
    let source = Source::parse(name, &site.settings.registries)?;
    if !source.is_tag() {
        return Ok(None);
    }
    // An srun that has made its own allocation is its job's only step.
    let open_store = || {
        Placement::for_commands(&site, variables)
            .ok()?
            .open_quietly()
            .ok()
    };
    let store = variables
        .contains("SLURM_JOB_ID")
        .then(open_store)
        .flatten();
    let mut request = PullRequest {
        job: Some(job_key(job, variables)),
        ..PullRequest::new(source.clone())
    };
    let pin = |request: &PullRequest| pin_known_digest(store.as_ref()?, request);
    if let Some(digest) = pin(&request) {
        return Ok(Some(digest));
    }
    let resolve = Resolve {
        site: site.paths.clone(),
        source,
        variables: variables.clone(),
        may_run_programs: true,
    };
    store.iter().for_each(unpin_expired);
    request.pinned = Some(Program::new(Executable::for_plugin()?).ask(&resolve, variables)?);
    Ok(pin(&request).or(request.pinned))
}
