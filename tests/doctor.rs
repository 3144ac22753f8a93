//! `pyxis doctor` on healthy machines, and on machines with one fault each.

use std::sync::LazyLock;

use serde_json::Value;
use testbed::gpus::{DRIVER_VERSION, Layout, Tree};
use testbed::{Cluster, Output};

/// The node has GPUs and a disk for its stores.
static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| {
    let gpus = Tree::new().nvidia_gpus().nvidia_driver(Layout::Debian);
    let cluster = Cluster::builder()
        .nodes(1)
        .gres("gpu:4", "Name=gpu File=/dev/nvidia[0-3]")
        .settings("[store]\nmin_free = '0'\n")
        .node_setup("mount -t tmpfs spool /var/spool");
    gpus.install(cluster).start()
});

const AS_ALICE: &str = "setpriv --reuid alice --regid alice --init-groups env HOME=/home/alice";

/// Runs `script` on the node as root, where its changes to settings, stores and mounts stay its own.
fn in_private(script: &str) -> Output {
    CLUSTER.user("alice");
    let private = "copy=$(mktemp -d); mkdir $copy/upper $copy/work
        mount -t overlay -o lowerdir=/etc,upperdir=$copy/upper,workdir=$copy/work etc /etc
        mount --bind $(mktemp -d) /var/lib; chmod 755 /var/lib
        mount --bind $(mktemp -d) /home/alice; chown alice: /home/alice
        setting() { echo \"$1\" >>/etc/pyxis/pyxis.toml; }
        plugstack() { printf '%s\\n' \"$@\" >/etc/slurm/plugstack.conf; }";
    let root = CLUSTER.node(1).user("root").env("PLUGIN", Cluster::PLUGIN);
    let root = root.env("SCRIPT", &format!("{private}\n{script}"));
    root.run("unshare --mount bash -ec \"$SCRIPT\"")
}

/// Asserts that the findings which are not `ok` are `expected`: each a level, a part of the state
/// and a part of the fix.
#[track_caller]
fn assert_complaints(output: Output, expected: &[[&str; 3]]) {
    let mut findings: Vec<Value> = serde_json::from_str(&output.stdout).expect(&output.stderr);
    findings.retain(|finding| finding["level"] != "ok");
    assert_eq!(
        findings.len(),
        expected.len(),
        "{expected:?} in {findings:#?}"
    );
    for (finding, parts) in findings.iter().zip(expected) {
        for (key, part) in ["level", "state", "fix"].into_iter().zip(parts) {
            assert!(finding[key].as_str().unwrap().contains(part), "{finding:#}");
        }
    }
    let has_fault = expected.iter().any(|parts| parts[0] == "fault");
    assert_eq!(output.code, i32::from(has_fault), "{output}");
}

#[track_caller]
fn after(damage: &str, expected: [&str; 3]) {
    let output = in_private(&format!("{damage}\npyxis doctor --json"));
    assert_complaints(output, &[expected]);
}

#[test]
fn a_healthy_node_passes_for_root_and_for_a_user_and_keeps_no_trace() {
    for user in ["", AS_ALICE] {
        let script = format!("{user} pyxis doctor; find /var/lib /home/alice -mindepth 1");
        let lines = in_private(&script).lines();
        assert!(
            lines.iter().all(|line| line.starts_with("ok ")),
            "{lines:#?}"
        );
        for expected in [
            "settings  /etc/pyxis/pyxis.toml is valid",
            "kernel    user namespaces work",
            "kernel    FUSE works",
            "kernel    overlays work",
            " can load the plugin",
            &format!(
                "plugin    /etc/slurm/plugstack.conf:1 loads {}",
                Cluster::PLUGIN
            ),
            "gpus      4 from NVIDIA",
            &format!("gpus      NVIDIA's driver {DRIVER_VERSION} is installed"),
            "gpus      Slurm hands out 4 on node1",
        ] {
            assert!(
                lines.iter().any(|line| line.contains(expected)),
                "{lines:#?}"
            );
        }
    }
}

#[test]
fn a_slurm_that_drops_the_plugins_log_lines_is_found() {
    let nowhere = [
        "warning",
        "lines about container starts",
        "set SlurmdLogFile",
    ];
    let without_file = "sed -i /SlurmdLogFile/d /etc/slurm/slurm.conf";
    after(without_file, nowhere);
    after("echo SlurmdDebug=Error >>/etc/slurm/slurm.conf", nowhere);
    let syslog = "echo SlurmdSyslogDebug=info >>/etc/slurm/slurm.conf";
    assert_complaints(
        in_private(&format!("{without_file}; {syslog}; pyxis doctor --json")),
        &[],
    );
}

#[test]
fn a_machine_without_slurm_passes() {
    let output = in_private(&format!("rm -r /etc/slurm; {AS_ALICE} pyxis doctor"));
    assert!(output.success().contains("no slurm.conf found"));
}

#[test]
fn a_fault_comes_with_its_fix_and_the_other_checks_go_on() {
    let output = in_private("setting 'max_sise = 1'; pyxis doctor");
    output.fails_with("found 1 fault\n");
    let lines: Vec<_> = output.stdout.lines().collect();
    assert!(
        lines[0].starts_with("fault    settings  /etc/pyxis/pyxis.toml:3: "),
        "{output}"
    );
    assert!(lines[1].starts_with("                   fix: correct the file"));
    assert!(output.stdout.contains("user namespaces work"));
}

#[test]
fn the_kernels_refusals_are_found() {
    // The limit belongs to the namespace that it is set in.
    let no_more = "unshare --map-current-user --keep-caps sh -c \
        'echo 0 >/proc/sys/user/max_user_namespaces; pyxis doctor --json'";
    let hide_slurm = "rm -r /etc/slurm";
    assert_complaints(
        in_private(&format!("{hide_slurm}; {AS_ALICE} {no_more}")),
        &[[
            "fault",
            "cannot create a user namespace",
            "user.max_user_namespaces=65536",
        ]],
    );
    after(
        "mount --bind /etc/shadow /dev/fuse",
        ["warning", "cannot open /dev/fuse", "chmod 666 /dev/fuse"],
    );
    let switch =
        |name| format!("mount -t tmpfs fake /proc/sys/kernel; cd /proc/sys/kernel; {name}");
    after(
        &switch("echo 1 >apparmor_restrict_unprivileged_userns"),
        ["fault", "has no profile for pyxis", "apparmor_parser"],
    );
    after(
        &switch("echo 0 >unprivileged_userns_clone"),
        ["fault", "only root may", "unprivileged_userns_clone=1"],
    );
}

#[test]
fn a_bad_place_for_the_store_is_found() {
    let path = "`path` under [store]";
    after(
        "setting \"path = '/etc/store'\"",
        ["warning", "takes a copy of its image", path],
    );
    after(
        "mount -t tmpfs memory /var/lib",
        ["warning", "is on a tmpfs", path],
    );
    after(
        "mount -o remount,bind,noexec /var/lib",
        ["fault", "mounted noexec", path],
    );
    after(
        "mkdir -p /var/lib/pyxis/0",
        ["fault", "its mode 755 lets others in", path],
    );
    after(
        "sed -i s/0/100%/ /etc/pyxis/pyxis.toml",
        ["warning", "min_free (100%)", "lower min_free"],
    );
    after(
        "mount --bind /var/lib /var/spool/slurmd",
        [
            "warning",
            "shares a disk with slurmd's /var/spool/slurmd",
            path,
        ],
    );
    after(
        "mkdir -m 777 /etc/cache; setting \"shared_cache = '/etc/cache'\"",
        [
            "warning",
            "replace each other's images",
            "-m 1777 /etc/cache",
        ],
    );
}

#[test]
fn a_release_that_refuses_the_plugin_is_named() {
    after(
        "mkdir /etc/bin; PATH=/etc/bin:$PATH
        printf '#!/bin/sh\\necho slurm 20.11.9' >/etc/bin/sinfo; chmod +x /etc/bin/sinfo",
        [
            "fault",
            "Slurm 20.11.9 refuses the plugin, which is known to fit only 21.08, ",
            "spank.h",
        ],
    );
}

#[test]
fn mistakes_in_plugstack_conf_are_found() {
    let line = "share/pyxis/pyxis.conf";
    let other = "mkdir /etc/slurm/d; cp /bin/true /etc/spank_pyxis.so
        echo required /etc/spank_pyxis.so >/etc/slurm/d/nvidia.conf";
    for (damage, expected) in [
        (
            "plugstack \"# required $PLUGIN\"",
            ["fault", "does not load spank_pyxis.so", line],
        ),
        (
            "plugstack 'required /no/spank_pyxis.so'",
            ["fault", "No such file", line],
        ),
        (
            "plugstack 'include plugstack.conf'",
            ["fault", "includes itself", "mend"],
        ),
        (
            "plugstack \"optional $PLUGIN\"",
            ["warning", "run on the host", "`required`"],
        ),
        (
            "plugstack '' \"required $PLUGIN container_scope=user\"",
            ["fault", "use global or job", "plugstack.conf:2"],
        ),
        (
            &format!("{other}; plugstack 'include /etc/slurm/d/*.conf'"),
            [
                "fault",
                "nvidia.conf:1 loads /etc/spank_pyxis.so, which is another Pyxis",
                line,
            ],
        ),
        (
            &format!("{other}; plugstack \"required $PLUGIN\" 'include d/*'"),
            ["fault", "nvidia.conf:1 both load a Pyxis", "keep only"],
        ),
        (
            "install -o alice $PLUGIN /etc; plugstack 'required /etc/spank_pyxis.so'",
            ["warning", "others can change", "give it to root"],
        ),
        (
            "cp $PLUGIN /etc; plugstack 'required /etc/spank_pyxis.so'
            mount -t tmpfs none /usr/local/bin; PATH=$PATH:${PLUGIN%/*}",
            [
                "fault",
                "the program `pyxis` is in none of",
                "beside the library",
            ],
        ),
    ] {
        after(damage, expected);
    }
}

#[test]
fn gpus_that_jobs_cannot_use_or_can_steal_are_found() {
    let unconstrained = ["warning", "nothing stops a user", "ConstrainDevices=yes"];
    for (damage, expected) in [
        ("sed -i s/=yes/=no/ /etc/slurm/cgroup.conf", unconstrained),
        (
            "sed -i s,task/cgroup,task/none, /etc/slurm/slurm.conf",
            unconstrained,
        ),
        (
            "rm /etc/slurm/gres.conf",
            ["warning", "no job's container gets one", "gres.conf"],
        ),
        (
            "sed -i s/0-3/2-5/ /etc/slurm/gres.conf",
            ["fault", "/dev/nvidia5, which node1", "driver"],
        ),
        (
            "printf '[devices]\\ndriver_root = \"/srv\"' >>/etc/pyxis/pyxis.toml",
            ["warning", "only if a CDI spec", "there is no libcuda.so."],
        ),
        (
            "mkdir /etc/dev; cp -a /dev/{null,fuse,nvidia?} /etc/dev; mount --bind /etc/dev /dev",
            ["fault", "CUDA needs /dev/nvidia-uvm", "nvidia-modprobe"],
        ),
    ] {
        after(damage, expected);
    }
}

#[test]
fn a_store_that_is_cleaned_or_short_of_inodes_and_a_taken_name_are_warned_of() {
    after(
        "mkdir -p /etc/tmpfiles.d; echo 'e /var/lib - - - 10d' >/etc/tmpfiles.d/site.conf",
        [
            "warning",
            "/var/lib, which /etc/tmpfiles.d/site.conf cleans",
            "exempt it",
        ],
    );
    after(
        "setting 'path = \"/var/lib/scratch/pyxis\"'",
        [
            "warning",
            "/var/lib/scratch, which sites usually clean",
            "exempt it",
        ],
    );
    let output = in_private(
        "mount -t tmpfs -o nr_inodes=200 disk /var/lib; touch /var/lib/{1..192}; pyxis doctor",
    );
    assert!(output.stdout.contains("7 inodes free of 200"), "{output}");
    after(
        "install -d -m 1777 /var/lib/cache; install -d -o bob /var/lib/cache/{site,42001,42002}
        setting 'shared_cache = \"/var/lib/cache\"'",
        [
            "warning",
            "42001 (by uid 42002), site (by uid 42002)",
            "remove those",
        ],
    );
}

const ENROOT_FILES: &str = "mkdir -p /etc/enroot/hooks.d /etc/slurm/epilog.d; cd /etc/enroot
    conf() { printf '%s\\n' \"$@\" >>/etc/enroot/enroot.conf; }
    slurm() { echo \"$1\" >>/etc/slurm/slurm.conf; }";

#[test]
fn each_line_of_enroot_conf_that_does_not_count_is_named() {
    for (lines, expected) in [
        (
            "'export ENROOT_MOUNT_HOME=y'",
            ["warning", "enroot.conf:1: export is no key", "remove it"],
        ),
        (
            "'ENROOT_MOUNT_HOME y' 'ENROOT_MOUNT_HOME n'",
            [
                "warning",
                ":2: ENROOT_MOUNT_HOME has a value from an earlier",
                "remove one",
            ],
        ),
        (
            "'ENROOT_TEMP_PATH $SCRATCH/tmp'",
            ["warning", "(SCRATCH: unbound variable)", "a default"],
        ),
        (
            "'ENROOT_TEMP_PATH tmp'",
            ["warning", "no absolute path", "slash"],
        ),
        (
            "'ENROOT_SQUASH_OPTIONS -noD -no-sparse'",
            [
                "warning",
                "have no effect: -no-sparse",
                "ENROOT_SQUASH_OPTIONS",
            ],
        ),
        (
            "'ENROOT_UNSHARE_PID y'",
            ["warning", "a job only warns of it", "start --pid"],
        ),
        (
            "'ENROOT_REMAP_ROOT off'",
            ["fault", "ENROOT_REMAP_ROOT is \"off\"", "yes or no"],
        ),
        (
            "'ENROOT_CONNECT_TIMEOUT 30s'",
            ["fault", "ENROOT_CONNECT_TIMEOUT is \"30s\"", "no image"],
        ),
        (
            "'ENROOT_MAX_PROCESSORS all'",
            ["fault", "ENROOT_MAX_PROCESSORS is \"all\"", "no image"],
        ),
        (
            "'ENROOT_TEMP_PATH $(id'",
            ["fault", "enroot.conf:1: bash cannot read", "correct that"],
        ),
    ] {
        after(&format!("{ENROOT_FILES}; conf {lines}"), expected);
    }
    let harmless = "conf 'ENROOT_GZIP_PROGRAM pigz' 'ENROOT_SCRATCH_PATH /mnt'";
    let report = in_private(&format!("{ENROOT_FILES}; {harmless}; pyxis doctor")).success();
    for note in ["PROGRAM is not needed: gzip", "SCRATCH_PATH is no setting"] {
        assert!(report.contains(note), "{report}");
    }
}

#[test]
fn enroots_paths_are_checked_as_a_users_job_has_them() {
    let paths = format!("{ENROOT_FILES}; conf 'ENROOT_DATA_PATH /var/lib/data/$USER'");
    for (user, name) in [
        ("pyxis doctor --user bob", "bob"),
        (&format!("{AS_ALICE} pyxis doctor"), "alice"),
    ] {
        let report = in_private(&format!("{paths}; {user}; find /var/lib -mindepth 1")).lines();
        let place = format!("jobs of {name} keep containers in /var/lib/data/{name}/.pyxis-");
        assert!(
            report.iter().any(|line| line.contains(&place)),
            "{report:#?}"
        );
        assert!(
            report.iter().all(|line| line.starts_with("ok ")),
            "{report:#?}"
        );
    }
    after(
        &format!("{paths}; mkdir /var/lib/data"),
        [
            "warning",
            "/var/lib/data/alice, but uid 42001 cannot write",
            "have a prolog",
        ],
    );
    after(
        &format!("{paths}; install -d -o alice /var/lib/data/alice; chmod 755 /var/lib/data
            mount --bind /var/lib/data/alice{{,}}; mount -o remount,bind,noexec /var/lib/data/alice"),
        ["fault", "/var/lib/data/alice/.pyxis-42001 is mounted noexec", "remount"],
    );
}

#[test]
fn root_runs_no_value_of_enroot_conf() {
    let conf = "conf 'ENROOT_DATA_PATH /var/lib/data/$(touch /var/lib/ran/$UID; echo $USER)'";
    let script = "mkdir -m 1777 /var/lib/ran; pyxis doctor --user alice >&2; ls /var/lib/ran";
    let output = in_private(&format!("{ENROOT_FILES}; {conf}; {script}"));
    assert_eq!(output.success(), "42001");
}

#[test]
fn hooks_and_epilogs_that_will_not_work_as_before_are_named() {
    let epilog = "slurm Epilog=/bin/true; cat >/etc/slurm/epilog.d/50-site <<<";
    for (damage, expected) in [
        (
            "echo 'echo SITE=1' >hooks.d/98-nvidia.sh".into(),
            [
                "warning",
                "98-nvidia.sh is skipped",
                "a file of another name",
            ],
        ),
        (
            "ln -s /usr/share/enroot/hooks.d/50-{sharp,slurm-pmi}.sh hooks.d".into(),
            [
                "warning",
                "50-sharp.sh is skipped, as it is a link",
                "put a copy",
            ],
        ),
        (
            "echo '. $ENROOT_LIBRARY_PATH/runtime.sh' >hooks.d/60-site.sh".into(),
            ["warning", "60-site.sh:1 uses runtime.sh", "keep a copy"],
        ),
        (
            format!("{epilog} 'type enroot || exit 0'"),
            [
                "warning",
                "50-site:1 calls or looks for `enroot`",
                "pyxis-rs-enroot",
            ],
        ),
        (
            format!("{epilog} 'chmod -R a+rw /mnt/enroot/cache'"),
            ["warning", "spoils a store", "pull --site"],
        ),
        (
            format!("{epilog} 'rm -rf /raid/enroot/*/pyxis_$SLURM_JOB_ID*'"),
            [
                "warning",
                "deletes containers by their directories",
                "container_scope=job",
            ],
        ),
    ] {
        after(&format!("{ENROOT_FILES}; {damage}"), expected);
    }
}
