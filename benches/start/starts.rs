//! The time of `srun true` from an image that the node has.

use testbed::Cluster;

use crate::race::{Entrant, Race};
use crate::{Bench, load_plugin, with_other_plugin};

const ROUNDS: usize = 40;
pub const IN_JOB: &str = "salloc -Q -n16 --gres=gpu:4";

/// The pause lets the last step's clean-up end, so that it is not charged to the next entrant.
fn step_running(command: &str, name: &str, options: &str) -> Entrant {
    Entrant::new(name, format!("srun -Q {options} {command}")).after("sleep 0.15")
}

pub fn step(name: &str, options: &str) -> Entrant {
    step_running("true", name, options)
}

pub fn race(bench: &Bench, title: &str, within: &str, entrants: Vec<Entrant>) {
    Race {
        title,
        entrants,
        rounds: ROUNDS,
        within,
    }
    .run(&bench.user);
}

pub fn run(bench: &Bench) {
    bench.provide_directory("debian");
    bench.provide_image("torch");
    let one = |name, options: &str| step(name, &format!("-n1 --gres=none {options}"));
    let mut entrants = vec![
        one("`srun true`", ""),
        one("Debian image", "--container-image=debian"),
        one("PyTorch image", "--container-image=torch"),
        one("PyTorch `.sqsh`", "--container-image=torch.sqsh"),
        one(
            "Named container",
            "--container-image=torch --container-name=bench",
        ),
    ];
    entrants.extend(bench.peer("ch-run", one("Charliecloud", "ch-run ./debian.dir --")));
    entrants.extend(bench.peer(
        "apptainer",
        one("Apptainer", "apptainer -q exec debian.dir"),
    ));
    let entrants = with_other_plugin(
        entrants,
        "srun -Q -n1 --gres=none --container-image=./debian.sqsh true",
    );
    race(bench, "A later step of a job", IN_JOB, entrants);

    for (title, within, options) in [
        ("A job's first step, its tag checked", "", ""),
        ("With 4 GPUs and the driver", IN_JOB, "-n1 --gres=gpu:4"),
        ("With 16 tasks", IN_JOB, "-n16 --gres=none"),
    ] {
        let ours = step(
            "PyTorch image",
            &format!("{options} --container-image=torch"),
        );
        race(
            bench,
            title,
            within,
            vec![step("`srun true`", options), ours],
        );
    }

    // Slurm ends a step sooner if it is over within a few milliseconds, as only a bare `true` is.
    let longer =
        |name, options| step_running("sleep 0.05", name, &format!("-n1 --gres=none {options}"));
    let mut entrants = vec![
        longer("`srun sleep 0.05`", ""),
        longer("PyTorch image", "--container-image=torch"),
        longer("PyTorch `.sqsh`", "--container-image=torch.sqsh"),
    ];
    entrants.extend(bench.peer("ch-run", longer("Charliecloud", "ch-run ./debian.dir --")));
    race(bench, "A later step of 50 ms", IN_JOB, entrants);

    let series = |name, options| {
        Entrant::new(
            name,
            format!("for n in $(seq 10); do srun -Q -n1 --gres=none {options} true; done"),
        )
    };
    let entrants = vec![
        series("`srun true`", ""),
        series("PyTorch image", "--container-image=torch"),
        series("Named container", "--container-name=bench"),
    ];
    Race {
        title: "Ten steps with no pause",
        entrants,
        rounds: 10,
        within: IN_JOB,
    }
    .run(&bench.user);

    bench.user.run("pyxis remove -f pyxis_bench").success();

    let plugins = [
        ("No plugin", None),
        ("Plugin loaded", Some(Cluster::PLUGIN)),
    ];
    let entrants = plugins
        .map(|(name, line)| one(name, "").after(&load_plugin(line)))
        .into();
    Race {
        title: "A step without a container",
        entrants,
        rounds: 5 * ROUNDS,
        within: IN_JOB,
    }
    .run(&bench.user);
}
