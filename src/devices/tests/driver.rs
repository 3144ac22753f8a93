//! NVIDIA's driver files.

use testbed::gpus::{DRIVER_VERSION, elf, ldconfig};

use super::*;
use crate::runtime::plan::STEP_DIRECTORY;

pub(super) fn host_library(layout: Layout, stem: &str) -> Option<String> {
    let directory = layout.library_directory();
    Some(format!("host:{directory}/{stem}.so.{DRIVER_VERSION}"))
}

#[test]
fn the_loaded_version_is_found_in_every_layout() {
    for (layout, root) in [
        (Layout::Ubuntu, "/"),
        (Layout::Debian, "/"),
        (Layout::Rhel, "/"),
        (Layout::Prefix("/opt/nv"), "/opt/nv"),
        (Layout::Prefix("/usr/local/nvidia"), "/"),
    ] {
        let machine = Tree::new().nvidia_gpus().nvidia_driver(layout);
        let mut fixture = Fixture::new(&machine, &Tree::new(), &[0]);
        fixture.settings.driver_root = root.into();
        let plan = fixture.plan(&[]);
        for (name, stem) in [
            ("libcuda.so.1", "libcuda"),
            ("libcuda.so", "libcuda"),
            ("libnvidia-ml.so.1", "libnvidia-ml"),
            ("libnvidia-novelty.so.7", "libnvidia-novelty"),
        ] {
            assert_eq!(fixture.loaded(&plan, name), host_library(layout, stem));
        }
        let program = fixture.origin(&plan, "/usr/bin/nvidia-smi");
        assert!(program.starts_with("host:"), "{layout:?}");
    }
}

#[test]
fn the_hosts_cache_leads_to_an_unusual_directory() {
    let layout = Layout::Prefix("/opt/nv");
    let machine = (Tree::new().nvidia_gpus().nvidia_driver(layout))
        .file("/etc/ld.so.conf", "/opt/nv/lib64\n");
    let fixture = Fixture::new(&machine, &Tree::new(), &[0]);
    assert_eq!(fixture.loaded(&fixture.plan(&[]), "libcuda.so.1"), None);
    ldconfig(&fixture.host.path("/"), &[]);
    let plan = fixture.plan(&[]);
    let loaded = fixture.loaded(&plan, "libcuda.so.1");
    assert_eq!(loaded, host_library(layout, "libcuda"));
    let program = fixture.origin(&plan, "/usr/bin/nvidia-smi");
    assert_eq!(program, "host:/opt/nv/bin/nvidia-smi");
}

#[test]
fn both_forms_of_the_modules_version_are_read() {
    let line = "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  575.57.08  Release Build";
    for (path, text) in [
        ("/proc/driver/nvidia/version", line),
        ("/sys/module/nvidia/version", "575.57.08\n"),
    ] {
        let fixture = Fixture::new(&Tree::new().file(path, text), &Tree::new(), &[]);
        let version = nvidia::loaded_version(&fixture.host).unwrap();
        assert_eq!(version.to_string(), "575.57.08");
    }
}

#[test]
fn capabilities_choose_the_libraries() {
    let fixture = Fixture::new(&nvidia_machine(), &Tree::new(), &[0]);
    let probes = [
        ("cuda", "libcuda.so.1"),
        ("ml", "libnvidia-ml.so.1"),
        ("vdpau", "libvdpau_nvidia.so.1"),
        ("glx", "libGLX_nvidia.so.0"),
        ("gbm", "libnvidia-egl-gbm.so.1"),
        ("ngx", "libnvidia-ngx.so.1"),
        ("gtk", "libnvidia-gtk3.so.550.127.05"),
    ];
    for (capabilities, expected) in [
        ("", "cuda ml"),
        ("utility", "ml"),
        ("video", "cuda vdpau"),
        ("graphics, ngx", "glx gbm ngx"),
        ("all", "cuda ml vdpau glx gbm ngx"),
    ] {
        let plan = fixture.plan(&[(NVIDIA_CAPABILITIES, capabilities)]);
        let found = probes
            .iter()
            .filter(|p| fixture.loaded(&plan, p.1).is_some());
        assert_eq!(Vec::from_iter(found.map(|p| p.0)).join(" "), expected);
        let cache = Cache::parse(plan.file(CACHE).unwrap()).unwrap();
        let has_32_bits = cache.find("libcuda.so.1", Machine::X86.cache_flags());
        let should = capabilities == "all" && cfg!(target_arch = "x86_64");
        assert_eq!(has_32_bits.is_some(), should);
    }
    let error = fixture.try_plan(&[(NVIDIA_CAPABILITIES, "compute,fast")]);
    assert!(error.unwrap_err().to_string().contains("\"fast\""));
}

#[test]
fn the_hosts_files_are_mounted_only_where_a_joining_step_replaces_them() {
    let fixture = Fixture::new(&nvidia_machine(), &Tree::new(), &[0]);
    for operation in fixture.plan(&[(NVIDIA_CAPABILITIES, "all")]).operations {
        if let Operation::Mount(mount) = operation {
            let mut own = ["/dev", STEP_DIRECTORY, "/proc/driver/nvidia"].into_iter();
            assert!(own.any(|path| mount.target.starts_with(path)), "{mount:?}");
        }
    }
}

