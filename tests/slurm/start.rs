//! `pyxis start` with scripts and namespaces of its own, and `batch`.

use testbed::{Cluster, Shell, fixtures};

use crate::common::*;

const KINDS: [&str; 4] = ["pid", "net", "ipc", "uts"];
const NAMESPACES: &str =
    "sh -c 'for kind in pid net ipc uts; do readlink /proc/self/ns/$kind; done'";

fn user_with_box() -> Shell {
    let user = user();
    user.run("pyxis load -n box busybox").success();
    user
}

/// The kinds of namespace that `inside` has and `outside` has not.
fn own_kinds(user: &Shell, outside: &str, inside: &str) -> String {
    let [outside, inside] =
        [outside, inside].map(|start| user.run(&format!("{start} {NAMESPACES}")).lines());
    assert_eq!(inside.len(), KINDS.len());
    let own = (0..KINDS.len()).filter(|&at| outside[at] != inside[at]);
    Vec::from_iter(own.map(|at| KINDS[at])).join(",")
}

#[test]
fn rc_replaces_the_entrypoint_and_the_images_directory() {
    let image = fixtures::debian().workdir("/opt");
    srun_in("with-entrypoint", &image.entrypoint(&["echo", "entered"]));
    let user = user();
    user.write(
        "rc",
        "\u{feff}[[ -n $1 ]] && echo \"$PWD $#\"\r\nexec \"$@\"\r\n",
    );
    user.write("config", "rc() { echo of config; }\n");
    let home = user.home();
    for (options, expected) in [
        ("", "entered echo a b".to_owned()),
        ("--rc rc", format!("{home} 2\na b")),
        ("--rc=rc --conf config --root", "/root 2\na b".into()),
        ("--rc <(echo 'echo piped $2')", "piped a b".into()),
        ("--rc /dev/null", "a b".into()),
        ("--conf config", "of config".into()),
    ] {
        let output = user.run(&format!(
            "pyxis start {options} docker://with-entrypoint echo 'a b'"
        ));
        assert_eq!(output.success(), expected, "{options}");
    }
    user.run("pyxis start --rc absent docker://with-entrypoint")
        .fails_with("cannot read absent: No such file");
}

#[test]
fn a_configuration_script_sets_switches_variables_and_mounts_in_order() {
    let user = user_with_box();
    user.write("data/file", "of script\n");
    user.write("other/file", "of option\n");
    let hook =
        "#!/bin/sh\ngrep -q ^FIRST= $ENROOT_ENVIRON && echo HOOK=$EXPORTED >>$ENROOT_ENVIRON\n";
    user.write(".config/enroot/hooks.d/own.sh", hook);
    let config = r#"#ENROOT_REMAP_ROOT=y
# ENROOT_ROOTFS_WRITABLE $(echo yes) # why
export EXPORTED=exported
first=$1
environ() { echo "FIRST=$first"; echo GIVEN=script; echo ENROOT_HIDDEN=1; }
hooks() { common::checkcmd grep; state=$(grep -c ^HOOK= $ENROOT_ENVIRON); echo "$ENROOT_REMAP_ROOT" >$ENROOT_ROOTFS/hooked; }
mounts() { echo "$PWD/data /a$state none bind"; echo data /b; }
"#;
    let script = "sh -ec 'echo $(id -u) $FIRST $GIVEN $HOOK $ENROOT_HIDDEN; touch /file; cat /hooked /a1/file /b/file'";
    for text in [
        config.to_owned(),
        format!("\u{feff}{}", config.replace('\n', "\r\n")),
    ] {
        user.write("config", text);
        let start = "ENROOT_REMAP_ROOT=n pyxis start -c config -e GIVEN=option -m other:/b box";
        let expected = ["0 sh option exported", "y", "of script", "of option"];
        assert_eq!(user.run(&format!("{start} {script}")).lines(), expected);
    }
}

