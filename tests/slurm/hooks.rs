//! What hooks find where Enroot's package is gone: its variables, its library and `enroot-mount`.

use testbed::gpus::{Distribution, Layout, Tree};
use testbed::{Cluster, Pushable, Shell, fixtures};

use crate::common::*;

const PRELUDE: &str = "#!/bin/bash\nset -euo pipefail\nsource \"$ENROOT_LIBRARY_PATH/common.sh\"\n";

fn add_hook(user: &Shell, script: &str) {
    user.write(
        ".config/enroot/hooks.d/own.sh",
        format!("{PRELUDE}{script}\n"),
    );
}

#[test]
fn a_hook_gets_enroots_variables_and_its_library_though_the_sites_is_gone() {
    let conf = "ENROOT_LIBRARY_PATH /opt/gone/lib\nENROOT_ALLOW_HTTP no\nENROOT_MOUNT_HOME y\n\
        ENROOT_MAX_CONNECTIONS 3\nMELLANOX_VISIBLE_DEVICES none\nENROOT_SITE_OWN user-$(id -u)\n";
    let builder = Cluster::builder()
        .nodes(1)
        .file("/etc/enroot/enroot.conf", conf);
    let cluster = start(builder.plugin_arguments("runtime_path=/run/site"));
    let alice = cluster.user("alice");
    add_hook(
        &alice,
        "common::checkcmd awk; touch $ENROOT_RUNTIME_PATH/own; test -d /proc/$ENROOT_PID; env >seen",
    );
    let options = "--container-remap-root --no-container-mount-home --container-unshare=uts";
    let srun = "SLURM_JOB_UID=0 PATH=/of/image /usr/bin/srun --container-image=busybox";
    alice.run(&format!("{srun} {options} true")).success();

    let (seen, uid) = (alice.read("seen"), alice.uid().to_string());
    let value =
        |name: &str| (seen.lines()).find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
    let digest = fixtures::busybox().manifest().blob.digest;
    for (name, expected) in [
        ("ENROOT_REMAP_ROOT", Some("y")),
        ("ENROOT_ROOTFS_WRITABLE", Some("y")),
        ("ENROOT_UNSHARE_UTS", Some("y")),
        ("ENROOT_UNSHARE_NET", None),
        ("ENROOT_MOUNT_HOME", None),
        ("ENROOT_ALLOW_HTTP", None),
        ("ENROOT_MAX_CONNECTIONS", Some("3")),
        ("ENROOT_TRANSFER_RETRIES", Some("0")),
        ("ENROOT_SITE_OWN", Some(&format!("user-{uid}"))),
        ("MELLANOX_VISIBLE_DEVICES", Some("none")),
        ("SLURM_JOB_UID", Some(&uid)),
        ("SLURM_JOB_GID", Some(&uid)),
        ("PYXIS_RUNTIME_PATH", Some("/run/site")),
        ("PYXIS_VERSION", Some(env!("CARGO_PKG_VERSION"))),
        ("PYXIS_IMAGE_NAME", Some("docker.io/library/busybox:latest")),
        ("PYXIS_IMAGE_DIGEST", Some(&digest)),
    ] {
        assert_eq!(value(name), expected, "{name}");
    }
    assert!(value("ENROOT_VERSION").unwrap().starts_with("4.1."));

    let own = "common::site() { echo SITE=own >>$ENROOT_ENVIRON; }";
    cluster.node(1).write("/opt/gone/lib/common.sh", own, 0o644);
    add_hook(&alice, "common::site");
    let output = alice.run(&format!("{BUSYBOX} sh -c 'echo $SITE$ENROOT_SITE_OWN'"));
    assert_eq!(output.success(), "own");
}

#[test]
fn the_librarys_functions_do_what_their_names_say() {
    let user = user();
    user.write("text", "a ${LOGNAME}${NONE} $b\n");
    user.write(
        "variables",
        "  A='x y'\n# B=1\nENROOT_C=1\nnot one\nD=\"\"\n",
    );
    user.write("netrc", "machine m login $u password $(echo a b)\n");
    user.write("parts/1.sh", "#!/bin/sh\necho part\n");
    add_hook(
        &user,
        r#"exec >printed
        common::getpwent | cut -d: -f1; common::getgrent | cut -d: -f1
        common::envsubst text; common::envfmt variables; cat variables; common::evalnetrc netrc
        common::runparts list .sh parts; common::runparts exec .sh parts; common::runparts list .none parts
        common::readstrarray words $'1\n2'; common::read -r word </dev/null; echo "${#words[@]} [$word]"
        echo $(common::debarch aarch64) $(common::fmt bold text) $(common::mountpoint /proc/sys) $(common::realpath /etc/../proc)
        made=$(common::mktmpdir hook); mkdir -m 0 $made/closed; common::fixperms $made; stat -c %a $made/closed
        common::chdir /; common::rmall $made; test ! -e $made
        common::log WARN careful; common::checkcmd bash absent-program"#,
    );
    user.run(&format!("{BUSYBOX} --container-remap-root true"))
        .fails_with("own.sh failed")
        .says("[WARN] careful\n[ERROR] Command not found: absent-program");
    let name = user.name();
    let expected = format!(
        "{name}\n{name}\na {name} $b\nA=x y\nD=\nmachine m login $u password a b\nparts/1.sh\npart\n2 []\n\
         arm64 text /proc /proc\n700\n"
    );
    assert_eq!(user.read("printed"), expected);
}

