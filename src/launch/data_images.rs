//! SquashFS files whose content is mounted in a container. Each has a FUSE server in each step.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::drop_ins;
use super::fuse_server::FuseServer;
use super::launcher::Launcher;
use super::locking::State;
use super::request::Request;
use super::setup_op::SetupOp;
use crate::channel::Fd;
use crate::messages::{ServedImage, StepServer};
use crate::runtime::root_mount::mount_fuse;
use crate::runtime::rootfs::missing_source;
use crate::runtime::user_namespace::Ids;
use crate::store::container::{Container, ImageFile};

/// A keeper's reply has three descriptors for each.
const MAX_IMAGES: usize = 32;

#[derive(Default)]
pub struct DataImages {
    /// Those that this step is still to mount.
    opened: Vec<(ImageFile, FuseServer)>,
    /// The directory that each file is mounted on, outside the rootfs.
    pub directories: BTreeMap<PathBuf, PathBuf>,
    /// The keeper's connections to the servers.
    pub servers: Vec<Fd>,
}

impl DataImages {
    /// Call this in the host's namespaces. A step that joins serves the images that the container has.
    pub fn open(launcher: &Launcher, request: &Request, state: &mut State) -> Result<Self> {
        let mut images = Self::default();
        if let State::Running {
            joins,
            data_servers,
            ..
        } = state
        {
            let others = std::mem::take(data_servers).into_iter();
            if *joins {
                let servers = others.filter_map(|other| match other {
                    StepServer::Running(served) => Some(serve_too(launcher, *served)),
                    StepServer::None | StepServer::Ended => None,
                });
                images.servers = servers.collect::<Result<_>>()?;
                return Ok(images);
            }
        }
        let of_site = drop_ins::settings_mounts(launcher.site, launcher.job, &launcher.directory)?;
        for (path, is_optional) in of_site.iter().chain(&request.mounts).filter_map(file_of) {
            if images.opened.iter().any(|(file, _)| file.path == path) {
                continue;
            }
            ensure!(
                images.opened.len() < MAX_IMAGES,
                "a container can mount at most {MAX_IMAGES} SquashFS files: merge some of them"
            );
            let file = match path.try_exists() {
                Ok(false) if is_optional => continue,
                Ok(false) => bail!(missing_source(path)),
                _ => ImageFile::open(path.to_owned())?,
            };
            images.opened.push((file, FuseServer::plain(launcher)?));
        }
        Ok(images)
    }

    /// Call this in the step's mount namespace.
    pub fn mount(&mut self, launcher: &Launcher, container: &Container) -> Result<()> {
        for (file, server) in self.opened.drain(..) {
            let (path, directory) = (file.path.clone(), container.temporary_directory()?);
            let device = mount_fuse(&directory).with_context(|| {
                let path = path.display();
                format!(
                    "{path} needs FUSE on the node: without that, unpack it and mount the directory"
                )
            });
            let connection = (Fd::new(device?), None);
            (self.servers).push(server.serve(launcher, file, connection, Ids::current())?);
            self.directories.insert(path, directory);
        }
        Ok(())
    }
}

/// The file of a data image, and whether the container can do without it.
fn file_of(op: &SetupOp) -> Option<(&Path, bool)> {
    match op {
        SetupOp::DataImage(mount) => Some((op.host_source()?, mount.optional)),
        _ => None,
    }
}

fn serve_too(launcher: &Launcher, served: ServedImage) -> Result<Fd> {
    let connection = (served.device, Some(served.slots));
    FuseServer::plain(launcher)?.serve(launcher, served.image, connection, served.owner)
}
