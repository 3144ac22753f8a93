//! Building on the PyTorch image, and pushing a change to it.

use std::time::Duration;

use testbed::Registry;

use crate::Bench;
use crate::comparison::{Candidate, Comparison};
use crate::throughput::{IN_JOB, ONE_TASK, peak_memory};

const FROM: &str = "FROM docker.io/library/torch";
/// Root runs it, since its `RUN` fails for a user with one id. The directory is on the store's disk.
const BUILDAH: &str = "buildah --storage-driver overlay --root /var/lib/pyxis/buildah";

pub fn build(bench: &Bench) {
    let user = &bench.user;
    let root = bench
        .cluster
        .node(1)
        .user("root")
        .patience(Duration::from_secs(3600));
    let as_user = format!(
        "setpriv --reuid={0} --regid={0} --init-groups env HOME={1}",
        user.uid(),
        user.home()
    );
    user.write(
        "one/Dockerfile",
        format!("{FROM}\nARG N\nRUN echo $N >/number\n"),
    );
    // A job makes the node's store, which the command then uses.
    user.run("srun -Q --container-image=torch true").success();
    root.run(&format!("{BUILDAH} pull -q docker.io/library/torch; sync"))
        .success();
    for (title, number) in [
        ("A one-line `RUN` on the PyTorch image", "$EPOCHREALTIME"),
        ("The same again, with no change", "0"),
    ] {
        let options = format!("--build-arg N={number} -t one {}/one", user.home());
        let theirs = format!("{BUILDAH} bud -q --layers --pull-never --isolation chroot {options}");
        Comparison {
            title,
            candidates: vec![
                Candidate::new("`buildah bud`", theirs),
                Candidate::new("`pyxis build`", format!("{as_user} pyxis build {options}")),
            ],
            rounds: 9,
            within: "",
        }
        .run(&root);
    }
    root.run(&format!("{BUILDAH} rmi --all --force")).success();

    user.write(
        "large/Dockerfile",
        format!("{FROM}\nRUN cp -a /usr /copy\n"),
    );
    peak_memory(
        bench,
        "A build that copies `/usr`",
        "pyxis build --no-cache large",
    );
    user.run("pyxis prune --all").success();
}

pub fn push(bench: &Bench) {
    bench.provide_image("torch");
    let save = |name, target| {
        let step = format!("{ONE_TASK} --container-image=torch --container-save={target}");
        Candidate::new(name, format!("{step} sh -c 'date +%N >/changed'"))
            .after("rm -f out.sqsh; sync")
    };
    Comparison {
        title: "Saving the PyTorch image after a small change",
        candidates: vec![
            save("To a file", "out.sqsh"),
            save(
                "To a new repository of its registry",
                "docker://docker.io/team/changed$round",
            ),
        ],
        rounds: 3,
        within: IN_JOB,
    }
    .run(&bench.user);

    let other = bench.cluster.add_registry(Registry::builder());
    let target = format!("registry.example:{}/torch", other.port());
    peak_memory(
        bench,
        "A push to another registry",
        &format!("pyxis push torch {target}"),
    );
    peak_memory(
        bench,
        "A push of the `.sqsh`",
        &format!("pyxis push torch.sqsh {target}"),
    );
    bench.user.run("pyxis prune --all").success();
}
