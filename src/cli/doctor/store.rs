//! Checks the disk that the store is on, and the shared cache.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rustix::fs::StatVfsMountFlags;

use super::cleaners::cleaned_directory;
use super::report::{Finding, Topic};
use super::slurm::Slurm;
use super::space;
use crate::config::site::Site;
use crate::environment::Environment;
use crate::store::disk_use::Reader;
use crate::store::{SITE, Store, location, root_squash};

const MOVE: &str = "set `path` under [store] in pyxis.toml to a directory on";

/// Where the caller's store is, or would be made.
pub struct Place {
    pub path: PathBuf,
    /// The nearest directory that exists.
    pub nearest: PathBuf,
}

impl Place {
    pub fn find(site: &Site, environment: &Environment) -> Result<Self> {
        match location::in_place_of_roots(site, environment) {
            Some(common) => Self::at(common),
            None => Self::at(&location::for_commands(site, environment)?),
        }
    }

    pub fn at(path: &Path) -> Result<Self> {
        let path = std::path::absolute(path)?;
        let nearest = location::nearest_existing(&path).to_owned();
        Ok(Self { path, nearest })
    }
}

pub fn check_place(
    place: Result<Place>,
    site: &Site,
    slurm: Option<&Slurm>,
    reader: Reader,
) -> Vec<Finding> {
    place
        .and_then(|place| disk(&place, site, slurm, reader))
        .unwrap_or_else(|error| {
            let fix = format!("mend that, or {MOVE} a local disk");
            vec![Topic::Store.fault(format!("{error:#}"), fix)]
        })
}

/// Checks the directories that all users have a part of.
pub fn check_shared_directories(site: &Site, slurm: Option<&Slurm>) -> Vec<Finding> {
    let mut findings = Vec::from_iter(slurm.and_then(|_| stores_of_jobs(site)));
    findings.extend(
        site.settings
            .store
            .shared_cache
            .as_deref()
            .map(shared_cache),
    );
    let cache = site.settings.store.shared_cache.as_deref();
    findings.extend(
        cache
            .into_iter()
            .chain(location::of_all_users(site))
            .filter_map(taken_names),
    );
    findings
}

fn disk(place: &Place, site: &Site, slurm: Option<&Slurm>, reader: Reader) -> Result<Vec<Finding>> {
    let open = || Store::open(&place.path, &site.settings);
    let store = place.path.exists().then(open).transpose()?;
    let mut findings = Vec::from_iter(space::check_own(&place.path, store, site, reader)?);
    let (path, disk) = (place.path.display(), rustix::fs::statvfs(&place.nearest)?);
    let missing = place.path.strip_prefix(&place.nearest)?;
    if let Some(directory) = cleaned_directory(&place.nearest.canonicalize()?.join(missing)) {
        findings.push(Topic::Store.warning(
            format!(
                "{path} is under {directory}: images are fetched again, but containers lose files"
            ),
            format!("exempt it from cleaning, or {MOVE} a disk that is not cleaned"),
        ));
    }
    if disk.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        findings.push(Topic::Store.fault(
            format!("{path} is mounted noexec, so no image's program can run"),
            format!("remount it with exec, or {MOVE} another file system"),
        ));
    }
    let cost = if location::is_shared_between_machines(&place.path) {
        Some("is on a network file system, and is damaged if two machines use it at once")
    } else if location::is_on_network(&place.nearest) {
        Some("is on a network file system, where unpacking is slow")
    } else if rustix::fs::statfs(&place.nearest)?.f_type == libc::TMPFS_MAGIC {
        Some("is on a tmpfs, so images take memory and are lost at a reboot")
    } else {
        None
    };
    findings.extend(cost.map(|cost| {
        Topic::Store.warning(format!("{path} {cost}"), format!("{MOVE} a local disk"))
    }));
    let spool = slurm.map(Slurm::spool_directory);
    if let Some(spool) = spool.filter(|spool| location::share_a_disk(spool, &place.nearest)) {
        findings.push(Topic::Store.warning(
            format!(
                "{path} shares a disk with slurmd's {}: a container that fills it is stopped",
                spool.display()
            ),
            format!("{MOVE} another file system"),
        ));
    }
    Ok(findings)
}

/// Checks that a user who has no store yet would get one, if the stores are on a file server.
fn stores_of_jobs(site: &Site) -> Option<Finding> {
    let stores = location::of_all_users(site)?;
    let nearest = location::nearest_existing(stores);
    let is_open = nearest == stores && nearest.metadata().ok()?.mode() & 0o022 != 0;
    if is_open || !location::is_on_network(nearest) {
        return None;
    }
    let (path, fix) = (stores.display(), root_squash::advice(stores));
    if root_squash::applies_to(stores) {
        let problem =
            format!("root cannot make users' stores in {path}, which is exported with root_squash");
        return Some(Topic::Store.fault(problem, fix));
    }
    let problem = format!(
        "jobs use {path} on a network file system, where root cannot make users' stores under \
         root_squash; only root's `pyxis doctor` can test that"
    );
    (!rustix::process::geteuid().is_root()).then(|| Topic::Store.warning(problem, fix))
}

/// Looks for names in `parent` that belong to the site or to a user, and that somebody else has taken.
fn taken_names(parent: &Path) -> Option<Finding> {
    let taken = |entry: std::fs::DirEntry| {
        let (name, owner) = (
            entry.file_name().into_string().ok()?,
            entry.metadata().ok()?.uid(),
        );
        let rightful = if name == SITE { 0 } else { name.parse().ok()? };
        (owner != rightful).then(|| format!("{name} (by uid {owner})"))
    };
    let mut taken: Vec<_> = std::fs::read_dir(parent)
        .ok()?
        .flatten()
        .filter_map(taken)
        .collect();
    taken.sort();
    let (count, parent) = (taken.len(), parent.display());
    taken.truncate(5);
    (count > 0).then(|| {
        Topic::Store.warning(
            format!(
                "{count} of the names in {parent} have been taken from their owners: {}",
                taken.join(", ")
            ),
            "remove those as root; until then their owners use names that end in +1 and so on",
        )
    })
}

pub fn shared_cache(cache: &Path) -> Finding {
    let path = cache.display();
    let problem = match cache.metadata() {
        Err(error) => error.to_string(),
        Ok(found) if found.uid() != 0 => "it does not belong to root".into(),
        Ok(found) if found.mode() & 0o022 != 0 && found.mode() & 0o1000 == 0 => {
            "users could replace each other's images".into()
        }
        Ok(_) if root_squash::applies_to(cache) => {
            return Topic::Store.warning(
                format!(
                    "the shared cache {path} is exported with root_squash: jobs can use it, but \
                     `pyxis pull --site --shared` fails on this host"
                ),
                "add site images from a host that it is exported to with no_root_squash",
            );
        }
        Ok(_) => return Topic::Store.ok(format!("the shared cache is {path}")),
    };
    Topic::Store.warning(
        format!("each node pulls for itself, as the shared cache {path} is of no use: {problem}"),
        format!("run `install -d -o root -m 1777 {path}` on a file system that all nodes mount"),
    )
}
