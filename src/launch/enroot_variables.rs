//! The variables that Enroot gives to hooks, and fills into the files of a site and an image.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::drop_ins::ROOT_VARIABLE;
use super::request::{Request, UserNamespace};
use crate::devices::is_selection_variable;
use crate::environment::Environment;
use crate::runtime::namespaces::Isolation;
use crate::store::container::Record;

/// Scripts compare Enroot's version, so it starts with the release that this one stands in for.
pub const ENROOT_VERSION: &str = concat!("4.1.2+pyxis-rs.", env!("CARGO_PKG_VERSION"));
pub(super) const DIGEST_VARIABLE: &str = "PYXIS_IMAGE_DIGEST";

/// Hooks that run under `set -u` count on these having a value.
const DEFAULTS: [(&str, &str); 8] = [
    ("ENROOT_GZIP_PROGRAM", "gzip"),
    ("ENROOT_ZSTD_OPTIONS", "-1"),
    ("ENROOT_SQUASH_OPTIONS", "-comp zstd"),
    ("ENROOT_MAX_CONNECTIONS", "10"),
    ("ENROOT_CONNECT_TIMEOUT", "30"),
    ("ENROOT_TRANSFER_TIMEOUT", "0"),
    ("ENROOT_TRANSFER_RETRIES", "0"),
    ("ENROOT_NATIVE_OVERLAYFS", "true"),
];

pub(super) const UNSHARE_SWITCHES: [(Isolation, &str); 3] = [
    (Isolation::Network, "ENROOT_UNSHARE_NET"),
    (Isolation::Ipc, "ENROOT_UNSHARE_IPC"),
    (Isolation::Uts, "ENROOT_UNSHARE_UTS"),
];

pub const UNSHARE_PID: &str = "ENROOT_UNSHARE_PID";

/// What the variables describe.
pub(super) struct Facts<'a> {
    pub request: &'a Request<'a>,
    pub job: &'a Environment,
    /// Enroot's settings in force.
    pub settings: &'a Environment,
    pub isolated: &'a [Isolation],
    pub root: &'a Path,
    pub record: &'a Record,
}

/// The job's variables, with Enroot's as they are for this container. A switch that is off is unset.
pub(super) fn exported(facts: Facts) -> Environment {
    let Facts {
        request, record, ..
    } = facts;
    let mut variables = facts.job.clone();
    variables.retain(|name| !is_enroots(name) && name != DIGEST_VARIABLE);
    variables.extend(DEFAULTS);
    let processors = rustix::thread::sched_getaffinity(None).map_or(1, |cpus| cpus.count());
    variables.set("ENROOT_MAX_PROCESSORS", processors.to_string());
    for (name, value) in facts.settings.iter() {
        match is_enroots(name) && is_no(value) {
            true => drop(variables.remove(name)),
            false => variables.set(name, value),
        }
    }
    let is_privileged = matches!(request.user_namespace, UserNamespace::Host);
    let switches = [
        ("ENROOT_REMAP_ROOT", request.switches.remap_root),
        ("ENROOT_MOUNT_HOME", request.switches.mount_home),
        ("ENROOT_ROOTFS_WRITABLE", request.switches.writable),
        ("ENROOT_ALLOW_SUPERUSER", is_privileged),
        (UNSHARE_PID, request.unshares_pids),
    ];
    let unshared = UNSHARE_SWITCHES.map(|(kind, name)| (name, facts.isolated.contains(&kind)));
    for (name, is_on) in switches.into_iter().chain(unshared) {
        match is_on {
            true => variables.set(name, "y"),
            false => drop(variables.remove(name)),
        }
    }
    variables.extend(request.hook_variables.iter());
    variables.extend([
        ("ENROOT_VERSION", ENROOT_VERSION),
        ("PYXIS_IMAGE_NAME", &record.image),
    ]);
    variables.extend((record.digest.iter()).map(|digest| (DIGEST_VARIABLE, digest.to_string())));
    variables.set(ROOT_VARIABLE, facts.root);
    variables
}

/// The variables that choose devices. Under Enroot, the host's `NVIDIA_*` and `MELLANOX_*` outrank the
/// image's, and do not enter the container.
pub(super) fn for_devices(
    request: &Request,
    settings: &Environment,
    container: &Environment,
) -> Environment {
    let counts = |name: &OsStr| {
        let starts = |prefix: &[u8]| name.as_bytes().starts_with(prefix);
        // The job's own selection has had its rank in `container`.
        let is_ranked = is_selection_variable(name) && request.inherited_variables.contains(name);
        (starts(b"NVIDIA_") || starts(b"MELLANOX_"))
            && !is_ranked
            && !request.explicit_variables.contains(name)
            && !request.file_variables.keys().any(|own| name == &**own)
    };
    let mut variables = container.clone();
    variables.extend(settings.iter().filter(|(name, _)| counts(name)));
    variables
}

pub(super) fn is_enroots(name: &OsStr) -> bool {
    name.as_bytes().starts_with(b"ENROOT_")
}

fn is_no(value: &OsStr) -> bool {
    (["n", "no", "f", "false"].iter()).any(|word| value.eq_ignore_ascii_case(word))
}
