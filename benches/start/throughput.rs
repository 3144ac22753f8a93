//! Pulling, reading and saving the PyTorch image.

use testbed::{Format, fixtures};

use crate::comparison::{Candidate, Comparison};
use crate::{Bench, pytorch, with_other_plugin};

pub const ONE_TASK: &str = "srun -Q -n1 -c$(nproc)";
pub const IN_JOB: &str = "salloc -Q -c$(nproc)";

pub fn peak_memory(bench: &Bench, work: &str, command: &str) {
    let measured = bench
        .user
        .run(&format!(
            "command time -o peak -f '%M %e' {command} >&2; cat peak"
        ))
        .success();
    let (kilobytes, seconds) = measured.split_once(' ').unwrap();
    println!(
        "\n{work} took {seconds} s, and peaked at {} MB.",
        kilobytes.parse::<u64>().unwrap() / 1000
    );
}

pub fn pull(bench: &Bench) {
    let digests: Vec<_> = fixtures::pytorch()
        .layers
        .iter()
        .map(|layer| layer.blob.digest.clone())
        .collect();
    let fetch =
        "curl -sSf --create-dirs -o layers/${d#*:} https://docker.io/v2/library/torch/blobs/$d";
    bench.provide(
        "layers",
        &format!("for d in {}; do {fetch}; done", digests.join(" ")),
    );
    let extract =
        "for l in layers/*; do mkdir -p out/$l; igzip -dc $l | tar -xC out/$l & done; wait";
    let clear = "chmod -R u+w out 2>/dev/null || :; rm -rf out; pyxis prune --all; test -z \"$(ls /var/lib/pyxis/$UID/layers)\"; sync; cat layers/* >/dev/null";
    let start = format!("{ONE_TASK} --container-image=torch true");
    let mut candidates = vec![
        Candidate::new("`igzip` and `tar`, from files", extract),
        Candidate::new("The same, and `sync`", format!("{extract}; sync")).once(),
        Candidate::new("Pull and start", &start),
    ];
    let unpack = "mkdir out; skopeo copy -q docker://docker.io/library/torch oci:out/layout:t; umoci unpack --rootless --image out/layout:t out/bundle";
    candidates.extend(bench.peer(
        "umoci",
        Candidate::new("`skopeo` and `umoci`", unpack).once(),
    ));
    // Enroot first asks with no `Accept`. An open registry answers that only for a Docker image with a history.
    let image = pytorch().format(Format::Docker);
    (bench.cluster.registry()).push("library/torch:docker", &image);
    let start = format!("{ONE_TASK} --container-image=torch:docker true");
    let other = Candidate::new("`BENCH_PLUGIN`", start).once();
    candidates.extend(with_other_plugin(other));
    let candidates = candidates
        .into_iter()
        .map(|candidate| candidate.after(clear))
        .collect();
    Comparison {
        title: "First start of the PyTorch image",
        candidates,
        rounds: 3,
        within: "",
    }
    .run(&bench.user);
    bench.user.run(clear).success();
    peak_memory(bench, "The pull", "pyxis pull torch");
    bench.user.run("rm -r layers").success();
}

pub fn import(bench: &Bench) {
    bench.provide_directory("torch");
    bench.provide(
        "lzo.sqsh",
        "mksquashfs torch.dir lzo.sqsh -all-root -quiet -no-progress -comp lzo -noD",
    );
    let python = "python3 -W ignore -c 'import torch'";
    bench.user.write(
        "chroot",
        "#!/bin/sh -e\nroot=$1; shift\nif [ -f $root ]; then mkdir -p mnt; squashfuse_ll $root mnt; trap 'umount -l mnt' EXIT; root=mnt; fi
        for d in dev proc sys; do mount --rbind /$d $root/$d; done; /usr/sbin/chroot $root \"$@\"\n",
    );
    let plain = |name, root| {
        Candidate::new(
            name,
            format!("{ONE_TASK} unshare -Urm ./chroot {root} {python}"),
        )
    };
    let ours = |name, image| {
        Candidate::new(
            name,
            format!("{ONE_TASK} --container-image={image} {python}"),
        )
    };
    let mut candidates = vec![
        plain("A plain directory", "torch.dir"),
        ours("Cached image", "torch"),
        // A touched file is a new one to the store.
        ours("`.sqsh`, LZO `-noD`, first use", "lzo.sqsh").after("touch lzo.sqsh"),
        ours("`.sqsh`, zstd, first use", "torch.sqsh").after("touch torch.sqsh"),
    ];
    candidates.extend(bench.peer(
        "squashfuse_ll",
        plain("`squashfuse_ll`, LZO `-noD`", "lzo.sqsh"),
    ));
    candidates.extend(bench.peer(
        "squashfuse_ll",
        plain("`squashfuse_ll`, zstd", "torch.sqsh"),
    ));
    let compare = |title, candidates: Vec<Candidate>| {
        let pause = |candidate: Candidate| candidate.after("sleep 0.5");
        Comparison {
            title,
            candidates: candidates.into_iter().map(pause).collect(),
            rounds: 9,
            within: IN_JOB,
        }
        .run(&bench.user);
    };
    compare("`import torch` in a new step", candidates);

    for (name, file) in [
        ("`.sqsh`, LZO `-noD`", "lzo.sqsh"),
        ("`.sqsh`, zstd", "torch.sqsh"),
    ] {
        let step = format!("{ONE_TASK} --container-image={file} {python}");
        bench
            .user
            .write("use", format!("while ((SECONDS < 120)); do {step}; done\n"));
        bench
            .user
            .run(&format!("touch {file}; {IN_JOB} bash -e use"))
            .success();
        let candidates = vec![plain("A plain directory", "torch.dir"), ours(name, file)];
        compare("The same after two minutes of such steps", candidates);
        bench
            .user
            .run(&format!("sleep 1; pyxis prune ./{file}"))
            .success();
    }
    bench.user.run("rm lzo.sqsh").success();
}

pub fn save(bench: &Bench) {
    bench.provide_directory("torch");
    let save = |name, image| {
        Candidate::new(
            name,
            format!(
                "{ONE_TASK} --container-image={image} --container-save=out.sqsh touch /changed"
            ),
        )
    };
    // The compressor, level and block size are our defaults.
    let mksquashfs = "mksquashfs torch.dir out.sqsh -all-root -quiet -no-progress -comp zstd -Xcompression-level 3 -b 128K; sync out.sqsh";
    let comparisons = [
        (
            "Saving the PyTorch image",
            [
                Candidate::new("`mksquashfs` and `sync`", mksquashfs),
                save("`--container-save`", "torch"),
            ],
        ),
        (
            "Saving its `.sqsh` after a small change",
            [
                Candidate::new("`cp` and `sync`", "cp torch.sqsh out.sqsh; sync out.sqsh"),
                save("`--container-save`", "torch.sqsh"),
            ],
        ),
    ];
    for (title, candidates) in comparisons {
        let candidates = candidates
            .map(|candidate| candidate.after("rm -f out.sqsh; sync"))
            .into();
        Comparison {
            title,
            candidates,
            rounds: 3,
            within: IN_JOB,
        }
        .run(&bench.user);
    }
    bench.user.run("pyxis load -f -n saved torch").success();
    peak_memory(bench, "The save", "pyxis export -f -o out.sqsh saved");
    bench
        .user
        .run("pyxis remove -f saved; rm out.sqsh")
        .success();
}