#[test]
fn a_configuration_script_passes_on_the_callers_variables_and_may_change_its_directory() {
    let user = user_with_box();
    user.write("project/data/file", "beside the script\n");
    let config = r#"cd "$(dirname "$0")"
environ() { env; }
mounts() { echo ./data /data; echo /absent /absent none bind 0 -1; }
"#;
    user.write("project/config", config);
    let script = "sh -c 'echo $PATH $PYXIS_UNDO_LOG; cat /data/file'";
    let output = user.run(&format!("pyxis start -c project/config box {script}"));
    let path = user.run("echo $PATH").success();
    assert_eq!(output.lines(), [&path, "beside the script"]);
}

#[test]
fn a_setting_without_a_value_is_off_and_does_not_stop_the_start() {
    let user = user_with_box().env("ENROOT_SYSCONF_PATH", "site");
    user.write("site/enroot.conf", "ENROOT_REMAP_ROOT y\n");
    let uid = user.uid().to_string();
    for (line, expected, warning) in [
        ("#ENROOT_REMAP_ROOT=", &*uid, ""),
        ("#ENROOT_REMAP_ROOT=$UNSET", &uid, "UNSET: unbound variable"),
        (
            "# ENROOT_LOGIN_SHELL isn't needed",
            "0",
            "so ENROOT_LOGIN_SHELL is unset",
        ),
    ] {
        user.write("config", line);
        let output = user.run("pyxis start -c config box id -u");
        assert_eq!(output.says(warning).success(), expected, "{line}");
    }
}

#[test]
fn a_faulty_configuration_script_stops_the_start_and_says_why() {
    let user = user_with_box();
    for (text, cause) in [
        ("mounts() {", "syntax error"),
        ("hooks() { false; true; }", "config failed (exit status: 1)"),
        (
            "mounts() { echo /absent; }",
            "source path does not exist: /absent",
        ),
    ] {
        user.write("config", text);
        let output = user.run("pyxis start -c config box echo ran");
        assert_eq!(output.fails_with(cause).stdout, "");
    }
    user.run("pyxis start -c absent box")
        .fails_with("cannot read absent");
    user.run("pyxis batch config")
        .fails_with("config names no container");
    cluster().assert_nothing_left_of(&user);
}

#[test]
fn batch_runs_a_script_that_names_its_container() {
    let user = user_with_box();
    make_sqsh(&user, "image.sqsh", "echo ID=file >etc/os-release");
    let program = user.run("which pyxis").success();
    for (container, expected) in [("box", "ID=busybox"), ("${HOME}/image.sqsh", "ID=file")] {
        let functions =
            "environ() { env; }\nrc() { cat /etc/os-release; echo $PASSED \"$@\"; exit 3; }";
        user.write(
            "job",
            format!("#!{program} batch\n#ENROOT_ROOTFS={container}\n{functions}\n"),
        );
        let output = user.run("PASSED=passed ./job --help -x");
        let expected = format!("{expected}\npassed --help -x\n");
        assert_eq!((output.code, &output.stdout), (3, &expected), "{output}");
    }
}

#[test]
fn two_dashes_may_come_before_the_container_or_the_command() {
    let user = user_with_box();
    for words in ["-- box", "box --"] {
        let output = user.run(&format!("pyxis start {words} echo -- a"));
        assert_eq!(output.success(), "-- a");
    }
}

#[test]
fn each_namespace_is_had_by_its_option_or_its_variable() {
    let user = user_with_box();
    assert_eq!(own_kinds(&user, "", "pyxis start box"), "");
    for kind in KINDS {
        let variable = format!("ENROOT_UNSHARE_{}=y", kind.to_uppercase());
        for start in [
            format!("pyxis start --{kind} box"),
            format!("{variable} pyxis start box"),
        ] {
            assert_eq!(own_kinds(&user, "", &start), kind);
        }
    }
    let output = user.run("pyxis start --root --uts box sh -c 'hostname own; hostname'; hostname");
    assert_eq!(output.lines(), ["own", "login"]);
}

