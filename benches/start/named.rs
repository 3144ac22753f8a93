//! A new named container from the PyTorch image's `.sqsh`.

use testbed::Shell;

use crate::comparison::{Candidate, Comparison};
use crate::{Bench, with_other_plugin};

const SRUN: &str = "srun -Q -n1 -c$(nproc)";
const REMOVE: &str = "pyxis remove -f pyxis_new";
const ROUNDS: usize = 9;

pub fn run(bench: &Bench) {
    bench.provide_image("torch");
    let from_file = |name, command| {
        format!("{SRUN} --container-image=./torch.sqsh --container-name={name} {command}")
    };
    let forget = format!("{REMOVE}; pyxis prune ./torch.sqsh");
    let compare = |title, candidates: Vec<Candidate>| {
        let settle = |candidate: Candidate| candidate.after("sync; cat torch.sqsh >/dev/null");
        Comparison {
            title,
            candidates: candidates.into_iter().map(settle).collect(),
            rounds: ROUNDS,
            within: "salloc -Q -c$(nproc)",
        }
        .run(&bench.user);
    };

    let mut candidates = vec![
        Candidate::new("`srun echo`", format!("{SRUN} echo")).until_output(),
        Candidate::new("From a user's file", from_file("new", "echo"))
            .until_output()
            .before(&forget),
    ];
    let other = Candidate::new("`BENCH_PLUGIN`", from_file("other-torch", "echo"));
    candidates.extend(with_other_plugin(other.until_output().once()));
    compare(
        "A new named container, until its command prints",
        candidates,
    );

    let copy = Candidate::new("`cp` and `sync`", "cp torch.sqsh copy.sqsh; sync copy.sqsh");
    let candidates = vec![
        copy.before("rm copy.sqsh"),
        Candidate::new("From a user's file", from_file("new", "true")).before(&forget),
    ];
    compare("That whole step, with `true`", candidates);

    let node = bench.cluster.node(1);
    let root = node
        .user("root")
        .patience(std::time::Duration::from_secs(3600));
    root.run("pyxis pull -q --site torch").success();
    without_copy(&node.user("bob"), "From a site image", "torch");
    root.run("pyxis prune --site --all").success();
}

/// `user` is on a node that has `image` only as a site image, or in the shared cache.
pub fn without_copy(user: &Shell, name: &str, image: &str) {
    let named = format!("{SRUN} --container-image={image} --container-name=new true");
    let candidates = [
        Candidate::new("`srun true`", format!("{SRUN} true")),
        Candidate::new(name, named).before(REMOVE),
    ];
    Comparison {
        title: "A new named container with no copy, the whole step",
        candidates: candidates
            .map(|candidate| candidate.after("sleep 0.15"))
            .into(),
        rounds: 40,
        within: "salloc -Q -c$(nproc) -w $(hostname)",
    }
    .run(user);
}
