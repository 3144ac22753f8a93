//! A throwaway Slurm cluster: real daemons, in namespaces of their own.

mod configuration;
mod host;
mod job;
mod leftovers;
mod options;
mod sandbox;
mod shell;
mod users;

use std::fs::{self, File, Permissions};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

pub use configuration::build_directory;
pub use host::Host;
pub use job::{Job, JobEnd};
pub use leftovers::Process;
pub use options::{ClusterBuilder, Plugin, Proctrack};
pub use shell::Shell;

use crate::process::{PATIENCE, poll_for, script};
use crate::{
    Certificates, FaultyProxy, Registry, RegistryBuilder, Running, TokenService, Tunnel, check,
};
use configuration::REGISTRY_NAMES;
use sandbox::Sandbox;

/// The command line of a slurmd, less its node's number.
const SLURMD: &str = "slurmd -D -N node";

/// A login host with slurmctld, nodes with slurmd, and a registry, on a network of their own.
///
/// Dropping it, or the death of this process, ends and deletes all of it. Tests can share one in a
/// `static`, each with a [`Cluster::new_user`].
pub struct Cluster {
    registry: Registry,
    // Before `daemons`, so that the kernel ends them all at once and their parents reap them.
    sandbox: Sandbox,
    daemons: Vec<Running>,
    /// The login host, then the nodes.
    hosts: Vec<Host>,
    /// Those that have taken the place of killed ones.
    restarted: Mutex<Vec<Running>>,
    users_given: AtomicU32,
    first_processes: Vec<u32>,
    first_mounts: Vec<Vec<String>>,
}

impl Cluster {
    /// Where the plugin is installed, with `pyxis` beside it.
    pub const PLUGIN: &str = "/usr/local/lib/slurm/spank_pyxis.so";

    /// By default two nodes, `proctrack/cgroup`, `ConstrainDevices=yes` and a `required` plugin.
    pub fn builder() -> ClusterBuilder {
        ClusterBuilder::default()
    }

    fn start(options: &ClusterBuilder) -> Self {
        let sandbox = Sandbox::create();
        let certificates = Certificates::create(&sandbox.directory, REGISTRY_NAMES);
        configuration::write(
            &sandbox.common_layer(),
            options,
            sandbox.cgroups,
            &certificates.authority,
        );
        let shared = sandbox.directory.join("shared");
        fs::set_permissions(&shared, Permissions::from_mode(0o1777)).unwrap();
        for (name, megabytes) in &options.shared_disks {
            let mount = [
                "mount",
                "--mkdir",
                "-t",
                "tmpfs",
                "-o",
                &format!("size={megabytes}m"),
                "disk",
            ];
            check(
                script("exec \"$@\"")
                    .args(sandbox.enter())
                    .args(mount)
                    .arg(shared.join(name)),
            );
        }

        let nodes = (1..=options.nodes).map(|node| format!("node{node}"));
        let names: Vec<_> = ["login".to_owned()].into_iter().chain(nodes).collect();
        let mut daemons: Vec<_> = names
            .iter()
            .map(|name| Host::boot(&sandbox, name, &options.root))
            .collect();
        let registry = launch_registry(&sandbox, options.registry.clone(), certificates, 443);
        let hosts = names
            .iter()
            .zip(&mut daemons)
            .map(|(name, booting)| Host::await_boot(&sandbox, name, booting))
            .collect();
        let mut cluster = Self {
            registry,
            sandbox,
            daemons,
            hosts,
            restarted: Mutex::default(),
            users_given: AtomicU32::new(0),
            first_processes: Vec::new(),
            first_mounts: Vec::new(),
        };
        cluster.set_up_hosts(options);
        cluster.start_slurm();
        cluster.first_processes = cluster
            .processes()
            .iter()
            .map(|process| process.pid)
            .collect();
        cluster.first_mounts = cluster.hosts.iter().map(Host::mounts).collect();
        cluster
    }

    fn set_up_hosts(&self, options: &ClusterBuilder) {
        for (index, host) in self.hosts.iter().enumerate() {
            for (path, content, mode) in &options.files {
                host.write(path, content, *mode);
            }
            let for_nodes = options.node_setup.iter().filter(|_| index > 0);
            let scripts: String = options
                .host_setup
                .iter()
                .chain(for_nodes)
                .map(|script| format!("(\n{script}\n)\n"))
                .collect();
            if !scripts.is_empty() {
                host.run(&scripts).success();
            }
        }
    }

    fn start_slurm(&mut self) {
        let munged = "head -c 128 /dev/urandom >/run/munge.key; chmod 600 /run/munge.key; exec munged --foreground \
            --force --key-file=/run/munge.key --seed-file=/run/munge.seed --pid-file=/run/munge.pid";
        self.start_daemon(0, munged).wait_for_output("work thread");
        self.start_daemon(0, "mkdir /run/slurmctld; exec slurmctld -D")
            .wait_for_output("Running as primary");
        for node in 1..self.hosts.len() {
            let script = format!("mkdir -p /var/spool/slurmd; exec {SLURMD}{node}");
            self.start_daemon(node, &script);
        }
        let idle = || {
            self.login()
                .run("sinfo --noheader --Node --format=%t")
                .stdout
                .lines()
                .filter(|state| *state == "idle")
                .count()
        };
        let said = || self.daemons.iter().map(Running::stderr).collect::<String>();
        let is_up = || idle() == self.nodes().len();
        poll_for(PATIENCE, || {
            (is_up() || self.daemons.iter().any(Running::has_ended)).then_some(())
        });
        assert!(is_up(), "the nodes did not come up:\n{}", said());
    }

