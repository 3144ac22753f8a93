//! The daemon that serves a `.sqsh` to one container. It never touches its own mount.

use std::time::Instant;

use anyhow::{Result, anyhow};
use pyxis_base::step_ipc::LifelineEnd;
use rustix::process::Pid;
use tracing::warn;

use super::program::Daemon;
use crate::channel::Channel;
use crate::messages::{Serve, StoreHandle};
use crate::squashfs::{Owner, Server, is_damage};
use crate::store::container::ImageFile;
use crate::store::location::is_on_network;
use crate::store::{drop_from_shared_cache, keep_in_shared_cache};
use crate::sys::process::exit_now;

/// So much of a file that may change is summed at once. On a file server the rest waits for the copy,
/// since a thousand nodes may be starting from it.
const SUMMED_AT_START: u64 = 64 << 20;

impl Serve {
    /// Returns once the server has checked the image.
    pub fn send_to(self, server: &mut Daemon) -> Result<Pid> {
        let pid = server.send(self)?;
        server
            .reply::<Option<String>>()?
            .map_or(Ok(pid), |failure| Err(anyhow!(failure)))
    }
}

pub(super) fn run(channel: &Channel) -> Result<()> {
    let Some(request) = channel.receive::<Serve>()? else {
        return Ok(());
    };
    let Serve {
        store,
        image,
        device,
        owner,
        copy_after,
        lifeline,
    } = request;
    // The errors of reads reach the step's output. This one ends the start, and is the caller's.
    let content = (image.read()).map_err(|error| drop_if_cached(error, &store, &image));
    channel.send(&content.as_ref().err().map(|error| format!("{error:#}")))?;
    let Ok(content) = content else {
        return Ok(());
    };
    let server = Server::new(
        content,
        Owner {
            uid: owner.uid,
            gid: owner.gid,
        },
    );
    if let Some(lifeline) = lifeline {
        std::thread::spawn(move || {
            // Tasks that outlive slurmstepd still need their files.
            if lifeline.wait() == LifelineEnd::Cut {
                exit_now(0)
            }
        });
    }
    let running = server.clone();
    std::thread::spawn(move || match copy_after {
        Some(delay) => {
            let start = Instant::now();
            take_checksums(&image);
            std::thread::sleep(delay.saturating_sub(start.elapsed()));
            if let Err(error) = switch_to_copy(&running, &store, &image) {
                warn!(
                    "{} must not change while the step runs: {error:#}",
                    image.path.display()
                );
            }
        }
        None => {
            if let Ok(site) = store.site() {
                keep_in_shared_cache(&image.path, &site.settings.store);
            }
        }
    });
    server.serve(device.into_owned()?)
}

fn take_checksums(image: &ImageFile) {
    let _ = image.take_checksums(SUMMED_AT_START);
    if image.identity.size() > SUMMED_AT_START && !is_on_network(&image.path) {
        // On Linux this lowers the priority of the calling thread alone.
        let _ = rustix::process::nice(19);
        let _ = image.take_checksums(u64::MAX);
    }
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

fn switch_to_copy(server: &Server, store: &StoreHandle, image: &ImageFile) -> Result<()> {
    let store = store.open(&store.site()?.settings)?;
    match image.copy_into(&store)? {
        Some(copy) => server.switch(copy),
        None => Ok(()),
    }
}
