//! `start` and `exec`. Both end by executing the user's command in this process.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use clap::Args;

use super::lookup::{find_named, image_request};
use crate::cli::Context;
use crate::config::fstab::FstabEntry;
use crate::config::mount::{MountSpec, unknown_flag};
use crate::devices::{Allocation, is_selection_variable};
use crate::environment::Environment;
use crate::helper::Program;
use crate::image::Source;
use crate::launch::{
    self, ContainerRequest, ImageRequest, Launcher, Mode, Request, StartupMode, Switches,
    UserNamespace,
};
use crate::plugin::gres;
use crate::plugin::job::is_in_job;
use crate::progress::display::Style;
use crate::runtime::namespaces::Namespaces;
use crate::store::Store;

#[derive(Args)]
pub struct Start {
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
    /// A container's name, a SquashFS file or a URI; then the command [default: the image's]
    #[arg(
        required = true,
        trailing_var_arg = true,
        value_name = "CONTAINER [COMMAND]"
    )]
    words: Vec<OsString>,
}

impl Start {
    pub fn run(self, context: &Context) -> Result<()> {
        let Context { site, environment } = context;
        let store = context.store()?;
        let (container, image) = resolve(context, &store, &self.words[0])?;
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
            unshare: Vec::new(),
            allocation: &allocation,
            gpu_binding: gres::binding(environment),
            step_mounts: Vec::new(),
            mounts: Vec::new(),
            fstab: self.mount.iter().map(mount).collect::<Result<_>>()?,
            has_explicit_mounts: false,
            host_programs: Default::default(),
            workdir: None,
            workdir_candidates: Vec::new(),
            inherited_variables: inherited_variables(environment),
            protected_prefixes: &[],
            explicit_variables: self
                .env
                .iter()
                .filter_map(|item| explicit_variable(item, environment))
                .collect(),
            search_paths: Vec::new(),
            hook_variables: Environment::default(),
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
        let command = launched.startup.command_line(&self.words[1..]);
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
fn mount_entry(text: &OsStr, environment: &Environment) -> Result<FstabEntry> {
    let directory = std::env::current_dir()?;
    // A tmpfs would take the later fields of a line for its options.
    let is_item = |spec: &MountSpec| spec.options.is_empty() || text.as_bytes().contains(&b'+');
    let entry = match MountSpec::parse(text).ok().filter(is_item) {
        Some(spec) => spec.relative_to(&directory).into(),
        None => FstabEntry::parse(&text.to_string_lossy().replace(':', " "))?,
    };
    if let Some(word) = entry.unknown_flags().first() {
        bail!(unknown_flag(word, ','));
    }
    Ok(entry.relative_to(&directory, environment.path("HOME")))
}

/// As under Enroot, a container gets few of the caller's variables.
fn inherited_variables(environment: &Environment) -> Environment {
    let mut variables = environment.clone();
    variables.retain(|name| name == "TERM" || is_selection_variable(name));
    variables.set("PATH", launch::DEFAULT_PATH);
    variables
}

fn explicit_variable<'a>(
    item: &'a OsStr,
    environment: &'a Environment,
) -> Option<(&'a OsStr, &'a OsStr)> {
    let mut parts = item
        .as_bytes()
        .splitn(2, |&b| b == b'=')
        .map(OsStr::from_bytes);
    let name = parts.next().filter(|name| !name.is_empty())?;
    Some((name, parts.next().or_else(|| environment.get(name))?))
}

#[derive(Args)]
pub struct Exec {
    /// Set a variable, or pass one on
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// A process in the container, as `pyxis list --fancy` shows it
    pid: u32,
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<OsString>,
}

impl Exec {
    pub fn run(self) -> Result<()> {
        let process = PathBuf::from(format!("/proc/{}", self.pid));
        let enter = || {
            let variables = std::fs::read(process.join("environ"))?;
            let directory = std::fs::read_link(process.join("cwd"))?;
            launch::enter::enter(&Namespaces::of_process(&process)?, &directory)?;
            anyhow::Ok(Environment::from_entries(variables.split(|&b| b == 0)))
        };
        let own = Environment::of_process();
        let mut variables =
            enter().with_context(|| format!("cannot join the process {}", self.pid))?;
        let passed = ["TERM".into()]
            .into_iter()
            .chain(self.env)
            .collect::<Vec<_>>();
        variables.extend(
            passed
                .iter()
                .filter_map(|item| explicit_variable(item, &own)),
        );
        exec(&self.command, &variables)
    }
}

/// Exits as a shell does if the command cannot be run.
fn exec(words: &[OsString], variables: &Environment) -> Result<()> {
    let (program, arguments) = words.split_first().context("there is no command to run")?;
    let error = std::process::Command::new(program)
        .args(arguments)
        .env_clear()
        .envs(variables.iter())
        .exec();
    tracing::error!("cannot run {} in the container: {error}", program.display());
    std::process::exit(if error.kind() == std::io::ErrorKind::NotFound {
        127
    } else {
        126
    })
}
