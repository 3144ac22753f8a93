//! The names that release 0.1.0 made public and that have since been replaced. Each is re-exported
//! at its old path. No code of this crate uses them.
//!
//! An enum's old name is a `use`, because `use Old::Variant` does not work through a type alias.

#![allow(deprecated)]

pub mod store {
    use std::fs::File;
    use std::io;
    use std::path::PathBuf;
    use std::time::Duration;

    use anyhow::Result;

    use crate::config::site::Site;
    use crate::environment::Environment;
    use crate::image::Digest;
    use crate::progress::Progress;
    use crate::squashfs::{FileIdentity, Image};
    use crate::store::container::{self, ContainerId, Lower, SetupLock};
    use crate::store::{self, Base, ImageId, PullReply, Store};

    #[deprecated(note = "renamed to `SetupLock`")]
    pub type Gate = container::SetupLock;
    #[deprecated(note = "renamed to `InUseLock`")]
    pub type Tenancy = container::InUseLock;
    #[deprecated(note = "renamed to `LockFile`")]
    pub type Turn = store::lock::LockFile;

    #[deprecated(note = "renamed to `SiteScope`")]
    pub use crate::store::SiteScope as Reach;
    #[deprecated(note = "renamed to `VerifyReport`")]
    pub type Verdict = store::VerifyReport;

    #[deprecated(note = "`store::open_pulled` returns a `Lower`")]
    #[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
    pub enum Located {
        Stored {
            id: ImageId,
            digest: Digest,
        },
        File {
            #[serde(with = "crate::bytes_as_text")]
            path: PathBuf,
            digest: Digest,
        },
    }

    impl Located {
        fn new(store: &Store, digest: Digest, request: &store::PullRequest) -> Self {
            match PullReply::new(store, digest, &request.platform, false) {
                PullReply::Stored { id, digest, .. } => Self::Stored { id, digest },
                PullReply::File { path, digest } => Self::File { path, digest },
            }
        }

        pub fn digest(&self) -> &Digest {
            let (Self::Stored { digest, .. } | Self::File { digest, .. }) = self;
            digest
        }
    }

    impl store::lock::LockFile {
        #[deprecated(note = "renamed to `acquire`")]
        pub fn wait(path: PathBuf) -> io::Result<Self> {
            Self::acquire(path)
        }

        #[deprecated(note = "renamed to `try_acquire`")]
        pub fn try_take(path: PathBuf) -> io::Result<Option<Self>> {
            Self::try_acquire(path)
        }
    }

    impl container::Container {
        #[deprecated(note = "renamed to `undo_log`")]
        pub fn ledger(&self) -> PathBuf {
            self.undo_log()
        }

        #[deprecated(note = "renamed to `mark_saved`")]
        pub fn note_saved(&self, step: &str) {
            self.mark_saved(step)
        }
    }

    impl container::SetupLock {
        #[deprecated(note = "renamed to `lock_in_use`")]
        pub fn share(&self) -> Result<container::InUseLock> {
            self.lock_in_use()
        }

        #[deprecated(note = "renamed to `is_unused`")]
        pub fn is_vacant(&self) -> Result<bool> {
            self.is_unused()
        }

        #[deprecated(note = "renamed to `wait_until_unused`")]
        pub fn wait_until_vacant(&self, timeout: Duration) -> Result<bool> {
            self.wait_until_unused(timeout)
        }

        #[deprecated(note = "renamed to `stage_record`")]
        pub fn draft(&self, record: &container::Record) -> Result<()> {
            self.stage_record(record)
        }
    }

    impl Store {
        #[deprecated(note = "use `SetupLock::acquire`")]
        pub fn gate(&self, id: &ContainerId) -> Result<SetupLock> {
            SetupLock::acquire(self, id)
        }

        #[deprecated(note = "use `SetupLock::acquire_existing`")]
        pub fn existing_gate(&self, id: &ContainerId) -> Result<Option<SetupLock>> {
            SetupLock::acquire_existing(self, id)
        }

        #[deprecated(note = "use `store::container::sweep_containers`")]
        pub fn sweep_containers(&self) -> Result<()> {
            container::sweep_containers(self)
        }

        #[deprecated(note = "use `store::container::remove_or_rescue`")]
        pub fn end(&self, lock: SetupLock) -> Result<()> {
            container::remove_or_rescue(self, lock)
        }

        #[deprecated(note = "use `store::container::rescue`")]
        pub fn rescue(&self, lock: SetupLock, step: &str) -> Result<container::ContainerName> {
            container::rescue(self, lock, step)
        }

        #[deprecated(note = "use `store::container::undo_rescue`")]
        pub fn abandon(&self, lock: SetupLock, former: &ContainerId) -> Result<()> {
            container::undo_rescue(self, lock, former)
        }

