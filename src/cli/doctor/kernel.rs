//! Tries what a container needs of the kernel, in a process that is then thrown away.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use pyxis_stepd::user_namespace::Unmapped;

use super::report::{Finding, Topic::Kernel};
use super::store::Place;
use crate::channel::{Channel, Fd};
use crate::runtime::root_mount::{Overlay, mount_fuse};
use crate::runtime::{namespaces, user_namespace};
use crate::store::empty_directory;
use crate::sys::calls::{Call, Missing};
use crate::sys::process::{Credentials, Fork};

/// Root tries things as this user, in the way that the plugin does them for a job.
const NOBODY: Credentials = Credentials {
    uid: 65534,
    gid: 65534,
    groups: Vec::new(),
};

const APPARMOR_SWITCH: &str = "kernel.apparmor_restrict_unprivileged_userns";
const DEBIAN_SWITCH: &str = "kernel.unprivileged_userns_clone";

pub fn check(store: Option<&Place>) -> Vec<Finding> {
    let mut findings = try_in_child(store).unwrap_or_else(|error| {
        let fix = "check that the store's disk has room, and that you may write there";
        vec![Kernel.fault(format!("cannot try a container: {error:#}"), fix)]
    });
    findings.extend(restrictions());
    let missing = Call::ALL.into_iter().filter(|call| call.is_missing());
    findings.extend(missing.map(without));
    findings
}

fn without(call: Call) -> Finding {
    let missing = Missing(call);
    match call {
        Call::OpenTree => Kernel.warning(
            format!("{missing}, so a running container cannot be joined or started again"),
            "upgrade the kernel, or run one step at a time in a container",
        ),
        _ => Kernel.ok(format!("{missing}; older calls do its work")),
    }
}

fn try_in_child(store: Option<&Place>) -> Result<Vec<Finding>> {
    let parent = store.map_or_else(std::env::temp_dir, |place| place.nearest.clone());
    let directory = (tempfile::Builder::new().prefix(".pyxis-doctor-")).tempdir_in(parent)?;
    let mut namespace = Ok(None);
    if rustix::process::geteuid().is_root() {
        std::os::unix::fs::chown(&directory, Some(NOBODY.uid), Some(NOBODY.gid))?;
        namespace = Unmapped::create(&NOBODY)
            .and_then(|new| new.map(true))
            .map(Some);
    }
    let (ours, theirs) = Channel::pair()?;
    let path = directory.path();
    let _child = Fork::run(move || {
        let findings = match namespace.and_then(|namespace| isolate(path, namespace)) {
            Ok(()) => vec![Kernel.ok("user namespaces work"), fuse(), overlay()],
            Err(error) => vec![no_namespace(&error)],
        };
        let _ = theirs.send(&findings);
    })?;
    ours.receive()?.context("the process died")
}

fn isolate(directory: &Path, namespace: Option<Fd>) -> Result<()> {
    std::env::set_current_dir(directory)?;
    match namespace {
        Some(namespace) => {
            NOBODY.assume()?;
            namespaces::enter_user(&namespace)?;
        }
        None => drop(user_namespace::enter_new(true)?),
    }
    namespaces::create_mount_namespace()?;
    let names = ["lower", "upper", "work", "root", "fuse"];
    Ok(names.into_iter().try_for_each(fs::create_dir)?)
}

fn no_namespace(error: &anyhow::Error) -> Finding {
    let fix = if sysctl("user.max_user_namespaces") == Some(0) {
        set_sysctl("user.max_user_namespaces=65536")
    } else if sysctl("user.max_mnt_namespaces") == Some(0) {
        set_sysctl("user.max_mnt_namespaces=65536")
    } else {
        "lift any restriction named below, and run this outside containers and chroots".into()
    };
    // The rest of the message sends its reader here.
    let error = format!("{error:#}");
    Kernel.fault(error.split(": check").next().unwrap_or_default(), fix)
}

fn fuse() -> Finding {
    match mount_fuse("fuse".as_ref()) {
        Ok(_) => Kernel.ok("FUSE works"),
        Err(error) => Kernel.warning(
            format!("a .sqsh file is unpacked before it can start: {error:#}"),
            "run `modprobe fuse` and `chmod 666 /dev/fuse`",
        ),
    }
}

fn overlay() -> Finding {
    let overlay = Overlay {
        directory: ".".as_ref(),
        layers: &["lower".into()],
        upper: "upper".as_ref(),
        work: "work".as_ref(),
        volatile: true,
    };
    let outcome = overlay.mount("root".as_ref());
    // The kernel leaves a directory of mode 0 there.
    let _ = empty_directory("work".as_ref());
    match outcome {
        Ok(()) => Kernel.ok("overlays work on the store's file system"),
        Err(error) => Kernel.warning(
            format!("each container takes a copy of its image: {error:#}"),
            "run `modprobe overlay` on Linux 5.11 or later, and set `path` under [store] in \
             pyxis.toml to a local ext4 or XFS file system",
        ),
    }
}

/// These spare the namespaces that root makes for a job, so the trial may have missed them.
fn restrictions() -> Vec<Finding> {
    let mut findings = Vec::new();
    let loss = "so `pyxis start` and --container-save fail";
    if sysctl(DEBIAN_SWITCH) == Some(0) {
        findings.push(Kernel.fault(
            format!("only root may make user namespaces, {loss}"),
            set_sysctl(&format!("{DEBIAN_SWITCH}=1")),
        ));
    }
    if sysctl(APPARMOR_SWITCH) == Some(1) {
        let label = fs::read_to_string("/proc/self/attr/current").unwrap_or_default();
        findings.push(match label.starts_with("pyxis") {
            true => Kernel.ok("AppArmor lets pyxis use user namespaces"),
            false => Kernel.fault(
                format!("AppArmor restricts user namespaces and has no profile for pyxis, {loss}"),
                "link share/pyxis/apparmor as /etc/apparmor.d/pyxis, and load that with \
                 `apparmor_parser --replace`",
            ),
        });
    }
    findings
}

fn sysctl(name: &str) -> Option<u64> {
    let path = Path::new("/proc/sys").join(name.replace('.', "/"));
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

fn set_sysctl(setting: &str) -> String {
    format!("put {setting} in /etc/sysctl.d/pyxis.conf, and run `sysctl --system`")
}
