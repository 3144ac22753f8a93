//! The first start on two nodes that have a shared cache, through a slow link to the registry.

use std::time::Duration;

use testbed::{Cluster, Fault, Registry, fixtures};

use crate::comparison::{Candidate, Comparison};
use crate::{Bench, STORE_SETTINGS, named};

const BYTES_PER_SECOND: u64 = 20_000_000;

/// This part has a cluster of its own.
pub fn run(_: &Bench) {
    let settings = format!("{STORE_SETTINGS}shared_cache = \"/shared\"\n");
    let cluster = Cluster::builder().settings(&settings).start();
    let registry = cluster.add_registry(Registry::builder().plain_http());
    let image = fixtures::pytorch();
    registry.push("torch", &image);
    let proxy = cluster.add_faulty_proxy(&registry);
    proxy.always("/blobs/", Fault::SharedThrottle(BYTES_PER_SECOND));

    let host = format!("registry.example:{}", proxy.port());
    let download = |layer: &testbed::Layer| {
        let digest = &layer.blob.digest;
        format!("curl -sSf -o /dev/null https://{host}/v2/torch/blobs/{digest}\n")
    };
    let user = cluster.user("alice").patience(Duration::from_secs(3600));
    let reference = format!("{host}/torch");
    let start = format!("srun -Q -N2 -c$(nproc) --container-image={reference} true");
    Comparison {
        title: "First start on two nodes, at 20 MB/s in all",
        candidates: vec![
            Candidate::new(
                "One download of the layers",
                String::from_iter(image.layers.iter().map(download)),
            ),
            Candidate::new("Pull and start", start),
        ],
        rounds: 1,
        within: "",
    }
    .run(&user);

    user.run("srun -N2 sh -c 'sleep 1; pyxis prune --all'")
        .success();
    named::without_copy(
        &user.on(cluster.node(1)),
        "From the shared cache",
        &reference,
    );
}
