//! Decides where a user's containers and images are kept, by pyxis.toml, enroot.conf and their variables.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use pyxis_base::directories::provide_sticky;
use pyxis_base::site::{ENROOT_CACHE_PATH, ENROOT_DATA_PATH};
use tracing::warn;

use super::disk::{make_private_directory, readable_names_in};
use super::elsewhere::Elsewhere;
use super::layout::Area;
use super::location::{
    self, Obstacle, in_enroot_directory, is_on_network, is_own_store, nearest_existing,
};
use super::{Store, links};
use crate::config::Settings;
use crate::config::site::Site;
use crate::environment::Environment;
use crate::runtime::accounts::Account;

pub(crate) struct Placement {
    pub containers: PathBuf,
    /// The store under `ENROOT_CACHE_PATH`, if the images are apart from the containers.
    pub images: Option<PathBuf>,
    pub unused_paths: Vec<UnusedPath>,
    settings: Settings,
    /// `ENROOT_CACHE_PATH`, if it serves as the shared cache.
    shared_cache: Option<PathBuf>,
    elsewhere: Elsewhere,
}

/// A path of enroot.conf that the caller cannot use.
#[derive(Debug, thiserror::Error)]
#[error("{setting} is {}, but {obstacle}", path.display())]
pub(crate) struct UnusedPath {
    pub setting: &'static str,
    pub path: PathBuf,
    pub obstacle: Obstacle,
}

impl Placement {
    pub fn for_jobs(site: &Site, job: &Environment) -> Result<Self> {
        Self::new(location::for_jobs(site, job)?, site, job)
    }

    pub fn for_commands(site: &Site, environment: &Environment) -> Result<Self> {
        let containers = location::for_commands(site, environment)?;
        match location::chosen_store(environment) {
            Some(_) => Ok(Self::only(containers, site)),
            None => Self::new(containers, site, environment),
        }
    }

    /// The caller's existing stores for jobs, for a process that has no job's variables and runs no
    /// program, as in an epilog. Each is opened on its own.
    pub fn stores_of_account(
        site: &Site,
        is_wanted: fn(&Path) -> bool,
    ) -> (Settings, Vec<Result<Store>>) {
        let usual = usual_directory(site);
        links::remove_dead(&usual);
        let mut paths: BTreeSet<_> = links::of(&usual).collect();
        paths.insert(location::for_this_machine(usual));
        // Jobs of release 0.1.0 have left no link.
        let placement = Self::for_jobs(site, &Self::variables_of_account()).ok();
        let settings = placement
            .as_ref()
            .map_or(&site.settings, Self::settings)
            .clone();
        paths.extend(placement.map(|placement| placement.containers));
        let existing = paths
            .iter()
            .filter(|path| is_own_store(path) && is_wanted(path));
        let stores = existing.map(|path| Store::open(path, &settings)).collect();
        (settings, stores)
    }

    pub fn variables_of_account() -> Environment {
        let account = Account::current(&Environment::default());
        Environment::from_iter([
            ("HOME", account.home.as_os_str()),
            ("LOGNAME", account.name.as_ref()),
            ("USER", account.name.as_ref()),
        ])
    }

    fn only(containers: PathBuf, site: &Site) -> Self {
        Self {
            containers,
            images: None,
            unused_paths: Vec::new(),
            settings: site.settings.clone(),
            shared_cache: None,
            elsewhere: Elsewhere::default(),
        }
    }

    fn new(containers: PathBuf, site: &Site, environment: &Environment) -> Result<Self> {
        let mut placement = Self::only(containers, site);
        let is_by_enroot = site.settings.store.path.is_none();
        let data = (is_by_enroot.then(|| site.enroot.path(ENROOT_DATA_PATH, environment)))
            .transpose()?
            .flatten();
        let of_site = data.as_deref().map(in_enroot_directory);
        if let Some((data, store)) = data.as_ref().zip(of_site.as_ref())
            && *store != placement.containers
            && location::exported_path(site, ENROOT_DATA_PATH, environment)?.is_none()
        {
            placement.can_use(ENROOT_DATA_PATH, data, store);
        }
        let home = location::in_home(environment);
        let is_in_home = (home.as_ref()).is_some_and(|home| placement.containers.starts_with(home));
        placement.place_images(site, environment, is_in_home)?;

        let mut in_force = site.enroot.in_force(environment)?;
        placement.elsewhere = Elsewhere {
            stores: [of_site, Some(usual_directory(site)), home]
                .into_iter()
                .flatten()
                .collect(),
            of_enroot: in_force.remove(ENROOT_DATA_PATH).map(Into::into),
        };
        Ok(placement)
    }

