//! The request for a container, which the plugin and `pyxis start` build.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Result, bail};

use super::host_programs::HostPrograms;
use super::setup_op::SetupOp;
use crate::channel::Fd;
use crate::config::container::TmpPlace;
use crate::config::site::Site;
use crate::config::template::Template;
use crate::devices::{Allocation, Binding};
use crate::environment::Environment;
use crate::helper::relay::exports::SearchPath;
use crate::image::Source;
use crate::messages::Importer;
use crate::progress::display::Style;
use crate::runtime::namespaces::Isolation;
use crate::runtime::plan::Operation;
use crate::store::PullRequest;
use crate::store::container::{ContainerName, JobRun};

pub struct Request<'a> {
    pub image: Option<ImageRequest>,
    pub container: ContainerRequest,
    pub switches: Switches,
    pub user_namespace: UserNamespace,
    /// The `ENROOT_UNSHARE_*` settings add to these.
    pub unshare: Vec<Isolation>,
    /// If so, the start returns in a child, which is the first process of a new PID namespace.
    pub unshares_pids: bool,
    pub allocation: &'a Allocation,
    pub gpu_binding: Binding,
    /// Host files that this step needs in whichever container it runs.
    pub step_mounts: Vec<Operation>,
    /// The user's mounts.
    pub mounts: Vec<SetupOp>,
    /// Whether a step that joins is told that `mounts` have no effect, even if the container has them.
    pub has_explicit_mounts: bool,
    /// Without it, the site's setting counts.
    pub tmp: Option<TmpPlace>,
    /// The host's libraries, or directories of them, that the loader is to prefer.
    pub libraries: Vec<PathBuf>,
    pub host_programs: HostPrograms,
    /// The working directory, which must exist. A relative one starts from the image's.
    pub workdir: Option<PathBuf>,
    /// Without `workdir`, the first of these that exists is taken before the image's.
    pub workdir_candidates: Vec<PathBuf>,
    /// The variables that the image's replace.
    pub inherited_variables: Environment,
    /// The image does not replace an inherited variable whose name starts with one of these.
    pub protected_prefixes: &'static [&'static str],
    /// An environment file's variables, which rank above the site's. An empty one is unset.
    pub file_variables: BTreeMap<String, Template>,
    /// The variables that win over all others.
    pub explicit_variables: Environment,
    /// The changes that a containerised script has made to lists such as `PATH`.
    pub search_paths: Vec<SearchPath>,
    /// What the front end tells the hooks, beside the job's variables.
    pub hook_variables: Environment,
    pub config_script: Option<ConfigScript>,
    /// The script that runs in place of the image's `/etc/rc`.
    pub rc: Option<Vec<u8>>,
    pub startup: StartupMode,
    pub progress: Style,
    /// The batch system's job, which other steps name if they must wait for it.
    pub job: Option<u32>,
    /// The directory that the node's daemon needs free space in.
    pub spool: Option<PathBuf>,
}

/// A bash script that may define the functions `environ`, `hooks`, `mounts` and `rc`.
pub struct ConfigScript {
    pub path: PathBuf,
    /// Its text, if bash cannot read the file as it is.
    pub clean_text: Option<String>,
    pub arguments: Vec<OsString>,
}

pub struct ImageRequest {
    /// The reference as the user wrote it, less any password.
    pub name: String,
    pub pull: PullRequest,
    pub importer: Option<Importer>,
    /// Whether to say that a download starts.
    pub announce: bool,
}

pub enum ContainerRequest {
    /// A new container that ends with its step. Until then other steps can join it by this label.
    Unnamed(String),
    Named {
        name: ContainerName,
        /// The name as the user wrote it.
        given: String,
        /// Whether to look first for a running unnamed container whose label is `given`.
        may_be_label: bool,
        mode: Mode,
        run: Option<JobRun>,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Auto,
    Create,
    Exec,
    NoExec,
}

impl FromStr for Mode {
    type Err = anyhow::Error;

    fn from_str(word: &str) -> Result<Self> {
        Ok(match word {
            "auto" => Self::Auto,
            "create" => Self::Create,
            "exec" => Self::Exec,
            "no_exec" => Self::NoExec,
            _ => bail!("unknown mode {word:?}: use auto, create, exec or no_exec"),
        })
    }
}

pub enum UserNamespace {
    /// Root has created this namespace for the user.
    Given(Fd),
    New,
    /// Root keeps its real privileges.
    Host,
}

/// What is done with the image's `/etc/rc`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartupMode {
    WithoutEntrypoint,
    /// The entrypoint runs once, and the variables and directory that it ends with are kept.
    ProbeEntrypoint {
        show_output: bool,
    },
    /// The caller runs it, by `Startup::command_line`.
    LeftToCaller,
}

#[derive(Clone, Copy, Debug)]
pub struct Switches {
    pub remap_root: bool,
    pub mount_home: bool,
    pub writable: bool,
}

impl Switches {
    /// The values where no option is given: the user's `ENROOT_*` variables, then the site's
    /// settings.
    pub fn by_default(site: &Site, job: &Environment, writable: bool) -> Result<Self> {
        let ours = &site.settings.container;
        let switch = |name, preferred| site.enroot.switch(name, job, preferred);
        Ok(Self {
            remap_root: switch("ENROOT_REMAP_ROOT", ours.remap_root)?.unwrap_or(false),
            mount_home: switch("ENROOT_MOUNT_HOME", ours.mount_home)?.unwrap_or(false),
            writable: switch("ENROOT_ROOTFS_WRITABLE", ours.writable)?.unwrap_or(writable),
        })
    }
}

/// Whether a container of `uid` runs without a user namespace and a filter.
pub fn keeps_privileges(uid: u32, site: &Site, job: &Environment) -> Result<bool> {
    Ok(uid == 0 && site.enroot.switch("ENROOT_ALLOW_SUPERUSER", job, None)? == Some(true))
}

/// Whether a step's image is a `.sqsh` that may be gone after the step.
pub fn is_users_file(image: &Source, has_importer: bool) -> bool {
    matches!(image, Source::Squashfs(_)) || has_importer
}
