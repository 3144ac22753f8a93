//! Checks the directories that enroot.conf gives the calling user's jobs.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use pyxis_base::site::{ENROOT_CACHE_PATH, ENROOT_DATA_PATH};

use crate::cli::doctor::report::{Finding, Topic};
use crate::cli::doctor::slurm::Slurm;
use crate::cli::doctor::store::{Place, check_place, shared_cache};
use crate::config::site::Site;
use crate::environment::Environment;
use crate::store::Placement;
use crate::store::disk_use::Reader;
use crate::store::location::{Obstacle, in_enroot_directory, is_on_network, nearest_existing};

/// Whether enroot.conf says where jobs keep their containers or their images.
pub fn places_files(site: &Site) -> bool {
    let is_set = |name: &&str| site.enroot.values().contains(name);
    site.settings.store.path.is_none() && [ENROOT_DATA_PATH, ENROOT_CACHE_PATH].iter().any(is_set)
}

pub fn check(
    site: &Site,
    job: &Environment,
    slurm: Option<&Slurm>,
    has_prolog: bool,
    reader: Reader,
) -> Result<Vec<Finding>> {
    let placement = Placement::for_jobs(site, job)?;
    let (mut containers, mut images) = (placement.containers.clone(), placement.images.clone());
    let mut shared = (placement.settings().store.shared_cache.clone())
        .filter(|_| site.settings.store.shared_cache.is_none());
    let mut findings = Vec::new();
    for unused in &placement.unused_paths {
        let will_be_made = matches!(unused.obstacle, Obstacle::Closed(_))
            && (has_prolog || plugin_makes_parent(site, unused.setting));
        let store = in_enroot_directory(&unused.path);
        match unused.setting {
            _ if !will_be_made => findings.push(Topic::Enroot.warning(
                format!("{unused}, so it is not used"),
                "have a prolog make each user's directory, or give the one above to root, with mode 1777",
            )),
            ENROOT_DATA_PATH => containers = store,
            _ if is_on_network(nearest_existing(&unused.path)) => shared = Some(unused.path.clone()),
            _ => images = Some(store),
        }
    }
    match shared {
        Some(cache) => findings.push(check_shared_cache(&cache)),
        None if images.is_none() && site.enroot.values().contains(ENROOT_CACHE_PATH) => {
            findings.extend(outranked_cache(site));
        }
        None => {}
    }
    if !places_files(site) {
        return Ok(findings);
    }
    findings.push(Topic::Enroot.ok(format!(
        "the jobs of {} keep containers in {}, and images in {}",
        job.text("USER").unwrap_or_default(),
        containers.display(),
        images.as_ref().unwrap_or(&containers).display()
    )));
    let check = |store: PathBuf| check_place(Place::at(&store), site, slurm, reader);
    findings.extend([containers].into_iter().chain(images).flat_map(check));
    Ok(findings)
}

fn plugin_makes_parent(site: &Site, key: &str) -> bool {
    let parent = site.enroot.common_directory(key);
    parent.is_some_and(|parent| !parent.exists() && nearest_existing(parent) != Path::new("/"))
}

fn check_shared_cache(cache: &Path) -> Finding {
    let own_uid = rustix::process::geteuid().as_raw();
    match cache.metadata() {
        Ok(found) if found.uid() != own_uid => shared_cache(cache),
        _ => Topic::Store.ok(format!("the shared cache is {}", cache.display())),
    }
}

fn outranked_cache(site: &Site) -> Option<Finding> {
    let store = &site.settings.store;
    (store.path.is_some() || store.shared_cache.is_some()).then(|| {
        Topic::Enroot.ok(format!(
            "{ENROOT_CACHE_PATH} is outranked by [store] in pyxis.toml"
        ))
    })
}