#[test]
fn musl_keeps_its_own_directories() {
    let musl = format!("ld-musl-{}", Machine::NATIVE.name());
    let (loader, list) = (format!("/lib/{musl}.so.1"), format!("/etc/{musl}.path"));
    let plain = Tree::new().file(&loader, "");
    for (image, own) in [
        (plain.clone(), "/lib\n/usr/local/lib\n/usr/lib\n"),
        (plain.file(&list, "/lib:/opt"), "/lib:/opt"),
    ] {
        let plan = Fixture::new(&nvidia_machine(), &image, &[0]).plan(&[]);
        let expected = format!("/.pyxis/nvidia/lib\n{own}");
        assert_eq!(plan.text(&list), Some(expected.as_str()));
    }
}

#[test]
fn a_second_step_with_the_same_driver_writes_nothing_shared() {
    let fixture = Fixture::new(&nvidia_machine(), &Tree::new(), &[0]);
    let shared_files = |plan: Additions| {
        let is_shared =
            |path: &Path| !path.starts_with(STEP_DIRECTORY) && !path.starts_with("/proc");
        let add = |tree: Tree, operation| match operation {
            Operation::File { path, content, .. } if is_shared(&path) => {
                tree.file(path.to_str().unwrap(), content)
            }
            Operation::Symlink { path, target } if is_shared(&path) => {
                tree.link(path.to_str().unwrap(), target.to_str().unwrap())
            }
            _ => tree,
        };
        plan.operations.into_iter().fold(Tree::new(), add)
    };
    shared_files(fixture.plan(&[])).write_to(&fixture.image());
    assert!(fixture.image().join("usr/bin/nvidia-smi").is_symlink());
    for capabilities in ["", "utility"] {
        let again = shared_files(fixture.plan(&[(NVIDIA_CAPABILITIES, capabilities)]));
        assert_eq!(again.tar().into_bytes(), Tree::new().tar().into_bytes());
    }
}

#[test]
fn an_image_cannot_name_the_mps_directory() {
    let machine = (nvidia_machine().file("/tmp/nvidia-mps/control", "")).file("/x/control", "");
    let fixture = Fixture::new(&machine, &Tree::new(), &[0]);
    let plan = fixture.plan(&[("CUDA_MPS_PIPE_DIRECTORY", "/x")]);
    assert_eq!(fixture.origin(&plan, "/x"), "/x");
    assert_eq!(
        fixture.origin(&plan, "/tmp/nvidia-mps"),
        "host:/tmp/nvidia-mps"
    );
}

#[test]
fn an_images_own_driver_files_give_way_in_every_system_directory() {
    let debian = Layout::Ubuntu.library_directory();
    let name = "libnvidia-ptxjitcompiler.so.1";
    let image = (Tree::new().nvidia_mount_points("/usr/lib64", "535.104.05"))
        .nvidia_mount_points("/usr/lib/i386-linux-gnu", DRIVER_VERSION)
        .file(&format!("{debian}/{name}"), elf::library(name, "stale"))
        .file(&format!("/opt/{name}"), "")
        .file("/usr/lib/libcuda.so.1", vec![0; 65 << 20]);
    let fixture = Fixture::new(&nvidia_machine(), &image, &[0]);
    let plan = fixture.plan(&[]);
    let expected = host_library(Layout::Ubuntu, "libnvidia-ptxjitcompiler");
    for directory in [&debian, "/usr/lib64", "/usr/lib/i386-linux-gnu"] {
        let origin = fixture.origin(&plan, format!("{directory}/{name}"));
        assert_eq!(Some(origin), expected, "{directory}");
    }
    // The last is too large to be put back, so replacing it would fail the step.
    for untouched in [
        &format!("/usr/lib/{name}"),
        &format!("/opt/{name}"),
        "/usr/lib/libcuda.so.1",
    ] {
        assert_eq!(fixture.origin(&plan, untouched), untouched);
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn an_images_library_for_another_machine_stays() {
    let path = "/usr/lib/libcuda.so.1";
    let image = Tree::new().file("/usr/lib64/libc.so.6", "");
    let image = image.file(path, elf::library_32("libcuda.so.1", ""));
    let fixture = Fixture::new(&nvidia_machine(), &image, &[0]);
    assert_eq!(fixture.origin(&fixture.plan(&[]), path), path);
}

#[test]
fn migs_management_capabilities_come_when_they_are_asked_for() {
    let fixture = Fixture::new(&nvidia_machine().mig(), &Tree::new(), &[4]);
    let capabilities = "/proc/driver/nvidia/capabilities";
    for (variable, value, added) in [
        (
            "NVIDIA_MIG_MONITOR_DEVICES",
            "all",
            "nvidia-caps/nvidia-cap2",
        ),
        ("NVIDIA_MIG_CONFIG_DEVICES", "all", "nvidia-caps"),
        ("NVIDIA_MIG_MONITOR_DEVICES", "", ""),
        ("NVIDIA_MIG_CONFIG_DEVICES", "0", ""),
    ] {
        let (usual, plan) = (
            fixture.plan(&[]).nodes(),
            fixture.plan(&[(variable, value)]),
        );
        let nodes = plan.nodes();
        let new = (nodes.split(' ')).filter(|node| usual.split(' ').all(|n| n != *node));
        assert_eq!(String::from_iter(new), added, "{variable}={value}");
        let is_shown = fixture.origin(&plan, capabilities).starts_with("host:");
        assert_eq!(is_shown, !added.is_empty());
    }
}
