//! Checks the room on the disks of the stores, and names what fills one that is short of it.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use indicatif::HumanBytes;
use pyxis_base::site::{ENROOT_CACHE_PATH, ENROOT_DATA_PATH};

use super::report::{Finding, Topic};
use crate::config::site::Site;
use crate::store::disk_use::{DiskUse, Reader};
use crate::store::{Store, StoreOwner, location, own_stores};

const TIME_FOR_EACH_STORE: Duration = Duration::from_secs(20);
const TIME_FOR_EACH_USER: Duration = Duration::from_secs(60);

/// Checks the disk of the caller's store, which need not exist yet. Root gets no finding for a disk
/// that is short of room, since [`check_for_all_users`] covers that.
pub fn check_own(
    path: &Path,
    store: Option<Store>,
    site: &Site,
    reader: Reader,
) -> Result<Option<Finding>> {
    let mut disk = disk_of(path, site)?;
    if !is_short(&disk, site) {
        return Ok(Some(Topic::Store.ok(free_room(&disk))));
    } else if reader == Reader::Root {
        return Ok(None);
    }
    let mut stores = own_stores(site).unwrap_or_default();
    stores.retain(|other| other.path() != path);
    for store in stores.iter().chain(&store) {
        disk.add_store(store, TIME_FOR_EACH_STORE);
    }
    Ok(Some(shortage(&disk, reader, site)))
}

/// Root's check of each disk that has a user's store, or `roots_store`. Each owner measures their own share.
pub fn check_for_all_users(roots_store: Option<&Path>, site: &Site) -> Result<Vec<Finding>> {
    let measure_own = || {
        let mut disks = Vec::new();
        for store in own_stores(site)? {
            let mut disk = disk_of(store.path(), site)?;
            if is_short(&disk, site) {
                disk.add_store(&store, TIME_FOR_EACH_STORE);
                disks.push(disk);
            }
        }
        Ok(disks)
    };
    let of_enroot = [ENROOT_DATA_PATH, ENROOT_CACHE_PATH].into_iter();
    let of_enroot = of_enroot.filter_map(|name| site.enroot.common_directory(name));
    let of_enroot = of_enroot.filter(|path| site.settings.store.path.is_none() && path.exists());
    let common = (location::of_all_users(site).into_iter())
        .chain(of_enroot)
        .chain(roots_store);
    let mut disks: Vec<DiskUse> = Vec::new();
    for disk in common.flat_map(|path| disk_of(path, site)) {
        if is_short(&disk, site) && !disks.iter().any(|known| known.is_same_disk(&disk)) {
            disks.push(disk);
        }
    }
    let replies = StoreOwner::ask_all(site, TIME_FOR_EACH_USER, measure_own)?;
    let lacks_users = replies.check_complete("measure").is_err();
    for (owner, own) in replies.by_owner {
        for mut measured in own {
            measured.assign_to(&owner.name);
            match disks.iter_mut().find(|disk| disk.is_same_disk(&measured)) {
                Some(disk) => disk.include(measured),
                None => disks.push(measured),
            }
        }
    }
    let finding = |mut disk: DiskUse| {
        disk.add_site_images(site);
        disk.is_partial |= lacks_users;
        shortage(&disk, Reader::Root, site)
    };
    Ok(disks.into_iter().map(finding).collect())
}

fn disk_of(path: &Path, site: &Site) -> Result<DiskUse> {
    DiskUse::of(path, |space| space.min_free(&site.settings.store))
}

fn is_short(DiskUse { space, .. }: &DiskUse, site: &Site) -> bool {
    !space.free.covers(space.min_free(&site.settings.store))
}

fn free_room(disk: &DiskUse) -> String {
    let (path, free, size) = (disk.path.display(), disk.space.free, disk.space.capacity);
    let path = path.to_string().replace(char::is_control, "?");
    match disk.lacks_inodes {
        true => format!("{path} has {} inodes free of {}", free.inodes, size.inodes),
        false => format!(
            "{path} has {} free of {}",
            HumanBytes(free.bytes),
            HumanBytes(size.bytes)
        ),
    }
}

fn shortage(disk: &DiskUse, reader: Reader, site: &Site) -> Finding {
    let (room, mut remedies) = (free_room(disk), disk.remedies(reader));
    let problem = if disk.space.is_below_floor() {
        format!("{room}, so pulls fail")
    } else {
        remedies.push("lower min_free");
        let min_free = site.settings.store.min_free;
        format!("{room}, less than min_free ({min_free}), so images are evicted at once")
    };
    let parts = Vec::from_iter([problem].into_iter().chain(disk.contents(reader)));
    Topic::Store.warning(parts.join(": "), remedies.join(", or "))
}
