//! The names that release 0.1.0 made public and that have since been replaced. Each is re-exported
//! at its old path. No code of this crate uses them.

#![allow(deprecated)]

pub mod store {
    use std::io;
    use std::path::PathBuf;
    use std::time::Duration;

    use anyhow::Result;

    use crate::image::Digest;
    use crate::store::container::{self, ContainerId, SetupLock};
    use crate::store::{self, Store};

    #[deprecated(note = "renamed to `SetupLock`")]
    pub type Gate = container::SetupLock;
    #[deprecated(note = "renamed to `InUseLock`")]
    pub type Tenancy = container::InUseLock;
    #[deprecated(note = "renamed to `LockFile`")]
    pub type Turn = store::lock::LockFile;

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
    }
}

pub mod image {
    use crate::image::{self, layer};

    #[deprecated(note = "renamed to `RetryPolicy`")]
    pub type Patience = image::RetryPolicy;
    #[deprecated(note = "renamed to `WhiteoutFormat`")]
    pub type Form = layer::WhiteoutFormat;
    #[deprecated(note = "renamed to `LayerMetadata`")]
    pub type Notes = layer::LayerMetadata;
}

pub mod options {
    use crate::plugin::options;

    #[deprecated(note = "renamed to `OptionValue`")]
    pub type Choice = options::OptionValue;
    #[deprecated(note = "renamed to `JobOptions`")]
    pub type Choices = options::JobOptions;
    #[deprecated(note = "renamed to `CommandLineOption`")]
    pub type Typed = options::CommandLineOption;
}
