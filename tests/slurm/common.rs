//! The cluster that most tests share, and what they say again and again.

use std::sync::LazyLock;

pub use testbed::example;
use testbed::{Cluster, ClusterBuilder, Compression, Image, Layer, Running, Shell, Tar, fixtures};

pub const BUSYBOX: &str = "srun --container-image=busybox";
pub const DEBIAN: &str = "srun --container-image=debian";
/// For what is stored on a node.
pub const ON_NODE1: &str = "srun -w node1";

static SHARED: LazyLock<Cluster> = LazyLock::new(|| {
    let cluster = start(Cluster::builder());
    cluster
        .registry()
        .push("library/debian", &fixtures::debian());
    cluster
});

pub fn cluster() -> &'static Cluster {
    &SHARED
}

/// A user of the shared cluster whom no other test has.
pub fn user() -> Shell {
    cluster().new_user()
}

/// A cluster of a test's own, with the image `busybox`.
pub fn start(builder: ClusterBuilder) -> Cluster {
    let cluster = builder.start();
    cluster
        .registry()
        .push("library/busybox", &fixtures::busybox());
    cluster
}

pub fn busybox_with(files: Tar) -> Image {
    fixtures::busybox().layer(Layer::from_tar(&files.into_bytes(), Compression::Gzip))
}

/// Puts an image in the shared cluster's registry, and returns an srun that runs in it.
pub fn srun_in(name: &str, image: &Image) -> String {
    cluster().registry().push(&format!("library/{name}"), image);
    format!("srun --container-image={name}")
}

/// Makes `file` from busybox and what `script` adds in the current directory, as Enroot would.
pub fn make_sqsh(user: &Shell, file: &str, script: &str) {
    user.write("busybox.tar", fixtures::busybox_tar().into_bytes());
    user.run(&format!(
        "rm -rf tree; mkdir tree; (cd tree; tar -xf ../busybox.tar; echo PATH=/bin >etc/environment\n{script}\n)
        mksquashfs tree {file} -all-root -noappend -quiet -no-progress -comp lzo -noD"
    ))
    .success();
}

/// A script that serves `/shared/export` at `/srv`, past the page cache. The option for that differs with FUSE 3.
pub fn uncached_file_server(options: &str) -> String {
    let rest = format!("{options} /shared/export /srv");
    format!(
        "install -d -m 1777 /shared/export; bindfs --direct-io {rest} || bindfs -o direct_io {rest}"
    )
}

/// Starts a step that runs `first`, stays until its stdin is closed, and then runs `last`.
pub fn hold(user: &Shell, srun: &str, first: &str, last: &str) -> Running {
    let mut step = user.spawn(&format!(
        "{srun} sh -ec '{first}\necho ready; cat >/dev/null\n{last}'"
    ));
    step.wait_for_output("ready\n");
    step
}

/// The names in a directory of the user's store on node1.
pub fn stored(cluster: &Cluster, user: &Shell, area: &str) -> Vec<String> {
    let directory = cluster
        .node(1)
        .path(format!("/var/lib/pyxis/{}/{area}", user.uid()));
    let entries = std::fs::read_dir(directory).unwrap();
    entries
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect()
}

/// Asserts that the user soon has no process, and no remains of a step on node1.
#[track_caller]
pub fn assert_tidy(cluster: &Cluster, user: &Shell) {
    cluster.assert_nothing_left_of(user);
    testbed::wait_until("the store is tidy", || {
        ["steps", "scratch", "trash"]
            .iter()
            .all(|area| stored(cluster, user, area).is_empty())
    });
}

/// Waits for a process of the user whose command line has `text`, and kills it.
pub fn kill(cluster: &Cluster, user: &Shell, text: &str) {
    let is_wanted =
        |process: &testbed::Process| process.uid == user.uid() && process.command.contains(text);
    let process = testbed::wait_for(text, || cluster.processes().into_iter().find(is_wanted));
    user.run(&format!("kill -KILL {}", process.pid)).success();
}

/// The user's shell as on a submit host that lacks the plugin.
pub fn without_plugin(user: &Shell) -> Shell {
    user.run("mkdir conf; grep -v PlugStack /etc/slurm/slurm.conf >conf/slurm.conf")
        .success();
    let elsewhere = user.env("SLURM_CONF", &format!("{}/conf/slurm.conf", user.home()));
    assert!(!elsewhere.run("srun --help").success().contains("[pyxis]"));
    elsewhere
}

/// The user's shell with `enroot` on its `PATH`, as the package `pyxis-rs-enroot` has it.
pub fn with_enroot(user: &Shell) -> Shell {
    let link = "mkdir bin; ln -s $(which pyxis) bin/enroot; echo ~/bin:$PATH";
    user.env("PATH", &user.run(link).success())
}

/// The user's store on any node.
pub fn store_of(user: &Shell) -> String {
    format!("/var/lib/pyxis/{}", user.uid())
}

/// The command that a failed save has told the user to run, writing to `rescued.sqsh`.
pub fn recovery(message: &str) -> String {
    let command = message
        .split('`')
        .find(|part| part.starts_with("pyxis export"))
        .expect(message);
    format!("{ON_NODE1} {}", command.replace("FILE", "rescued.sqsh"))
}

/// As [`hold`], for a job's only step. Also returns the job's id.
pub fn hold_job(user: &Shell, srun: &str, first: &str) -> (Running, String) {
    let step = hold(user, srun, &format!("{first}\necho $SLURM_JOB_ID"), "");
    let job = step.stdout().lines().nth_back(1).unwrap().to_owned();
    (step, job)
}

/// Runs `command` on a terminal of 24 by 80. Each of `dialogue` is `AWAITED=>TYPED`, where a `TYPED`
/// of `resize` makes the terminal 50 by 132. Returns all that was shown, and then `exit` and the code.
pub fn on_terminal(user: &Shell, command: &str, dialogue: &[&str]) -> String {
    user.write("terminal.py", include_str!("terminal.py"));
    let user = user
        .env("COMMAND", command)
        .env("DIALOGUE", &dialogue.join("|"));
    user.run("TERM=vt100 python3 terminal.py")
        .success()
        .replace('\r', "")
}

/// For the first shell in a container with `PS1=prompt:`. It checks its terminal, a resize and Ctrl-C, and exits with 5.
pub const SHELL_DIALOGUE: [&str; 5] = [
    "prompt:=>echo $(tty) $TERM $(stty size)\n",
    "/dev/pts/0 vt100 24 80=>resize",
    "=>until [ \"$(stty size)\" = '50 132' ]; do sleep 0.1; done; sh -c 'echo $((6 * 7)); exec sleep 600'\n",
    "42=>\x03",
    "prompt:=>sleep 600 & exit 5\n",
];
