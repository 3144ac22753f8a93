//! `start`, which ends by executing the user's command in this process.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use clap::Args;

use super::config_script;
use super::exec::{exec, explicit_variable};
use super::lookup::{find_named, image_request};
use crate::cli::Context;
use crate::config::fstab::FstabEntry;
use crate::config::mount::{MountSpec, unknown_flag};
use crate::devices::{Allocation, is_selection_variable};
use crate::environment::Environment;
use crate::helper::Program;
use crate::image::Source;
use crate::launch::{
    self, ConfigScript, ContainerRequest, ImageRequest, Launcher, Mode, Request, SetupOp,
    StartupMode, Switches, UserNamespace,
};
use crate::plugin::gres;
use crate::plugin::job::is_in_job;
use crate::progress::display::Style;
use crate::runtime::namespaces::Isolation;
use crate::store::Store;

#[derive(Args)]
pub struct Start {
    #[command(flatten)]
    options: StartOptions,
    /// A bash script that may define environ, mounts, hooks and rc, and have #ENROOT_NAME=value lines
    #[arg(short, long, value_name = "CONFIG")]
    conf: Option<PathBuf>,
    /// A container's name, a SquashFS file or a URI; then the command [default: the image's]
    #[arg(
        required = true,
        trailing_var_arg = true,
        value_name = "CONTAINER [COMMAND]"
    )]
    words: Vec<OsString>,
}

#[derive(Args, Default)]
pub struct StartOptions {
    /// Appear as root
    #[arg(short, long)]
    root: bool,
    /// Let the container's files be changed
    #[arg(short = 'w', long)]
    rw: bool,
    /// Mount a host path
    #[arg(short, long, value_name = "SRC:DST")]
    mount: Vec<OsString>,
    /// Set a variable, or pass one on
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// Run this script in place of the image's /etc/rc and entrypoint
    #[arg(long, value_name = "SCRIPT")]
    rc: Option<PathBuf>,
    /// Run as process 1 of a new PID namespace
    #[arg(long)]
    pid: bool,
    /// Run in a new network namespace, which has only loopback
    #[arg(long)]
    net: bool,
    /// Run in a new IPC namespace
    #[arg(long)]
    ipc: bool,
    /// Run in a new UTS namespace
    #[arg(long)]
    uts: bool,
}

impl Start {
    pub fn run(self, context: &Context) -> Result<()> {
        let (container, command) = (&self.words[0], &self.words[1..]);
        let Some(path) = &self.conf else {
            return self.options.start(context, container, command, None);
        };
        let (script, context) = config_script::load(context, path, command)?;
        (self.options).start(&context, container, command, Some(script))
    }
}

