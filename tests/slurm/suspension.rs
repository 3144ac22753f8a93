//! A job that is suspended or cancelled during its start holds up no other.

use testbed::{
    Cluster, Fault, FaultyProxy, Proctrack, Registry, Running, Shell, fixtures, wait_until,
};

use crate::common::*;

/// An image whose next download stalls.
struct Stalling {
    proxy: FaultyProxy,
    _registry: Registry,
}

impl Stalling {
    fn new(cluster: &Cluster) -> Self {
        let registry = cluster.add_registry(Registry::builder().plain_http());
        registry.push("app:1", &fixtures::busybox());
        Self {
            proxy: cluster.add_faulty_proxy(&registry),
            _registry: registry,
        }
    }

    fn srun(&self) -> String {
        format!(
            "srun --container-image=registry.example:{}/app:1",
            self.proxy.port()
        )
    }

    /// Starts a job called `first`, and returns once its pull has stalled within the layer.
    fn start_pull(&self, user: &Shell, options: &str) -> Running {
        let stalls = self.proxy.stalls();
        self.proxy
            .inject("/blobs/", [Fault::None, Fault::StallAfter(100_000)]);
        let step = user.spawn(&format!(
            "{} -J first -w node1 {options} echo first",
            self.srun()
        ));
        wait_until("the pull stalls", || self.proxy.stalls() > stalls);
        step
    }
}

/// Suspends the job called `first`, and returns its id once its processes have stopped.
fn suspend(cluster: &Cluster) -> String {
    let job = cluster.login().run("squeue -h -n first -o %i").success();
    // Slurm sends SIGTSTP, and stops the rest two seconds later.
    (cluster
        .login()
        .run(&format!("scontrol suspend {job}; sleep 4")))
    .success();
    job
}

fn resume(cluster: &Cluster, job: &str) {
    cluster
        .login()
        .run(&format!("scontrol resume {job}"))
        .success();
}

#[test]
fn other_jobs_take_over_the_pull_of_a_suspended_one() {
    for (proctrack, cache) in [
        (Proctrack::Cgroup, "shared_cache = '/shared'"),
        (Proctrack::Linuxproc, ""),
    ] {
        let settings =
            format!("[store]\ntakeover_seconds = 2\n{cache}\n[registries]\nstall_timeout = 600");
        let cluster = start(
            Cluster::builder()
                .nodes(1)
                .proctrack(proctrack)
                .settings(&settings),
        );
        let image = Stalling::new(&cluster);
        for options in ["", "--container-name=box"] {
            let user = cluster.new_user();
            let first = image.start_pull(&user, options);
            let job = suspend(&cluster);
            let second = hold(
                &user,
                &format!("{} {options}", image.srun()),
                "",
                "ls /bin/ls",
            );
            assert!(!first.has_ended());

            // The first job finishes its own download, and must leave the second's files alone.
            image.proxy.resume();
            resume(&cluster, &job);
            assert_eq!(first.wait().success(), "first");
            assert_eq!(second.wait().lines(), ["ready", "/bin/ls"]);
            assert_tidy(&cluster, &user);
            user.run("srun pyxis verify").success();
        }
    }
}

#[test]
fn a_step_that_wants_a_suspended_jobs_container_is_told_the_job() {
    let hook = "#!/bin/sh\n[ -z \"$STALL\" ] || { echo stalled >&2; touch $STALL; while [ -e $STALL ]; do sleep 0.1; done; }";
    let builder = Cluster::builder()
        .nodes(1)
        .settings("[store]\ntakeover_seconds = 2");
    let cluster = start(builder.executable("/etc/enroot/hooks.d/stall.sh", hook));
    let alice = cluster.user("alice");
    let first = format!("{BUSYBOX} -J first --container-name=box");

    let step = (alice.env("STALL", "/home/alice/stall")).spawn(&format!("{first} true"));
    wait_until("the hook runs", || alice.path("stall").exists());
    let job = suspend(&cluster);
    let output = alice.run(&format!("{BUSYBOX} --container-name=box true"));
    output.fails_with(&format!(
        "job {job} was suspended while it started the container pyxis_box"
    ));
    resume(&cluster, &job);
    alice.run("rm stall").success();
    step.wait().success();

    let step = hold(&alice, &first, "touch /tmp/mark", "");
    let job = suspend(&cluster);
    let output = alice.run("srun --container-name=box true");
    output.fails_with(&format!("box runs in job {job}, which is suspended"));
    assert!(!output.stderr.contains("save"), "{output}");
    resume(&cluster, &job);
    alice
        .run("srun --container-name=box:exec ls /tmp/mark")
        .success();
    suspend(&cluster);
    let listed = alice.run("srun pyxis remove -f pyxis_box; srun pyxis list");
    assert_eq!(listed.success(), "");
    resume(&cluster, &job);
    step.wait().success();
    cluster.assert_clean();
}

#[test]
fn a_later_node_saves_if_the_first_is_cancelled_during_its_pull() {
    let cluster = start(Cluster::builder());
    let (image, alice) = (Stalling::new(&cluster), cluster.user("alice"));
    alice
        .run(&format!("{} -w node2 true", image.srun()))
        .success();
    image.proxy.always("/blobs/", Fault::Stall);
    let task = "sh -c 'echo $SLURMD_NODENAME >/by; echo ready; sleep 600'";
    let mut step = alice.spawn(&format!(
        "{} -N2 --container-save=out.sqsh {task}",
        image.srun()
    ));
    step.wait_for_output("ready");
    alice.run("scancel --me").success();
    assert!(!step.wait().says("exported").stderr.contains("%N"));
    assert_eq!(
        alice.run("ls -A; unsquashfs -cat out.sqsh by").lines(),
        ["out.sqsh", "node2"]
    );
}

#[test]
fn no_node_waits_for_a_cancelled_pull_into_the_shared_cache() {
    // A wait for the takeover would outlast the test's patience.
    let settings = "[store]\nshared_cache = '/shared'\ntakeover_seconds = 3600";
    let cluster = start(Cluster::builder().settings(settings));
    let image = Stalling::new(&cluster);
    for node in ["node1", "node2"] {
        let user = cluster.new_user();
        let first = image.start_pull(&user, "");
        user.run("scancel -n first").success();
        assert_ne!(first.wait().code, 0);
        user.run(&format!("{} -w {node} true", image.srun()))
            .success();
        assert_eq!(user.run("ls /shared/$UID/claims").success(), "");
    }
}

#[test]
fn a_job_that_is_cancelled_between_its_two_pins_leaves_neither() {
    let cluster = start(
        Cluster::builder()
            .nodes(1)
            .settings("[store]\nshared_cache = '/shared'"),
    );
    let (image, user) = (Stalling::new(&cluster), cluster.new_user());
    image.proxy.inject("/manifests/", [Fault::Stall]);
    let job = user.sbatch(&image.srun().replace("srun", ""), "true");
    wait_until("the tag's request stalls", || image.proxy.stalls() > 0);
    // The node would write this next, and then the pin in its own store.
    let pin = "cd /shared/$UID; ln -s sha256:0 pins/$(basename claims/* .0)";
    user.run(&format!("{pin}; scancel {}", job.id)).success();
    let list = format!("find {}/pins /shared/$UID/pins -type l", store_of(&user));
    let on_node = user.on(cluster.node(1));
    wait_until("no pin is left", || on_node.run(&list).success().is_empty());
}
