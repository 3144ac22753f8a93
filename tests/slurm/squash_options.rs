//! `ENROOT_SQUASH_OPTIONS` and `ENROOT_MAX_PROCESSORS`, for each way of writing an image.

use testbed::{Cluster, Running, Shell, wait_until};

use crate::common::*;

/// What squashfs-tools reads in a file's superblock, once it has unpacked the file.
fn format_of(user: &Shell, file: &str) -> String {
    user.write("original", testbed::fixtures::busybox_program());
    let script = format!(
        "rm -rf unpacked; unsquashfs -q -n -d unpacked {file}; cmp unpacked/bin/busybox original
        unsquashfs -s {file} | awk '/^(Compression|Block size)/ {{ print $NF }} /uncompressed/ {{ print $1 }}'"
    );
    user.run(&script).lines().join(" ")
}

fn size(user: &Shell, file: &str) -> u64 {
    user.path(file).metadata().unwrap().len()
}

#[test]
fn the_sites_flags_shape_imports_exports_and_saves() {
    let conf = "ENROOT_SQUASH_OPTIONS -noI -noD -noF -noX -no-duplicates -mem 1G\n";
    let builder = Cluster::builder().nodes(1);
    let cluster = start(builder.file("/etc/enroot/enroot.conf", conf));
    let alice = cluster.user("alice");
    let write_all = |user: &Shell| {
        let output = user.run(&format!(
            "rm -f *.sqsh; pyxis import -o import.sqsh busybox
            pyxis load -f -n box busybox; pyxis export -o export.sqsh box
            {BUSYBOX} --container-save=save.sqsh true"
        ));
        output.success();
        let formats = ["import.sqsh", "export.sqsh", "save.sqsh"].map(|file| format_of(user, file));
        assert!(formats.iter().all(|one| *one == formats[0]), "{formats:?}");
        let warnings = output
            .stderr
            .matches("ENROOT_SQUASH_OPTIONS: ignoring -mem 1G\n");
        (formats[0].clone(), warnings.count())
    };

    let plain = "gzip 131072 Inodes Data Uids/Gids Fragments";
    assert_eq!(write_all(&alice), (plain.into(), 3));
    let bytes = std::fs::read(alice.path("save.sqsh")).unwrap();
    for text in [&b"ID=busybox"[..], b"os-release"] {
        assert!(bytes.windows(text.len()).any(|found| found == text));
    }
    assert!(size(&alice, "save.sqsh") > size(&alice, "original"));

    for host in [cluster.login(), cluster.node(1)] {
        host.write("/etc/pyxis/pyxis.toml", "[save]\ncompressor = 'lz4'", 0o644);
    }
    assert_eq!(write_all(&alice), ("lz4 131072".into(), 3));
    let info = alice.run("pyxis info").success();
    assert!(
        info.contains("without effect: -mem 1G, -noI, -noD, -noF, -noX\n"),
        "{info}"
    );
    let own = alice.env("ENROOT_SQUASH_OPTIONS", "-comp zstd -b 1M");
    assert_eq!(write_all(&own), ("zstd 1048576".into(), 0));
}

#[test]
fn the_level_counts_and_a_saved_file_is_recompressed_as_asked() {
    let user = user();
    let with = |flags: &str| user.env("ENROOT_SQUASH_OPTIONS", flags);
    for level in [1, 15] {
        with(&format!("-comp zstd -Xcompression-level {level}"))
            .run(&format!("pyxis import -o {level}.sqsh busybox"))
            .success();
    }
    assert!(size(&user, "15.sqsh") < size(&user, "1.sqsh"));

    let whole = testbed::fixtures::busybox_program().len() as u64;
    for (flags, from, to, is_compressed) in [
        ("-comp zstd -noD", "1.sqsh", "plain.sqsh", false),
        ("-comp zstd", "plain.sqsh", "small.sqsh", true),
    ] {
        let srun = format!("srun --container-image=./{from} --container-save={to} true");
        with(flags).run(&srun).success();
        format_of(&user, to);
        assert_eq!(size(&user, to) < whole, is_compressed, "{flags}");
    }
}

#[test]
fn a_bad_value_stops_a_save_before_the_job_runs_and_no_other_step() {
    let user = user();
    for (name, value, message) in [
        ("ENROOT_SQUASH_OPTIONS", "-comp rar", "-comp takes gzip"),
        ("ENROOT_MAX_PROCESSORS", "many", "use a number"),
    ] {
        user.run(&format!("{BUSYBOX} -w node1 true")).success();
        let user = user.env(name, value);
        let output = user.run(&format!("{BUSYBOX} --container-save=out.sqsh echo ran"));
        assert_eq!(output.fails_with(name).says(message).stdout, "");
        user.run("pyxis import busybox").fails_with(message);
    }
    let user = user.env("ENROOT_SQUASH_OPTIONS", "-comp rar");
    user.run(&format!("{BUSYBOX} true")).success();
}

/// The most threads that the user's process with `command` in its line has while `running` lasts.
fn most_threads(user: &Shell, command: &str, running: Running) -> usize {
    let mut most = 0;
    wait_until("the image is written", || {
        for process in cluster().processes() {
            if process.uid == user.uid() && process.command.starts_with(command) {
                let threads = user.path(format!("/proc/{}/task", process.pid)).read_dir();
                most = most.max(threads.map_or(0, Iterator::count));
            }
        }
        running.has_ended()
    });
    running.wait().success();
    most
}

#[test]
fn an_image_is_written_on_no_more_processors_than_allowed() {
    let user = user().env("ENROOT_SQUASH_OPTIONS", "-comp xz");
    let srun = "srun -w node1 -c2 --container-name=box";
    let fill = "sh -c 'head -c 8000000 /dev/urandom >/file'";
    user.run(&format!("{srun} --container-image=busybox {fill}"))
        .success();
    let cores = std::thread::available_parallelism().unwrap().get();
    for (script, command) in [
        (
            format!("{srun} --container-save=out.sqsh true"),
            "pyxis helper save",
        ),
        ("pyxis export -f box".to_owned(), "pyxis export"),
    ] {
        let [one, two] = ["1", "2"].map(|limit| {
            let node = user.on(cluster().node(1));
            let running = node.env("ENROOT_MAX_PROCESSORS", limit).spawn(&script);
            most_threads(&user, command, running)
        });
        assert_eq!(two, one + cores.min(2) - 1, "{command}");
    }
}
