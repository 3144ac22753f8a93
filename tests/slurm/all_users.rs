//! Root's view of all users' containers and images, and the sizes and ages in a user's own.

use serde_json::Value;
use testbed::{Cluster, Host, fixtures};

use crate::common::*;

/// The cells of each row. Two spaces or more stand between them.
fn table(host: &Host, command: &str) -> Vec<Vec<String>> {
    let cells = |row: &String| {
        row.split("  ")
            .map(str::trim)
            .filter(|cell| !cell.is_empty())
            .map(Into::into)
            .collect()
    };
    host.run(command).lines().iter().map(cells).collect()
}

fn columns(table: &[Vec<String>], wanted: &[usize]) -> Vec<String> {
    let row =
        |row: &Vec<String>| Vec::from_iter(wanted.iter().map(|&column| &*row[column])).join("|");
    table.iter().map(row).collect()
}

#[test]
fn root_sees_and_removes_what_users_have_stored_wherever_that_is() {
    let enroot = "ENROOT_DATA_PATH /var/lib/pyxis/data/$(id -u)\nENROOT_CACHE_PATH /var/lib/pyxis/cache/$(id -u)\n";
    for enroot_conf in ["", enroot] {
        let cluster = start(
            Cluster::builder()
                .nodes(1)
                .file("/etc/enroot/enroot.conf", enroot_conf),
        );
        cluster
            .registry()
            .push("library/debian:12", &fixtures::busybox().env("A=1"));
        let (alice, bob, node) = (cluster.user("alice"), cluster.user("bob"), cluster.node(1));
        let debian = "srun --container-image=debian:12";
        alice
            .run(&format!(
                "{debian} --container-name=work sh -c 'head -c 31457280 /dev/zero >/a; ln /a /b'"
            ))
            .success();
        bob.run(&format!("{debian} true")).success();
        let (step, job) = hold_job(&bob, BUSYBOX, "head -c 10485760 /dev/zero >/a");
        node.run(&format!("scontrol suspend {job}")).success();
        cluster.assert_nothing_left_of(&alice);
        node.run("find /var/lib/pyxis -path '*/pyxis_work' -prune -exec touch -d '3 days ago' {} {}/lock ';'").success();

        let listed = table(node, "pyxis list --all-users");
        assert_eq!(
            columns(&listed, &[0, 1, 2, 4, 5]),
            [
                "USER|NAME|JOBS|USED|IMAGE".into(),
                "alice|pyxis_work|-|3 days ago|docker.io/library/debian:12".into(),
                format!("bob|pyxis_{job}.0|{job}|now|docker.io/library/busybox:latest"),
            ]
        );
        assert!(
            listed[1][3].starts_with("30.") && listed[2][3].starts_with("10."),
            "{listed:?}"
        );
        node.run(&format!("scontrol resume {job}")).success();
        let json: Value =
            serde_json::from_str(&node.run("pyxis list --all-users --json").success()).unwrap();
        assert_eq!(
            (&json[0]["user"], &json[0]["uid"]),
            (&"alice".into(), &alice.uid().into())
        );
        assert_eq!(
            (json[0]["bytes"].as_u64().unwrap() >> 20, &json[1]["in_use"]),
            (30, &true.into())
        );
        let images = || columns(&table(node, "pyxis images --all-users")[1..], &[0, 1, 3]);
        assert_eq!(
            images(),
            [
                "alice|docker.io/library/debian:12|pulled",
                "bob|docker.io/library/busybox:latest|pulled",
                "bob|docker.io/library/debian:12|pulled",
            ]
        );

        for command in [
            "list --all-users",
            "images --all-users",
            "remove --user alice -f pyxis_work",
        ] {
            bob.on(node)
                .run(&format!("pyxis {command}"))
                .fails_with("only root can");
        }
        node.run("pyxis remove --user carol -f a")
            .fails_with("no user \"carol\" has a store");
        node.run("pyxis remove --user bob -f pyxis_work")
            .fails_with("bob has no container");
        node.run("echo n | pyxis remove --user alice pyxis_work")
            .says("pyxis_work of alice")
            .success();
        node.run("pyxis prune --all-users absent")
            .fails_with("no user has an image called \"absent\"");
        let partly = node.run("pyxis prune --all-users debian:12");
        partly.fails_with("under a container: docker.io/library/debian:12 of alice");
        assert!(
            partly
                .stdout
                .starts_with("removed docker.io/library/debian:12 of bob\n")
        );

        let first_look = node.run(&example("pyxis list --all-users")).success();
        assert!(first_look.contains("user=alice") && first_look.contains("pyxis_work  "));
        node.run(&example("remove --user alice")).success();
        assert_eq!(images(), ["bob|docker.io/library/busybox:latest|pulled"]);
        let running = node.run(&format!(
            "pyxis remove --user {} -f pyxis_{job}.0",
            bob.uid()
        ));
        running.says(&format!("`scancel {job}` frees")).success();
        step.wait().success();
        cluster.assert_clean();
        assert_eq!(table(node, "pyxis list --all-users").len(), 1);
        let roots = "find /var/lib/pyxis -path '*4200[12]*' -uid 0; find /var/lib/pyxis -size +9M";
        assert_eq!(node.run(roots).success(), "");
    }
}

