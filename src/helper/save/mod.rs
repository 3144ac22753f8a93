//! The helper that saves a step's container.

pub mod advice;
pub mod note;
pub mod peers;

use std::fs::File;
use std::os::fd::AsFd;

use anyhow::{Context, Result, anyhow, ensure};
use pyxis_base::event::EventReport;
use tracing::{info, warn};

use self::note::Note;
use self::peers::Peers;
use super::commit::Commit;
use super::export::{ContainerLost, Export, gain_access};
use super::join;
use crate::channel::Channel;
use crate::config::Settings;
use crate::config::save::{SaveSettings, WriteOptions};
use crate::messages::{Lifetime, Save, SavePush};
use crate::processors;
use crate::runtime::namespaces::detach_every_tmpfs;
use crate::runtime::processes;
use crate::store::container::{
    Container, ContainerId, Lower, SetupLock, rescue, rescue_name, undo_rescue,
};
use crate::store::location::is_store;
use crate::store::{ImageLost, Overwrite, Pusher, SaveTarget, Store};

#[derive(Debug, thiserror::Error)]
#[error("an earlier node of the step saves to the same file")]
struct Superseded;

enum Outcome {
    Written,
    Superseded,
}

/// slurmstepd logs the save, with the values that this writes to standard output.
pub(super) fn run(channel: &Channel) -> Result<()> {
    let save: Save = channel.collect()?.context("no request came")?;
    let report = EventReport(std::io::stdout().as_fd().try_clone_to_owned()?.into());
    report.add(save.container.shown_name());
    report.add(save.path.display());
    let outcome = save_and_note(&save);
    match &outcome {
        Ok(Outcome::Written) => {}
        Ok(Outcome::Superseded) => report.add(Superseded),
        Err(error) => report.add(format_args!("{error:#}")),
    }
    outcome.map(drop)
}

fn save_and_note(save: &Save) -> Result<Outcome> {
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(save.umask));
    // A mistake in the site's settings is no reason to lose the user's work.
    let settings = save.store.site().map(|site| site.settings);
    let settings = settings.unwrap_or_else(|error| {
        warn!("saving with the default settings: {error:#}");
        Settings::default()
    });
    let store = save.store.open(&settings);
    // This comes first, since the file server of the target or of the note may hang.
    let kept = store.as_ref().ok().and_then(|store| save.keep(store));

    let peers = (save.node.as_ref()).map(|node| Peers::new(&save.directory, &save.path, node));
    let mut note = Note::open(save);
    let outcome = match store {
        Ok(store) => save.run(&store, kept, &settings.save, &mut note, peers.as_ref()),
        Err(error) => Err(save.explain_store(error, &mut note)),
    };
    match &outcome {
        Ok(_) => note.remove(),
        Err(_) => note.fail(),
    }
    peers.inspect(Peers::finish);
    outcome
}

/// The step's container, which stays if this process is killed.
struct Kept {
    id: ContainerId,
    /// It is open, since a removal may rename it during the save.
    container: Container,
    /// Whether no other step runs in it.
    is_idle: bool,
}

impl Save {
    /// Returns `None` if the container's directory has been deleted.
    fn keep(&self, store: &Store) -> Option<Kept> {
        let (id, container) = self.find(store, &self.container)?;
        let id = self.rescue(store, &id).unwrap_or_else(|error| {
            warn!("{error:#}");
            id
        });
        let is_idle = self.quiesce(store, &id);
        Some(Kept {
            id,
            container,
            is_idle,
        })
    }

    /// Finds the container that was last seen as `id`. If its user has removed it meanwhile, cleanup
    /// will name it again unless this save succeeds.
    fn find(&self, store: &Store, id: &ContainerId) -> Option<(ContainerId, Container)> {
        let (id, container) = self.container_use.in_use_lock.find(store, id)?;
        if id.is_removed()
            && let Err(error) = container.expect_save(&self.step)
        {
            warn!("{error:#}");
        }
        Some((id, container))
    }

    fn run(
        &self,
        store: &Store,
        kept: Option<Kept>,
        settings: &SaveSettings,
        note: &mut Note,
        peers: Option<&Peers>,
    ) -> Result<Outcome> {
        peers.inspect(|peers| peers.confirm());
        let is_superseded = peers.is_some_and(Peers::has_earlier_soon);
        let kept = match kept {
            Some(kept) => kept,
            None if is_superseded => return Ok(Outcome::Superseded),
            None => return Err(self.lost(note)),
        };
        let mut outcome = Outcome::Superseded;
        if !is_superseded {
            note.advise(self.advice(&kept.id, advice::unless_deleted));
            match self.write(store, &kept, settings, note, peers) {
                Ok(()) => {
                    let (name, path) = (self.container.shown_name(), self.path.display());
                    info!("exported container {name} to {path}");
                    outcome = Outcome::Written;
                }
                Err(error) if error.is::<Superseded>() => {}
                Err(error) => return Err(self.explain(error, store, &kept.id, note)),
            }
        }
        kept.container.mark_saved(&self.step);
        if self.lifetime == Lifetime::ThisStep
            && let Ok(Some(setup_lock)) = SetupLock::acquire_existing(store, &kept.id)
            && let Err(error) = undo_rescue(store, setup_lock, &self.container)
        {
            warn!("cannot remove the container {}: {error:#}", kept.id.label());
        }
        Ok(outcome)
    }

    /// Names the container, so that it stays if this process is killed.
    fn rescue(&self, store: &Store, id: &ContainerId) -> Result<ContainerId> {
        let setup_lock = match self.lifetime {
            Lifetime::ThisStep => SetupLock::acquire_existing(store, id)?,
            Lifetime::OtherStepOrJob | Lifetime::Persistent => None,
        };
        Ok(match setup_lock {
            Some(setup_lock) => ContainerId::Named(rescue(store, setup_lock, &self.step)?),
            None => id.clone(),
        })
    }

