//! The Debian packages, on clean roots of Debian 12 and 13.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use testbed::{Cluster, ClusterBuilder, Plugin, example, fixtures};

use crate::make::{VERSION, make, run_in, scratch};

/// The file names and contents of this version's packages, and of a later version's in `next/`.
static PACKAGES: LazyLock<Vec<(String, Vec<u8>)>> = LazyLock::new(|| {
    let out = scratch();
    make(out.path(), "deb PACKAGES=$OUT");
    make(
        out.path(),
        &format!("deb PACKAGES=$OUT/next VERSION={VERSION}.1"),
    );
    let names = run_in(out.path(), "ls *.deb next/*.deb");
    let read = |name: &str| (name.to_owned(), fs::read(out.path().join(name)).unwrap());
    names.lines().map(read).collect()
});

/// Puts [`PACKAGES`] in root's home on every host.
pub fn with_packages(builder: ClusterBuilder) -> ClusterBuilder {
    (PACKAGES.iter()).fold(builder, |builder, (name, content)| {
        builder.file(&format!("/home/root/{name}"), content.clone())
    })
}

/// A package with the name and the paths of NVIDIA's.
const INSTALL_PREDECESSOR: &str = "mkdir -p old/DEBIAN old/usr/share/pyxis; echo >old/usr/share/pyxis/pyxis.conf
    printf 'Package: nvslurm-plugin-pyxis\\nVersion: 0.24\\nArchitecture: all\\n' >old/DEBIAN/control
    dpkg-deb --build old old.deb; dpkg --install old.deb";

fn cluster_on(root: &Path) -> Cluster {
    let builder = Cluster::builder()
        .nodes(1)
        .root(root)
        .plugin(Plugin::Absent);
    let cluster = with_packages(builder)
        .host_setup(INSTALL_PREDECESSOR)
        .host_setup(&format!(
            "yes | ({})",
            example("apt-get install ./pyxis-rs_*.deb\n")
        ))
        .host_setup(&example("ln -sf /usr/share/pyxis/pyxis.conf"))
        .start();
    let image = fixtures::busybox();
    cluster.registry().push("library/busybox", &image);
    cluster
}

#[test]
#[ignore = "`make test-packages`"]
fn lintian_finds_no_error() {
    let out = scratch();
    for (name, content) in &PACKAGES[..] {
        fs::write(out.path().join(name.replace('/', "-")), content).unwrap();
    }
    run_in(
        out.path(),
        "lintian --allow-root --fail-on error pyxis-rs*.deb >&2",
    );
    let depends = run_in(out.path(), "dpkg-deb --field pyxis-rs_*.deb Depends");
    let names: Vec<_> = depends
        .split(", ")
        .flat_map(|d| d.split(' ').next())
        .collect();
    // libc6 itself depends on the second.
    assert_eq!(names, ["libc6", "libgcc-s1"]);
}

#[test]
#[ignore = "`make test-packages`"]
fn on_debian_12_it_replaces_pyxis_runs_containers_and_spares_them_when_it_goes() {
    let cluster = cluster_on(&fixtures::debian_12_root());
    let (node, alice) = (cluster.node(1), cluster.user("alice"));
    let installed =
        node.run("dpkg --get-selections '*pyxis*' | awk '$2 == \"install\" {print $1}'");
    assert_eq!(installed.lines(), ["pyxis-rs"]);
    let job = "srun --container-image=busybox --container-name=kept";
    alice
        .run(&format!("{job} sh -c 'cat /etc/os-release >/mine'"))
        .success();
    node.run("pyxis doctor; test ! -L /etc/apparmor.d/pyxis")
        .success();

    cluster
        .login()
        .run("dpkg --install pyxis-rs-enroot_*.deb")
        .success();
    for name in ["pyxis", "enroot"] {
        let output = alice.run(&format!(
            "{name} import -o {name}.sqsh docker://busybox >&2; {name} create {name}.sqsh >&2
            {name} start {name} cat /etc/os-release; {name} list; {name} remove -f {name} >&2"
        ));
        assert_eq!(output.lines(), ["ID=busybox", name]);
    }

    let edit = "sed -i 's/^#remap_root = false/remap_root = true/' /etc/pyxis/pyxis.toml";
    node.run(&format!("{edit}; dpkg --install next/pyxis-rs_*.deb"))
        .success();
    let output = alice.run(&format!("{job} sh -c 'id -u; cat /mine'"));
    assert_eq!(output.lines(), ["0", "ID=busybox"]);
    cluster.assert_clean();

    let left = node.run("dpkg --purge pyxis-rs >&2; find /etc/pyxis* /usr -name '*pyxis*' || true");
    assert_eq!(left.success(), "");
    let kept = node.run("find /var/lib/pyxis -name mine -exec cat {} +");
    assert_eq!(kept.success(), "ID=busybox");
}

#[test]
#[ignore = "`make test-releases`"]
fn on_debian_13_it_loads_in_a_later_slurm_and_its_apparmor_profile_compiles() {
    let cluster = cluster_on(&fixtures::debian_13_root());
    let job = "srun --version; srun --container-image=busybox cat /etc/os-release";
    let lines = cluster.user("alice").run(job).lines();
    assert!(
        lines[0].contains(" 24.11.") && lines[1] == "ID=busybox",
        "{lines:?}"
    );

    // The kernel is this machine's, so the profile is not loaded.
    let by_hand = (example("apparmor_parser --replace").replace("/usr/local/", "/usr/"))
        .replace("--replace", "--skip-kernel-load --skip-cache");
    let compile = format!(
        "grep -o '/usr/[^ ]*' /etc/apparmor.d/pyxis; rm /etc/apparmor.d/pyxis\n{by_hand}
        dpkg --remove pyxis-rs >&2; test ! -L /etc/apparmor.d/pyxis"
    );
    assert_eq!(cluster.node(1).run(&compile).success(), "/usr/bin/pyxis");
}
