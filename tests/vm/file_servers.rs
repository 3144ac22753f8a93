//! NFS with `root_squash`, an automounter, and other file systems that machines share.

use crate::common::*;

const EXPIRE: &str = "! grep -q ' /data/sets nfs' /proc/mounts || umount /data/sets";

#[test]
#[ignore = "`make test-vm`"]
fn a_step_triggers_an_automount_under_a_bound_directory_also_when_it_joins() {
    let srun = format!("{BUSYBOX} --container-mounts=/data:/data:ro");
    // The automount is not there when `ro` is applied.
    let read = "awk '$2 == \"/data/sets\" && $3 ~ /nfs/ {print substr($4, 1, 2)} NF == 1' /data/sets/file /proc/mounts";
    root(EXPIRE).success();
    assert_eq!(alice(&format!("{srun} {read}")).lines(), ["sample", "rw"]);

    root(EXPIRE).success();
    let first = hold(&format!("{srun} --container-name=automount"), "", "");
    let joined = alice(&format!(
        "srun --quiet --container-name=automount:exec {read}"
    ));
    assert_eq!(joined.lines(), ["sample", "rw"]);
    first.release().success();
}

#[test]
#[ignore = "`make test-vm`"]
fn a_named_container_outlives_a_file_that_is_deleted_while_its_first_step_runs() {
    for (file, on_server) in [
        ("./gone.sqsh", "/srv/nfs/home/alice/gone.sqsh"),
        ("/var/tmp/gone.sqsh", "/var/tmp/gone.sqsh"),
    ] {
        alice(&format!("pyxis import -o {file} busybox")).success();
        let (named, read) = ("srun --quiet --container-name=gone", "cat /etc/os-release");
        let first = hold(&format!("{named} --container-image={file}"), "", "");
        root(&format!(
            "rm {on_server}; sync; echo 3 >/proc/sys/vm/drop_caches"
        ))
        .success();
        let joined = hold(named, "", read);
        first.release().success();
        assert_eq!(joined.release().lines(), ["ready", "ID=busybox"]);
        assert_clean();
        assert_eq!(alice(&format!("{named} {read}")).success(), "ID=busybox");
        alice("pyxis remove -f pyxis_gone").success();
    }
}

#[test]
#[ignore = "`make test-vm`"]
fn a_shared_cache_serves_jobs_and_a_site_pull_names_root_squash() {
    root("install -d -m 1777 /srv/nfs/shared/cache").success();
    let _cache = store_setting("shared_cache = \"/shared/cache\"");
    root("pyxis pull --site --shared busybox")
        .fails_with("treats root as another user (root_squash)");
    assert_eq!(root("ls /shared/cache").success(), "");
    let report = root("pyxis doctor").success();
    assert!(
        report.contains("the shared cache /shared/cache is exported with root_squash"),
        "{report}"
    );
    alice(&format!("{BUSYBOX} true")).success();
}

#[test]
#[ignore = "`make test-vm`"]
fn a_store_under_root_squash_names_the_cause_and_the_fix_works() {
    let _stores = store_setting("path = \"/shared/stores\"");
    for make in [
        "",
        "mkdir /srv/nfs/shared/stores; touch /srv/nfs/shared; sync; echo 2 >/proc/sys/vm/drop_caches",
    ] {
        root(make).success();
        alice(&format!("{BUSYBOX} true"))
            .fails_with("root_squash")
            .says("install -d -m 1777");
        root("pyxis doctor >&2").fails_with("root cannot make users' stores in /shared/stores");
        alice("pyxis doctor >&2").says("jobs use /shared/stores on a network file system");
        assert_eq!(alice("find . -name '.pyxis-doctor-*'").success(), "");
        root("pyxis pull --site busybox").fails_with("root_squash");
    }

    root("install -d -m 1777 /srv/nfs/shared/stores; sync; echo 2 >/proc/sys/vm/drop_caches")
        .success();
    assert_eq!(
        alice(&format!("{BUSYBOX} cat /etc/os-release")).success(),
        "ID=busybox"
    );
    root(&format!("{BUSYBOX} -D / true")).fails_with("root_squash");
    assert_clean();
}

#[test]
#[ignore = "`make test-vm`"]
fn a_store_on_9p_or_fuse_is_this_machines_own() {
    let _fuse = change(
        "install -d -m 1777 /srv/plain /srv/fuse /host/stores; bindfs /srv/plain /srv/fuse",
        "umount /srv/fuse",
    );
    for stores in ["/host/stores", "/srv/fuse"] {
        let _stores = store_setting(&format!("path = \"{stores}\""));
        let report = alice("pyxis doctor").success();
        assert!(
            report.contains("/node1 is on a network file system"),
            "{report}"
        );
        let markers = alice(&format!(
            "pyxis list; cd {stores}/$UID; find . -name format"
        ));
        assert_eq!(markers.success(), "./node1/format");
    }
}

#[test]
#[ignore = "`make test-vm`"]
fn a_store_that_was_taken_for_a_local_one_is_still_found() {
    root("install -d -m 1777 /srv/earlier").success();
    let _stores = store_setting("path = \"/srv/earlier\"");
    let named = format!("PYXIS_ROOT=copy {BUSYBOX} --container-name=earlier");
    alice(&format!("{named} sh -c 'echo kept >/file'")).success();
    assert_clean();

    let _fuse = change(
        "bindfs /srv/earlier /srv/earlier",
        "umount --lazy /srv/earlier",
    );
    assert_eq!(alice(&format!("{named} cat /file")).success(), "kept");
    let report = alice("pyxis doctor").success();
    assert!(
        report.contains("is damaged if two machines use it at once"),
        "{report}"
    );
    assert_clean();
}

#[test]
#[ignore = "`make test-vm`"]
fn a_file_servers_own_store_is_not_that_of_its_clients() {
    root("install -d -m 1777 /srv/nfs/shared/both").success();
    for (stores, store) in [("/srv/nfs/shared/both", "."), ("/shared/both", "./node1")] {
        let _stores = store_setting(&format!("path = \"{stores}\""));
        alice(&format!("pyxis list; test -L {stores}/$UID/{store}/format")).success();
    }
}
