//! What root pulls once, every user starts from.

use std::fs;
use std::os::unix::fs::MetadataExt;

use testbed::wait_for;

use crate::lab::{ALICE, BOB, Lab, ROOT, cat, files, layer, names, password, stop_as};

#[test]
fn users_start_from_a_site_image_without_a_download_or_a_copy() {
    let (lab, layer) = (Lab::new(), layer("app", 300));
    let (image, node) = (lab.push("app:1", &[&layer]), lab.node(""));
    let digest = node.pull(ROOT, &format!("--site {image}"));
    assert_eq!(node.pull(ROOT, &format!("--site {image}")), digest);
    for user in [ALICE, BOB] {
        assert_eq!(node.pull(user, &image), digest);
        assert_eq!(node.read(user, &image, "name"), "app");
        assert_eq!(node.listed(user), ["site app:1"]);
        assert_eq!(names(&node.store(user).join("layers")), [""; 0]);
    }
    assert_eq!(lab.registry.downloads(&layer.blob), 1);
    assert_eq!(lab.node("").listed(ALICE), [""; 0]);

    let site = node.stores().join("site");
    // The image with its checksum and its stamp, and the directory of names.
    assert_eq!(names(&site).len(), 4, "{:?}", names(&site));
    let file = &files(&site, ".sqsh")[0];
    let found = file.metadata().unwrap();
    assert_eq!((found.uid(), found.mode() & 0o7777), (0, 0o444));
    assert!(cat(file, "etc/rc").contains(&format!("docker://{image}")));
}

#[test]
fn a_site_image_in_the_shared_cache_serves_all_nodes() {
    let (lab, layer) = (Lab::new(), layer("app", 300));
    let (image, node) = (lab.push("app:1", &[&layer]), lab.sharing_node(""));
    lab.sharing_node("")
        .pull(ROOT, &format!("--site --shared {image}"));
    assert_eq!(node.read(BOB, &image, "name"), "app");
    assert_eq!(lab.registry.downloads(&layer.blob), 1);
    node.run(ROOT, "prune --site --shared --all").success();
    assert_eq!(node.listed(BOB), [""; 0]);
}

#[test]
fn root_s_login_is_used_and_users_need_none() {
    let lab = Lab::with_auth(password("secret"));
    let (image, node) = (lab.push("app:1", &[&layer("app", 10)]), lab.node(""));
    let line = format!("pull --site {image}");
    lab.log_in(ROOT, "wrong");
    node.run(ROOT, &line)
        .fails_with("for the login in ~/.config/enroot/.credentials");
    lab.log_in(ROOT, "$TOKEN");
    node.run(ROOT, &format!("PATH=/bin TOKEN=secret {line}"))
        .success();
    assert_eq!(node.read(ALICE, &image, "name"), "app");

    fs::remove_dir_all(lab.home(ROOT).join(".config")).unwrap();
    fs::create_dir(lab.home(ROOT).join(".docker")).unwrap();
    let auths =
        serde_json::json!({"auths": {lab.registry.host(): {"auth": "cmVhZGVyOnNlY3JldA=="}}});
    fs::write(
        lab.home(ROOT).join(".docker/config.json"),
        auths.to_string(),
    )
    .unwrap();
    lab.node("").run(ROOT, &line).success();
}

