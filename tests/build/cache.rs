//! The build cache, and the names of built images.

use testbed::{Output, fixtures};

use crate::project::builder;
use crate::support::{CLUSTER, publish};

const STEPS: &str = "FROM busybox
ARG VERSION=1
RUN cat /proc/sys/kernel/random/uuid >/first
COPY code /code
RUN cat /proc/sys/kernel/random/uuid >/second
LABEL stage=last
";

/// The lines of the instructions that were not taken from the cache.
fn ran(output: &Output) -> Vec<usize> {
    output.success();
    let steps = output
        .stderr
        .lines()
        .filter(|line| !line.ends_with("(cached)"));
    steps
        .filter_map(|line| {
            line.strip_prefix("pyxis: Dockerfile:")?
                .split(':')
                .next()?
                .parse()
                .ok()
        })
        .collect()
}

#[test]
fn only_the_steps_after_a_change_run_again() {
    let user = builder();
    user.write("context/code/a.py", "one");
    let first = user.build("", STEPS);
    assert_eq!(ran(&first), [3, 4, 5]);
    user.run("touch context/code/a.py; echo other >context/unused")
        .success();
    let again = user.build("", STEPS);
    assert_eq!((ran(&again), &again.stdout), (vec![], &first.stdout));
    assert_eq!(
        ran(&user.build("", &STEPS.replace("last", "other"))),
        [0; 0]
    );
    for change in [
        "printf two >a.py",
        "chmod +x a.py",
        "mv a.py b.py",
        "mkdir empty",
        "ln -s a link",
        "ln -sf b link",
    ] {
        user.run(&format!("cd context/code; {change}")).success();
        assert_eq!(ran(&user.build("", STEPS)), [4, 5], "{change}");
    }
    assert_eq!(ran(&user.build("--build-arg VERSION=2", STEPS)), [3, 4, 5]);
    assert_eq!(
        ran(&user
            .env("https_proxy", "")
            .env("ftp_proxy", "other")
            .build("", STEPS)),
        [0; 0]
    );
    let fresh = user.build("--no-cache", STEPS);
    assert_eq!(ran(&fresh), [3, 4, 5]);
    assert_eq!(user.build("", STEPS).stdout, fresh.stdout);
    user.assert_store_is_sound();
}

#[test]
fn a_base_that_has_moved_is_built_on_anew() {
    let user = builder();
    let base = publish(&fixtures::busybox());
    let dockerfile = format!("FROM {base}\nRUN ls /opt >/listing || true\n");
    assert_eq!(ran(&user.build("", &dockerfile)), [2]);
    CLUSTER
        .registry()
        .push(base.split_once('/').unwrap().1, &crate::project::cuda());
    assert_eq!(ran(&user.build("-t moved:1", &dockerfile)), [2]);
    assert_eq!(user.inside("moved:1", "cat /listing"), ["nvidia"]);
}

#[test]
fn a_file_that_changes_during_its_step_is_not_cached_under_its_old_content() {
    let user = builder();
    let dockerfile = "FROM busybox\nRUN --mount=source=log,target=/log echo go; until [ -e /dev/shm/$HOSTNAME-moved ]; do sleep 0.1; done\n";
    let dockerfile = dockerfile.replace("$HOSTNAME", user.name());
    user.write("context/log", "old");
    user.write("context/Dockerfile", &dockerfile);
    let mut build = user.spawn("cd context; pyxis build .");
    build.wait_for_output("\ngo\n");
    user.run("echo new >context/log; touch /dev/shm/$USER-moved")
        .success();
    build.wait().success();
    user.write("context/log", "old");
    assert_eq!(ran(&user.build("", &dockerfile)), [2]);
}