    /// Stops what the step has left running. Returns whether no other step runs in the container.
    fn quiesce(&self, store: &Store, id: &ContainerId) -> bool {
        let quiesce = || -> Result<bool> {
            processes::kill_all(&self.namespaces.mount)?;
            // The container may just have been removed, and another given its name.
            let in_use_lock = &self.container_use.in_use_lock;
            let is_ours = |lock: &SetupLock| in_use_lock.is_of(&lock.container) != Some(false);
            let Some(setup_lock) = SetupLock::try_acquire(store, id)?.filter(is_ours) else {
                return Ok(false);
            };
            let [own_keeper] = &join::sockets(&setup_lock.container)[..] else {
                return Ok(false);
            };
            // A step that wants the container from now on waits for the save, and mounts it again.
            std::fs::remove_file(own_keeper)?;
            self.free_memory();
            Ok(true)
        };
        quiesce().unwrap_or_else(|error| {
            warn!("the container's /tmp stays in memory during the save: {error:#}");
            false
        })
    }

    /// Unmounts the container's tmpfs mounts. A job that was killed for filling one leaves no memory
    /// for its slurmstepd or its other steps until then.
    fn free_memory(&self) {
        let mut mounts = std::iter::once(&self.namespaces.mount).chain(&self.container_use.joined);
        let user = self.namespaces.user.as_ref();
        if let Err(error) = mounts.try_for_each(|mounts| detach_every_tmpfs(user, mounts)) {
            warn!("the container's /tmp stays in memory during the save: {error:#}");
        }
    }

    fn write(
        &self,
        store: &Store,
        kept: &Kept,
        settings: &SaveSettings,
        note: &mut Note,
        peers: Option<&Peers>,
    ) -> Result<()> {
        let lower = match self.image.clone() {
            Some(image) => Lower::File(image).prefer_cached(store)?,
            None => Lower::of(store, &kept.container)?,
        };
        processors::set_limit(self.max_processors);
        if let Some(push) = &self.push {
            return self.push(store, (kept, &lower), push, note);
        }
        let original = lower.unpacked_from(store);
        let export = Export {
            container: &kept.container,
            is_idle: kept.is_idle,
            lower: &lower,
            options: WriteOptions::new(settings, self.squash_options.as_ref())?,
            source_date_epoch: self.source_date_epoch,
            style: self.style,
        };
        let directory = self.directory.clone().into_owned()?;
        SaveTarget::from_parts(directory, self.path.clone()).publish(
            Overwrite::Replace,
            |file: &File| {
                gain_access(self.namespaces.user.as_ref());
                note.keep_beating();
                export.write_reusing(original, file, &self.path)?;
                // An earlier node may have started since. Nothing slow must come between this look and the rename.
                file.sync_all()?;
                ensure!(!peers.is_some_and(Peers::has_earlier), Superseded);
                Ok(())
            },
        )
    }

    fn push(
        &self,
        store: &Store,
        (kept, lower): (&Kept, &Lower),
        push: &SavePush,
        note: &mut Note,
    ) -> Result<()> {
        let site = self.store.site()?;
        let pusher = Pusher::current(store, push.job.clone());
        push.access.assume(&site);
        gain_access(self.namespaces.user.as_ref());
        note.keep_beating();
        let commit = Commit {
            store,
            caller: (&site, &push.access.variables),
            container: &kept.container,
            is_idle: kept.is_idle,
            lower,
            source_date_epoch: self.source_date_epoch,
            pusher,
            style: self.style,
        };
        commit.push(&push.destination, Overwrite::Replace).map(drop)
    }

    /// Adds to the cause of a failed save what has become of the user's work.
    fn explain(
        &self,
        error: anyhow::Error,
        store: &Store,
        kept: &ContainerId,
        note: &mut Note,
    ) -> anyhow::Error {
        let is_there = |container: &Container| container.exists() && container.files().is_dir();
        let Some((kept, _)) = &self.find(store, kept).filter(|(_, found)| is_there(found)) else {
            return self.lost(note);
        };
        let advice = if error.is::<ContainerLost>() {
            self.advice(kept, advice::partly_lost)
        } else if error.is::<ImageLost>() {
            self.advice(kept, advice::without_image)
        } else {
            if let Some(image) = self.image.as_ref().filter(|image| !image.is_copy) {
                let _ = image.copy_into(store);
            }
            self.advice(kept, |name| advice::kept(name, self.store.path()))
        };
        advised(error, advice, note)
    }

    fn explain_store(&self, error: anyhow::Error, note: &mut Note) -> anyhow::Error {
        let advice = match is_store(&self.store.open_path()) {
            true => self.advice(&self.container, advice::unless_deleted),
            false => advice::lost(self.store.path()),
        };
        advised(error, advice, note)
    }

    fn lost(&self, note: &mut Note) -> anyhow::Error {
        let error =
            anyhow!(ContainerLost).context(format!("cannot save to {}", self.path.display()));
        advised(error, advice::lost(self.store.path()), note)
    }

    /// What `say` makes of the name that the container has, or that cleanup will give it.
    fn advice(&self, kept: &ContainerId, say: impl Fn(&str) -> String) -> String {
        match self.lifetime {
            Lifetime::ThisStep | Lifetime::Persistent if kept.is_named() => say(kept.label()),
            _ => format!("once it has ended, {}", say(&rescue_name(&self.step))),
        }
    }
}

/// Gives `advice` both with the error and through srun.
fn advised(error: anyhow::Error, advice: String, note: &mut Note) -> anyhow::Error {
    let error = anyhow!("{error:#}; {advice}");
    note.advise(advice);
    error
}
