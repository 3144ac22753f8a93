//! The steps of docs/migrating.md, on a site that is set up in the manner of DeepOps.

use testbed::{Cluster, Plugin, Shell, example, fixtures, wait_until};

use crate::deb::with_packages;

const ENROOT_CONF: &str = "\
ENROOT_RUNTIME_PATH /run/enroot/user-$(id -u)
ENROOT_CACHE_PATH /var/lib/enroot-cache/user-$(id -u)
ENROOT_DATA_PATH /tmp/enroot-data/user-$(id -u)
ENROOT_CONFIG_PATH ${HOME}/.config/enroot
ENROOT_SQUASH_OPTIONS -noI -noD -noF -noX -no-duplicates
ENROOT_ROOTFS_WRITABLE y
ENROOT_RESTRICT_DEV y
ENROOT_MOUNT_HOME y
";

const RUN_PARTS: &str = "#!/bin/bash -e
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
for part in ${0%.sh}.d/*; do $part; done
echo $SLURM_JOB_ID >>${0%.sh}.done
";

const PROLOG: &str = "#!/bin/bash -e
type enroot >/dev/null 2>&1 || exit 0
for parent in /run/enroot /var/lib/enroot-cache /tmp/enroot-data; do
    install -d -m 755 $parent
    install -d -m 700 -o $SLURM_JOB_UID $parent/user-$SLURM_JOB_UID
done
";

const EPILOG: &str = "#!/bin/bash -e
type enroot >/dev/null 2>&1 || exit 0
test -z \"$(squeue -h -t running -u $SLURM_JOB_USER -w $HOSTNAME)\" || exit 0
rm -rf /run/enroot/user-$SLURM_JOB_UID /tmp/enroot-data/user-$SLURM_JOB_UID
";

/// A package with the name and some paths of Enroot's, and a Pyxis that was built from source.
const INSTALL_PREDECESSORS: &str = r#"mkdir -p old/{DEBIAN,usr/bin,usr/share/enroot/hooks.d,etc/enroot/hooks.d}
    printf 'Package: enroot\nVersion: 4.1.2\nArchitecture: all\n' >old/DEBIAN/control
    echo /etc/enroot/enroot.conf >old/DEBIAN/conffiles; mv enroot.conf old/etc/enroot
    printf '#!/bin/sh\nexit 9\n' >old/usr/bin/enroot
    printf '#!/bin/bash\nsource $ENROOT_LIBRARY_PATH/common.sh\ncommon::checkcmd grep\necho EXTRA=hooked >>$ENROOT_ENVIRON\n' \
        >old/usr/share/enroot/hooks.d/50-extra.sh
    chmod 755 old/usr/bin/enroot old/usr/share/enroot/hooks.d/*
    dpkg-deb --build old old.deb; dpkg --install old.deb
    ln -s /usr/share/enroot/hooks.d/50-extra.sh /etc/enroot/hooks.d/
    mkdir -p /etc/slurm/plugstack.conf.d /etc/enroot/environ.d
    echo MELLANOX_VISIBLE_DEVICES=all >/etc/enroot/environ.d/50-mellanox.env
    echo 'include /etc/slurm/plugstack.conf.d/*.conf' >/etc/slurm/plugstack.conf
    echo 'required /usr/local/src/pyxis/spank_pyxis.so execute_entrypoint=0' >/etc/slurm/plugstack.conf.d/pyxis.conf"#;

/// Runs a job, and waits for the site's epilog.
#[track_caller]
fn job(cluster: &Cluster, user: &Shell, script: &str) -> Vec<String> {
    let ended = || {
        let count = "cat /etc/slurm/epilog.done | wc -l";
        cluster.node(1).run(count).success()
    };
    let (before, lines) = (ended(), user.sbatch("", script).wait().lines());
    wait_until("the epilog has run", || ended() != before);
    lines
}

#[test]
#[ignore = "`make test-packages`"]
fn two_users_go_on_working_on_a_deepops_site() {
    let builder = (Cluster::builder().nodes(1).plugin(Plugin::Absent))
        .root(fixtures::debian_12_root())
        .slurm_conf("Prolog=/etc/slurm/prolog.sh")
        .slurm_conf("Epilog=/etc/slurm/epilog.sh")
        .executable("/etc/slurm/prolog.sh", RUN_PARTS)
        .executable("/etc/slurm/epilog.sh", RUN_PARTS)
        .executable("/etc/slurm/prolog.d/50-directories", PROLOG)
        .executable("/etc/slurm/epilog.d/50-directories", EPILOG)
        .file("/home/root/enroot.conf", ENROOT_CONF)
        .host_setup(INSTALL_PREDECESSORS);
    let builder = with_packages(builder);
    let before_restart = [
        example("find /etc/enroot -type l"),
        example("./pyxis-rs-enroot_*.deb"),
        example("plugin=$(grep"),
    ];
    let follow =
        |builder: testbed::ClusterBuilder, step| builder.host_setup(&format!("yes | ({step})"));
    let cluster = before_restart.iter().fold(builder, follow).start();
    let (node, image) = (cluster.node(1), fixtures::busybox());
    cluster.registry().push("library/busybox", &image);

    let report = node.run(&example("# on a node")).success();
    let places = "ok       enroot    the jobs of alice keep containers in \
        /tmp/enroot-data/user-42001/.pyxis-42001, and images in /var/lib/enroot-cache/user-42001/.pyxis-42001";
    assert!(report.contains(places), "{report}");
    assert!(!report.contains("warning  enroot"), "{report}");

    let downloads = || cluster.registry().count("/blobs/");
    for name in ["alice", "bob"] {
        let user = cluster.user(name);
        let script = "srun --container-image=busybox --container-name=work \
                sh -c 'echo $EXTRA $MELLANOX_VISIBLE_DEVICES >/note; touch ~/from-container' 2>/dev/null
            srun --container-name=work --container-save=work.sqsh cat /note 2>/dev/null
            enroot list; ls from-container; grep -aom1 'BusyBox is a multi-call binary' work.sqsh";
        // The last is in the saved file only if that is not compressed.
        let expected = [
            "hooked all",
            "pyxis_work",
            "from-container",
            "BusyBox is a multi-call binary",
        ];
        assert_eq!(job(&cluster, &user, script), expected);
        assert!(
            !node
                .path(format!("/tmp/enroot-data/user-{}", user.uid()))
                .exists()
        );

        let before = downloads();
        let script = "enroot list; srun --container-image=busybox cat /etc/os-release
            srun --container-image=./work.sqsh cat /note";
        assert_eq!(job(&cluster, &user, script), ["ID=busybox", "hooked all"]);
        assert_eq!(downloads(), before);
        assert_eq!(user.run("find . -name '*pyxis*'").success(), "");
    }
    cluster.assert_clean();
}
