//! The daemon that serves a `.sqsh` to one container. It never touches its own mount.

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::program::acknowledge;
use super::{Lifeline, StoreHandle};
use crate::channel::{Channel, Fd};
use crate::runtime::user_namespace::Ids;
use crate::squashfs::{Owner, Server};
use crate::store::container::ImageFile;
use crate::sys::process::{detach, exit_now};

#[derive(Serialize, Deserialize)]
pub struct Serve {
    pub store: StoreHandle,
    pub image: ImageFile,
    /// The mounted `/dev/fuse`.
    pub device: Fd,
    pub owner: Ids,
    /// When to go on from a copy in the store, so that the user may overwrite the file.
    pub copy_after: Option<Duration>,
    /// Without one, the server ends with the mount.
    pub lifeline: Option<Lifeline>,
}

pub(super) fn run(orders: Channel) -> Result<()> {
    detach()?;
    let Some(order) = orders.receive::<Serve>()? else {
        return Ok(());
    };
    let Serve {
        store,
        image,
        device,
        owner,
        copy_after,
        lifeline,
    } = order;
    let Some(content) = acknowledge(orders, image.read()) else {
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
            lifeline.wait_until_cut();
            exit_now(0)
        });
    }
    if let Some(delay) = copy_after {
        let server = server.clone();
        std::thread::spawn(move || {
            std::thread::sleep(delay);
            if let Err(error) = go_on_from_copy(&server, &store, &image) {
                warn!(
                    "{} must not change while the step runs: {error:#}",
                    image.path.display()
                );
            }
        });
    }
    server.serve(device.into_owned()?)
}

fn go_on_from_copy(server: &Server, store: &StoreHandle, image: &ImageFile) -> Result<()> {
    let store = store.open(&store.site()?.settings)?;
    match store.copy_file(&image.file()?, &image.identity)? {
        Some(copy) => server.switch(copy),
        None => Ok(()),
    }
}
