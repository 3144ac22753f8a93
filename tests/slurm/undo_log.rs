//! The undo log, which keeps what starts add to a container out of its saved image.

use crate::common::*;

const LOG: &str = ".local/share/pyxis/containers/box/ledger";

#[test]
fn a_start_that_dies_while_it_rewrites_the_log_loses_no_entry() {
    let user = user();
    make_sqsh(
        &user,
        "skel.sqsh",
        "mkdir -p etc/skel; for n in $(seq 99); do touch etc/skel/$n; done",
    );
    user.run("pyxis create --name box skel.sqsh; pyxis start box test -e ~/99")
        .success();
    // The limit is below the size of the entries for the home, which the second start rewrites.
    let killed = user.run("ulimit -c 0; ulimit -f 8; pyxis start box true || kill -l $?");
    assert_eq!(killed.stdout, "XFSZ\n", "{killed}");

    user.run("pyxis start box test -e ~/99; pyxis export --output out.sqsh box")
        .success();
    let saved = user.run("unsquashfs -l out.sqsh").lines();
    let copies = saved.iter().filter(|path| path.ends_with("/99"));
    assert_eq!(Vec::from_iter(copies), ["squashfs-root/etc/skel/99"]);
}

#[test]
fn a_log_that_is_too_large_or_no_file_is_refused() {
    let user = user();
    user.run("pyxis load --name box docker://busybox").success();
    for (damage, cause) in [
        ("truncate -s 257M", "covers more than 256 MiB"),
        ("mkfifo", "is not a regular file"),
    ] {
        user.run(&format!("{damage} {LOG}")).success();
        for command in ["pyxis export --output out.sqsh box", "pyxis start box true"] {
            let message = format!("{LOG} {cause}: delete it");
            user.run(command).fails_with(&message);
        }
        user.run(&format!("rm {LOG}")).success();
    }
    user.run("pyxis start box true").success();
}
