//! The cluster of the soak, with its users and images.

use std::sync::Mutex;

use fastrand::Rng;
use testbed::{Cluster, Compression, Shell, Tar, fixtures};

pub const AT_ONCE: usize = 8;
pub const IMAGES: usize = 12;
/// Neighbouring steps share an image that no earlier step has used.
pub const STEPS_PER_NEW_IMAGE: u64 = 20;
/// For the faults that hit all of a user's steps on a node.
pub const NODE_FOR_STORE_FAULTS: usize = 3;
/// It runs one step at a time.
pub const NODE_FOR_SLURMD_FAULTS: usize = 4;

/// Each user's limit holds about half of the images.
const SETTINGS: &str = "[store]
    max_size = '20M'
    min_free = '45%'
    shared_cache = '/shared/cache'
    takeover_seconds = 2
    [container]
    copy_after_seconds = 0";
/// The first node runs short of bytes, and the second of inodes.
const DISKS: &str = "mkdir -p /var/lib/pyxis
    case $(hostname) in
        node1) limits=size=96M ;;
        node2) limits=size=1G,nr_inodes=8000 ;;
        *) limits=size=1G ;;
    esac
    mount -t tmpfs -o $limits,mode=755 store /var/lib/pyxis";

pub struct Site {
    pub cluster: Cluster,
    /// Only the first has a directory in the shared cache, so the second pulls on each node.
    pub common_users: [Shell; 2],
    /// One for each worker, so that each runs one step at a time.
    pub lone_users: Vec<Shell>,
    pub slurmd_node: Mutex<()>,
}

impl Site {
    pub fn start(random: &mut Rng, steps: u64) -> Self {
        let cluster = (Cluster::builder().nodes(4).nvidia_gpus(4))
            .slurm_conf("MinJobAge=120")
            .settings(SETTINGS)
            .node_setup(DISKS)
            .start();
        let mut push = |name: String, bytes: usize, files: usize| {
            let mut noise = vec![0; bytes];
            random.fill(&mut noise);
            let tar = Tar::new()
                .file("noise", noise)
                .file("identity", format!("{name}\n"));
            let tar = (0..files).fold(tar, |tar, number| tar.file(&format!("many/{number}"), ""));
            let image = fixtures::busybox().layer(tar.layer(Compression::Gzip));
            cluster.registry().push(&format!("library/{name}"), &image);
        };
        (0..IMAGES).for_each(|number| push(format!("image{number}"), 2 << 20, 300));
        (0..=steps / STEPS_PER_NEW_IMAGE)
            .for_each(|number| push(format!("new{number}"), 1 << 20, 0));

        let site = Self {
            common_users: ["alice", "bob"].map(|name| cluster.user(name)),
            lone_users: (0..AT_ONCE).map(|_| cluster.new_user()).collect(),
            slurmd_node: Mutex::default(),
            cluster,
        };
        let root = site.cluster.user("root");
        root.run("mkdir /shared/cache").success();
        for user in site.users() {
            user.run(
                "PYXIS_CONFIG=/dev/null PYXIS_STORE=/tmp/$USER pyxis import -o file.sqsh image0",
            )
            .success();
            if user.name() != "bob" {
                let uid = user.uid();
                root.run(&format!("install -d -m 700 -o {uid} /shared/cache/{uid}"))
                    .success();
            }
        }
        site
    }

    pub fn users(&self) -> impl Iterator<Item = &Shell> {
        self.common_users.iter().chain(&self.lone_users)
    }
}