#[test]
fn the_image_is_read_without_privilege_and_a_killed_pull_is_cleaned_up() {
    let lab = Lab::with_auth(password("secret"));
    let (image, node) = (lab.push("app:1", &[&layer("app", 10)]), lab.node(""));
    // This login keeps the pull waiting, for as long as the puller lives.
    lab.log_in(ROOT, "$(tail --pid $PPID -s 0.1 -f /dev/null)");
    let pull = node.start(ROOT, &format!("PATH=/bin:/usr/bin pull --site {image}"));
    wait_for("a request", || lab.registry.requests().pop());
    let worker = pull.child().unwrap();
    let path = format!("/proc/{worker}/status");
    let status = fs::read_to_string(&path).unwrap();
    let field = |name| {
        status
            .lines()
            .find_map(|line| line.strip_prefix(name))
            .unwrap()
            .trim()
    };
    assert!(
        field("Uid:").split('\t').all(|id| id.starts_with("655")),
        "{status}"
    );
    assert_eq!([field("Groups:"), field("NoNewPrivs:")], ["", "1"]);
    assert_eq!(field("CapPrm:"), "0000000000000000");
    // Root waits for this worker without a deadline, so no user may be able to stop it.
    let nobody = 65534;
    assert!(!stop_as(ALICE, worker) && !stop_as(nobody, worker));

    let has_workspace = || {
        names(&node.stores().join("site"))
            .join(" ")
            .contains("work-")
    };
    node.run(ROOT, "prune --site").success();
    assert!(has_workspace());

    drop(pull);
    let is_alive = || fs::read_to_string(&path).is_ok_and(|status| !status.contains("zombie"));
    testbed::wait_until("the worker's end", || !is_alive());
    assert_eq!(node.listed(ALICE), [""; 0]);
    node.run(ROOT, "prune --site").success();
    assert!(!has_workspace());
    lab.log_in(ROOT, "secret");
    node.pull(ROOT, &format!("--site {image}"));
    assert_eq!(names(&node.stores().join("site")).len(), 4);
}

#[test]
fn a_tag_that_has_moved_is_pulled_and_its_old_image_can_be_pruned() {
    let lab = Lab::new();
    let (image, node) = (lab.push("app:1", &[&layer("old", 10)]), lab.node(""));
    node.pull(ROOT, &format!("--site {image}"));
    lab.push("app:1", &[&layer("new", 10)]);
    assert_eq!(node.read(ALICE, &image, "name"), "new");
    node.pull(ROOT, &format!("--site {image}"));
    assert_eq!(node.listed(BOB), ["site -", "site app:1"]);
    node.run(ROOT, "prune --site").success();
    assert_eq!(node.listed(BOB), ["site app:1"]);
    assert_eq!(node.read(BOB, &image, "name"), "new");
}

#[test]
fn mistakes_are_named_and_leave_nothing() {
    let lab = Lab::new();
    let (image, node) = (
        lab.push("app:1", &[&layer("app", 3000)]),
        lab.node("").with_disk("4m"),
    );
    fs::write(lab.home(ROOT).join("private.tar"), "").unwrap();
    for (user, line, expected) in [
        (ALICE, format!("pull --site {image}"), "only root can"),
        (ALICE, "prune --site --all".into(), "only root can"),
        (
            ROOT,
            format!("pull --site --shared {image}"),
            "set `shared_cache`",
        ),
        (ROOT, "pull --site ./a.sqsh".into(), "needs no pull"),
        (
            ROOT,
            "pull --site oci-archive:private.tar".into(),
            "files that all users can read",
        ),
        (
            ROOT,
            format!("pull --site {image}0"),
            "failed to import docker image",
        ),
        (ROOT, format!("pull --site {image}"), "a disk is full"),
    ] {
        node.run(user, &line).fails_with(expected);
    }
    assert_eq!(names(&node.stores().join("site")), ["names"]);
}

#[test]
fn any_users_use_of_a_site_image_shows_and_keeps_it_from_a_prune_by_age() {
    let lab = Lab::new();
    let (image, node) = (lab.push("app:1", &[&layer("app", 10)]), lab.node(""));
    node.pull(ROOT, &format!("--site {image}"));
    let backdate = || {
        let mut touch = std::process::Command::new("sh");
        testbed::check(
            touch
                .args(["-c", "touch -h -d @1000000000 *.*"])
                .current_dir(node.stores().join("site")),
        );
    };
    let last_use = || node.images(BOB)[0]["last_used"].as_u64().unwrap();
    backdate();
    assert_eq!(last_use(), 1_000_000_000);
    node.pull(ALICE, &image);
    assert!(last_use() > 1_700_000_000);
    node.run(ROOT, "prune --site --unused-for 10").success();
    assert_eq!(node.listed(BOB), ["site app:1"]);
    backdate();
    node.run(ROOT, "prune --site --unused-for 10").success();
    assert_eq!(node.listed(BOB), [""; 0]);
}
