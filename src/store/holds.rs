//! Holds, which keep a site image or a file of the shared cache for the named containers on it.
//!
//! Whoever prunes those files may be on another node, and cannot see the containers. So each has a
//! symlink in its user's directory beside the images, `holds/NODE/ID.HASH`, which leads to the
//! container on that node. Only that node can tell when the link is out of date.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::disk::{MAX_NAMES, age, make_private_directory, modified, readable_names_in};
use super::image_id::hashed_name;
use super::{Base, ImageId};
use crate::config::store::days;
use crate::sys::host_name;

/// The holds of a node that has not renewed them for this long lapse, since it may have been retired.
const LIFETIME: Duration = days(90);

pub(super) struct Holds(pub PathBuf);

impl Holds {
    /// Call this after the container has recorded `id` as its base.
    pub fn add(&self, id: &ImageId, container: &Path) -> io::Result<()> {
        let (directory, hash) = (
            self.of_this_node(),
            hashed_name(&[&container.to_string_lossy()]),
        );
        make_private_directory(&directory)?;
        match symlink(container, directory.join(format!("{id}.{hash}"))) {
            Err(e) if e.kind() == ErrorKind::AlreadyExists => Ok(()),
            other => other,
        }
    }

    /// Removes this node's holds whose containers have gone, and keeps the others from lapsing.
    pub fn renew(&self) {
        let directory = self.of_this_node();
        for name in readable_names_in(&directory) {
            let link = directory.join(&name);
            let has_gone = match Base::read(&link) {
                Ok(base) => base != Base::Image(image_of(&name)),
                Err(_) => !link.exists(),
            };
            if has_gone {
                let _ = fs::remove_file(link);
            }
        }
        let _ = File::open(directory).and_then(|found| found.set_modified(SystemTime::now()));
    }

    /// The images that containers on any node hold.
    pub fn images(&self) -> HashSet<ImageId> {
        self.renew();
        let nodes = readable_names_in(&self.0).map(|node| self.0.join(node));
        let links = nodes
            .filter(|node| modified(node).is_some_and(|time| age(time) < LIFETIME))
            .flat_map(|node| readable_names_in(&node));
        links.take(MAX_NAMES).map(|name| image_of(&name)).collect()
    }

    fn of_this_node(&self) -> PathBuf {
        self.0.join(host_name())
    }
}

fn image_of(link: &str) -> ImageId {
    ImageId(link.split('.').next().unwrap_or_default().into())
}