#[test]
fn shared_and_site_images_are_listed_and_a_digest_removes_an_image_that_is_no_longer_allowed() {
    let settings = "[store]\nshared_cache = '/shared'\n";
    let cluster = Cluster::builder().nodes(1).settings(settings).start();
    let digest = cluster.registry().push("team/app", &fixtures::busybox());
    cluster
        .registry()
        .push("team/site", &fixtures::busybox().env("A=1"));
    let node = cluster.node(1);
    cluster
        .user("alice")
        .run("srun --container-image=team/app true")
        .success();
    node.run("pyxis pull --site team/site").success();
    cluster.assert_clean();
    let images = || columns(&table(node, "pyxis images --all-users")[1..], &[0, 3]);
    assert_eq!(images(), ["alice|pulled", "alice|shared", "root|site"]);
    let json: Value =
        serde_json::from_str(&node.run("pyxis images --all-users --json").success()).unwrap();
    assert_eq!(
        [&json[1]["user"], &json[1]["kind"], &json[1]["digest"]],
        ["alice", "shared", &digest]
    );
    assert!(
        json[1]["bytes"].as_u64().unwrap() > 100_000 && json[1]["last_used"].as_u64().unwrap() > 0
    );

    node.write(
        "/etc/pyxis/pyxis.toml",
        format!("{settings}[registries]\nallowed = []"),
        0o644,
    );
    node.run(&format!("pyxis prune --all-users {digest}"))
        .success();
    assert_eq!(images(), ["alice|shared", "root|site"]);
    node.run("pyxis prune --all-users --shared team/app")
        .success();
    assert_eq!(images(), ["root|site"]);
}

#[test]
fn one_users_damaged_store_or_text_does_not_spoil_the_listing() {
    let cluster = start(Cluster::builder().nodes(1));
    let (alice, bob, node) = (cluster.user("alice"), cluster.user("bob"), cluster.node(1));
    make_sqsh(&bob, "a.sqsh", "");
    bob.run(r"mv a.sqsh $'\e[2J\nroot.sqsh'; srun --container-image=./$'\e[2J\nroot.sqsh' --container-name=b true").success();
    alice
        .run(&format!("{BUSYBOX} --container-name=a true"))
        .success();
    cluster.assert_clean();
    alice
        .on(node)
        .run(&format!("chmod 755 {}", store_of(&alice)))
        .success();
    for command in ["list", "images"] {
        let output = node.run(&format!("pyxis {command} --all-users"));
        output
            .fails_with("for 1 of the users")
            .says("uid 42001: cannot use the store");
        let rows = Vec::from_iter(output.stdout.lines().skip(1));
        assert!(
            !rows.is_empty()
                && rows
                    .iter()
                    .all(|row| row.starts_with("bob") && row.contains("/ [2J root.sqsh")),
            "{rows:?}"
        );
    }
}

#[test]
fn a_fancy_list_has_sizes_and_ages_and_enroots_keeps_its_rows() {
    let user = with_enroot(&user());
    let idle = format!("{ON_NODE1} --container-image=busybox --container-name=idle");
    user.run(&format!("{idle} sh -c 'head -c 5242880 /dev/zero >/a'"))
        .success();
    assert_tidy(cluster(), &user);
    let step = hold(
        &user,
        &format!("{ON_NODE1} --container-image=busybox --container-name=busy"),
        "",
        "",
    );
    let rows = user.run(&format!("{ON_NODE1} pyxis list -f")).success();
    let expected = r"^NAME +PID +COMMAND +SIZE +AGE +USED
pyxis_busy +\d+ +\S*sh -ec .* [\d.]+ KiB +\d+ \w+ +now
pyxis_idle +- +- +5\.\d\d MiB +\d+ \w+ +\d+ \w+ ago$";
    assert!(
        regex_lite::Regex::new(expected).unwrap().is_match(&rows),
        "{rows}"
    );
    let rows = user.run(&format!("{ON_NODE1} enroot list -f")).lines();
    assert_eq!(
        Vec::from_iter(rows[0].split_whitespace()),
        ["NAME", "PID", "COMMAND"]
    );
    assert!(
        rows[1].ends_with("cat >/dev/null") && rows[2] == "pyxis_idle",
        "{rows:?}"
    );
    step.wait().success();
}

#[test]
fn root_removes_the_container_that_a_dead_step_has_left() {
    let cluster = start(Cluster::builder().nodes(1));
    let (alice, node) = (cluster.user("alice"), cluster.node(1));
    alice
        .run(&format!("{BUSYBOX} --container-name=a true"))
        .success();
    assert_tidy(&cluster, &alice);
    node.run(&format!(
        "cd {}; mv containers/pyxis_a steps/7.0+dead",
        store_of(&alice)
    ))
    .success();
    assert_eq!(
        columns(&table(node, "pyxis list --all-users")[1..], &[1, 2]),
        ["pyxis_7.0|-"]
    );
    node.run("pyxis remove --user alice -f pyxis_7.0").success();
    assert_tidy(&cluster, &alice);
}
