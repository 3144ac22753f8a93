//! Writing a container's files as an image.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use tracing::{info, warn};

use super::keeper;
use crate::channel::{Channel, Fd};
use crate::config::Settings;
use crate::config::save::SaveSettings;
use crate::environment::Environment;
use crate::messages::{Lifetime, Save};
use crate::progress::display::{Style, show};
use crate::runtime::namespaces::{detach_every_tmpfs, enter_user};
use crate::runtime::node::Node;
use crate::runtime::root::Root;
use crate::runtime::undo_log::UndoLog;
use crate::runtime::{processes, user_namespace};
use crate::store::container::{
    Container, ContainerId, Lower, PREFIX, SetupLock, rescue, rescue_name, undo_rescue,
};
use crate::store::{Edit, Layer, Overwrite, SaveTarget, Snapshot, Store, copy_file};
use crate::sys::host_name;

pub(super) fn run(channel: &Channel) -> Result<()> {
    let save: Save = channel.collect()?.context("no request came")?;
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(save.umask));
    // A mistake in the site's settings is no reason to lose the user's work.
    let settings = save
        .store
        .site()
        .map(|site| site.settings)
        .unwrap_or_else(|error| {
            warn!("saving with the default settings: {error:#}");
            Settings::default()
        });
    let leave_note = |advice: &str| {
        let text = format!(
            "the save to {} did not finish; {advice}\n",
            save.path.display()
        );
        save.failure_note
            .as_ref()
            .map(|note| std::fs::write(note, text));
    };
    leave_note("see `pyxis list` on its node");
    let store = save.store.open(&settings)?;
    let kept = save.rescue(&store).unwrap_or_else(|error| {
        warn!("{error:#}");
        save.container.clone()
    });
    let advice = match save.lifetime {
        Lifetime::OtherStepOrJob => format!(
            "once it has ended, {}",
            how_to_recover(&rescue_name(&save.step))
        ),
        Lifetime::ThisStep | Lifetime::Persistent => how_to_recover(kept.label()),
    };
    leave_note(&advice);
    processes::kill_all(&save.namespaces.mount)?;
    if let Err(error) = save.free_memory(&store, &kept) {
        warn!("the container's /tmp stays in memory during the save: {error:#}");
    }

    if let Err(error) = save.write(&store, &kept, &settings.save) {
        if let Some(image) = save.image.as_ref().filter(|image| !image.is_copy) {
            let _ = image
                .file()
                .and_then(|file| copy_file(&store, &file, &image.identity));
        }
        return Err(anyhow!("{error:#}; {advice}"));
    }
    if let Some(note) = &save.failure_note {
        let _ = std::fs::remove_file(note);
    }
    info!(
        "exported container {} to {}",
        save.name(),
        save.path.display()
    );
    store.container(&kept).mark_saved(&save.step);
    if save.lifetime == Lifetime::ThisStep
        && let Some(setup_lock) = SetupLock::acquire_existing(&store, &kept)?
    {
        undo_rescue(&store, setup_lock, &save.container)?;
    }
    Ok(())
}

pub fn how_to_recover(name: &str) -> String {
    let node = host_name();
    format!("the container is kept on {node}: run `pyxis export -o FILE {name}` there")
}

impl Save {
    fn name(&self) -> String {
        match &self.container {
            ContainerId::Named(name) => name.to_string(),
            unnamed => format!("{PREFIX}{}", unnamed.label()),
        }
    }

    /// Names the container, so that it stays if this process is killed.
    fn rescue(&self, store: &Store) -> Result<ContainerId> {
        if self.lifetime != Lifetime::ThisStep {
            return Ok(self.container.clone());
        }
        let setup_lock = SetupLock::acquire_existing(store, &self.container)?;
        Ok(ContainerId::Named(rescue(
            store,
            setup_lock.context("the container has gone")?,
            &self.step,
        )?))
    }

