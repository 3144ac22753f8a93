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
use crate::store::{Placement, PullRequest, Store, pin_known_digest, unpin_expired, unpin_job};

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

/// Has the job's next step on several nodes ask about its tag again.
pub fn forget(job: u32, variables: &Environment) {
    let site = Site::load(SitePaths::default()).ok();
    if let Some(store) = site.and_then(|site| own_store(&site, variables)) {
        unpin_job(&store, job);
    }
}

/// An srun that has made its own allocation is its job's only step, and needs none.
fn own_store(site: &Site, variables: &Environment) -> Option<Store> {
    let open = || {
        Placement::for_commands(site, variables)
            .ok()?
            .open_quietly()
            .ok()
    };
    variables.contains("SLURM_JOB_ID").then(open)?
}

fn digest(name: &str, job: u32, variables: &Environment) -> Result<Option<Digest>> {
    let site = Site::load(SitePaths::default())?;
    let source = Source::parse(name, &site.settings.registries)?;
    if !source.is_tag() {
        return Ok(None);
    }
    let store = own_store(&site, variables);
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