impl StartOptions {
    pub fn start(
        self,
        context: &Context,
        container: &OsStr,
        command: &[OsString],
        config_script: Option<ConfigScript>,
    ) -> Result<()> {
        let Context { site, environment } = context;
        let store = context.store()?;
        let (container, image) = resolve(context, &store, container)?;
        let defaults = Switches::by_default(site, environment, false)?;
        let hides_gpus = !is_in_job(environment)
            && site
                .enroot
                .switch("ENROOT_RESTRICT_DEV", environment, None)?
                == Some(true);
        let allocation = if hides_gpus {
            Allocation::default()
        } else {
            gres::of_caller(environment, &site.settings.devices)
        };
        let mount = |text: &OsString| mount_entry(text, environment).context("--mount");
        let read = |path: &PathBuf| {
            std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
        };
        let unshare = [
            (self.net, Isolation::Network),
            (self.ipc, Isolation::Ipc),
            (self.uts, Isolation::Uts),
        ];
        let request = Request {
            image,
            container,
            switches: Switches {
                remap_root: self.root || defaults.remap_root,
                writable: self.rw || defaults.writable,
                ..defaults
            },
            user_namespace: match launch::keeps_privileges(
                rustix::process::geteuid().as_raw(),
                site,
                environment,
            )? {
                true => UserNamespace::Host,
                false => UserNamespace::New,
            },
            unshare: (unshare.into_iter())
                .filter_map(|(is_on, kind)| is_on.then_some(kind))
                .collect(),
            unshares_pids: self.pid
                || site.enroot.switch(launch::UNSHARE_PID, environment, None)? == Some(true),
            allocation: &allocation,
            gpu_binding: gres::binding(environment),
            step_mounts: Vec::new(),
            mounts: self.mount.iter().map(mount).collect::<Result<_>>()?,
            has_explicit_mounts: false,
            tmp: None,
            libraries: Vec::new(),
            host_programs: Default::default(),
            workdir: None,
            workdir_candidates: Vec::new(),
            inherited_variables: inherited_variables(environment),
            protected_prefixes: &[],
            file_variables: Default::default(),
            explicit_variables: self
                .env
                .iter()
                .filter_map(|item| explicit_variable(item, environment))
                .collect(),
            search_paths: Vec::new(),
            hook_variables: Environment::default(),
            config_script,
            rc: self.rc.as_ref().map(read).transpose()?,
            startup: StartupMode::LeftToCaller,
            progress: Style::Auto,
            job: None,
            spool: crate::plugin::job::spool_directory(&context.environment),
        };
        let launcher = Launcher::new(site, environment, store, Program::this()?, None)?;
        let launched = launch::start(&launcher, &request)?;
        let mut variables = environment.clone();
        variables.apply(&launched.join_info.variables);
        let mut own_gpus = launched.own_gpus.clone();
        // `--env NAME=VALUE` already counts the container's GPUs, but `--env NAME` counts the host's.
        own_gpus.retain(|change| {
            let explicit = request.explicit_variables.get(change.name());
            explicit.is_none() || explicit == environment.get(change.name())
        });
        variables.apply(&own_gpus);
        let command = launched.startup.command_line(command);
        launched.hand_over(&launcher)?;
        exec(&command, &variables)
    }
}

fn resolve(
    context: &Context,
    store: &Store,
    word: &OsStr,
) -> Result<(ContainerRequest, Option<ImageRequest>)> {
    let text = word.to_string_lossy();
    if let Some(name) = find_named(store, &text) {
        // Each start has its own mounts and identity.
        return Ok((
            ContainerRequest::Named {
                name,
                given: text.into(),
                may_be_label: false,
                mode: Mode::NoExec,
                run: None,
            },
            None,
        ));
    }
    let source = match Path::new(word).exists() {
        true => Source::Squashfs(word.into()),
        false => {
            ensure!(
                text.contains(':'),
                "there is no container or file {text:?}: {}",
                super::lookup::advice_on_missing(store, &text)
            );
            Source::parse(&text, &context.site.settings.registries)?
        }
    };
    let label = format!("start-{}", std::process::id());
    Ok((
        ContainerRequest::Unnamed(label),
        Some(image_request(&text, source)?),
    ))
}

/// Takes an item of `--container-mounts`, or Enroot's form, the fields of an fstab line joined by colons.
fn mount_entry(text: &OsStr, environment: &Environment) -> Result<SetupOp> {
    let directory = std::env::current_dir()?;
    let (home, spec) = (environment.path("HOME"), MountSpec::parse(text).ok());
    if let Some(spec) = spec.clone().filter(MountSpec::is_data_image) {
        return SetupOp::from_spec(&spec.relative_to(&directory), home);
    }
    // A tmpfs would take the later fields of a line for its options.
    let is_item = |spec: &MountSpec| spec.options.is_empty() || text.as_bytes().contains(&b'+');
    let entry = match spec.filter(is_item) {
        Some(spec) => spec.relative_to(&directory).into(),
        None => FstabEntry::parse(&text.to_string_lossy().replace(':', " "))?,
    };
    if let Some(word) = entry.unknown_flags().first() {
        bail!(unknown_flag(word, ','));
    }
    Ok(SetupOp::Fstab(entry.relative_to(&directory, home)))
}

/// As under Enroot, a container gets few of the caller's variables.
fn inherited_variables(environment: &Environment) -> Environment {
    let mut variables = environment.clone();
    variables.retain(|name| name == "TERM" || is_selection_variable(name));
    variables.set("PATH", launch::DEFAULT_PATH);
    variables
}
