//! The files that every host of a cluster starts with.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use super::sandbox::Cgroups;
use super::users;
use super::{Cluster, ClusterBuilder, Plugin, Proctrack, write_file};

/// Names that lead to the cluster's registry.
pub(super) const REGISTRY_NAMES: &[&str] = &[
    "registry.example",
    "docker.io",
    "index.docker.io",
    "registry-1.docker.io",
    "auth.docker.io",
    "nvcr.io",
];

/// `target/<profile>` of the running test, benchmark or example.
pub fn build_directory() -> PathBuf {
    std::env::current_exe()
        .unwrap()
        .ancestors()
        .nth(2)
        .unwrap()
        .to_owned()
}

/// Fills `layer`, which lies over the root that the programs come from.
pub(super) fn write(layer: &Path, options: &ClusterBuilder, cgroups: Cgroups, authority: &Path) {
    let put = |path: &str, text: &str| write_file(&layer.join(path), text.as_bytes(), 0o644);
    let base = |path: &str| fs::read_to_string(options.root.join(path)).unwrap();

    put("etc/passwd", &users::passwd(&base("etc/passwd")));
    put("etc/group", &users::group(&base("etc/group")));
    put(
        "etc/nsswitch.conf",
        "passwd: files\ngroup: files\nhosts: files\nprotocols: files\nservices: files\n",
    );
    put("etc/hosts", &hosts(options.nodes));
    put("etc/resolv.conf", "search testbed.invalid\n");
    put("etc/machine-id", "7e57bed07e57bed07e57bed07e57bed0\n");
    put(
        "etc/ssl/certs/ca-certificates.crt",
        &fs::read_to_string(authority).unwrap(),
    );

    put("etc/slurm/slurm.conf", &slurm_conf(options));
    put("etc/slurm/cgroup.conf", &cgroup_conf(options, cgroups));
    put(
        "etc/slurm/job_container.conf",
        "AutoBasePath=true\nBasePath=/var/spool/job-tmp\n",
    );
    let plugstack = match &options.plugin {
        Plugin::Required(arguments) => format!("required {} {arguments}\n", Cluster::PLUGIN),
        Plugin::Optional(arguments) => format!("optional {} {arguments}\n", Cluster::PLUGIN),
        Plugin::Plugstack(text) => text.clone(),
        Plugin::Absent => String::new(),
    };
    put("etc/slurm/plugstack.conf", &plugstack);
    if !matches!(options.plugin, Plugin::Absent) {
        install_product(layer);
    }
}

fn install_product(layer: &Path) {
    let plugin = layer.join(Cluster::PLUGIN.trim_start_matches('/'));
    let build = std::env::var_os("PYXIS_BUILD").map_or_else(build_directory, PathBuf::from);
    // `cargo test` refreshes the library in deps/ only.
    for (built, installed) in [
        ("deps/libspank_pyxis.so", plugin.clone()),
        ("pyxis", plugin.with_file_name("pyxis")),
    ] {
        let built = build.join(built);
        write_file(&installed, b"", 0o755);
        fs::copy(&built, &installed)
            .unwrap_or_else(|error| panic!("{built:?}: {error} (run `cargo build`)"));
        fs::set_permissions(installed, PermissionsExt::from_mode(0o755)).unwrap();
    }
    super::make_directories(&layer.join("usr/local/bin"));
    symlink("../lib/slurm/pyxis", layer.join("usr/local/bin/pyxis")).unwrap();
}

fn hosts(nodes: usize) -> String {
    let nodes: String = (1..=nodes)
        .map(|node| format!("127.0.2.{node} node{node}\n"))
        .collect();
    format!(
        "127.0.0.1 localhost {}\n127.0.1.1 login\n{nodes}",
        REGISTRY_NAMES.join(" ")
    )
}

fn slurm_conf(options: &ClusterBuilder) -> String {
    let mut lines: Vec<_> = include_str!("slurm.conf").lines().collect();
    lines.push(match options.proctrack {
        Proctrack::Cgroup => "ProctrackType=proctrack/cgroup",
        Proctrack::Linuxproc => "ProctrackType=proctrack/linuxproc",
    });
    if options.private_tmp {
        lines.extend([
            "JobContainerType=job_container/tmpfs",
            "PrologFlags=Contain",
        ]);
    }
    let key = |line: &str| line.split('=').next().map(str::to_lowercase);
    lines.retain(|line| !options.slurm_conf.iter().any(|own| key(own) == key(line)));
    lines.extend(options.slurm_conf.iter().map(String::as_str));

    let gres = options
        .gres
        .as_ref()
        .map_or(String::new(), |gres| format!(" Gres={gres}"));
    let nodes: String = (1..=options.nodes)
        .map(|node| {
            format!(
                "NodeName=node{node} Port={} CPUs=64 RealMemory=65536{gres}\n",
                7000 + node
            )
        })
        .collect();
    format!(
        "{}\n{nodes}PartitionName=main Nodes=ALL Default=YES State=UP\n",
        lines.join("\n")
    )
}

fn cgroup_conf(options: &ClusterBuilder, cgroups: Cgroups) -> String {
    let constrain = if options.constrain_devices {
        "yes"
    } else {
        "no"
    };
    let plugin = match cgroups {
        Cgroups::V1 => "CgroupPlugin=cgroup/v1",
        Cgroups::V2 => "CgroupPlugin=cgroup/v2\nIgnoreSystemd=yes",
    };
    format!("{plugin}\nConstrainDevices={constrain}\n")
}
