//! `--container-mounts`, the other mounts of a start, and the plan that lists them.

use testbed::Tar;

use crate::common::*;

#[test]
fn files_and_directories_are_bound_with_their_flags() {
    let user = user();
    user.write("my data/file", "content\n");
    let home = user.home();
    let lines = user
        .run(&format!(
            "{BUSYBOX} '--container-mounts=./my data:/ro:ro+nosuid+rprivate,~/my data/file:/new/name' \
             --container-mounts=.,tmpfs:/scratch:size=1m \
             sh -ec 'cat /ro/file /new/name {home}/my*/file; touch /ro/file 2>/dev/null && exit 1; echo more >>/new/name; df -k /scratch | grep -c \" 1024 \"'"
        ))
        .lines();
    assert_eq!(lines, ["content", "content", "content", "1"]);
    assert_eq!(user.read("my data/file"), "content\nmore\n");
}

#[test]
fn a_standard_mount_can_be_detached_or_covered() {
    let user = user();
    let srun = srun_in(
        "filled-tmp",
        &busybox_with(Tar::new().file("tmp/of-image", "")),
    );
    assert_eq!(user.run(&format!("{srun} ls /tmp")).success(), "");
    assert_eq!(
        user.run(&format!("{srun} --container-mounts=umount:/tmp ls /tmp"))
            .success(),
        "of-image"
    );
    let listing = |srun: &str| {
        user.run(&format!("{srun} -w node1 ls -1 /dev"))
            .sorted_lines()
    };
    assert_eq!(
        listing(&format!("{srun} --container-mounts=/dev")),
        listing("srun")
    );
}

#[test]
fn an_images_links_and_fstab_reach_nothing_of_the_host() {
    let user = user();
    user.write("outside/secret", "");
    let outside = format!("{}/outside", user.home());
    let files = Tar::new()
        .symlink("link", &outside)
        .symlink("etc/hosts", &format!("../../..{outside}/hosts"));
    let image = busybox_with(files.symlink("etc/group", &format!("{outside}/group")));
    let srun = srun_in("links", &image);
    let listed = user.run(&format!(
        "{srun} --container-mounts=tmpfs:/link/made ls {outside}"
    ));
    assert_eq!(listed.lines(), ["group", "hosts", "made"]);
    assert_eq!(user.run("ls outside").lines(), ["secret"]);

    make_sqsh(
        &user,
        "fstab.sqsh",
        &format!("echo '{outside} /loot none bind,x-create=dir' >etc/fstab"),
    );
    user.run("srun --container-image=fstab.sqsh test ! -e /loot")
        .success();
}

#[test]
fn a_start_leaves_a_mounted_file_in_place_of_its_own() {
    let user = user();
    let volume = "echo '${ENROOT_ROOTFS}/etc/group /etc/group none bind' >etc/fstab";
    let script = format!("{volume}; echo image:x:1: >etc/group");
    make_sqsh(&user, "volume.sqsh", &script);
    let group = user.run("srun --container-image=volume.sqsh --container-readonly cat /etc/group");
    assert_eq!(group.lines(), ["image:x:1:"]);
}

#[test]
fn a_prolog_covers_a_link_and_not_the_program_behind_it() {
    let user = user();
    make_sqsh(&user, "links.sqsh", "ln -sf echo bin/true");
    let output = user.run("srun --container-image=links.sqsh --task-prolog=/bin/true echo ran");
    assert_eq!(output.lines(), ["ran"]);
}

#[test]
fn debug_output_has_one_line_for_each_operation_in_order() {
    let user = user().env("PYXIS_DEBUG", "1");
    let mounts = "\"--container-mounts=/etc:/$(printf 'a\\npyxis forged\\033'):ro,tmpfs:/last\"";
    let output = user.run(&format!("{BUSYBOX} {mounts} --container-readonly true"));
    output.success();
    let printed = output
        .stderr
        .lines()
        .filter_map(|line| line.split_once("pyxis: debug: "));
    let is_timing = |line: &&str| line.contains(" took ");
    let printed = Vec::from_iter(printed.map(|line| line.1).filter(|line| !is_timing(line)));
    assert_eq!(printed[1], "mount /proc on /proc");
    assert_eq!(
        printed[printed.len() - 5..printed.len() - 1],
        [
            "mount /etc on /a\\npyxis forged\\u{1b}, read-only",
            "mount tmpfs on /last",
            "make the working directory /",
            "remount / read-only",
        ]
    );
    assert!(!output.stderr.contains("\npyxis forged"), "{output}");
}

#[test]
fn a_job_chooses_where_tmp_is() {
    let user = user();
    let task = "sh -c 'stat -c %a /tmp; grep -c \"/pyxis/.* /tmp \" /proc/self/mountinfo || true'";
    let by_variable = user.env("PYXIS_CONTAINER_TMP", "disk");
    for (user, options, from_store) in [
        (&user, "", "0"),
        (&user, "--container-tmp=disk", "1"),
        (&by_variable, "", "1"),
        (&by_variable, "--container-tmp=memory", "0"),
    ] {
        let lines = user.run(&format!("{BUSYBOX} {options} {task}")).lines();
        assert_eq!(lines, ["1777", from_store], "{options}");
    }
    user.run("sbatch --container-image=busybox --container-tmp=tape --wrap true")
        .fails_with("--container-tmp: \"tape\" is neither memory nor disk");
}
