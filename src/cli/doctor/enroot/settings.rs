//! Says what becomes of each line of enroot.conf that does not do what it did under Enroot.

use std::ffi::OsStr;

use anyhow::Result;
use pyxis_base::enroot_conf::Setting;

use crate::cli::doctor::report::{Finding, Topic::Enroot};
use crate::config::enroot::{Outcome, parse_switch};
use crate::config::site::Site;
use crate::config::squash_options::flags_without_effect;
use crate::environment::Environment;
use crate::image::Limits;
use crate::processors;

/// What a key means here.
enum Meaning {
    Same,
    Switch,
    /// A switch that only the command can follow.
    OutsideJobs,
    /// Nothing is lost without it, for this reason.
    Needless(&'static str),
    Unknown,
}

fn meaning(key: &str) -> Meaning {
    match key.strip_prefix("ENROOT_") {
        None => Meaning::Same,
        Some(
            "CACHE_PATH" | "CONFIG_PATH" | "CONNECT_TIMEOUT" | "DATA_PATH" | "LIBRARY_PATH"
            | "LOGIN_SHELL" | "MAX_CONNECTIONS" | "MAX_PROCESSORS" | "SQUASH_OPTIONS"
            | "SYSCONF_PATH" | "TEMP_PATH" | "TRANSFER_RETRIES" | "TRANSFER_TIMEOUT",
        ) => Meaning::Same,
        Some(
            "ALLOW_HTTP" | "ALLOW_SUPERUSER" | "FORCE_OVERRIDE" | "MOUNT_HOME" | "REMAP_ROOT"
            | "ROOTFS_WRITABLE" | "UNSHARE_IPC" | "UNSHARE_NET" | "UNSHARE_UTS",
        ) => Meaning::Switch,
        Some("UNSHARE_PID") => Meaning::OutsideJobs,
        Some("RESTRICT_DEV") => Meaning::Needless("a job's /dev has only that job's devices"),
        Some("RUNTIME_PATH") => Meaning::Needless("a container's working files are in its store"),
        Some("GZIP_PROGRAM") => Meaning::Needless("gzip is built in"),
        Some("ZSTD_OPTIONS") => Meaning::Needless("layers are kept unpacked"),
        Some("NATIVE_OVERLAYFS") => Meaning::Needless("overlays are the kernel's, or else copies"),
        Some("BUNDLE_ALL" | "BUNDLE_CHECKSUM") => Meaning::Needless("there is no `enroot bundle`"),
        Some(_) => Meaning::Unknown,
    }
}

pub fn check(site: &Site, job: &Environment) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    site.enroot.evaluate(job, |setting, outcome| {
        findings.extend(check_line(site, setting, outcome));
    })?;
    let fix = "correct ENROOT_SQUASH_OPTIONS in enroot.conf";
    match flags_without_effect(site, job) {
        Ok(flags) if flags.is_empty() => {}
        Ok(flags) => findings.push(Enroot.warning(
            format!(
                "these flags of mksquashfs have no effect: {}",
                flags.join(", ")
            ),
            fix,
        )),
        Err(error) => findings.push(Enroot.fault(format!("{error:#}"), fix)),
    }
    let numbers = [
        Limits::new(site, &site.enroot.given(job)?).err(),
        processors::limit_of(site, job).err(),
    ];
    let fault = |error| {
        Enroot.fault(
            format!("{error:#}"),
            "correct that: until then no image is pulled",
        )
    };
    findings.extend(numbers.into_iter().flatten().map(fault));
    Ok(findings)
}

fn check_line(site: &Site, setting: &Setting, outcome: Outcome) -> Option<Finding> {
    let Setting { name, line, .. } = setting;
    let subject = format!("{}:{line}: {name}", setting.file.display());
    let (state, fix) = match outcome {
        Outcome::Value(value) => return check_value(site, &subject, name, &value),
        Outcome::NoKey => (
            "is no key of Enroot's, so the line is skipped".into(),
            "start the line with the key, or remove it",
        ),
        Outcome::Outranked => (
            "has a value from an earlier line, which wins".into(),
            "remove one of the two lines",
        ),
        Outcome::Failed(cause) => (
            format!("stays unset for a job that is like this one ({cause})"),
            "give the variable a default, as in ${NAME:-default}",
        ),
    };
    Some(Enroot.warning(format!("{subject} {state}"), fix))
}

fn check_value(site: &Site, subject: &str, key: &str, value: &OsStr) -> Option<Finding> {
    if let Some(rival) = rival(site, key) {
        return Some(Enroot.ok(format!("{subject} is outranked by {rival} in pyxis.toml")));
    }
    match meaning(key) {
        Meaning::Same if key.ends_with("_PATH") && value.as_encoded_bytes().first()? != &b'/' => {
            let state =
                format!("{subject} is {value:?}, which is no absolute path, and is not used");
            Some(Enroot.warning(state, "start it with a slash"))
        }
        Meaning::Same => None,
        Meaning::OutsideJobs if matches!(parse_switch(key, Some(value)), Ok(Some(true))) => {
            let state = format!("{subject} counts for `enroot start`, but a job only warns of it");
            Some(Enroot.warning(state, "remove the line, and use `enroot start --pid`"))
        }
        Meaning::Switch | Meaning::OutsideJobs => (parse_switch(key, Some(value)).err())
            .map(|_| Enroot.fault(format!("{subject} is {value:?}"), "write yes or no")),
        Meaning::Needless(reason) => Some(Enroot.ok(format!("{subject} is not needed: {reason}"))),
        Meaning::Unknown => Some(Enroot.ok(format!(
            "{subject} is no setting, so only hooks and later lines see it"
        ))),
    }
}

/// The key of pyxis.toml that is set, and decides the same.
fn rival(site: &Site, key: &str) -> Option<&'static str> {
    let (container, store) = (&site.settings.container, &site.settings.store);
    match key {
        "ENROOT_DATA_PATH" => store.path.as_ref().map(|_| "`path`"),
        "ENROOT_MOUNT_HOME" => container.mount_home.map(|_| "`mount_home`"),
        "ENROOT_REMAP_ROOT" => container.remap_root.map(|_| "`remap_root`"),
        "ENROOT_ROOTFS_WRITABLE" => container.writable.map(|_| "`writable`"),
        _ => None,
    }
}
