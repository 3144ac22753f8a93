//! `create` and `load`.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use clap::Args;

use super::force::is_forced;
use super::lookup::image_request;
use super::remove::remove;
use crate::cli::Context;
use crate::helper::Program;
use crate::image::{Platform, Source};
use crate::launch::{ImageRequest, Launcher, open_unpacked};
use crate::processors;
use crate::progress::display::{Style, show};
use crate::store::container::{Container, ContainerId, ContainerName, Record, SetupLock};
use crate::store::{Base, Layer, Scratch, Store, copy_layers};

#[derive(Args)]
struct Naming {
    /// The container's name [default: the image's]. Slurm finds `pyxis_NAME` as NAME
    #[arg(short, long, allow_hyphen_values = true)]
    name: Option<String>,
    /// Replace a container of that name
    #[arg(short, long)]
    force: bool,
}

#[derive(Args)]
pub struct Create {
    #[command(flatten)]
    naming: Naming,
    #[arg(value_name = "FILE|DIRECTORY")]
    path: PathBuf,
}

#[derive(Args)]
pub struct Load {
    #[command(flatten)]
    naming: Naming,
    /// The processor to load for [default: this machine's]
    #[arg(short, long)]
    arch: Option<Platform>,
    uri: String,
}

impl Create {
    pub fn run(mut self, context: &Context) -> Result<()> {
        self.naming.force = is_forced(self.naming.force, context)?;
        let (store, path) = (context.store()?, std::path::absolute(&self.path)?);
        let name = self.naming.free_id(
            &store,
            &path.file_name().unwrap_or_default().to_string_lossy(),
        )?;
        if !path.is_dir() {
            let image = image_request(&path.to_string_lossy(), Source::Squashfs(path.clone()))?;
            return self.naming.create_from(context, store, &name, &image);
        }
        processors::obey(&context.site, &context.environment)?;
        let record = Record {
            image: path.display().to_string(),
            ..Record::default()
        };
        let files = copy(&store, &path)?;
        self.naming
            .create_container(&store, &name, &record, |container| {
                files.publish(container.files())?;
                Base::None.write(container.path())
            })
    }
}

impl Load {
    pub fn run(mut self, context: &Context) -> Result<()> {
        self.naming.force = is_forced(self.naming.force, context)?;
        let (store, source) = (context.store()?, context.parse_source(&self.uri)?);
        let name = self.naming.free_id(&store, &source.default_file_name())?;
        let mut image = image_request(&self.uri, source)?;
        image.pull.platform = self.arch.unwrap_or_else(Platform::host);
        self.naming.create_from(context, store, &name, &image)
    }
}

fn copy(store: &Store, directory: &Path) -> Result<Scratch> {
    let label = format!("copying {}", directory.display());
    let scratch = show(&label, Style::Auto, |progress| {
        copy_layers(
            store,
            vec![Layer::Directory(directory.to_owned())],
            progress,
        )
    })?;
    scratch.sync()?;
    Ok(scratch)
}

impl Naming {
    /// The new container's id. Without `--force`, no container may have it yet.
    fn free_id(&self, store: &Store, file_name: &str) -> Result<ContainerId> {
        let default = file_name.strip_suffix(".sqsh").unwrap_or(file_name);
        let id = ContainerId::Named(ContainerName::new(self.name.as_deref().unwrap_or(default))?);
        self.check_free(&id, &store.container(&id))?;
        Ok(id)
    }

    fn check_free(&self, id: &ContainerId, container: &Container) -> Result<()> {
        let name = id.label();
        ensure!(
            self.force || !container.exists(),
            "the container {name} already exists: use --force to replace it"
        );
        Ok(())
    }

    fn create_from(
        &self,
        context: &Context,
        store: Store,
        id: &ContainerId,
        image: &ImageRequest,
    ) -> Result<()> {
        let launcher = Launcher::new(
            &context.site,
            &context.environment,
            store.clone(),
            Program::this()?,
            None,
        )?;
        let (lower, record) = open_unpacked(&launcher, image)?;
        self.create_container(&store, id, &record, |container| {
            if image.pull.platform != Platform::host() {
                container.set_platform(&image.pull.platform)?;
            }
            lower.base().write(container.path())
        })
    }

    /// Replaces an old container of that name. The new one's image is ready by now, so a failed
    /// pull or copy leaves the old container alone.
    fn create_container(
        &self,
        store: &Store,
        id: &ContainerId,
        record: &Record,
        fill: impl FnOnce(&Container) -> Result<()>,
    ) -> Result<()> {
        let setup_lock = loop {
            let setup_lock = SetupLock::acquire(store, id)?;
            self.check_free(id, &setup_lock.container)?;
            if setup_lock.is_unused()? {
                break setup_lock;
            }
            remove(store, setup_lock)?;
        };
        setup_lock
            .clear(store)
            .context("cannot create the container")?;
        fill(&setup_lock.container)?;
        setup_lock.stage_record(record)?;
        setup_lock.commit()?;
        Container::sync_records(setup_lock.container.path())?;
        drop(setup_lock);
        store.empty_trash()
    }
}
