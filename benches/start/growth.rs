//! Whether the start grows with ten times the usual files, layers or cached images.

use testbed::{Compression, Image, Tar, fixtures};

use crate::Bench;
use crate::starts::{IN_JOB, compare, step};

fn with_files(image: Image, paths: impl Iterator<Item = String>) -> Image {
    let files = paths.fold(Tar::new(), |tar, path| tar.file(&path, ""));
    image.layer(files.layer(Compression::Zstd))
}

pub fn run(bench: &Bench) {
    let registry = bench.cluster.registry();
    let paths = (0..400_000).map(|n| format!("files/{}/{n}", n / 200));
    registry.push("library/wide", &with_files(fixtures::debian(), paths));
    let one_more = |image, number| with_files(image, [format!("etc/layer{number}")].into_iter());
    registry.push("library/tall", &(2..127).fold(fixtures::debian(), one_more));
    for number in 0..1000 {
        registry.push(
            &format!("library/small:{number}"),
            &one_more(Image::new(), number),
        );
    }
    let memory = bench
        .user
        .run("pyxis pull debian tall >&2; command time -f %M pyxis pull -q wide 2>&1 >/dev/null")
        .success();
    bench.provide("wide.sqsh", "pyxis import -o wide.sqsh wide");

    let one = |name, image| step(name, &format!("-n1 --gres=none --container-image={image}"));
    let floor = || step("`srun true`", "-n1 --gres=none");
    let candidates = vec![
        floor(),
        one("Debian image", "debian"),
        one("400,000 files", "wide"),
        one("400,000 files, `.sqsh`", "wide.sqsh"),
        one("127 layers", "tall"),
    ];
    compare(bench, "Large images", IN_JOB, candidates);
    println!(
        "\nThe pull of 400,000 files peaked at {} MB.",
        memory.parse::<u64>().unwrap() / 1000
    );
    bench
        .user
        .run("pyxis pull $(seq -f small:%g 0 999)")
        .success();
    compare(
        bench,
        "With 1,000 cached images",
        IN_JOB,
        vec![floor(), one("Debian image", "debian")],
    );
}
