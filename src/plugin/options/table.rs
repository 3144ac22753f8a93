//! The options of srun, sbatch and salloc.

use std::ffi::OsString;

use pyxis_spank::{GivenOption, OptionSpec};

use crate::messages::{Key, Setting};

#[derive(Clone, Copy)]
pub enum Effect {
    /// Takes a value, which `--help` shows as this.
    Value(&'static str),
    Turns(bool),
}

pub struct Flag {
    pub name: &'static str,
    pub setting: Setting,
    pub effect: Effect,
    pub help: &'static str,
}

const fn flag(name: &'static str, setting: Setting, effect: Effect, help: &'static str) -> Flag {
    Flag {
        name,
        setting,
        effect,
        help,
    }
}

#[rustfmt::skip]
pub static FLAGS: [Flag; 19] = {
    use Effect::{Turns, Value};
    use Setting::*;
    [
        flag("container-image", Image, Value("[USER@][REGISTRY#]IMAGE[:TAG]|PATH"),
            "[pyxis] run in this image: a registry's, or a SquashFS file"),
        flag("container-mounts", Mounts, Value("SRC[:DST[:FLAGS]][,...]"),
            "[pyxis] mount host paths in the container; FLAGS are joined by +, as in ro+nosuid, \
             and sqsh mounts the content of a SquashFS file"),
        flag("container-workdir", Workdir, Value("PATH"),
            "[pyxis] start in this directory of the container"),
        flag("container-name", Name, Value("NAME[:MODE]"),
            "[pyxis] keep the container under this name, reuse it, or join it if it runs; \
             MODE is auto, create, exec or no_exec"),
        flag("container-save", Save, Value("PATH"),
            "[pyxis] save the container as a SquashFS file, or push it to docker://REGISTRY/IMAGE:TAG, when the step ends"),
        flag("container-env", Env, Value("NAME[=VALUE][,...]"),
            "[pyxis] let these variables of the job win over the image's"),
        flag("container-unshare", Unshare, Value("net,ipc,uts"),
            "[pyxis] give the container its own namespaces of these kinds"),
        flag("container-mount-home", MountHome, Turns(true), "[pyxis] mount your home directory"),
        flag("no-container-mount-home", MountHome, Turns(false), "[pyxis] do not mount your home directory"),
        flag("container-mount-cwd", MountCwd, Turns(true), "[pyxis] mount the job's directory, and start there"),
        flag("no-container-mount-cwd", MountCwd, Turns(false), "[pyxis] do not mount the job's directory"),
        flag("container-remap-root", RemapRoot, Turns(true), "[pyxis] appear as root in the container, without gaining a privilege"),
        flag("no-container-remap-root", RemapRoot, Turns(false), "[pyxis] appear as yourself in the container"),
        flag("container-writable", Writable, Turns(true), "[pyxis] let the container's files be changed"),
        flag("container-readonly", Writable, Turns(false), "[pyxis] make the container's files read-only"),
        flag("container-entrypoint", Entrypoint, Turns(true), "[pyxis] run the image's entrypoint first"),
        flag("no-container-entrypoint", Entrypoint, Turns(false), "[pyxis] do not run the image's entrypoint"),
        flag("container-entrypoint-log", EntrypointLog, Turns(true), "[pyxis] show the entrypoint's output"),
        flag("no-container", OnHost, Turns(true), "[pyxis] run on the host, whatever options were inherited"),
    ]
};

/// A [`Flag`] for any [`Key`].
#[derive(Clone, Copy)]
pub(crate) struct Row {
    pub name: &'static str,
    pub key: Key,
    pub effect: Effect,
    help: &'static str,
}

const fn row(name: &'static str, key: Key, effect: Effect, help: &'static str) -> Row {
    Row {
        name,
        key,
        effect,
        help,
    }
}

/// The options that [`FLAGS`] lacks. Its length is part of the library's interface.
#[rustfmt::skip]
const FURTHER_ROWS: [Row; 6] = {
    use Effect::{Turns, Value};
    [
        row("environment", Key::Environment, Value("NAME|PATH"),
            "[pyxis] take container options from this TOML file; `pyxis environment` lists the names"),
        row("container-tmp", Key::Tmp, Value("memory|disk"), "[pyxis] keep the container's /tmp there"),
        row("container-slurm-commands", Key::SlurmCommands, Turns(true),
            "[pyxis] let every step in the container call srun, scontrol and their kin"),
        row("no-container-slurm-commands", Key::SlurmCommands, Turns(false),
            "[pyxis] give the container none of Slurm's commands, even for a batch script"),
        row("container-warn-unsaved", Key::WarnUnsaved, Turns(true),
            "[pyxis] warn if files that look like results end with the container"),
        row("no-container-warn-unsaved", Key::WarnUnsaved, Turns(false),
            "[pyxis] do not warn of files that end with the container"),
    ]
};

/// All options.
pub(crate) static ROWS: [Row; FLAGS.len() + FURTHER_ROWS.len()] = {
    let mut rows = [FURTHER_ROWS[0]; FLAGS.len() + FURTHER_ROWS.len()];
    let mut position = 0;
    while position < rows.len() {
        rows[position] = match position.checked_sub(FLAGS.len()) {
            None => FLAGS[position].row(),
            Some(further) => FURTHER_ROWS[further],
        };
        position += 1;
    }
    rows
};

/// [`ROWS`] as Slurm registers them.
pub(crate) const SPECS: [OptionSpec; ROWS.len()] = {
    let mut specs = [ROWS[0].spec(); ROWS.len()];
    let mut position = 0;
    while position < specs.len() {
        specs[position] = ROWS[position].spec();
        position += 1;
    }
    specs
};

/// An option as Slurm has parsed it.
pub struct CommandLineOption {
    pub flag: &'static Flag,
    pub value: OsString,
}

/// The row of an option that Slurm has parsed, and its value.
pub(crate) fn with_row(GivenOption { position, value }: GivenOption) -> (Row, OsString) {
    (ROWS[position], value)
}

impl Flag {
    pub(super) const fn row(&self) -> Row {
        row(
            self.name,
            Key::Setting(self.setting),
            self.effect,
            self.help,
        )
    }