    fn place_images(
        &mut self,
        site: &Site,
        variables: &Environment,
        is_in_home: bool,
    ) -> Result<()> {
        let exported = location::exported_path(site, ENROOT_CACHE_PATH, variables)?;
        let is_exported = exported.is_some();
        let Some(cache) = exported.or(self.cache_of_site(site, variables)?) else {
            return Ok(());
        };
        let settings = &site.settings.store;
        // Layers on a file server are slow, but they must not fill the home in its place.
        if is_on_network(nearest_existing(&cache)) && !is_in_home {
            if is_exported
                || (settings.shared_cache.is_none()
                    && self.can_use(ENROOT_CACHE_PATH, &cache, &cache))
            {
                self.settings.store.shared_cache = Some(cache.clone());
                self.shared_cache = Some(cache);
            }
            return Ok(());
        }
        let store = in_enroot_directory(&cache);
        // A store that has images, as one of release 0.1.0 does, goes on using them.
        let mut own_images = readable_names_in(&self.containers.join(Area::Images.name()));
        let is_wanted = is_exported || (settings.path.is_none() && own_images.next().is_none());
        if is_wanted
            && store != self.containers
            && (is_exported || self.can_use(ENROOT_CACHE_PATH, &cache, &store))
        {
            self.images = Some(store);
        }
        Ok(())
    }

    /// A group's directory belongs to the member who came first. The others use the one above it.
    fn cache_of_site(&self, site: &Site, variables: &Environment) -> Result<Option<PathBuf>> {
        let cache = site.enroot.path(ENROOT_CACHE_PATH, variables)?;
        let is_taken = |path: &Path| matches!(location::obstacle(path), Some(Obstacle::Taken(..)));
        let stands_in = |common: &&Path| {
            cache.as_deref().is_some_and(is_taken)
                && location::obstacle(common).is_none()
                && in_enroot_directory(common) != self.containers
        };
        let common = site.enroot.common_directory(ENROOT_CACHE_PATH);
        Ok(common.filter(stands_in).map(Into::into).or(cache))
    }

    /// Whether the caller can keep files in `directory`, which is under the setting's `path`.
    fn can_use(&mut self, setting: &'static str, path: &Path, directory: &Path) -> bool {
        let Some(obstacle) = location::obstacle(directory) else {
            return true;
        };
        self.unused_paths.push(UnusedPath {
            setting,
            path: path.into(),
            obstacle,
        });
        false
    }

    /// The site's settings, with the shared cache that is in force.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Root's command may come before the first job. What it would make above its own store, and so
    /// close to the users, is made as the plugin makes it.
    pub fn provide_common_directories(&self, site: &Site) {
        let cache = self.images.as_ref().or(self.shared_cache.as_ref());
        for (setting, own) in [
            (ENROOT_DATA_PATH, Some(&self.containers)),
            (ENROOT_CACHE_PATH, cache),
        ] {
            if let Some((common, own)) = site.enroot.common_directory(setting).zip(own)
                && own.starts_with(common)
                && location::own_uid() == 0
            {
                let _ = provide_sticky(common);
            }
        }
    }

    /// Opens the store, and creates what it lacks. A new one says why it is not where the site wants it.
    pub fn open(self) -> Result<Store> {
        if !self.unused_paths.is_empty() && !is_own_store(&self.containers) {
            for unused in &self.unused_paths {
                warn!("{unused}: using {} in its place", self.containers.display());
            }
        }
        self.open_with(|error| warn!("keeping images with the containers: {error:#}"))
    }

    pub fn open_quietly(self) -> Result<Store> {
        self.open_with(drop)
    }

    /// As [`Self::open`], and lets [`Self::stores_of_account`] find the store.
    pub fn open_for_job(site: &Site, job: &Environment) -> Result<Store> {
        let (store, usual) = (Self::for_jobs(site, job)?.open()?, usual_directory(site));
        for other in [store.path(), store.cache_path()] {
            if !other.starts_with(&usual) && usual.exists() {
                let _ = links::add(&usual, other);
            }
        }
        Ok(store)
    }

    fn open_with(self, report: impl FnOnce(anyhow::Error)) -> Result<Store> {
        let mut store = Store::open(&self.containers, &self.settings)?;
        if let Some(cache) = &self.shared_cache {
            // A pull reports what is wrong with it.
            let _ = make_private_directory(cache);
        }
        let open_cache = |images: PathBuf| {
            let cache = Store::open(&images, &self.settings)?;
            links::join(store.path(), cache.path()).context("cannot link the two stores")?;
            Ok(store.with_cache(cache.path()))
        };
        match self.images.map(open_cache) {
            Some(Ok(with_cache)) => store = with_cache,
            Some(Err(error)) => report(error),
            None => {}
        }
        Ok(store.looking_also(self.elsewhere))
    }
}

/// Root makes this for each user who runs a job, wherever enroot.conf puts their store.
fn usual_directory(site: &Site) -> PathBuf {
    location::of_user(&site.settings.store, location::own_uid())
}
