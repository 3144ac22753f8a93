//! `create` and `load`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use clap::Args;

use super::lookup::image_request;
use crate::cli::Context;
use crate::helper::Program;
use crate::image::Source;
use crate::launch::{ImageRequest, Launcher, open_unpacked};
use crate::progress::display::{Style, show};
use crate::store::container::{Container, ContainerId, ContainerName, Record, SetupLock};
use crate::store::{Base, Layer, Scratch, Store, copy_layers};

/// The last command in a container may have only just ended.
const IN_USE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Args)]
struct Naming {
    /// The container's name [default: the image's]. Slurm finds `pyxis_NAME` as NAME
    #[arg(short, long)]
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
    uri: String,
}

impl Create {
    pub fn run(self, context: &Context) -> Result<()> {
        let (store, path) = (context.store()?, std::path::absolute(&self.path)?);
        let name = self.naming.free_id(
            &store,
            &path.file_name().unwrap_or_default().to_string_lossy(),
        )?;
        if !path.is_dir() {
            let image = image_request(&path.to_string_lossy(), Source::Squashfs(path.clone()))?;
            return self.naming.create_from(context, store, &name, &image);
        }
        let record = Record {
            image: path.display().to_string(),
            ..Record::default()
        };
        self.naming.create_container(
            &store,
            &name,
            &Base::None,
            &record,
            Some(copy(&store, &path)?),
        )
    }
}

impl Load {
    pub fn run(self, context: &Context) -> Result<()> {
        let (store, source) = (
            context.store()?,
            Source::parse(&self.uri, &context.site.settings.registries)?,
        );
        let name = self.naming.free_id(&store, &source.default_file_name())?;
        self.naming
            .create_from(context, store, &name, &image_request(&self.uri, source)?)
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
        self.create_container(&store, id, &lower.base(), &record, None)
    }

    /// Replaces an old container of that name. The new one's image is ready by now, so a failed
    /// pull or copy leaves the old container alone.
    fn create_container(
        &self,
        store: &Store,
        id: &ContainerId,
        base: &Base,
        record: &Record,
        files: Option<Scratch>,
    ) -> Result<()> {
        let setup_lock = SetupLock::acquire(store, id)?;
        self.check_free(id, &setup_lock.container)?;
        ensure!(
            setup_lock.wait_until_unused(IN_USE_TIMEOUT)?,
            "the container {} is in use",
            id.label()
        );
        setup_lock
            .clear(store)
            .context("cannot create the container")?;
        files.map_or(Ok(()), |files| files.publish(setup_lock.container.files()))?;
        base.write(setup_lock.container.path())?;
        setup_lock.stage_record(record)?;
        setup_lock.commit()?;
        Container::sync_records(setup_lock.container.path())?;
        drop(setup_lock);
        store.empty_trash()
    }
}
