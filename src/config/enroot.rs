//! What a site and its users keep in Enroot's directories.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use pyxis_base::enroot_conf::{self, files};
pub use pyxis_base::enroot_conf::{SITE_DIRECTORY, lines, read};

use super::expand::expand;
use crate::environment::Environment;

/// Files that Enroot ships, for work that is built in here.
const STOCK_FILES: [&str; 12] = [
    "10-aptfix.sh",
    "10-cgroups.sh",
    "10-devices.sh",
    "10-home.sh",
    "10-localtime.sh",
    "10-shadow.sh",
    "50-slurm-pmi.sh",
    "50-slurm-pytorch.sh",
    "98-nvidia.sh",
    "99-mellanox.sh",
    "10-system.fstab",
    "20-config.fstab",
];

/// The values of `enroot.conf` and `enroot.conf.d`, unexpanded.
#[derive(Clone, Debug, Default)]
pub struct EnrootSettings {
    directory: PathBuf,
    values: Environment,
}

/// The kinds of file that add to every container.
#[derive(Clone, Copy)]
pub enum DropIn {
    Variables,
    Mounts,
    Hooks,
}

impl EnrootSettings {
    pub fn load(directory: &Path) -> Result<Self> {
        let values = enroot_conf::values(directory)?;
        let directory = directory.to_owned();
        Ok(Self { directory, values })
    }

    pub fn values(&self) -> &Environment {
        &self.values
    }

    /// Each setting's value for the calling user, whose own variables outrank the files.
    pub(crate) fn in_force(&self, environment: &Environment) -> Result<Environment> {
        let mut variables = environment.clone();
        if let Some(home) = environment.path("HOME") {
            variables.set_default("XDG_CONFIG_HOME", home.join(".config"));
            variables.set_default("XDG_DATA_HOME", home.join(".local/share"));
        }
        let mut settings = Environment::default();
        for (name, text) in self.values.iter() {
            let value = expand(&text.to_string_lossy(), &variables)?;
            settings.set(name, value);
        }
        let is_setting = |name: &std::ffi::OsStr| {
            let name = name.to_string_lossy();
            let prefixes = ["ENROOT_", "NVIDIA_", "MELLANOX_", "SSL_CERT_"];
            prefixes.iter().any(|prefix| name.starts_with(prefix)) || name.ends_with("_proxy")
        };
        settings.extend(environment.iter().filter(|(name, _)| is_setting(name)));
        Ok(settings)
    }

    /// A yes-or-no setting: the job's, else `preferred` from `pyxis.toml`, else Enroot's.
    pub fn switch(
        &self,
        name: &str,
        job: &Environment,
        preferred: Option<bool>,
    ) -> Result<Option<bool>> {
        match job.switch(name)?.or(preferred) {
            Some(on) => Ok(Some(on)),
            None => self.values.switch(name).context("enroot.conf"),
        }
    }

    /// A directory that the site set, expanded for this user.
    pub fn path(&self, name: &str, job: &Environment) -> Result<Option<PathBuf>> {
        let Some(text) = self.values.text(name) else {
            return Ok(None);
        };
        let mut variables = job.clone();
        if let Some(home) = job.path("HOME") {
            variables.set_default("XDG_CONFIG_HOME", home.join(".config"));
            variables.set_default("XDG_DATA_HOME", home.join(".local/share"));
        }
        let path = expand(text, &variables).with_context(|| format!("{name} in enroot.conf"))?;
        Ok(Some(PathBuf::from(path)).filter(|path| path.is_absolute()))
    }

    /// The user's own directory, `~/.config/enroot` by default.
    pub fn user_directory(&self, job: &Environment) -> Result<Option<PathBuf>> {
        if let Some(path) = job.path("ENROOT_CONFIG_PATH") {
            return Ok(Some(path.to_owned()));
        }
        Ok(self
            .path("ENROOT_CONFIG_PATH", job)?
            .or_else(|| Some(job.path("XDG_CONFIG_HOME")?.join("enroot")))
            .or_else(|| Some(job.path("HOME")?.join(".config/enroot"))))
    }

    /// The site's files of one kind and then the user's, each in name order.
    pub fn drop_ins(&self, kind: DropIn, job: &Environment) -> Result<Vec<PathBuf>> {
        let (folder, extension) = match kind {
            DropIn::Variables => ("environ.d", "env"),
            DropIn::Mounts => ("mounts.d", "fstab"),
            DropIn::Hooks => ("hooks.d", "sh"),
        };
        let mut found = files(&self.directory.join(folder), extension)?;
        if let Some(own) = self.user_directory(job)? {
            found.extend(files(&own.join(folder), extension)?);
        }
        found.retain(|path| !STOCK_FILES.iter().any(|stock| path.ends_with(stock)));
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_files_win_and_both_spellings_read() {
        let site = tempfile::tempdir().unwrap();
        let main = "\u{feff}ENROOT_REMAP_ROOT \t y # why\r\n#ENROOT_X n\r\nENROOT_MOUNT_HOME=n\r\n";
        std::fs::write(site.path().join("enroot.conf"), main).unwrap();
        std::fs::create_dir(site.path().join("enroot.conf.d")).unwrap();
        let extra = site.path().join("enroot.conf.d/1.conf");
        std::fs::write(extra, "ENROOT_MOUNT_HOME = \"yes\"").unwrap();
        let expected = [("ENROOT_MOUNT_HOME", "yes"), ("ENROOT_REMAP_ROOT", "y")];
        let settings = EnrootSettings::load(site.path()).unwrap();
        assert_eq!(settings.values(), &Environment::from_iter(expected));
    }
}
