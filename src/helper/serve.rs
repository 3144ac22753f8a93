//! The daemon that serves a `.sqsh` for one step in a container. It never touches its own mount.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use pyxis_base::step_ipc::LifelineEnd;
use rustix::process::Pid;

use super::background::Schedule;
use super::program::Daemon;
use crate::channel::{Channel, Fd};
use crate::messages::{Serve, ServedImage, StoreHandle, ToServer};
use crate::squashfs::{Connection, Image, Owner, Server, is_damage};
use crate::store::container::ImageFile;
use crate::store::{drop_from_shared_cache, keep_in_shared_cache};
use crate::sys::process::exit_now;

/// The time between two looks at the schedule. A step that ends before the first has no background work.
const INTERVAL: Duration = Duration::from_millis(250);
/// A server answers its keeper at once, unless its user has stopped it.
const SHARE_TIMEOUT: Duration = Duration::from_secs(5);

impl Serve {
    /// Returns once the server has checked the image.
    pub fn send_to(self, server: &mut Daemon) -> Result<Pid> {
        let pid = server.send(self)?;
        server
            .reply::<Option<String>>()?
            .map_or(Ok(pid), |failure| Err(anyhow!(failure)))
    }

    fn prepare(&mut self) -> Result<Image> {
        let (store, image) = (&self.store, &mut self.image);
        let content = (image.read()).map_err(|error| drop_if_cached(error, store, image))?;
        if self.plan.copies_at_once {
            image.hold_off_writers();
            let reserved = image.reserve_copy(&store.open(&store.site()?.settings)?);
            reserved.with_context(|| format!("cannot copy {}", image.path.display()))?;
        }
        Ok(content)
    }
}

/// Asks a step's server for what another step needs to serve its mount too. Returns `None` if the
/// server has ended.
pub(super) fn ask_to_share(server: &Channel) -> Option<ServedImage> {
    let (ours, theirs) = Channel::pair().ok()?;
    ours.set_timeout(SHARE_TIMEOUT).ok()?;
    server.send(&ToServer::Share(Fd::new(theirs))).ok()?;
    ours.receive().ok()?
}

pub(super) fn run(requests: &Channel) -> Result<()> {
    let Some(mut request) = requests.receive::<Serve>()? else {
        return Ok(());
    };
    // The errors of reads reach the step's output. This one ends the start, and is the caller's.
    let content = request.prepare();
    requests.send(&content.as_ref().err().map(|error| format!("{error:#}")))?;
    let Ok(content) = content else {
        return Ok(());
    };
    let (Serve { store, image, .. }, ids) = (&request, request.owner);
    let (uid, gid) = (ids.uid, ids.gid);
    let server = Server::new(content, Owner { uid, gid });
    let connection = Connection::new(request.device.clone(), request.slots.clone())?;
    let served = ServedImage {
        image: image.clone(),
        device: connection.device.clone(),
        slots: connection.slots.clone(),
        owner: ids,
    };
    let (end, has_ended) = channel();
    if let Some(lifeline) = request.lifeline.clone() {
        let end = end.clone();
        // Tasks that outlive slurmstepd still need their files.
        thread::spawn(move || (lifeline.wait() == LifelineEnd::Cut).then(|| end.send(())));
    }
    if let Some(keeper) = request.keeper.clone() {
        let (keeper, end) = (Channel::from(keeper.into_owned()?), end.clone());
        thread::spawn(move || answer_keeper(&keeper, &served, &end));
    }
    if !image.is_copy && !image.may_change() {
        let (store, path) = (store.clone(), image.path.clone());
        thread::spawn(move || {
            thread::sleep(INTERVAL);
            (store.site()).map(|site| keep_in_shared_cache(&path, &site.settings.store))
        });
    }
    let scheduled = server.clone();
    thread::spawn(move || {
        keep_schedule(&scheduled, &request, &has_ended);
        exit_now(0)
    });
    server.serve_shared(&connection)
}

fn answer_keeper(keeper: &Channel, served: &ServedImage, end: &Sender<()>) {
    while let Ok(Some(message)) = keeper.receive() {
        match message {
            ToServer::Share(to) => drop(
                to.into_owned()
                    .and_then(|to| Channel::from(to).send(served)),
            ),
            ToServer::End => drop(end.send(())),
        }
    }
}

/// Returns when the step has ended, and no work in the background is left running.
fn keep_schedule(server: &Server, request: &Serve, has_ended: &Receiver<()>) {
    let goes_on = || has_ended.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout);
    let start = Instant::now();
    if !goes_on() {
        return;
    }
    let files = (&request.store, &request.image);
    if let Ok(mut schedule) = Schedule::new(server, files, request.plan, start) {
        while !schedule.is_done() {
            schedule.advance();
            if !goes_on() {
                return;
            }
        }
    }
    let _ = has_ended.recv();
}

/// A damaged file in the shared cache would fail every job on every node.
fn drop_if_cached(error: anyhow::Error, store: &StoreHandle, image: &ImageFile) -> anyhow::Error {
    let is_dropped = is_damage(&error)
        && (store.site())
            .is_ok_and(|site| drop_from_shared_cache(&image.path, &site.settings.store));
    match is_dropped {
        true => anyhow!("{error:#}; it has been removed from the shared cache: run the job again"),
        false => error,
    }
}
