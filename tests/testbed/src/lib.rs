//! Real parts for tests: container images, a `docker-registry`, a throwaway Slurm cluster, and a
//! site in a virtual machine.
//!
//! Everything here panics on failure, with what it knows of the cause.
//!
//! ```no_run
//! let cluster = testbed::Cluster::builder().start();
//! cluster.registry().push("library/busybox:latest", &testbed::fixtures::busybox());
//! let output = cluster.user("alice").run("srun -N2 --container-image=busybox hostname");
//! assert_eq!(output.sorted_lines(), ["node1", "node2"]);
//! cluster.assert_clean();
//! ```

mod archive;
mod blob;
mod certificates;
mod cluster;
pub mod downloads;
pub mod fixtures;
pub mod gpus;
mod http;
mod image;
mod layer;
pub mod manual;
mod process;
mod registry;
mod registry_storage;
pub mod vm;

pub use archive::Tar;
pub use blob::Blob;
pub use certificates::Certificates;
pub use cluster::{
    Cluster, ClusterBuilder, Host, Job, JobEnd, Plugin, Process, Proctrack, Shell, build_directory,
};
pub use http::{Fault, FaultyProxy, Message, TokenService, Tunnel, start_socks_proxy};
pub use image::{Format, Image, Index, Manifest, Pushable};
pub use layer::{Compression, Layer};
pub use manual::example;
pub use process::{Output, Running, check, wait_for, wait_until};
pub use registry::{Auth, Registry, RegistryBuilder, Request};