        #[deprecated(note = "use `store::pin_known_digest`")]
        pub fn settled_digest(&self, request: &store::PullRequest) -> Option<Digest> {
            store::pin_known_digest(self, request)
        }

        #[deprecated(note = "use `store::find_available` and `store::open_pulled`")]
        pub fn find(&self, request: &store::PullRequest) -> Result<Option<Located>> {
            let digest = store::find_available(self, request)?;
            Ok(digest.map(|digest| Located::new(self, digest, request)))
        }

        #[deprecated(note = "use `store::pull` and `store::open_pulled`")]
        pub fn pull(
            &self,
            request: &store::PullRequest,
            site: &Site,
            environment: &Environment,
            progress: &Progress,
            on_download: &dyn Fn(),
        ) -> Result<Located> {
            let digest = store::pull(self, request, site, environment, progress, on_download)?;
            Ok(Located::new(self, digest, request))
        }

        #[deprecated(note = "use `Lower::open`")]
        pub fn open_stored(&self, id: ImageId) -> Result<Lower> {
            Lower::open(self, Base::Image(id))
        }

        #[deprecated(note = "use `Lower::open`")]
        pub fn open_base(&self, base: Base) -> Result<Lower> {
            Lower::open(self, base)
        }

        #[deprecated(note = "use `Lower::prefer_cached`")]
        pub fn nearest_form(&self, image: container::ImageFile) -> Result<Lower> {
            Lower::File(image).prefer_cached(self)
        }

        #[deprecated(note = "use `store::find_unpacked`")]
        pub fn find_unpacked(&self, identity: &FileIdentity) -> Result<Option<ImageId>> {
            Ok(store::find_unpacked(self, identity))
        }

        #[deprecated(note = "use `store::unpack`")]
        pub fn unpack(
            &self,
            image: &Image,
            identity: &FileIdentity,
            progress: &Progress,
        ) -> Result<ImageId> {
            store::unpack(self, image, identity, progress)
        }

        #[deprecated(note = "use `store::find_copy`")]
        pub fn find_copy(&self, identity: &FileIdentity) -> Result<Option<File>> {
            store::find_copy(self, identity)
        }

        #[deprecated(note = "use `store::copy_file`")]
        pub fn copy_file(&self, file: &File, identity: &FileIdentity) -> Result<Option<File>> {
            store::copy_file(self, file, identity)
        }

        #[deprecated(note = "use `store::copy_layers`")]
        pub fn copy_layers(
            &self,
            layers: Vec<store::Layer>,
            progress: &Progress,
        ) -> Result<store::Scratch> {
            store::copy_layers(self, layers, progress)
        }

        #[deprecated(note = "use `store::sweep`")]
        pub fn sweep(&self) {
            store::sweep(self)
        }

        #[deprecated(note = "use `store::list_images`")]
        pub fn list(&self) -> Result<Vec<store::Listed>> {
            store::list_images(self)
        }

        #[deprecated(note = "use `store::prune`")]
        pub fn prune(&self, selection: &store::Selection) -> Result<store::Pruned> {
            store::prune(self, selection)
        }

        #[deprecated(note = "use `store::prune_shared`")]
        pub fn prune_shared(&self, selection: &store::Selection) -> Result<store::Pruned> {
            store::prune_shared(self, selection)
        }

        #[deprecated(note = "use `store::verify`")]
        pub fn verify(&self, repair: bool, progress: &Progress) -> Result<store::VerifyReport> {
            store::verify(self, repair, progress)
        }
    }
}

pub mod image {
    use crate::image::layer;

    #[deprecated(note = "renamed to `RetryPolicy`")]
    pub use crate::image::RetryPolicy as Patience;
    #[deprecated(note = "renamed to `WhiteoutFormat`")]
    pub use crate::image::layer::WhiteoutFormat as Form;
    #[deprecated(note = "renamed to `LayerMetadata`")]
    pub type Notes = layer::LayerMetadata;
}

mod devices {
    use crate::devices::Visible;
    use crate::environment::{Change, Environment};
    use crate::plugin::gres;

    impl Visible {
        #[deprecated(note = "a start sets each task's GPU variables")]
        pub fn task_environment(&self, task: &Environment) -> Vec<Change> {
            self.task_changes(task, &gres::binding(task))
        }
    }
}

pub mod options {
    use crate::plugin::options;

    #[deprecated(note = "renamed to `OptionValue`")]
    pub type Choice = options::OptionValue;
    #[deprecated(note = "renamed to `JobOptions`")]
    pub type Choices = options::JobOptions;
    #[deprecated(note = "renamed to `CommandLineOption`")]
    pub type Typed = options::CommandLineOption;