    fn start_daemon(&mut self, host: usize, script: &str) -> &mut Running {
        self.daemons
            .push(self.hosts[host].start_daemon(&self.sandbox, script));
        self.daemons.last_mut().unwrap()
    }

    /// Sends SIGKILL to a node's slurmd, and starts another.
    pub fn restart_slurmd(&self, node: usize) {
        let command = format!("{SLURMD}{node}");
        let find = || (self.processes().into_iter()).find(|process| process.command == command);
        while let Some(old) = find() {
            let _ = self.node(node).run(&format!("kill -KILL {}", old.pid));
        }
        let mut new = self.hosts[node].start_daemon(&self.sandbox, &format!("exec {command}"));
        new.wait_for_output("slurmd started");
        let mut restarted = self.restarted.lock().unwrap();
        restarted.retain(|daemon| !daemon.has_ended());
        restarted.push(new);
    }

    /// It answers on port 443 as `registry.example`, Docker Hub and `nvcr.io`, and the hosts trust it.
    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    /// Starts one more registry, under the same names and certificate, on a free port.
    pub fn add_registry(&self, builder: RegistryBuilder) -> Registry {
        launch_registry(
            &self.sandbox,
            builder,
            self.registry.certificates().clone(),
            0,
        )
    }

    /// Starts a proxy with the registry's names and certificate, before a plain HTTP `registry`.
    pub fn add_faulty_proxy(&self, registry: &Registry) -> FaultyProxy {
        self.on_network(|| FaultyProxy::start(registry, Some(self.registry.certificates())))
    }

    /// Starts a token service, which answers as `auth.docker.io` on a free port.
    pub fn add_token_service(&self) -> TokenService {
        self.on_network(|| TokenService::start("auth.docker.io", self.registry.certificates()))
    }

    pub fn add_tunnel(&self) -> Tunnel {
        self.on_network(Tunnel::start)
    }

    pub fn login(&self) -> &Host {
        &self.hosts[0]
    }

    /// `node(1)` is `node1`.
    pub fn node(&self, number: usize) -> &Host {
        &self.nodes()[number - 1]
    }

    pub fn nodes(&self) -> &[Host] {
        &self.hosts[1..]
    }

    /// `alice` (also in the group `research`), `bob` (in no other group) or `root`, on the login host.
    pub fn user(&self, name: &str) -> Shell {
        self.login().user(name)
    }

    /// A user like alice whom no other test has, so with an empty home and an empty store.
    pub fn new_user(&self) -> Shell {
        self.user(&format!(
            "user{}",
            self.users_given.fetch_add(1, Ordering::Relaxed) + 1
        ))
    }

    /// Runs `work` on the cluster's network. The sockets and threads that it makes stay there.
    pub fn on_network<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let network = File::open(format!("/proc/{}/ns/net", self.sandbox.init)).unwrap();
        let enter_and_work = || {
            move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            work()
        };
        std::thread::scope(|scope| scope.spawn(enter_and_work).join().unwrap())
    }

    /// The machine's directories that hold its files and cgroups.
    pub fn footprint(&self) -> Vec<std::path::PathBuf> {
        self.sandbox
            .groups
            .iter()
            .chain([&self.sandbox.directory])
            .cloned()
            .collect()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for host in &self.hosts {
                let log = host.log();
                let lines: Vec<_> = log.lines().collect();
                let tail = &lines[lines.len().saturating_sub(15)..];
                eprintln!(
                    "--- the end of the log of {}\n{}",
                    host.name(),
                    tail.join("\n")
                );
            }
        }
    }
}

fn launch_registry(
    sandbox: &Sandbox,
    builder: RegistryBuilder,
    certificates: Certificates,
    port: u16,
) -> Registry {
    let directory = tempfile::Builder::new()
        .prefix("registry-")
        .tempdir_in(&sandbox.directory)
        .unwrap()
        .keep();
    let network = [
        "nsenter".to_owned(),
        format!("--target={}", sandbox.init),
        "--net".to_owned(),
    ];
    builder.launch(directory, certificates, port, &network)
}

/// Like `mkdir -p`, whatever the umask.
fn make_directories(path: &Path) {
    if !path.exists() {
        make_directories(path.parent().unwrap());
        fs::create_dir_all(path).unwrap();
        fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
    }
}

fn write_file(path: &Path, content: &[u8], mode: u32) {
    make_directories(path.parent().unwrap());
    // A link there would be followed in this machine's root, not the host's.
    if path.is_symlink() {
        fs::remove_file(path).unwrap();
    }
    fs::write(path, content).unwrap();
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}
