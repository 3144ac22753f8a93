//! `make soak`: hundreds of mixed steps by several users, with faults, on small disks.
//!
//! `SOAK_SEED` and `SOAK_STEPS` choose the run. The seed fixes the steps, but not how they interleave.

mod faults;
mod site;
mod steps;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use fastrand::Rng;
use testbed::{Shell, wait_until};

use self::faults::{Fault, Run};
use self::site::{AT_ONCE, NODE_FOR_SLURMD_FAULTS, NODE_FOR_STORE_FAULTS, Site};
use self::steps::Step;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[test]
#[ignore = "takes minutes: `make soak` runs it"]
fn mixed_steps_with_faults_leave_no_trace() {
    let (seed, count) = (setting("SOAK_SEED", 1), setting("SOAK_STEPS", 500));
    let mut random = Rng::with_seed(seed);
    let site = Site::start(&mut random, count);
    let plan = |number| {
        let fault = Fault::random(&mut random);
        (Step::random(number, &mut random), fault)
    };
    let plan: Vec<_> = (0..count).map(plan).collect();

    let (queue, start) = (Mutex::new(plan.into_iter()), Instant::now());
    let next = || queue.lock().unwrap().next();
    let work = |worker| -> Vec<_> {
        let run = |(step, fault)| Run::of(&site, worker, step, fault);
        std::iter::from_fn(next)
            .map(run)
            .inspect(Run::report)
            .collect()
    };
    let runs: Vec<_> = std::thread::scope(|scope| {
        let workers = Vec::from_iter((0..AT_ONCE).map(|worker| scope.spawn(move || work(worker))));
        workers
            .into_iter()
            .flat_map(|worker| worker.join().unwrap())
            .collect()
    });

    let downloads = site.cluster.registry().count("/blobs/");
    let seconds = start.elapsed().as_secs();
    println!("seed {seed}: {count} steps in {seconds} s, {downloads} blob requests");
    print_tally(&runs);
    let complaints = runs.iter().filter(|run| run.complaint.is_some()).count();
    assert_eq!(complaints, 0, "steps have gone wrong: see above");
    assert_no_trace(&site, &runs);
}

fn print_tally(runs: &[Run]) {
    let mut tally = BTreeMap::<_, [u32; 2]>::new();
    for run in runs {
        tally.entry(run.fault.kind).or_default()[usize::from(!run.has_succeeded)] += 1;
    }
    println!("succeeded failed fault");
    for (kind, [succeeded, failed]) in tally {
        println!("{succeeded:9} {failed:6} {kind:?}");
    }
}

fn assert_no_trace(site: &Site, runs: &[Run]) {
    site.cluster.assert_clean();
    // Their last faults may have left damage that no step has met.
    for user in &site.lone_users {
        for node in [NODE_FOR_STORE_FAULTS, NODE_FOR_SLURMD_FAULTS] {
            let repair = "test -L /var/lib/pyxis/$UID/format || exit 0
                pyxis list | xargs -r pyxis remove -f; pyxis verify --repair; pyxis prune --all; pyxis prune --shared --all";
            user.on(site.cluster.node(node)).run(repair).success();
        }
    }
    for user in site.users() {
        for node in site.cluster.nodes() {
            assert_store_is_sound(&user.on(node));
        }
        assert_eq!(user.run("find . -name '.pyxis*'").success(), "");
    }
    let in_cache = "find /shared/cache -name '*.partial' -o -path '*/claims/*' -o -path '*/pins/*'";
    assert_eq!(site.cluster.login().run(in_cache).success(), "");

    // Only a job's own slurmstepd removes its cgroups.
    let orphans: BTreeSet<_> = runs.iter().filter_map(|run| run.lost_slurmstepd).collect();
    let (excused, others): (Vec<_>, Vec<_>) =
        (site.cluster.job_cgroups().into_iter()).partition(|(job, _)| orphans.contains(job));
    println!(
        "{} cgroups are left of the {} jobs whose slurmstepd was killed, and {} of the others",
        excused.len(),
        orphans.len(),
        others.len()
    );
    assert_eq!(others, []);
}

fn assert_store_is_sound(user: &Shell) {
    let user = user.patience(Duration::from_secs(300));
    if user.run("test -L /var/lib/pyxis/$UID/format").code != 0 {
        return;
    }
    user.run("pyxis verify").success();
    let leftovers = "cd /var/lib/pyxis/$UID; find steps scratch trash locks pins -mindepth 1 -maxdepth 1
        for container in containers/*/; do test -e $container/record.json -o ! -d $container || echo $container; done";
    let tidy = || user.run(leftovers).success();
    wait_until(&format!("no more of {:?}", tidy()), || tidy().is_empty());
}
