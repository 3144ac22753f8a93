//! One node pulls, and the others start from its file.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use spank_pyxis::image::Source;
use spank_pyxis::progress::Progress;
use spank_pyxis::store::{PullRequest, pull};
use testbed::{Layer, wait_until};

use crate::lab::{
    ALICE, BOB, Lab, Node, ROOT, Started, backdate, cat, files, layer, make_directory, mount_disk,
    names, password,
};

fn cache_of(lab: &Lab, user: u32) -> PathBuf {
    lab.path("cache").join(user.to_string())
}

/// Starts a pull that takes the heartbeat lock, and then waits for as long as the returned file is open.
fn start_stuck_pull(lab: &Lab, node: &Node, image: &str, layer: &Layer) -> (Started, File) {
    node.images(ALICE);
    let lock = node
        .store(ALICE)
        .join("locks")
        .join(&layer.blob.digest["sha256:".len()..]);
    let layer_lock = File::create(&lock).unwrap();
    std::os::unix::fs::chown(lock, Some(ALICE), None).unwrap();
    layer_lock.lock().unwrap();
    let pull = node.start(ALICE, &format!("pull -q {image}"));
    wait_until("the heartbeat lock", || heartbeats(lab).is_some());
    (pull, layer_lock)
}

fn heartbeats(lab: &Lab) -> Option<u32> {
    let lock_file = fs::read_dir(cache_of(lab, ALICE).join("claims"))
        .ok()?
        .next()?
        .ok()?;
    fs::read_to_string(lock_file.path())
        .ok()?
        .split_whitespace()
        .nth(1)?
        .parse()
        .ok()
}

#[test]
fn the_registry_sees_the_same_requests_from_2_nodes_as_from_32() {
    let traffic = |count: usize| {
        let lab = Lab::new();
        let layers = [layer("base", 900), layer("top", 300)];
        let image = lab.push("app:1", &[&layers[0], &layers[1]]);
        let nodes: Vec<_> = (0..count).map(|_| lab.sharing_node("")).collect();
        let line =
            format!("SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NUM_NODES={count} pull -q {image}");
        let pulls: Vec<_> = nodes.iter().map(|node| node.start(ALICE, &line)).collect();
        let digests: Vec<_> = pulls.into_iter().map(Started::succeeds_quietly).collect();
        assert!(digests.iter().all(|digest| *digest == digests[0]));

        let has_layers = |node: &&Node| !names(&node.store(ALICE).join("layers")).is_empty();
        assert_eq!(nodes.iter().filter(has_layers).count(), 1);
        assert!(
            nodes
                .iter()
                .all(|node| node.listed(ALICE).contains(&"shared app:1".into()))
        );
        assert_eq!(
            cat(&files(&cache_of(&lab, ALICE), ".sqsh")[0], "name"),
            "top"
        );
        assert_eq!(names(&cache_of(&lab, ALICE).join("claims")), [""; 0]);
        assert_eq!(
            layers.map(|layer| lab.registry.downloads(&layer.blob)),
            [1, 1]
        );
        let mut requests = lab.registry.requests();
        requests.sort_by(|a, b| (&a.path, &a.method).cmp(&(&b.path, &b.method)));
        requests
    };
    assert_eq!(traffic(2), traffic(32));
}

#[test]
fn one_node_takes_over_from_a_puller_that_died() {
    let (lab, layer) = (Lab::new(), layer("app", 100));
    let image = lab.push("app:1", &[&layer]);
    let nodes = [(); 5].map(|()| lab.sharing_node("takeover_seconds = 2"));
    let (doomed, _turn) = start_stuck_pull(&lab, &nodes[0], &image, &layer);
    let id = names(&cache_of(&lab, ALICE).join("claims"))[0].replace(".0", "");
    fs::write(cache_of(&lab, ALICE).join(format!("{id}+dead.partial")), "").unwrap();
    let start = |node: &Node| node.start(ALICE, &format!("pull -q {image}"));
    let others: Vec<_> = nodes[1..].iter().map(start).collect();
    drop(doomed);
    for pull in others {
        pull.succeeds_quietly();
    }
    assert_eq!(lab.registry.downloads(&layer.blob), 1);
    assert_eq!(
        cat(&cache_of(&lab, ALICE).join(format!("{id}.sqsh")), "name"),
        "app"
    );
    assert_eq!(names(&cache_of(&lab, ALICE).join("claims")), [""; 0]);
    assert!(files(&cache_of(&lab, ALICE), ".partial").is_empty());
}

