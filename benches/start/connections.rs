//! One large layer, through a proxy that limits each connection.

use testbed::{Compression, Fault, Image, Registry, Tar};

use crate::Bench;
use crate::comparison::{Candidate, Comparison};

const LAYER_BYTES: usize = 256 << 20;
const BYTES_PER_SECOND: u64 = 10 << 20;

pub fn run(bench: &Bench) {
    let registry = bench.cluster.add_registry(Registry::builder().plain_http());
    let mut noise = vec![0; LAYER_BYTES];
    fastrand::Rng::with_seed(0).fill(&mut noise);
    let image = Image::new().layer(Tar::new().file("noise", noise).layer(Compression::Zstd));
    registry.push("large", &image);
    let proxy = bench.cluster.add_faulty_proxy(&registry);
    proxy.always("/blobs/", Fault::Throttle(BYTES_PER_SECOND));

    let pull = |connections: u8| {
        let settings = format!("[registries]\nconnections = {connections}\n");
        bench.user.write(&format!("{connections}.toml"), settings);
        let command = format!(
            "PYXIS_STORE=throttled PYXIS_CONFIG={connections}.toml pyxis pull -q registry.example:{}/large",
            proxy.port()
        );
        Candidate::new(&format!("`connections = {connections}`"), command).after("rm -rf throttled")
    };
    Comparison {
        title: "A layer of 256 MiB, at 10 MiB/s for each connection",
        candidates: [1, 4, 8].map(pull).into(),
        rounds: 3,
        within: "",
    }
    .run(&bench.user);
}