    impl options::JobOptions {
        #[deprecated(note = "renamed to `remove_once_only`")]
        pub fn drop_single_acts(&mut self) {
            self.remove_once_only()
        }
    }
}

pub mod root {
    use std::path::{Path, PathBuf};

    use anyhow::Result;

    use crate::channel::Fd;
    use crate::config::site::Site;
    use crate::config::store::StoreSettings;
    use crate::store::{location, root_squash};
    use crate::sys::process::Credentials;

    #[deprecated(note = "use `pyxis_stepd::user_namespace::Unmapped`")]
    pub fn create_for(user: &Credentials, remap_root: bool) -> Result<Fd> {
        pyxis_stepd::user_namespace::Unmapped::create(user)?.map(remap_root)
    }

    #[deprecated(note = "use `pyxis_stepd::directories::provide`")]
    pub fn provide(site: &Site, user: &Credentials) -> Result<()> {
        let Some(stores) = location::of_all_users(site) else {
            return Ok(());
        };
        let explain =
            |error| root_squash::explain(error, &stores.join(user.uid.to_string()), stores);
        provide_directory(stores, user).map(drop).map_err(explain)
    }

    #[deprecated(note = "use `pyxis_stepd::directories::provide`")]
    pub fn provide_directory(parent: &Path, user: &Credentials) -> Result<PathBuf> {
        pyxis_stepd::directories::provide(parent, user)
    }

    #[deprecated(note = "use `pyxis_stepd::sweep::is_due`")]
    pub fn is_node_sweep_due(settings: &StoreSettings) -> bool {
        pyxis_stepd::sweep::is_due(settings.root())
    }

    #[deprecated(note = "no longer public")]
    pub mod occupants {
        pub use pyxis_base::sys::wait_for_exit;

        pub use crate::runtime::processes::{kill_all, list};
    }
}

pub mod runtime {
    use std::io;
    use std::path::PathBuf;

    use anyhow::Result;

    use crate::runtime::accounts::Account;
    use crate::runtime::node::Node;
    use crate::runtime::plan::Operation;
    use crate::runtime::root::{Place, Root};
    use crate::runtime::rootfs::Rootfs;
    use crate::runtime::standard;
    use crate::runtime::undo_log::{Persistence, UndoEntry};

    pub mod assembly {
        #[deprecated(note = "renamed to `runtime::rootfs::Rootfs`")]
        pub type Assembly = crate::runtime::rootfs::Rootfs;
    }

    pub mod ledger {
        use crate::runtime::undo_log;

        #[deprecated(note = "renamed to `runtime::undo_log::UndoLog`")]
        pub type Ledger = undo_log::UndoLog;
        #[deprecated(note = "renamed to `runtime::undo_log::UndoEntry`")]
        pub type Entry = undo_log::UndoEntry;

        #[deprecated(note = "use `runtime::undo_log::Persistence`")]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        pub enum Stay {
            UntilNextStart,
            ForGood,
        }
    }

    #[deprecated(note = "use `per_step` and `terminal`")]
    pub fn step() -> Vec<Operation> {
        standard::per_step(standard::terminal().as_deref())
    }

    impl UndoEntry {
        #[deprecated(note = "use `for_change`")]
        pub fn new(
            path: PathBuf,
            before: Node,
            made: &Node,
            lines: &[String],
            stay: ledger::Stay,
        ) -> Self {
            let persistence = match stay {
                ledger::Stay::UntilNextStart => Persistence::UntilNextStart,
                ledger::Stay::ForGood => Persistence::Persistent,
            };
            Self::for_change(path, before, made, lines, persistence)
        }
    }

    impl Rootfs {
        #[deprecated(note = "renamed to `apply_persistent`")]
        pub fn apply_for_good(&mut self, operation: &Operation) -> Result<()> {
            self.apply_persistent(operation)
        }

        #[deprecated(note = "renamed to `pivot_root`")]
        pub fn switch(self) -> Result<Root> {
            self.pivot_root()
        }
    }

    impl Node {
        #[deprecated(note = "renamed to `put_untimed`")]
        pub fn put_roughly(&self, place: &Place) -> io::Result<()> {
            self.put_untimed(place)
        }

        #[deprecated(note = "renamed to `put_keeping_parent_time`")]
        pub fn put_quietly(&self, place: &Place) -> io::Result<()> {
            self.put_keeping_parent_time(place)
        }
    }

    impl Account {
        #[deprecated(note = "a start's plan adds the account entries")]
        pub fn register(&self, rootfs: &Rootfs, _remap_root: bool) -> Result<()> {
            let entries = self.entries(rootfs.root());
            entries.iter().try_for_each(|list| list.add_to(rootfs))
        }
    }
}
