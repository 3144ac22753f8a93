//! `make soak`: hundreds of mixed steps by two users, with faults, on a small disk.
//!
//! `SOAK_SEED` and `SOAK_STEPS` choose the run. The seed fixes the steps, but not how they interleave.

mod steps;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use fastrand::Rng;
use testbed::{Cluster, Compression, Shell, Tar, fixtures, wait_until};

use self::steps::{IMAGES, Outcome, Step};

const AT_ONCE: usize = 6;
const IMAGE_SIZE: usize = 6 << 20;
/// Each user's limit holds about half of the images.
const SETTINGS: &str =
    "[store]\nmax_size = \"40M\"\nmin_free = \"8M\"\n[container]\ncopy_after_seconds = 0\n";
const SMALL_DISK: &str =
    "mkdir -p /var/lib/pyxis; mount -t tmpfs -o size=128M,mode=755 store /var/lib/pyxis";

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[test]
#[ignore = "takes minutes: `make soak` runs it"]
fn mixed_steps_with_faults_leave_no_trace() {
    let (seed, count) = (setting("SOAK_SEED", 1), setting("SOAK_STEPS", 500));
    let mut random = Rng::with_seed(seed);
    let cluster = Cluster::builder()
        .nvidia_gpus(4)
        .settings(SETTINGS)
        .node_setup(SMALL_DISK)
        .start();
    for number in 0..IMAGES {
        let noise: Vec<u8> = std::iter::repeat_with(|| random.u8(..))
            .take(IMAGE_SIZE)
            .collect();
        let files = Tar::new()
            .file("noise", noise)
            .file("identity", format!("image{number}\n"));
        let layer = files.layer(Compression::Gzip);
        cluster.registry().push(
            &format!("library/image{number}"),
            &fixtures::busybox().layer(layer),
        );
    }
    let users = ["alice", "bob"].map(|name| cluster.user(name));
    for user in &users {
        user.run("PYXIS_STORE=/tmp/$USER pyxis import -o file.sqsh image0")
            .success();
    }

    let steps: Vec<_> = (0..count)
        .map(|number| Step::random(number, &mut random))
        .collect();
    let (queue, tally, start) = (
        Mutex::new(steps.iter()),
        Mutex::new(BTreeMap::new()),
        Instant::now(),
    );
    let next = || queue.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..AT_ONCE {
            scope.spawn(|| {
                while let Some(step) = next() {
                    let outcome: Outcome = step.run(&users[step.user]);
                    *tally.lock().unwrap().entry(outcome).or_insert(0) += 1;
                }
            });
        }
    });
    let elapsed = start.elapsed();

    cluster.assert_clean();
    for node in cluster.nodes() {
        users
            .iter()
            .for_each(|user| assert_store_is_sound(&user.on(node)));
    }
    for user in &users {
        assert_eq!(user.run("find . -name '.pyxis*'").success(), "");
    }
    let downloads = cluster.registry().count("/blobs/");
    println!(
        "seed {seed}: {count} steps in {} s, {downloads} blob requests",
        elapsed.as_secs()
    );
    for (outcome, count) in tally.into_inner().unwrap() {
        println!("{count:5} {outcome:?}");
    }
}

fn assert_store_is_sound(user: &Shell) {
    let user = user.patience(Duration::from_secs(300));
    user.run("pyxis verify").success();
    let leftovers = "cd /var/lib/pyxis/$UID; find steps scratch trash -mindepth 1 -maxdepth 1
        for container in containers/*/; do test -e $container/record.json -o ! -d $container || echo $container; done";
    wait_until("the store is tidy", || {
        user.run(leftovers).success().is_empty()
    });
}
