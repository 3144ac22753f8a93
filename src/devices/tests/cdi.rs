//! CDI specs.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use testbed::gpus::{DRIVER_VERSION, cdi, elf};

use super::*;

/// A driver directory that only a spec can lead to.
const HIDDEN: Layout = Layout::Prefix("/opt/nv");

/// `specs` are paths and texts, those that rank lowest first.
pub(super) fn with_specs(machine: Tree, granted: &[usize], specs: &[(&str, String)]) -> Fixture {
    let add = |tree: Tree, (path, text): &(&str, String)| tree.file(path, text.clone());
    let mut fixture = Fixture::new(&specs.iter().fold(machine, add), &Tree::new(), granted);
    fixture.allocation.cdi_specs = specs.iter().map(|s| fixture.host.path(s.0)).collect();
    fixture
}

#[test]
fn nvidias_spec_is_matched_by_node_and_its_hooks_are_done() {
    let machine = Tree::new().nvidia_gpus().nvidia_driver(HIDDEN);
    let fixture = with_specs(machine, &[2], &[("/etc/cdi/n.yaml", cdi::nvidia(HIDDEN))]);
    let plan = fixture.plan(&[]);
    assert_eq!(
        plan.nodes(),
        "dri/card1 dri/renderD128 nvidia-modeset nvidia-uvm nvidia-uvm-tools nvidia0 nvidiactl"
    );
    let libcuda = format!("host:/opt/nv/lib64/libcuda.so.{DRIVER_VERSION}");
    assert_eq!(fixture.origin(&plan, "/opt/nv/lib64/libcuda.so"), libcuda);
    assert_eq!(
        fixture.loaded(&plan, "libcuda.so.1").as_ref(),
        Some(&libcuda)
    );
    assert_eq!(fixture.loaded(&plan, "libcuda.so"), Some(libcuda));
    let params = plan.text("/proc/driver/nvidia/params").unwrap();
    assert!(params.contains("ModifyDeviceFiles: 0"));
    let variable = Change::set("NVIDIA_CTK_LIBCUDA_DIR", "/opt/nv/lib64");
    assert_eq!(plan.environment, [variable]);
}

#[test]
fn a_spec_that_is_stale_or_broken_gives_way_to_the_search() {
    let good = cdi::nvidia(Layout::Ubuntu);
    for spec in [
        good.replace(
            &format!("libcuda.so.{DRIVER_VERSION}"),
            "libcuda.so.535.104.05",
        ),
        good.replace("libnvidia-tls", "libnvidia-gone"),
        good.replace("devices:", "devices: 7"),
    ] {
        let fixture = with_specs(nvidia_machine(), &[0], &[("/etc/cdi/n.yaml", spec)]);
        let plan = fixture.plan(&[]);
        assert_eq!(plan.environment, []);
        let libcuda = fixture.loaded(&plan, "libcuda.so.1").unwrap();
        assert!(libcuda.ends_with(DRIVER_VERSION), "{libcuda}");
    }
}

#[test]
fn a_name_belongs_to_the_last_directory_and_to_one_spec() {
    let named = |mark: &str| cdi::amd(2).replace("=yes", &format!("={mark}"));
    let cases: [(&[&str], Option<&str>); 3] = [
        (
            &["/etc/cdi/a.json", "/run/cdi/b.json"],
            Some("/run/cdi/b.json"),
        ),
        (&["/etc/cdi/a.json", "/etc/cdi/b.json"], None),
        (
            &["/etc/cdi/a.json", "/etc/cdi/b.json", "/run/cdi/c.json"],
            Some("/run/cdi/c.json"),
        ),
    ];
    for (paths, winner) in cases {
        let specs = Vec::from_iter(paths.iter().map(|path| (*path, named(path))));
        let plan = with_specs(Tree::new().amd_gpus(1, 2), &[1], &specs).plan(&[]);
        assert_eq!(plan.nodes(), "dri/card2 dri/renderD129 kfd");
        let expected = winner.map(|path| Change::set("AMD_DEVICE_1", path));
        assert_eq!(plan.environment, Vec::from_iter(expected));
    }
}

#[test]
fn a_spec_adds_what_it_likes_but_no_other_gpu() {
    let nodes = ["/dev/nvidia0", "/dev/dri/renderD131", "/dev/absent"].map(|p| json!({"path": p}));
    let spec = json!({
        "kind": "site.example/gpu",
        "devices": [{"name": "x", "containerEdits": {
            "deviceNodes": [{"path": "/dev/nvidia2"}, {"path": "/dev/y", "hostPath": "/dev/x"}],
        }}],
        "containerEdits": {
            "deviceNodes": nodes,
            "mounts": [{"hostPath": "/opt/tools", "containerPath": "/tools"}],
            "hooks": [{
                "path": "/usr/bin/nvidia-ctk",
                "args": ["nvidia-ctk", "hook", "update-ldcache", "--folder=/tools/lib"],
            }],
        },
    });
    let machine = (nvidia_machine().node("/dev/x", 1, 1))
        .file("/opt/tools/lib/libt.so.1.2", elf::library("libt.so.1", ""));
    let fixture = with_specs(machine, &[0], &[("/etc/cdi/s.json", spec.to_string())]);
    let plan = fixture.plan(&[]);
    assert_eq!(
        plan.nodes(),
        "nvidia-uvm nvidia-uvm-tools nvidia2 nvidiactl y"
    );
    assert_eq!(fixture.origin(&plan, "/tools"), "host:/opt/tools");
    assert_eq!(
        fixture.loaded(&plan, "libt.so.1").unwrap(),
        "/tools/lib/libt.so.1.2"
    );
    assert!(fixture.loaded(&plan, "libcuda.so.1").is_some());
}

#[test]
fn a_spec_that_others_can_write_is_not_trusted() {
    let directory = tempfile::tempdir().unwrap();
    let spec = directory.path().join("a.json");
    std::fs::write(&spec, "{}").unwrap();
    let trusted = |mode| {
        std::fs::set_permissions(&spec, PermissionsExt::from_mode(mode)).unwrap();
        !crate::devices::cdi::trusted_specs(&[directory.path().to_owned()]).is_empty()
    };
    assert_eq!(trusted(0o644), rustix::process::geteuid().is_root());
    assert!(!trusted(0o664));
}
