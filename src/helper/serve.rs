//! The daemon that serves a `.sqsh` to one container. It never touches its own mount.

use anyhow::{Result, anyhow};
use pyxis_base::step_ipc::LifelineEnd;
use rustix::process::Pid;
use tracing::warn;

use super::program::Daemon;
use crate::channel::Channel;
use crate::messages::{Serve, StoreHandle};
use crate::squashfs::{Owner, Server};
use crate::store::container::ImageFile;
use crate::store::{copy_file, keep_in_shared_cache};
use crate::sys::process::exit_now;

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
    let content = image.read();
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
            std::thread::sleep(delay);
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

fn switch_to_copy(server: &Server, store: &StoreHandle, image: &ImageFile) -> Result<()> {
    let store = store.open(&store.site()?.settings)?;
    match copy_file(&store, &image.file()?, &image.identity)? {
        Some(copy) => server.switch(copy),
        None => Ok(()),
    }
}