#[test]
fn a_slow_puller_keeps_its_lock() {
    let (lab, layer) = (Lab::new(), layer("app", 100));
    let image = lab.push("app:1", &[&layer]);
    let nodes = [(); 2].map(|()| lab.sharing_node("takeover_seconds = 2"));
    let (slow, layer_lock) = start_stuck_pull(&lab, &nodes[0], &image, &layer);
    let waiter = nodes[1].start(ALICE, &format!("pull -q {image}"));
    // Eight heartbeats last as long as the takeover time.
    wait_until("twelve heartbeats", || heartbeats(&lab) >= Some(12));
    drop(layer_lock);
    assert_eq!(slow.succeeds_quietly(), waiter.succeeds_quietly());
    assert_eq!(nodes[1].listed(ALICE), ["shared app:1"]);
}

#[test]
fn a_user_gets_nothing_of_another_s_images() {
    let (lab, layer) = (Lab::with_auth(password("secret")), layer("private", 10));
    let (image, node) = (lab.push("app:1", &[&layer]), lab.sharing_node(""));
    lab.log_in(ALICE, "secret");
    let digest = node.pull(ALICE, &image);
    for name in [image.clone(), format!("{image}@{digest}")] {
        node.run(BOB, &format!("pull {name}"))
            .fails_with("access denied");
    }
    assert_eq!(node.listed(BOB), [""; 0]);
    let found = cache_of(&lab, ALICE).metadata().unwrap();
    assert_eq!((found.uid(), found.mode() & 0o777), (ALICE, 0o700));
    lab.log_in(BOB, "secret");
    node.pull(BOB, &image);
    assert_eq!(lab.registry.downloads(&layer.blob), 2);
}

#[test]
fn a_directory_that_somebody_else_could_fill_is_not_used() {
    let lab = Lab::new();
    let image = lab.push("app:1", &[&layer("app", 10)]);
    lab.sharing_node("").pull(ALICE, &image);
    for (directory, owner, mode, expected) in [
        (
            lab.path("cache"),
            ROOT,
            0o777,
            "must belong to root, and have mode 1777",
        ),
        (
            cache_of(&lab, ALICE),
            ALICE,
            0o770,
            "must be a directory of uid 42001 with mode 700",
        ),
    ] {
        make_directory(&directory, owner, mode);
        let node = lab.sharing_node("");
        let output = node.run(ALICE, &format!("pull {image}"));
        output
            .says("going on without the shared cache")
            .says(expected)
            .success();
        assert_eq!(node.listed(ALICE), ["pulled app:1"]);
    }
}

#[test]
fn a_full_shared_cache_costs_only_a_warning() {
    let lab = Lab::new();
    mount_disk(&lab.path("cache"), "size=512k,mode=1777");
    let (image, node) = (
        lab.push("app:1", &[&layer("app", 2000)]),
        lab.sharing_node(""),
    );
    let output = node.run(ALICE, &format!("pull {image}"));
    output
        .says("`shared_cache` under [store]")
        .says("No space left")
        .success();
    assert_eq!(names(&cache_of(&lab, ALICE)), ["claims", "names", "pins"]);
    assert_eq!(node.read(ALICE, &image, "name"), "app");
}

#[test]
fn a_shared_image_stands_in_while_the_registry_is_down() {
    let mut lab = Lab::new();
    let image = lab.push("app:1", &[&layer("app", 10)]);
    lab.sharing_node("").pull(ALICE, &image);
    let old_host = format!(
        "[registries.hosts.{:?}]\nplain_http = true",
        lab.registry.host()
    );
    lab.registry = testbed::Registry::builder().plain_http().start();
    let node = lab.sharing_node(&old_host);
    node.run(ALICE, &format!("pull {image}"))
        .says("may be out of date")
        .success();
    assert_eq!(node.read(ALICE, &image, "name"), "app");
}

#[test]
fn size_alone_removes_no_shared_image_that_a_job_may_be_using() {
    let lab = Lab::new();
    let images = ["a", "b", "c"].map(|name| lab.push(&format!("{name}:1"), &[&layer(name, 600)]));
    let (node, observer) = (lab.sharing_node("max_size = '1M'"), lab.sharing_node(""));
    node.pull(ALICE, &images[0]);
    backdate(&files(&cache_of(&lab, ALICE), ".sqsh")[0], 8);
    node.pull(ALICE, &images[1]);
    node.pull(ALICE, &images[2]);
    assert_eq!(observer.listed(ALICE), ["shared b:1", "shared c:1"]);
    observer
        .run(ALICE, &format!("prune --shared {}", images[1]))
        .success();
    assert_eq!(observer.listed(ALICE), ["shared c:1"]);
}

