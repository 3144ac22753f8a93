//! Entering a running container, and the search for unsaved results.

use crate::Bench;
use crate::comparison::{Candidate, Comparison};
use crate::starts::{IN_JOB, compare, step};

pub fn run(bench: &Bench) {
    let one = |name, options: &str| {
        step(
            name,
            &format!("-n1 --gres=none --container-image=debian {options}"),
        )
    };
    let candidates = vec![
        one("Without the search", "--no-container-warn-unsaved"),
        one("With the search for unsaved results", ""),
    ];
    compare(bench, "A step that writes nothing", IN_JOB, candidates);

    let job = bench
        .user
        .sbatch("--container-image=debian", "echo ready; sleep infinity");
    job.wait_for_output("ready");
    let prepare = "pyxis ssh-config >ssh_config; head -c 256M /dev/urandom >payload";
    bench.user.run(prepare).success();
    let (id, srun) = (job.id, format!("srun -Q --overlap --jobid={}", job.id));
    let ssh = format!("ssh -F ssh_config {id}.pyxis");
    let entering = [
        ("`srun --overlap true`", format!("{srun} true")),
        ("`pyxis attach`", format!("pyxis attach {id} true")),
        ("`ssh`", format!("{ssh} true")),
    ];
    let copying = [
        (
            "Into `srun cat`",
            format!("{srun} sh -c 'cat >/dev/null' <payload"),
        ),
        (
            "`scp` to the container",
            format!("scp -F ssh_config payload {id}.pyxis:/tmp"),
        ),
        (
            "`scp` from it",
            format!("scp -F ssh_config {id}.pyxis:/tmp/payload /dev/null"),
        ),
    ];
    for (title, rounds, rows) in [
        ("Entering a job", 20, entering),
        ("Copying 256 MiB", 3, copying),
    ] {
        let candidates =
            rows.map(|(name, command)| Candidate::new(name, command).after("sleep 0.15"));
        Comparison {
            title,
            candidates: candidates.into(),
            rounds,
            within: "",
        }
        .run(&bench.user);
    }
    bench
        .user
        .run(&format!("scancel {id}; rm payload"))
        .success();
}