    /// Unmounts the container's tmpfs mounts, unless another step runs in it. A job that was killed for
    /// filling one leaves no memory for its slurmstepd or its other steps until then.
    fn free_memory(&self, store: &Store, id: &ContainerId) -> Result<()> {
        let Some(setup_lock) = SetupLock::try_acquire(store, id)? else {
            return Ok(());
        };
        let [own_keeper] = &keeper::sockets(&setup_lock.container)[..] else {
            return Ok(());
        };
        // A step that wants the container from now on waits for the save, and mounts it again.
        std::fs::remove_file(own_keeper)?;
        let mut mounts = std::iter::once(&self.namespaces.mount).chain(&self.container_use.joined);
        mounts.try_for_each(|mounts| detach_every_tmpfs(self.namespaces.user.as_ref(), mounts))
    }

    fn write(&self, store: &Store, id: &ContainerId, settings: &SaveSettings) -> Result<()> {
        let container = store.container(id);
        let lower = match self.image.clone() {
            Some(image) => Lower::File(image).prefer_cached(store)?,
            None => Lower::open(store, container.base()?)?,
        };
        let target =
            SaveTarget::from_parts(self.directory.clone().into_owned()?, self.path.clone());
        let export = Export {
            container: &container,
            lower: &lower,
            settings,
            source_date_epoch: self.source_date_epoch,
            style: self.style,
            user_namespace: self.namespaces.user.as_ref(),
        };
        export.publish(&target, Overwrite::Replace)
    }
}

pub struct Export<'a> {
    pub container: &'a Container,
    pub lower: &'a Lower,
    pub settings: &'a SaveSettings,
    pub source_date_epoch: Option<i64>,
    pub style: Style,
    /// The one to read the files in. An undumpable process cannot make its own.
    pub user_namespace: Option<&'a Fd>,
}

impl Export<'_> {
    /// Moves this process, which must have one thread, into a user namespace: there it can read
    /// the user's files whatever their modes.
    pub fn publish(&self, target: &SaveTarget, overwrite: Overwrite) -> Result<()> {
        target.publish(overwrite, |file| {
            if !rustix::process::geteuid().is_root() {
                // Where that is refused, most containers can be read all the same.
                let _ = match self.user_namespace {
                    Some(given) => enter_user(given),
                    None => user_namespace::enter_new(false).map(drop),
                };
            }
            let mut layers = self.lower.snapshot_layers()?;
            layers.push(Layer::Directory(self.container.files()));
            let edits = without_additions(&self.container.undo_log(), &self.container.files())?;
            let label = format!("saving {}", target.path().display());
            show(&label, self.style, |progress| {
                Snapshot { layers, edits }.write(
                    file,
                    self.settings,
                    self.source_date_epoch,
                    progress,
                )
            })
        })
    }
}

/// The edits that take out what starts have put among a container's files.
fn without_additions(undo_log: &Path, files: &Path) -> Result<Vec<(PathBuf, Edit)>> {
    let root = Root::open(files)?;
    let edit = |(path, original): (PathBuf, Node)| {
        let edit = match original {
            Node::Absent if root.is_directory(&path) => Edit::OmitIfEmpty,
            Node::Absent => Edit::Omit,
            Node::Directory { .. } => return None,
            Node::File {
                content,
                mode,
                modified,
            } => Edit::Replace {
                content,
                mode,
                mtime: modified.seconds,
            },
            Node::Symlink { target, modified } => Edit::Symlink {
                target,
                mtime: modified.seconds,
            },
        };
        Some((path, edit))
    };
    let originals = UndoLog::open(undo_log)?.originals(&root)?;
    Ok(originals.into_iter().filter_map(edit).collect())
}

pub fn source_date_epoch(variables: &Environment) -> Result<Option<i64>> {
    let text = variables
        .text("SOURCE_DATE_EPOCH")
        .filter(|text| !text.is_empty());
    let seconds = text.map(str::parse).transpose();
    seconds.context("SOURCE_DATE_EPOCH must be a number of seconds")
}