#[test]
fn enroot_mount_mounts_at_once_and_a_save_leaves_its_mount_points_out() {
    let user = user();
    user.write("data/file", "bound\n");
    user.write(
        "lines",
        "tmpfs /passed tmpfs defaults 0 7\n/absent /absent\n",
    );
    add_hook(
        &user,
        r#"printf '%s\n' "tmpfs /new/tmp tmpfs x-create=dir" "$HOME/data /data none x-create=auto,bind,ro" \
            "/absent /absent none x-create=file,bind,nofail,silent" | enroot-mount --root "$ENROOT_ROOTFS" -
        echo written >$ENROOT_ROOTFS/new/tmp/file
        enroot-mount --root "$ENROOT_ROOTFS" --pass 7 lines
        ! enroot-mount --root "$ENROOT_ROOTFS" lines"#,
    );
    let script = "sh -ec 'cat /new/tmp/file /data/file; touch /data/file 2>&1 | grep -q Read-only; stat -fc %T /passed'";
    for start in [
        &*format!("{BUSYBOX} --container-save=out.sqsh"),
        &format!("{BUSYBOX} --container-remap-root --container-readonly"),
        // An upgrade deletes the program under a running start.
        "cp $(which pyxis) copy; exec 7<copy; rm copy; /proc/self/fd/7 start docker://busybox",
    ] {
        let output = user.run(&format!("{start} {script}"));
        output.says("source path does not exist: /absent");
        assert_eq!(output.lines(), ["written", "bound", "tmpfs"]);
    }
    let saved = user.run("unsquashfs -l out.sqsh | grep -c '/\\(new\\|data\\|passed\\)$' || :");
    assert_eq!(saved.success(), "0");
}

#[test]
fn a_hook_may_lack_an_interpreter_edit_the_variables_and_change_the_startup_script() {
    let user = user().env("BOTH", "job");
    let image = fixtures::busybox().env("BOTH=image").env("GONE=image");
    let srun = srun_in("hooked", &image.env("KEPT=${HOME}"));
    let hook = r#"[[ -n $BASH_VERSION ]] && sed -i '/^BOTH=\|^GONE=/d' $ENROOT_ENVIRON
        echo '   ADDED=hook' >>$ENROOT_ENVIRON
        sed -i '2i export BY_RC=rc' $ENROOT_ROOTFS/etc/rc"#;
    user.write(".config/enroot/hooks.d/own.sh", hook);
    let output = user.run(&format!(
        "chmod +x .config/enroot/hooks.d/own.sh; {srun} sh -c 'echo $BOTH $GONE $KEPT $ADDED $BY_RC'"
    ));
    assert_eq!(output.success(), "job ${HOME} hook rc");
}

#[test]
fn enroot_confs_gpu_keys_rank_between_the_job_and_the_image() {
    let tree = Tree::new().nvidia_gpus().nvidia_driver(Layout::Ubuntu);
    let gpus = [0, 1, 2].map(Tree::nvidia_uuid);
    let conf = format!(
        "NVIDIA_VISIBLE_DEVICES {}\nNVIDIA_DISABLE_REQUIRE 1\n",
        gpus[1]
    );
    let builder = (tree.install(Cluster::builder().nodes(1)))
        .gres("gpu:4", "Name=gpu File=/dev/nvidia[0-3]")
        .file("/etc/enroot/enroot.conf", conf);
    let cluster = builder.start();
    let image = Distribution::Debian.image(&Tree::new());
    let image = image.env("NVIDIA_VISIBLE_DEVICES=all");
    let image = image.env("NVIDIA_REQUIRE_CUDA=driver>=9999");
    cluster.registry().push("library/cuda", &image);
    let (alice, srun) = (
        cluster.user("alice"),
        "srun --gres=gpu:3 --container-image=cuda",
    );
    let script = "sh -c 'echo /dev/nvidia[0-9] $NVIDIA_DISABLE_REQUIRE'";
    for (command, expected) in [
        (srun.to_owned(), "/dev/nvidia1"),
        (
            format!("NVIDIA_VISIBLE_DEVICES={} {srun}", gpus[2]),
            "/dev/nvidia2",
        ),
        (
            format!("{srun} --container-env=NVIDIA_VISIBLE_DEVICES={}", gpus[0]),
            "/dev/nvidia0",
        ),
    ] {
        assert_eq!(
            alice.run(&format!("{command} {script}")).success(),
            expected
        );
    }
    alice
        .run(&format!("NVIDIA_DISABLE_REQUIRE=0 {srun} true"))
        .fails_with("needs a newer or different NVIDIA driver");
}