    /// The variable that holds its default, such as `PYXIS_CONTAINER_MOUNT_HOME`.
    pub fn variable(&self) -> Option<String> {
        self.row().variable()
    }

    /// The two variables in which Slurm itself passes it on.
    pub fn slurm_variables(&self) -> [String; 2] {
        self.row().slurm_variables()
    }
}

impl Row {
    const fn spec(&self) -> OptionSpec {
        let value = match self.effect {
            Effect::Value(form) => Some(form),
            Effect::Turns(_) => None,
        };
        OptionSpec {
            name: self.name,
            value,
            help: self.help,
        }
    }

    pub fn variable(&self) -> Option<String> {
        let has_one = self.name.starts_with("container-") || self.key == Key::Environment;
        has_one.then(|| format!("PYXIS_{}", self.name.to_uppercase().replace('-', "_")))
    }

    pub fn slurm_variables(&self) -> [String; 2] {
        let name = format!("_SLURM_SPANK_OPTION_pyxis_{}", self.name.replace('-', "_"));
        [format!("SLURM_SPANK_{name}"), name]
    }
}

impl Key {
    /// Its first option.
    pub fn row(self) -> &'static Row {
        let found = ROWS.iter().find(|row| row.key == self);
        found.expect("every key has an option")
    }

    pub fn is_list(self) -> bool {
        matches!(self, Self::Setting(setting) if setting.is_list())
    }
}

impl Setting {
    /// Its first option.
    pub fn flag(self) -> &'static Flag {
        let found = FLAGS.iter().find(|flag| flag.setting == self);
        found.expect("every setting has an option")
    }

    /// Whether an option that is given twice adds up.
    pub fn is_list(self) -> bool {
        matches!(self, Self::Mounts | Self::Env | Self::Unshare)
    }
}
