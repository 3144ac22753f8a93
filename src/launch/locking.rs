//! Locks a container, and finds out whether a start creates, restarts or joins it.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::HumanDuration;
use tracing::{info, warn};

use super::request::{ContainerRequest, ImageRequest, Mode};
use crate::config::denied::DenyList;
use crate::helper::join;
use crate::messages::{RunningContainer, StepServer};
use crate::store::container::{
    ContainerId, InUseLock, JobRun, Record, SetupLock, take_removal_note,
};
use crate::store::{Store, denial, is_being_copied};

/// The last user of a container may still be writing it to the disk, or exporting it.
const SILENT_WAIT: Duration = Duration::from_secs(5);
const LONGEST_WAIT: Duration = Duration::from_secs(600);
/// A step whose keeper was killed may run for days.
const WAIT_FOR_KILLED: Duration = Duration::from_secs(25);

pub struct LockedContainer {
    pub setup_lock: SetupLock,
    pub in_use_lock: InUseLock,
    pub state: State,
}

pub enum State {
    New {
        creator: Option<JobRun>,
    },
    Idle(Record),
    /// `joins` is false for a step that shares only its files.
    Running {
        record: Record,
        running: Box<RunningContainer>,
        joins: bool,
        server: StepServer,
        data_servers: Vec<StepServer>,
    },
}

impl State {
    /// The running container, if this step joins it.
    pub fn joined(&self) -> Option<&RunningContainer> {
        match self {
            Self::Running { running, joins, .. } => joins.then_some(running),
            Self::New { .. } | Self::Idle(_) => None,
        }
    }
}

impl LockedContainer {
    pub fn acquire(
        store: &Store,
        request: &ContainerRequest,
        image: Option<&ImageRequest>,
        denied: &DenyList,
    ) -> Result<Self> {
        let (name, given, may_be_label, mode, run) = match request {
            ContainerRequest::Unnamed(label) => {
                return Self::create(
                    store,
                    SetupLock::acquire(store, &ContainerId::fresh(label)?)?,
                    None,
                );
            }
            ContainerRequest::Named {
                name,
                given,
                may_be_label,
                mode,
                run,
            } => (name, given, *may_be_label, *mode, *run),
        };
        let id = ContainerId::Named(name.clone());
        let labelled = may_be_label.then(|| lock_by_label(store, given));
        let setup_lock = match labelled.transpose()?.flatten() {
            Some(setup_lock) => Some(setup_lock),
            None if image.is_some() && mode != Mode::Exec => Some(SetupLock::acquire(store, &id)?),
            None => SetupLock::acquire_existing(store, &id)?,
        };
        if let Some((setup_lock, run)) = setup_lock.as_ref().zip(run) {
            setup_lock.sign(run.job);
        }
        let not_running = || {
            format!("the container {given} is not running on this node, and :exec asks for that")
        };
        let record = setup_lock
            .as_ref()
            .map(|setup_lock| setup_lock.container.record())
            .transpose()?
            .flatten();
        if record.is_none()
            && let Some(time) = take_removal_note(store, name)
        {
            warn!(
                "the container {given} was removed {} ago, as it had been idle for longer than this \
                 site's max_container_idle_days",
                HumanDuration(time)
            );
        }
        let (setup_lock, record) = match (setup_lock, record) {
            (Some(setup_lock), Some(record)) => (setup_lock, record),
            _ if mode == Mode::Exec => bail!(not_running()),
            (Some(setup_lock), None) if image.is_some() => {
                return Self::create(store, setup_lock, run);
            }
            _ => bail!(
                "the container {given} does not exist on this node: {}",
                (store.whereabouts(name)).unwrap_or("name an image to create it".into())
            ),
        };

        if let Err(denial) =
            denial::check_container(store, (&setup_lock.container, &record), denied)
        {
            bail!(
                "the container {given} was made from {}, and {denial:#}; `pyxis export {}` still \
                 saves its files",
                record.image,
                setup_lock.id.shown_name()
            );
        }
        let is_requeued =
            |(then, now): (JobRun, JobRun)| then.job == now.job && then.restarts < now.restarts;
        ensure!(
            mode != Mode::Create || record.creator.zip(run).is_some_and(is_requeued),
            "the container {given} already exists, and :create asks for a new one: \
         remove it with `pyxis remove {name}`"
        );
        if let Some(image) = image.filter(|image| image.pull.source.to_string() != record.image) {
            warn!(
                "ignoring the image {}: the container {given} was made from {}",
                image.name, record.image
            );
        }
        let state = match join::first_reply(&setup_lock.container, given)? {
            Some(reply) => State::Running {
                record,
                running: Box::new(reply.container),
                server: reply.server,
                data_servers: reply.data_servers,
                joins: mode != Mode::NoExec,
            },
            None if mode == Mode::Exec || !setup_lock.id.is_named() => bail!(not_running()),
            None => {
                wait_until_unused(store, &setup_lock)?;
                State::Idle(record)
            }
        };
        if setup_lock.id.is_named() {
            setup_lock.container.warn_if_cleaned();
            setup_lock.container.plant_sentinel();
        }
        Ok(Self {
            in_use_lock: setup_lock.lock_in_use()?,
            setup_lock,
            state,
        })
    }

    fn create(store: &Store, setup_lock: SetupLock, creator: Option<JobRun>) -> Result<Self> {
        wait_until_unused(store, &setup_lock)?;
        let cleared = setup_lock
            .clear(store)
            .map_err(|error| store.explain_full_disk(error));
        cleared.context("cannot create the container")?;
        if setup_lock.id.is_named() {
            setup_lock.container.plant_sentinel();
        }
        Ok(Self {
            in_use_lock: setup_lock.lock_in_use()?,
            setup_lock,
            state: State::New { creator },
        })
    }
}

/// Takes the setup lock of the running unnamed container that has `label`.
fn lock_by_label(store: &Store, label: &str) -> Result<Option<SetupLock>> {
    for id in store
        .unnamed_containers()?
        .iter()
        .filter(|id| id.label() == label)
    {
        if let Some(setup_lock) = SetupLock::acquire_existing(store, id)?
            && join::first_reply(&setup_lock.container, label)?.is_some()
        {
            return Ok(Some(setup_lock));
        }
    }
    Ok(None)
}

/// Waits for the in-use lock to be free, and removes the sockets of dead keepers. Call this only when
/// no keeper answers.
fn wait_until_unused(store: &Store, setup_lock: &SetupLock) -> Result<()> {
    let (name, dead) = (setup_lock.id.label(), join::sockets(&setup_lock.container));
    if !setup_lock.wait_until_unused(SILENT_WAIT)? {
        info!("waiting for the last user of the container {name} to leave it");
        let timeout = if dead.is_empty() || is_being_copied(store, &setup_lock.container) {
            LONGEST_WAIT
        } else {
            WAIT_FOR_KILLED
        };
        ensure!(
            setup_lock.wait_until_unused(timeout)?,
            "the container {name} is busy: it is being saved, or runs in a step whose keeper was \
             killed; try again when that has ended"
        );
    }
    dead.iter()
        .for_each(|socket| drop(std::fs::remove_file(socket)));
    Ok(())
}
