//! The time of `srun true` from an image that the node has.

use testbed::Cluster;

use crate::comparison::{Candidate, Comparison};
use crate::{Bench, load_plugin, with_other_plugin};

const ROUNDS: usize = 40;
pub const IN_JOB: &str = "salloc -Q -n16 --gres=gpu:4";

/// The pause lets the last step's clean-up end, so that it is not charged to the next candidate.
fn step_running(command: &str, name: &str, options: &str) -> Candidate {
    Candidate::new(name, format!("srun -Q {options} {command}")).after("sleep 0.15")
}

pub fn step(name: &str, options: &str) -> Candidate {
    step_running("true", name, options)
}

pub fn compare(bench: &Bench, title: &str, within: &str, candidates: Vec<Candidate>) {
    Comparison {
        title,
        candidates,
        rounds: ROUNDS,
        within,
    }
    .run(&bench.user);
}

pub fn run(bench: &Bench) {
    bench.provide_directory("debian");
    bench.provide_image("torch");
    let one = |name, options: &str| step(name, &format!("-n1 --gres=none {options}"));
    let mut candidates = vec![
        one("`srun true`", ""),
        one("Debian image", "--container-image=debian"),
        one("PyTorch image", "--container-image=torch"),
        one("PyTorch `.sqsh`", "--container-image=torch.sqsh"),
        one(
            "Named container",
            "--container-image=torch --container-name=bench",
        ),
    ];
    candidates.extend(bench.peer("ch-run", one("Charliecloud", "ch-run ./debian.dir --")));
    candidates.extend(bench.peer(
        "apptainer",
        one("Apptainer", "apptainer -q exec debian.dir"),
    ));
    compare(bench, "A later step of a job", IN_JOB, candidates);

    for (title, within, options) in [
        ("A job's first step, its tag checked", "", ""),
        ("With 4 GPUs and the driver", IN_JOB, "-n1 --gres=gpu:4"),
        ("With 16 tasks", IN_JOB, "-n16 --gres=none"),
    ] {
        let ours = step(
            "PyTorch image",
            &format!("{options} --container-image=torch"),
        );
        compare(
            bench,
            title,
            within,
            vec![step("`srun true`", options), ours],
        );
    }

    // Slurm ends a step sooner if it is over within a few milliseconds, as only a bare `true` is.
    let longer =
        |name, options| step_running("sleep 0.05", name, &format!("-n1 --gres=none {options}"));
    let charliecloud = bench.peer("ch-run", longer("Charliecloud", "ch-run ./debian.dir --"));
    let others = [
        longer("`srun sleep 0.05`", ""),
        longer("PyTorch image", "--container-image=torch"),
        longer("PyTorch `.sqsh`", "--container-image=torch.sqsh"),
    ];
    let candidates = charliecloud.into_iter().chain(others).collect();
    compare(bench, "A later step of 50 ms", IN_JOB, candidates);

    let series = |name, options| {
        Candidate::new(
            name,
            format!("for n in $(seq 10); do srun -Q -n1 --gres=none {options} true; done"),
        )
    };
    let candidates = vec![
        series("`srun true`", ""),
        series("PyTorch image", "--container-image=torch"),
        series("Named container", "--container-name=bench"),
    ];
    Comparison {
        title: "Ten steps with no pause",
        candidates,
        rounds: 10,
        within: IN_JOB,
    }
    .run(&bench.user);

    bench.user.run("pyxis remove -f pyxis_bench").success();

    let plugins = [
        ("No plugin", None),
        ("Plugin loaded", Some(Cluster::PLUGIN)),
    ];
    let candidates = plugins
        .map(|(name, line)| one(name, "").after(&load_plugin(line)))
        .into();
    Comparison {
        title: "A step without a container",
        candidates,
        rounds: 5 * ROUNDS,
        within: IN_JOB,
    }
    .run(&bench.user);
}

/// These have a comparison of their own, since a plugin that unpacks an image keeps the disk busy.
pub fn beside_other_plugin(bench: &Bench) {
    bench.provide_image("debian");
    let from_file = |name, options| {
        let options = format!("-n1 --gres=none --container-image=./debian.sqsh {options}");
        step(name, &options)
    };
    let others = [
        from_file("`BENCH_PLUGIN`, Debian `.sqsh`", ""),
        from_file("`BENCH_PLUGIN`, named container", "--container-name=other"),
    ];
    let others = Vec::from_iter(others.into_iter().filter_map(with_other_plugin));
    if others.is_empty() {
        return println!("\n`BENCH_PLUGIN` is not set, and is left out.");
    }
    let mut candidates = vec![
        step("`srun true`", "-n1 --gres=none"),
        from_file("Debian `.sqsh`", ""),
        from_file("Named container", "--container-name=ours"),
    ];
    candidates.extend(others);
    compare(
        bench,
        "A later step, with either plugin",
        IN_JOB,
        candidates,
    );
    bench.user.run("pyxis remove -f pyxis_ours").success();
}