#[test]
fn enroot_confs_namespaces_count_in_jobs_except_for_pids() {
    let conf = "ENROOT_UNSHARE_PID y\nENROOT_UNSHARE_NET y\nENROOT_UNSHARE_UTS y\n";
    let cluster = start(
        Cluster::builder()
            .nodes(1)
            .file("/etc/enroot/enroot.conf", conf),
    );
    let alice = cluster.user("alice");
    assert_eq!(
        own_kinds(&alice, "", "pyxis start docker://busybox"),
        "pid,net,uts"
    );
    assert_eq!(own_kinds(&alice, "srun", BUSYBOX), "net,uts");
    alice
        .run(&format!("{BUSYBOX} true"))
        .says("ignoring ENROOT_UNSHARE_PID")
        .success();

    let named = format!("{BUSYBOX} --container-name=box");
    let first = hold(
        &alice,
        &format!("ENROOT_UNSHARE_NET=n ENROOT_UNSHARE_IPC=y {named}"),
        "",
        "",
    );
    assert_eq!(own_kinds(&alice, "srun", &named), "ipc,uts");
    first.wait().success();
}

#[test]
fn exec_enters_a_container_with_all_namespaces_of_its_own() {
    let user = user_with_box();
    make_sqsh(&user, "image.sqsh", "");
    user.write(
        ".config/enroot/hooks.d/own.sh",
        "#!/bin/sh\necho $ENROOT_PID >~/pid\n",
    );
    for container in ["box", "image.sqsh"] {
        let start = format!("exec pyxis start --pid --net --ipc --uts -e MARK=set {container}");
        let running = hold(&user, &start, "cd /etc", "exit 7");
        let pid = user
            .run("pyxis list -f | awk '$2 ~ /^[0-9]/ { print $2 }'")
            .success();
        assert_eq!(user.read("pid").trim(), pid);
        let exec = format!("pyxis exec {pid}");
        assert_eq!(own_kinds(&user, "", &exec), "pid,net,ipc,uts");
        let output = user.run(&format!(
            "{exec} sh -c 'echo $MARK $(pwd) $(cat /proc/1/comm) $(ls /sys/class/net); kill -9 $$'"
        ));
        assert_eq!(
            (output.code, &*output.stdout),
            (137, "set /etc sh lo\n"),
            "{output}"
        );
        // The setup lock is free while the first start's parent waits.
        user.run(&format!("pyxis start {container} true")).success();
        assert_eq!(running.wait().code, 7);
        cluster().assert_nothing_left_of(&user);
    }
}

#[test]
fn process_1_gets_its_parents_signals_and_dies_with_it() {
    let user = user_with_box();
    let script = "sh -c 'trap \"exit 5\" TERM; echo ready $$; sleep 600 & wait'";
    for (signal, code) in [("TERM", 5), ("KILL", 137)] {
        let mut running = user.spawn(&format!(
            "pyxis start --pid box {script} & echo $! >parent; wait $!"
        ));
        running.wait_for_output("ready 1\n");
        user.run(&format!(
            "until test -s parent; do sleep 0.1; done; kill -{signal} $(cat parent); rm parent"
        ))
        .success();
        assert_eq!(running.wait().code, code);
        cluster().assert_nothing_left_of(&user);
    }
}

#[test]
fn a_mount_option_may_have_all_fields_of_an_fstab_line() {
    let mounts = "-m tmpfs:/a:tmpfs:x-create=dir,size=1m -m tmpfs:/b:size=2m+noexec -m .:c -m .";
    let script = "sh -ec 'df -k /a /b | grep -o \"^tmpfs *[0-9]*\" | xargs; test /c -ef $HOME'";
    let output = user_with_box().run(&format!("pyxis start {mounts} box {script}"));
    assert_eq!(output.success(), "tmpfs 1024 tmpfs 2048");
}
