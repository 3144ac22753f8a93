//! The container commands of `pyxis`, on a host without a job, as on a laptop.

use crate::common::*;

#[test]
fn enroots_round_trip_works_through_a_link_of_that_name() {
    let user = with_enroot(&user());
    user.write("data/file", "mounted\n");
    let run = |script: &str| user.run(script);
    run("enroot import docker://busybox; enroot create busybox.sqsh").success();
    run("enroot create busybox.sqsh").fails_with("already exists");
    assert_eq!(
        run("enroot load -n second docker://busybox; enroot list").lines(),
        ["busybox", "second"]
    );

    run("enroot start busybox touch /file").fails_with("Read-only");
    let start = "PASSED=p HIDDEN=h enroot start -rw -m data:/a -m $PWD/data:/b:none:x-create=dir,bind,ro -e PASSED -e SET=s busybox";
    let output = run(&format!(
        "{start} sh -c 'id -u; echo $PASSED$SET$HIDDEN; cat /a/file /b/file | tee /file; exit 5'"
    ));
    assert_eq!(
        (output.code, &*output.stdout),
        (5, "0\nps\nmounted\nmounted\n"),
        "{output}"
    );
    assert_eq!(
        run("echo 'wc -l </file' | enroot start busybox").success(),
        "2"
    );
    assert_eq!(run("enroot start busybox absent").code, 127);

    run("enroot export -o out.sqsh busybox").success();
    run("enroot export -o out.sqsh busybox").fails_with("already exists");
    assert_eq!(
        run("enroot export -f -o out.sqsh busybox; enroot start out.sqsh head -n1 /file").success(),
        "mounted"
    );
    run("enroot create -f busybox.sqsh; enroot start busybox test ! -e /file").success();
    assert_eq!(
        run("echo n | enroot remove busybox; echo y | enroot remove second; enroot list").lines(),
        ["busybox"]
    );
    run("enroot remove -f absent busybox").fails_with("no container \"absent\"");
    assert_eq!(
        run("enroot list; pyxis version").success(),
        env!("CARGO_PKG_VERSION")
    );
    cluster().assert_nothing_left_of(&user);
    assert_eq!(
        run("cd .local/share/pyxis; find steps containers trash -mindepth 1").success(),
        ""
    );
}

#[test]
fn start_runs_the_entrypoint_with_the_images_command_or_the_users() {
    srun_in(
        "greeting",
        &testbed::fixtures::busybox()
            .entrypoint(&["echo", "hello"])
            .command(&["world"]),
    );
    let output =
        user().run("pyxis load greeting; pyxis start greeting; pyxis start greeting --you");
    assert_eq!(output.lines(), ["hello world", "hello --you"]);
}

#[test]
fn list_shows_a_process_that_exec_can_join() {
    let user = user();
    user.run("pyxis load -n box busybox; pyxis load -n idle busybox")
        .success();
    let running = hold(
        &user,
        "exec pyxis start -e MARK=set box",
        "touch /tmp/own; cd /etc",
        "",
    );
    let rows = user.run("pyxis list -f").lines();
    let columns: Vec<Vec<_>> = rows
        .iter()
        .map(|row| row.split_whitespace().take(2).collect())
        .collect();
    let pid = columns[1][1];
    assert_eq!(
        columns,
        [vec!["NAME", "PID"], vec!["box", pid], vec!["idle", "-"]]
    );
    let listed: serde_json::Value =
        serde_json::from_str(&user.run("pyxis list --json").success()).unwrap();
    assert_eq!(listed[0]["pids"][0].to_string(), pid);
    assert_eq!(listed[1]["image"], "docker.io/library/busybox:latest");
    assert_eq!(
        user.run(&format!(
            "pyxis exec {pid} sh -c 'echo $MARK $(pwd) $(ls /tmp)'"
        ))
        .success(),
        "set /etc own"
    );
    assert_eq!(user.run("pyxis start box ls /tmp").success(), "");
    self::user()
        .run(&format!("pyxis exec {pid} true"))
        .fails_with("Permission denied");
    running.wait().success();
}

#[test]
fn an_unpacked_container_of_enroots_is_brought_over() {
    let user = user();
    make_sqsh(&user, "unused.sqsh", "echo moved >file; ln file other");
    user.run(&format!(
        "{ON_NODE1} pyxis create -n pyxis_old tree; rm -r tree"
    ))
    .success();
    assert_eq!(
        user.run(&format!(
            "{ON_NODE1} --container-name=old sh -c 'cat /file; stat -c %h /other'"
        ))
        .lines(),
        ["moved", "2"]
    );
}
