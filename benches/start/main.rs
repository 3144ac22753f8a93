//! `make bench`: ours, the floor and the peers, in turn, on a one-node test cluster.
//!
//! Arguments choose among the parts in `main`. `BENCH_PLUGIN` adds another plugin with the same
//! options, as the rest of its line in plugstack.conf: `/path/to/plugin.so ARGS`.

mod attach;
mod build;
mod comparison;
mod connections;
mod growth;
mod named;
mod shared_cache;
mod starts;
mod throughput;

use std::time::Duration;

use testbed::gpus::{Layout, Tree};
use testbed::{Cluster, Image, Plugin, Shell, fixtures};

use self::comparison::Candidate;

/// Slurm reads this for each step, so a comparison can change plugins between timings.
const PLUGSTACK: &str = "/shared/plugstack.conf";

/// The results must not depend on how full the disk is.
pub const STORE_SETTINGS: &str = "[store]\nmin_free = \"0\"\n";

pub struct Bench {
    pub cluster: Cluster,
    /// The shell is on the node, so that the floors and the peers use the same disk as the store.
    pub user: Shell,
}

impl Bench {
    fn start() -> Self {
        let builder = Cluster::builder()
            .nodes(1)
            .settings(STORE_SETTINGS)
            .plugin(Plugin::Plugstack(format!("include {PLUGSTACK}\n")));
        let builder = Tree::new()
            .nvidia_gpus()
            .nvidia_driver(Layout::Ubuntu)
            .install(builder);
        let ours = format!(
            "{}; chmod 666 {PLUGSTACK}",
            load_plugin(Some(Cluster::PLUGIN))
        );
        let cluster = builder
            .gres("gpu:4", "Name=gpu File=/dev/nvidia[0-3]")
            .host_setup(&ours)
            .start();
        cluster
            .registry()
            .push("library/debian", &fixtures::debian());
        cluster.registry().push("library/torch", &pytorch());
        let user = cluster
            .node(1)
            .user("alice")
            .patience(Duration::from_secs(3600));
        Self { cluster, user }
    }

    /// Makes `path` in the user's home by `script`, unless an earlier part has.
    pub fn provide(&self, path: &str, script: &str) {
        self.user
            .run(&format!("test -e {path} || {{ {script}; sync; }}"))
            .success();
    }

    /// Pulls the image into the store, and imports it as `NAME.sqsh`.
    pub fn provide_image(&self, name: &str) {
        self.provide(
            &format!("{name}.sqsh"),
            &format!("pyxis import -o {name}.sqsh {name}"),
        );
        self.user.run(&format!("pyxis pull {name}")).success();
    }

    /// Does the same, and also unpacks the image into the directory `NAME.dir`.
    pub fn provide_directory(&self, name: &str) {
        self.provide_image(name);
        self.provide(
            &format!("{name}.dir"),
            &format!("unsquashfs -q -n -d {name}.dir {name}.sqsh"),
        );
    }

    /// The candidate, if this machine has the program.
    pub fn peer(&self, program: &str, candidate: Candidate) -> Option<Candidate> {
        let is_installed = self.user.run(&format!("command -v {program}")).code == 0;
        if !is_installed {
            println!("\n{program} is not installed, and is left out.");
        }
        is_installed.then_some(candidate)
    }
}

/// The PyTorch image with a line of history for each layer, which Enroot and buildah need.
pub fn pytorch() -> Image {
    let mut image = fixtures::pytorch();
    let line = serde_json::json!({ "created": "2026-01-01T00:00:00Z" });
    image.config["history"] = vec![line; image.layers.len()].into();
    image
}

fn load_plugin(line: Option<&str>) -> String {
    format!(
        "echo '{}' >{PLUGSTACK}",
        line.map_or(String::new(), |line| format!("required {line}"))
    )
}

/// `candidate` under the plugin in `BENCH_PLUGIN`, if that names one.
pub fn with_other_plugin(candidate: Candidate) -> Option<Candidate> {
    let other = std::env::var("BENCH_PLUGIN").ok()?;
    let candidate = candidate.after(&load_plugin(Some(&other)));
    Some(candidate.before(&load_plugin(Some(Cluster::PLUGIN))))
}

fn main() {
    let chosen: Vec<_> = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'))
        .collect();
    let bench = Bench::start();
    let machine = "echo $(nproc) cores,$(grep -m1 'model name' /proc/cpuinfo | cut -d: -f2), Linux $(uname -r), $(srun --version)";
    println!("{}", bench.user.run(machine).success());
    let parts = [
        ("pull", throughput::pull as fn(&Bench)),
        ("connections", connections::run),
        ("starts", starts::run),
        ("plugin", starts::beside_other_plugin),
        ("named", named::run),
        ("attach", attach::run),
        ("import", throughput::import),
        ("save", throughput::save),
        ("build", build::build),
        ("push", build::push),
        ("growth", growth::run),
        ("shared", shared_cache::run),
    ];
    for (name, part) in parts {
        if chosen.is_empty() || chosen.iter().any(|word| word == name) {
            part(&bench);
        }
    }
}
