//! A user's images and containers on this machine's disk. `docs/store.md` has the layout.
//!
//! [`Store`] is only the directory: it names paths, locks, and keeps scratch space and a trash.
//! Pulling, unpacking, evicting, verifying and the rest are functions that take a `&Store`.

// The directory, and what is written in it.
mod ballast;
mod base;
mod disk;
mod elsewhere;
pub(crate) mod epilog_lock;
mod file_system;
mod heartbeat;
mod heartbeat_lock;
mod holds;
mod image_directory;
mod image_id;
mod layout;
mod lease;
mod links;
pub mod location;
pub mod lock;
mod names;
mod own_directory;
mod placement;
mod records;
mod request;
pub(crate) mod root_squash;
mod scratch;
mod space;
mod temporary;
mod trash;
mod user_store;
mod walk;
mod work_lock;

// The jobs that work on a store.
mod background_unpack;
pub(crate) mod built;
mod cache;
pub mod container;
pub(crate) mod denial;
mod describe;
pub(crate) mod disk_use;
mod disk_watch;
mod file_copy;
mod flatten;
mod full_disk;
mod growth;
mod inventory;
mod leftovers;
mod lookup;
mod prune;
mod pull;
mod push;
mod squashfs_cache;
mod tags;
mod unpin;

// Saving a container's files.
mod save_target;
mod snapshot;

// Root's commands.
mod owners;
mod site;
mod users;
mod worker;

pub(crate) use self::background_unpack::{time_in_use, unpack_in_background};
pub use self::base::Base;
pub use self::cache::evict::{Pruned, sweep};
pub(crate) use self::cache::room::{SpaceGuard, make_room};
pub use self::cache::verify::{Damage, VerifyReport, verify};
pub(crate) use self::describe::{BaseImage, Described, describe};
pub(crate) use self::disk_watch::DiskWatch;
pub(crate) use self::file_copy::{Allowance, is_being_copied};
pub use self::file_copy::{copy_file, find_copy};
pub use self::flatten::copy_layers;
pub(crate) use self::heartbeat::Heartbeat;
pub use self::image_directory::keep_in_shared_cache;
pub(crate) use self::image_directory::{CachedFile, SITE, drop_from_shared_cache, renew_holds};
pub use self::image_id::ImageId;
pub use self::inventory::{Kind, Listed, list_images};
pub(crate) use self::inventory::{list_own_shared, list_site_images, list_stored, seconds};
pub use self::layout::FORMAT_VERSION;
pub(crate) use self::lease::ImageLost;
pub use self::lease::Lease;
pub(crate) use self::leftovers::delete_leftovers;
pub(crate) use self::lookup::built_digest;
pub use self::lookup::{find_available, open_pulled, pin_known_digest};
pub(crate) use self::owners::{OWNER_TIMEOUT, StoreOwner, own_stores};
pub(crate) use self::placement::Placement;
pub(crate) use self::prune::prune_with_containers;
pub use self::prune::{Selection, prune, prune_shared};
pub(crate) use self::pull::open::{import_failure, pull_and_open};
pub use self::pull::pull;
pub(crate) use self::pull::reply::PullReply;
pub(crate) use self::pull::resolve;
pub(crate) use self::pull::stack::Stacked;
pub(crate) use self::push::{Push, Pusher, check_destination};
pub use self::request::{JobKey, PullRequest};
pub use self::save_target::{Overwrite, SaveTarget};
pub use self::scratch::Scratch;
pub use self::site::{SiteScope, prune_site, pull_site};
pub use self::snapshot::{Edit, Layer, Snapshot};
pub(crate) use self::snapshot::{Files, changes};
pub(crate) use self::space::Usage;
pub(crate) use self::squashfs_cache::has_same_files;
pub use self::squashfs_cache::{find_unpacked, unpack};
pub(crate) use self::tags::{last_digest, set_built_name, set_registry_name};
pub(crate) use self::temporary::TemporarySpace;
pub(crate) use self::trash::empty as empty_directory;
pub(crate) use self::unpin::{unpin_expired, unpin_job};
pub use self::user_store::Store;
pub use self::users::prune_all_users;
pub(crate) use self::users::{prune_own, prune_shared_of_all, prune_stores_of_all};
pub(crate) use self::walk::count_names;
pub(crate) use self::worker::ask_as;
#[allow(deprecated)]
pub use crate::deprecated::root::is_node_sweep_due;
#[allow(deprecated)]
pub use crate::deprecated::store::{Located, Reach, Verdict};
