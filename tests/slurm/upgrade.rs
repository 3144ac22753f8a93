//! Jobs and steps that release 0.1.0 has queued or started go on under this build.
//!
//! `tests/recorded/0.1.0` holds what that release sent, byte for byte.

use std::fs::{self, File};
use std::io::{IoSlice, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixListener;
use std::sync::LazyLock;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use testbed::{Cluster, Shell, fixtures};

use crate::common::*;

const QUEUED_JOB: &str = include_str!("../recorded/0.1.0/queued-job.env");
const QUEUED_HETJOB: &str = include_str!("../recorded/0.1.0/queued-hetjob.env");
const SCRIPT: &str = include_str!("../recorded/0.1.0/script.env");
const STEP: &str = include_str!("../recorded/0.1.0/step.env");
const MESSAGES: &str = include_str!("../recorded/0.1.0/messages.tsv");

/// The recordings name alice's home. Her second shell has no plugin that could rewrite them.
static SITE: LazyLock<(Cluster, Shell)> = LazyLock::new(|| {
    let cluster = start(Cluster::builder().nodes(3));
    cluster.user("alice").write("data/file", "mounted");
    let unchecked = without_plugin(&cluster.user("alice"));
    (cluster, unchecked)
});

fn with_variables(user: &Shell, recorded: &str) -> Shell {
    let pairs = recorded.lines().map(|line| line.split_once('=').unwrap());
    pairs.fold(user.clone(), |user, (name, value)| user.env(name, value))
}

#[test]
fn a_queued_job_has_all_its_options() {
    let alice = with_variables(&SITE.1, QUEUED_JOB).env("KEPT", "by-job");
    let script = "echo $(id -u) $(pwd) $(cat file) $KEPT $SET $(ls /root/data); hostname own
        touch /file 2>/dev/null || echo read-only";
    let end = alice.sbatch("-w node1", script).wait();
    assert_eq!(
        end.lines(),
        ["0 /data mounted by-job by-option file", "read-only"]
    );
    let saved = "exported container pyxis_queued to /home/alice/saved.sqsh";
    assert!(end.output.contains(saved), "{}", end.output);
}

#[test]
fn each_component_of_a_queued_heterogeneous_job_has_its_own_options() {
    let task = "sh -c 'echo $SLURM_PROCID ${PART:-none} $(grep -c ID=busybox /etc/os-release)'";
    let script = format!("SLURM_CONF=/etc/slurm/slurm.conf srun --het-group=0-2 {task}");
    let job =
        with_variables(&SITE.1, QUEUED_HETJOB).sbatch("-w node1 : -w node2 : -w node3", &script);
    let mut lines = job.wait().lines();
    lines.sort();
    assert_eq!(lines, ["0 first 1", "1 second 1", "2 none 0"]);
}

#[test]
fn a_running_script_starts_steps_with_its_options_and_exports() {
    let digest = (SITE.0.registry()).push("library/busybox", &fixtures::busybox());
    let (before, after) = SCRIPT.split_once("sha256:").unwrap();
    // The image is built from this machine's busybox, so its digest is not the recorded one.
    let recorded = format!("{before}{digest}{}", &after[64..]);
    let script = with_variables(&SITE.0.user("alice"), &recorded).env("NEW", "exported");
    let step = script.run("srun sh -c 'echo $(pwd) $(cat file) $SET $NEW ${PATH%%:*}'");
    assert_eq!(step.success(), "/data mounted by-option exported /venv");
}

#[test]
fn a_running_srun_starts_its_step() {
    let step = with_variables(&SITE.1, STEP).run("srun sh -c 'echo $(id -u) $SET'");
    assert_eq!(step.success(), "0 by-option");
}

#[test]
fn a_step_joins_a_container_whose_keeper_is_of_that_release() {
    let user = user();
    let named = format!("{ON_NODE1} --container-name=old");
    let options = "--container-image=busybox --container-unshare=uts \
        --container-mounts=/shared,/etc:/hostetc,/dev/null:/dev/extra";
    let first = hold(
        &user,
        &format!("{named} {options}"),
        "echo $$; echo here >/tmp/mark",
        "",
    );
    let node = cluster().node(1);
    let process = node.path(format!(
        "/proc/{}/ns",
        first.stdout().lines().next().unwrap()
    ));

    // This test answers in the keeper's place, with the recorded text and the step's namespaces.
    let container = node.path(format!(
        "/var/lib/pyxis/{}/containers/pyxis_old",
        user.uid()
    ));
    let mut entries = fs::read_dir(&container).unwrap().flatten();
    let socket = entries.find(|entry| entry.file_name().to_string_lossy().starts_with("keeper-"));
    fs::remove_file(socket.unwrap().path()).unwrap();
    let directory = File::open(&container).unwrap();
    let path = format!("/proc/self/fd/{}/keeper-recorded", directory.as_raw_fd());
    let listener = UnixListener::bind(&path).unwrap();
    std::os::unix::fs::chown(&path, Some(user.uid()), None).unwrap();
    let text = MESSAGES
        .lines()
        .find_map(|line| line.strip_prefix("join-reply\t4\t"));
    let mut body = tempfile::tempfile().unwrap();
    body.write_all(text.unwrap().as_bytes()).unwrap();
    let namespaces =
        ["user", "mnt", "uts", "mnt"].map(|name| File::open(process.join(name)).unwrap());

    let joining = user.spawn(&format!(
        "{named}:exec sh -c 'cat /tmp/mark; ls /dev/extra'"
    ));
    let descriptors = Vec::from_iter([&body].into_iter().chain(&namespaces).map(File::as_fd));
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(5))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    assert!(control.push(SendAncillaryMessage::ScmRights(&descriptors)));
    listener.set_nonblocking(true).unwrap();
    let (caller, _) = testbed::wait_for("the joining step", || listener.accept().ok());
    rustix::net::sendmsg(
        caller,
        &[IoSlice::new(b"\0")],
        &mut control,
        SendFlags::empty(),
    )
    .unwrap();
    assert_eq!(joining.wait().lines(), ["here", "/dev/extra"]);
    first.wait().success();
}
