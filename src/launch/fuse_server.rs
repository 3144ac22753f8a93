//! Starts a step's server for a `.sqsh`.

use std::process::Stdio;
use std::time::Duration;

use anyhow::Result;

use super::launcher::Launcher;
use crate::channel::{Channel, Fd};
use crate::helper::{Daemon, Helper};
use crate::messages::{BackgroundPlan, Serve};
use crate::runtime::user_namespace::Ids;
use crate::store::container::ImageFile;

const COPY_AFTER_SECONDS: u32 = 60;

/// It starts early, while this process is on the host.
pub struct FuseServer {
    daemon: Daemon,
    pub plan: BackgroundPlan,
}

impl FuseServer {
    /// A server that neither copies nor unpacks its file.
    pub fn plain(launcher: &Launcher) -> Result<Self> {
        Ok(Self {
            daemon: (launcher.program).start_daemon(Helper::Serve, Stdio::inherit())?,
            plan: BackgroundPlan::default(),
        })
    }

    /// The server for the container's base.
    pub fn start(launcher: &Launcher, file: &ImageFile, copies_at_once: bool) -> Result<Self> {
        let Self { daemon, .. } = Self::plain(launcher)?;
        let seconds = |count: u32| Duration::from_secs(count.into());
        let copy_after = launcher.site.settings.container.copy_after_seconds;
        let copy_after = seconds(copy_after.unwrap_or(COPY_AFTER_SECONDS));
        let background = Some(launcher.background()?).filter(|settings| settings.enabled);
        let plan = background.map(|settings| BackgroundPlan {
            copies_at_once,
            copy_after: file.may_change().then_some(copy_after),
            unpack_after: Some(seconds(settings.unpack_after_seconds)),
        });
        let plan = plan.unwrap_or_default();
        Ok(Self { daemon, plan })
    }

    /// Gives the mounted `device` away, with the `slots` of the servers that it has already. Returns
    /// the keeper's connection to the server.
    pub fn serve(
        mut self,
        launcher: &Launcher,
        image: ImageFile,
        (device, slots): (Fd, Option<Fd>),
        owner: Ids,
    ) -> Result<Fd> {
        let (for_keeper, for_server) = Channel::pair()?;
        let request = Serve {
            store: launcher.store_handle.clone(),
            image,
            device,
            slots,
            owner,
            plan: self.plan,
            lifeline: launcher.lifeline(),
            keeper: Some(Fd::new(for_server)),
        };
        launcher.add_daemon(request.send_to(&mut self.daemon)?)?;
        Ok(Fd::new(for_keeper))
    }
}