#[test]
fn a_user_who_takes_anothers_name_blocks_nobody() {
    let (lab, layer) = (Lab::new(), layer("app", 10));
    let [own, of_site] =
        ["own:1", "site:1"].map(|name| lab.push(name, &[&layer, &self::layer(name, 1)]));
    let taken = ["site", "42001", "42001+1"].map(|name| lab.path("cache").join(name));
    taken
        .iter()
        .for_each(|path| make_directory(path, BOB, 0o777));
    lab.sharing_node("")
        .pull(ROOT, &format!("--site --shared {of_site}"));
    lab.sharing_node("").pull(ALICE, &own);
    assert!(taken.iter().all(|path| names(path).is_empty()));
    let listed = || lab.sharing_node("").listed(ALICE);
    assert_eq!(listed(), ["site site:1", "shared own:1"]);
    taken.iter().for_each(|path| fs::remove_dir(path).unwrap());
    assert_eq!(listed(), ["site site:1", "shared own:1"]);

    // The same holds where users make their own stores.
    let node = lab.node("");
    make_directory(&node.stores(), ROOT, 0o1777);
    make_directory(&node.store(ALICE), BOB, 0o777);
    node.pull(ALICE, &own);
    assert_eq!(names(&node.store(ALICE)), [""; 0]);
    node.run(ROOT, "prune --all-users --all").success();
    assert_eq!(node.listed(ALICE), [""; 0]);
}

#[test]
fn verify_sees_the_shared_cache_and_the_sites_images() {
    let lab = Lab::new();
    let [own, of_site] =
        ["own", "site"].map(|name| lab.push(&format!("{name}:1"), &[&layer(name, 300)]));
    let fill = || {
        lab.sharing_node("")
            .run(ROOT, &format!("pull --site --shared {of_site}"))
            .success();
        lab.sharing_node("").pull(ALICE, &own);
    };
    fill();
    let node = lab.sharing_node("");
    let damages: [fn(File); 2] = [
        |file| file.set_len(100 << 10).unwrap(),
        |file| file.write_all_at(b"other bytes", 100 << 10).unwrap(),
    ];
    for damage in damages {
        assert_eq!(
            node.run(ALICE, "verify").success(),
            "2 entries checked, 0 damaged"
        );
        for directory in [cache_of(&lab, ALICE), lab.path("cache/site")] {
            damage(
                File::options()
                    .write(true)
                    .open(&files(&directory, ".sqsh")[0])
                    .unwrap(),
            );
        }
        let output = node.run(ALICE, "verify");
        assert!(
            output
                .fails_with("--repair")
                .stdout
                .ends_with("2 entries checked, 2 damaged\n"),
            "{output}"
        );
        let output = node.run(ALICE, "verify --repair");
        assert!(
            output
                .fails_with("the site's")
                .stdout
                .contains("root must pull it again"),
            "{output}"
        );
        assert_eq!(node.listed(ALICE), ["site site:1"]);
        fill();
    }
    assert_eq!(node.read(BOB, &of_site, "name"), "site");
}

#[test]
fn the_next_pull_on_a_node_does_not_wait_for_that_nodes_killed_one() {
    let (lab, layer) = (Lab::new(), layer("app", 100));
    let (image, node) = (
        lab.push("app:1", &[&layer]),
        lab.sharing_node("takeover_seconds = 3600"),
    );
    drop(start_stuck_pull(&lab, &node, &image, &layer));
    node.pull(ALICE, &image);
    assert_eq!(names(&cache_of(&lab, ALICE).join("claims")), [""; 0]);
}

#[test]
fn pruning_all_removes_the_pins() {
    let lab = Lab::new();
    let (image, node) = (
        lab.push("app:1", &[&layer("app", 10)]),
        lab.sharing_node(""),
    );
    let pins =
        || [node.store(ALICE), cache_of(&lab, ALICE)].map(|top| names(&top.join("pins")).len());
    for (prune, left) in [("prune --all", [0, 0]), ("prune --shared --all", [1, 0])] {
        node.run(
            ALICE,
            &format!("SLURM_JOB_ID=7 SLURM_STEP_NUM_NODES=2 pull {image}"),
        )
        .success();
        assert_eq!(pins(), [1, 1]);
        node.run(ALICE, prune).success();
        assert_eq!(pins(), left);
    }
}

#[test]
fn writing_the_file_is_not_added_to_the_total_of_the_download() {
    let lab = Lab::new();
    let (image, node) = (
        lab.push("app:1", &[&layer("app", 1000)]),
        lab.sharing_node(""),
    );
    let (site, progress) = (node.site(), Progress::default());
    let request = PullRequest::new(Source::parse(&image, &site.settings.registries).unwrap());
    pull(
        &node.open_store(),
        &request,
        &site,
        &Default::default(),
        &progress,
        &|| (),
    )
    .unwrap();
    assert_eq!(files(&cache_of(&lab, ROOT), ".sqsh").len(), 1);
    assert_eq!(
        (progress.done() >> 10, progress.total() >> 10),
        (1000, 1000)
    );
}
