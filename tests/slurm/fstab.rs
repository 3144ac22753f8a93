//! The lines of `mounts.d`, in every form that Enroot takes.

use testbed::{Output, Shell};

use crate::common::*;

fn run_with(user: &Shell, lines: &str, script: &str) -> Output {
    user.write(".config/enroot/mounts.d/own.fstab", lines);
    user.run(&format!("{BUSYBOX} sh -ec '{script}'"))
}

#[test]
fn an_unknown_flag_warns_in_a_file_and_fails_in_an_option() {
    let user = user();
    user.write("data/file", "mounted\n");
    let lines =
        "\u{feff}# A comment\r\n${HOME}/data /data none create=dir,bind,ro,,user,lazytime\r\n";
    let output = run_with(
        &user,
        lines,
        "cat /data/file; touch /data/file 2>&1 | grep -q Read-only",
    );
    assert_eq!(output.success(), "mounted");
    output.says("own.fstab: line 2: ignoring the unknown mount flag \"create=dir\"");
    assert_eq!(output.stderr.matches("warning").count(), 1, "{output}");

    user.run(&format!(
        "{BUSYBOX} --container-mounts=./data:/data:readonly true"
    ))
    .fails_with("unknown mount flag \"readonly\"");
    user.run("pyxis start -m data:/data:none:bind,readonly docker://busybox true")
        .fails_with("unknown mount flag \"readonly\"");
}

#[test]
fn each_kind_of_line_takes_effect() {
    let user = user().env("SIZE", "2m").env("MODE", "ro");
    user.write("data/file", "mounted\n");
    let home = user.home();
    let is_read_only = "touch /x/new 2>&1 | grep -q Read-only; echo yes";
    for (lines, script, expected) in [
        (
            "${HOME}/data rbind",
            &*format!("cat {home}/data/file"),
            "mounted",
        ),
        (
            "${HOME}/data none bind,ro",
            &format!("cat {home}/data/file"),
            "mounted",
        ),
        ("data x none bind", "cat /x/file", "mounted"),
        ("data /x tmpfs bind", "cat /x/file", "mounted"),
        ("data /x none bind,${MODE}", is_read_only, "yes"),
        ("data /x\nnone /x none remount,bind,ro", is_read_only, "yes"),
        (
            "tmpfs /x tmpfs size=${SIZE}",
            "stat -fc %b*%S /x | bc",
            "2097152",
        ),
        (
            "tmpfs /tmp tmpfs remount,size=1m",
            "stat -fc %b*%S /tmp | bc",
            "1048576",
        ),
        ("none /x ramfs x-create=dir", "stat -fc %t /x", "858458f6"),
        (
            "none /x overlay lowerdir=${HOME}/data:${ENROOT_ROOTFS}/bin",
            "cat /x/file; test -e /x/sh",
            "mounted",
        ),
        (
            "data /y\n${ENROOT_ROOTFS}/y /x none x-move,x-create=dir",
            "cat /x/file; ls /y",
            "mounted",
        ),
        (
            "${ENROOT_ROOTFS}/x /x none x-create=dir,bind,ro",
            is_read_only,
            "yes",
        ),
        (
            "${ENROOT_ROOTFS}/etc/os-release /x none x-create=auto,bind",
            "cat /x",
            "ID=busybox",
        ),
        (
            "none /x none x-create=file",
            "stat -c %F /x",
            "regular empty file",
        ),
        (
            "none /tmp none unbindable",
            "grep \" /tmp \" /proc/self/mountinfo | grep -o unbindable",
            "unbindable",
        ),
        (
            "none /absent none x-detach,nofail,silent\nnone /tmp none x-detach",
            "grep -c \" /tmp \" /proc/mounts || :",
            "0",
        ),
        (
            "${UNSET}\n${UNSET} /x none bind,nofail\n/dev/sda1 / ext4 defaults 0 1",
            "test -e /x || echo none",
            "none",
        ),
        (
            "data /${SLURM_JOB_UID} # why",
            "cat /$(id -u)/file",
            "mounted",
        ),
    ] {
        let output = run_with(&user, lines, script);
        assert_eq!(output.success(), expected, "{lines}");
        assert!(!output.stderr.contains("warning"), "{output}");
    }
    run_with(&user, "none /x tempfs defaults", "true")
        .fails_with("cannot mount tempfs on /x: the kernel has no file system of this type");
    run_with(&user, "\ntmpfs", "true").fails_with("own.fstab: line 2: \"tmpfs\" needs a target");
}

#[test]
fn the_last_field_puts_a_line_before_the_hooks_or_after_them() {
    let user = user();
    let hook = "#!/bin/sh -e\nmkdir -p ~/made; echo late >~/made/file; echo early >$ENROOT_ROOTFS/first/file";
    user.write(".config/enroot/hooks.d/make.sh", hook);
    let lines = "${HOME}/made /second\ntmpfs /first tmpfs defaults 0 -1\n";
    let output = run_with(&user, lines, "cat /first/file /second/file");
    assert_eq!(output.lines(), ["early", "late"]);
}

#[test]
fn a_step_that_joins_sees_the_sites_mounts_under_dev() {
    let user = user();
    user.write(
        ".config/enroot/mounts.d/own.fstab",
        "/dev/zero /dev/extra\n",
    );
    let hook = "#!/bin/sh\necho /dev/zero /dev/of/hook | enroot-mount --root $ENROOT_ROOTFS -\n";
    user.write(".config/enroot/hooks.d/own.sh", hook);
    let named = format!("{BUSYBOX} -w node1 --container-name=box");
    let _first = hold(&user, &named, "", "");
    user.run(&format!("{named} test -c /dev/extra -a -c /dev/of/hook"))
        .success();
}
