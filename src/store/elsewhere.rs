//! Tells a user where a container is that the store in use does not have.

use std::path::{Path, PathBuf};

use super::disk::readable_names_in;
use super::layout::Area;
use super::links;
use super::location::is_own_store;
use crate::sys::host_name;

/// The other places that a user may have made a container in.
#[derive(Clone, Debug, Default)]
pub(super) struct Elsewhere {
    /// Each is a store, or has one for each machine.
    pub stores: Vec<PathBuf>,
    /// Where Enroot itself keeps containers.
    pub of_enroot: Option<PathBuf>,
}

impl Elsewhere {
    pub fn describe(&self, store: &Path, name: &str) -> Option<String> {
        let has_it = |other: &Path| {
            let container = other.join(Area::Containers.name()).join(name);
            other != store && is_own_store(other) && container.exists()
        };
        let linked = Vec::from_iter(self.stores.iter().flat_map(|other| links::of(other)));
        let places = self
            .stores
            .iter()
            .chain(&linked)
            .map(PathBuf::as_path)
            .chain([store]);
        let mut places = places.map(|place| match place.ends_with(host_name()) {
            true => place.parent().unwrap_or(place),
            false => place,
        });
        let in_a_store = places.find_map(|place| {
            let of_this_machine = [place.to_owned(), place.join(host_name())];
            if let Some(other) = of_this_machine.iter().find(|other| has_it(other)) {
                let other = other.display();
                return Some(format!(
                    "it is in the store {other}, not in {}: set PYXIS_STORE={other} for the pyxis \
                     command, with which you can also export it to a file",
                    store.display()
                ));
            }
            let host = readable_names_in(place).find(|host| has_it(&place.join(host)))?;
            Some(format!(
                "it was made on {host}, and a container under {} belongs to one machine, because its \
                 locks do not reach across machines: run `pyxis export -o FILE {name}` on {host}, and \
                 start from that file anywhere",
                place.display()
            ))
        });
        in_a_store.or_else(|| {
            let rootfs = Some(self.of_enroot.as_ref()?.join(name)).filter(|path| path.is_dir())?;
            Some(format!(
                "Enroot has made one of that name: bring it over with `pyxis create -n {name} {}`",
                rootfs.display()
            ))
        })
    }
}
