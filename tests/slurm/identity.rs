//! The user's account in a container, and the daemons that depend on it and on `/run`.

use testbed::{Tar, fixtures};

use crate::common::*;

const PRINT: &str = "sh -c 'echo $HOME $USER $LOGNAME $SHELL'";

#[test]
fn the_variables_are_those_of_the_id_inside() {
    let user = user();
    let (name, home) = (user.name(), user.home());
    let with_own = srun_in("own-home", &fixtures::busybox().env("HOME=/app"));
    let remapped = format!("{BUSYBOX} --container-remap-root");
    for (command, expected) in [
        (DEBIAN, format!("{home} {name} {name} /bin/bash")),
        (BUSYBOX, format!("{home} {name} {name} /bin/sh")),
        (&remapped, format!("/root root {name} /bin/sh")),
        (
            &format!("{remapped} --container-env=HOME,USER"),
            format!("{home}/other wrong {name} /bin/sh"),
        ),
        (
            &format!("{with_own} --container-remap-root"),
            format!("/app root {name} /bin/sh"),
        ),
        (
            "pyxis start --root docker://busybox",
            format!("/root root {name} /bin/sh"),
        ),
    ] {
        let variables = "HOME=$HOME/other USER=wrong LOGNAME=wrong SHELL=/bin/wrong";
        let output = user.run(&format!("{variables} {command} {PRINT}"));
        assert_eq!(output.success(), expected, "{command}");
    }
}

#[test]
fn a_step_that_joins_and_a_scripts_step_have_their_containers_identity() {
    let user = user();
    let (name, home) = (user.name(), user.home());
    let as_root = format!("/root root {name} /bin/sh");
    let named = format!("{BUSYBOX} -w node1 --container-name=box");
    let first = hold(&user, &format!("{named} --container-remap-root"), "", "");
    assert_eq!(user.run(&format!("{named} {PRINT}")).success(), as_root);
    first.wait().success();

    let job = user.sbatch(
        "--container-image=busybox --container-remap-root",
        &format!("srun {PRINT}; srun --no-container {PRINT}"),
    );
    let on_host = format!("{home} {name} {name} /bin/bash");
    assert_eq!(job.wait().lines(), [as_root, on_host]);
}

#[test]
fn a_remapped_user_who_mounts_their_home_by_its_path_does_not_write_to_it() {
    let user = user();
    user.write(".bashrc", "mine\n");
    let output = user.run(&format!(
        "{DEBIAN} --container-remap-root --no-container-mount-home --container-mounts=$HOME:$HOME \
         bash -c 'echo added >>~/.bashrc; tail -n1 /root/.bashrc'"
    ));
    assert_eq!(output.success(), "added");
    assert_eq!(user.read(".bashrc"), "mine\n");
}

#[test]
fn every_id_has_a_name_and_a_saved_image_has_none_of_ours() {
    let user = user();
    let name = user.name();
    let groups = user.run(&format!("{BUSYBOX} sh -ec 'groups; stat -c %U /proc'"));
    assert_eq!(groups.lines(), [&format!("{name} nogroup"), "nobody"]);

    let script = "pwck -qr; grpck -r; stat -c %a /etc/shadow; grep -h ^$LOGNAME: /etc/shadow /etc/gshadow; useradd kept";
    let output = user.run(&format!(
        "{DEBIAN} --container-remap-root --container-save=out.sqsh sh -ec '{script}'"
    ));
    let lines = [
        "640".into(),
        format!("{name}:*:::::::"),
        format!("{name}:*::"),
    ];
    assert_eq!(output.lines(), lines);
    let saved = "unsquashfs -cat out.sqsh etc/{passwd,group,shadow,gshadow}{,-}";
    let names = user.run(&format!("{saved} | grep -o '^kept\\|^{name}' | uniq"));
    assert_eq!(names.lines(), ["kept"]);
}

#[test]
fn the_images_directories_under_run_are_kept_and_its_files_are_not() {
    let files = Tar::new()
        .symlink("var/run", "/run")
        .symlink("var/lock", "/run/lock")
        .directory_with_mode("run/daemon", 0o2775)
        .directory_with_mode("run/private", 0o700)
        .file("run/daemon/daemon.pid", "1\n")
        .directory("run/lock/subsys")
        .symlink("run/shm", "/dev/shm");
    let srun = srun_in("run-directories", &busybox_with(files));
    let output = user().run(&format!(
        "{srun} --container-readonly sh -ec 'touch /run/daemon/new; find /run/* | sort | xargs stat -c \"%a %n\"'"
    ));
    let expected = [
        "2775 /run/daemon",
        "644 /run/daemon/new",
        "1777 /run/lock",
        "755 /run/lock/subsys",
        "700 /run/private",
        "777 /run/shm",
    ];
    assert_eq!(output.lines(), expected);
}

#[test]
fn debians_sshd_lets_the_user_in_and_its_postgresql_starts() {
    let script = r#"#!/bin/sh -e
        mkdir -m 700 ~/.ssh; cd ~/.ssh
        ssh-keygen -q -N '' -t ed25519 -f key; cp key.pub authorized_keys
        /usr/sbin/sshd -p 2222 -h $PWD/key -E /tmp/log -o PidFile=/tmp/pid
        until test -s /tmp/pid; do sleep 0.1; done
        ssh -q -p 2222 -i key -o StrictHostKeyChecking=no -o BatchMode=yes 127.0.0.1 id -un || cat /tmp/log
        PATH=$(echo /usr/lib/postgresql/*/bin):$PATH
        initdb --no-sync /tmp/data >/dev/null
        pg_ctl -s -D /tmp/data -l /tmp/log start || cat /tmp/log
        psql -At -c 'show unix_socket_directories' postgres
        pg_ctl -s -D /tmp/data stop"#;
    let (user, srun) = (user(), srun_in("servers", &fixtures::servers()));
    user.write("script", script);
    let output = user.run(&format!(
        "{srun} --container-unshare=net,ipc --container-mounts=./script:/script /script"
    ));
    assert_eq!(output.lines(), [user.name(), "/var/run/postgresql"]);
}