#[test]
fn the_cache_is_listed_and_evicted_like_an_image() {
    let user = builder();
    let dockerfile = "FROM busybox\nRUN --mount=type=cache,target=/c head -c 3000000 /dev/urandom | tee /c/kept >/big\n";
    user.build("-t big:1", dockerfile).success();
    let listed = user.run("pyxis images | awk '{ print $1, $3 }'").lines();
    assert_eq!(
        listed[1..],
        [
            "docker.io/library/big:1 built",
            "docker.io/library/busybox:latest pulled",
            "(build -"
        ]
    );
    assert_eq!(user.json("pyxis images --json")[0]["kind"], "built");
    assert!(
        user.run("pyxis images | tail -n 1")
            .success()
            .contains("cache   2.8")
    );

    user.run("pyxis prune big:1").success();
    assert_eq!(ran(&user.build("-t big:1", dockerfile)), [0; 0]);
    user.assert_store_is_sound();

    user.write("pyxis.toml", "[store]\nmin_free = '0'\nmax_size = '4M'\n");
    let pruned = user.run("pyxis pull -q busybox; pyxis prune").success();
    assert!(
        pruned.contains("removed the build cache of Dockerfile:2: RUN --mount"),
        "{pruned}"
    );
    assert_eq!(ran(&user.build("", dockerfile)), [2]);
    user.run("pyxis start busybox:latest true; pyxis prune --unused-for 0")
        .success();
    testbed::wait_until("all is evicted", || {
        user.run("pyxis prune --all").success();
        user.entries("images").is_empty() && user.entries("layers").is_empty()
    });
}

#[test]
fn a_build_mends_what_a_cleaner_has_deleted() {
    let user = builder().env("SOURCE_DATE_EPOCH", "1");
    let dockerfile = "FROM busybox\nRUN echo kept >/note\n";
    let digest = user.build("-t note:1", dockerfile).success();
    user.run("rm store/layers/*/root/note store/layers/*/sentinel")
        .success();
    assert_eq!(user.build("-t note:1", dockerfile).success(), digest);
    assert_eq!(user.inside("note:1", "cat /note"), ["kept"]);
    user.run("rm store/layers/*.blob/{blob,sentinel}").success();
    assert_eq!(ran(&user.build("-t note:1 -o oci:layout", dockerfile)), [2]);
    user.assert_store_is_sound();
}

#[test]
fn a_built_name_outranks_the_registry_until_it_is_pulled_or_pushed() {
    let user = builder();
    let name = format!("{}:latest", publish(&fixtures::busybox()));
    let (repository, has_note) = (name.split_once('/').unwrap().1, "cat /note || echo none");
    let dockerfile = format!("FROM {name}\nRUN echo built >>/note\n");
    user.build(&format!("-t {name} -t second:1"), &dockerfile)
        .success();
    let asked = CLUSTER
        .registry()
        .count(&repository.replace(":latest", "/"));
    assert_eq!(user.inside(&name, has_note), ["built"]);
    assert_eq!(
        CLUSTER
            .registry()
            .count(&repository.replace(":latest", "/")),
        asked
    );
    user.build("-t third:1", "FROM second:1\nRUN echo again >>/note\n")
        .success();
    assert_eq!(user.inside("third:1", has_note), ["built", "again"]);

    user.pull("second:1").fails_with("not found (404)");
    assert_eq!(user.inside("second:1", has_note), ["built"]);
    user.pull(&name).success();
    assert_eq!(user.inside(&name, has_note), ["none"]);
    user.build(&format!("-t {name} --push"), &dockerfile)
        .success();
    CLUSTER.registry().push(repository, &fixtures::busybox());
    assert_eq!(user.inside(&name, has_note), ["none"]);
}

#[test]
fn source_date_epoch_gives_two_stores_one_digest() {
    let build = || {
        let user = builder().env("SOURCE_DATE_EPOCH", "1700000000");
        user.write("context/code", "code");
        user.build(
            "",
            "FROM busybox\nWORKDIR /app\nCOPY code .\nRUN cp code copy\n",
        )
        .success()
    };
    assert_eq!(build(), build());
}

#[test]
fn a_step_that_changes_no_file_still_decides_about_the_next() {
    let user = builder();
    let dockerfile = "FROM busybox\nRUN echo attempt 1\nRUN touch /cloned\n";
    assert_eq!(ran(&user.build("", dockerfile)), [2, 3]);
    assert_eq!(ran(&user.build("", &dockerfile.replace('1', "2"))), [2, 3]);
}
