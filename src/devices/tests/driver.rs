//! NVIDIA's driver files.

use testbed::gpus::{DRIVER_VERSION, elf, ldconfig};

use super::*;
use crate::runtime::plan::STEP_DIRECTORY;

fn host_library(layout: Layout, stem: &str) -> Option<String> {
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
    ] {
        let machine = Tree::new().nvidia_gpus().nvidia_driver(layout);
        let mut scene = Scene::new(&machine, &Tree::new(), &[0]);
        scene.settings.driver_root = root.into();
        let plan = scene.plan(&[]);
        for (name, stem) in [
            ("libcuda.so.1", "libcuda"),
            ("libcuda.so", "libcuda"),
            ("libnvidia-ml.so.1", "libnvidia-ml"),
            ("libnvidia-novelty.so.7", "libnvidia-novelty"),
        ] {
            assert_eq!(scene.loaded(&plan, name), host_library(layout, stem));
        }
        let program = scene.origin(&plan, "/usr/bin/nvidia-smi");
        assert!(program.starts_with("host:"), "{layout:?}");
    }
}

#[test]
fn the_hosts_cache_leads_to_an_unusual_directory() {
    let layout = Layout::Prefix("/opt/nv");
    let machine = (Tree::new().nvidia_gpus().nvidia_driver(layout))
        .file("/etc/ld.so.conf", "/opt/nv/lib64\n");
    let scene = Scene::new(&machine, &Tree::new(), &[0]);
    assert_eq!(scene.loaded(&scene.plan(&[]), "libcuda.so.1"), None);
    ldconfig(&scene.host.path("/"), &[]);
    let loaded = scene.loaded(&scene.plan(&[]), "libcuda.so.1");
    assert_eq!(loaded, host_library(layout, "libcuda"));
}

#[test]
fn both_forms_of_the_modules_version_are_read() {
    let line = "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  575.57.08  Release Build";
    for (path, text) in [
        ("/proc/driver/nvidia/version", line),
        ("/sys/module/nvidia/version", "575.57.08\n"),
    ] {
        let scene = Scene::new(&Tree::new().file(path, text), &Tree::new(), &[]);
        let version = nvidia::loaded_version(&scene.host).unwrap();
        assert_eq!(version.to_string(), "575.57.08");
    }
}

#[test]
fn capabilities_choose_the_libraries() {
    let scene = Scene::new(&nvidia_machine(), &Tree::new(), &[0]);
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
        let plan = scene.plan(&[(nvidia::CAPABILITIES, capabilities)]);
        let found = probes.iter().filter(|p| scene.loaded(&plan, p.1).is_some());
        assert_eq!(Vec::from_iter(found.map(|p| p.0)).join(" "), expected);
        let cache = Cache::parse(plan.file(CACHE).unwrap()).unwrap();
        let has_32_bits = cache.find("libcuda.so.1", Machine::X86.cache_flags());
        let should = capabilities == "all" && cfg!(target_arch = "x86_64");
        assert_eq!(has_32_bits.is_some(), should);
    }
    let error = scene.try_plan(&[(nvidia::CAPABILITIES, "compute,fast")]);
    assert!(error.unwrap_err().to_string().contains("\"fast\""));
}

#[test]
fn the_hosts_files_are_mounted_only_where_a_joining_step_replaces_them() {
    let scene = Scene::new(&nvidia_machine(), &Tree::new(), &[0]);
    for operation in scene.plan(&[(nvidia::CAPABILITIES, "all")]).operations {
        if let Operation::Mount(mount) = operation {
            let mut own = ["/dev", STEP_DIRECTORY, "/proc/driver/nvidia"].into_iter();
            assert!(own.any(|path| mount.target.starts_with(path)), "{mount:?}");
        }
    }
}

#[test]
fn an_images_libcuda_is_used_only_if_it_suits_the_module() {
    let note = |branches| format!(r#"{{"Format": 1, "Driver": {branches}, "Device": [1]}}"#);
    let cases: [(&[&str], Option<String>, bool); 7] = [
        (&["575.57.08"], None, true),
        (&["535.104.05"], None, false),
        (&["550.144.03"], None, false),
        (&["570.86.10", "575.57.08"], None, false),
        (&["550.144.03"], Some(note("[535, 550]")), true),
        (&["550.54.15"], Some(note("[535, 550]")), false),
        (&["575.57.08"], Some(note("[535, 570]")), false),
    ];
    for (versions, note, is_used) in cases {
        let mut image = Tree::new().link("/usr/local/cuda", "/usr/local/cuda-12");
        for version in versions {
            let library = match &note {
                Some(note) => elf::library_with_note("libcuda.so.1", "", note),
                None => elf::library("libcuda.so.1", ""),
            };
            let path = format!("/usr/local/cuda-12/compat/libcuda.so.{version}");
            image = image.file(&path, library);
        }
        let scene = Scene::new(&nvidia_machine(), &image, &[0]);
        let plan = scene.plan(&[]);
        let expected = match is_used {
            true => Some(format!("/usr/local/cuda/compat/libcuda.so.{}", versions[0])),
            false => host_library(Layout::Ubuntu, "libcuda"),
        };
        for name in ["libcuda.so.1", "libcuda.so"] {
            assert_eq!(scene.loaded(&plan, name), expected, "{versions:?} {note:?}");
        }
        let demanding = scene.try_plan(&[("NVIDIA_REQUIRE_CUDA", "cuda>=12.9")]);
        assert_eq!(demanding.is_ok(), is_used && versions == ["575.57.08"]);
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
        let plan = Scene::new(&nvidia_machine(), &image, &[0]).plan(&[]);
        let expected = format!("/.pyxis/nvidia/lib\n{own}");
        assert_eq!(plan.text(&list), Some(expected.as_str()));
    }
}

#[test]
fn a_second_step_with_the_same_driver_writes_nothing_shared() {
    let scene = Scene::new(&nvidia_machine(), &Tree::new(), &[0]);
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
    shared_files(scene.plan(&[])).write_to(&scene.image());
    assert!(scene.image().join("usr/bin/nvidia-smi").is_symlink());
    for capabilities in ["", "utility"] {
        let again = shared_files(scene.plan(&[(nvidia::CAPABILITIES, capabilities)]));
        assert_eq!(again.tar().into_bytes(), Tree::new().tar().into_bytes());
    }
}

#[test]
fn an_image_cannot_name_the_mps_directory() {
    let machine = (nvidia_machine().file("/tmp/nvidia-mps/control", "")).file("/x/control", "");
    let scene = Scene::new(&machine, &Tree::new(), &[0]);
    let plan = scene.plan(&[("CUDA_MPS_PIPE_DIRECTORY", "/x")]);
    assert_eq!(scene.origin(&plan, "/x"), "/x");
    assert_eq!(
        scene.origin(&plan, "/tmp/nvidia-mps"),
        "host:/tmp/nvidia-mps"
    );
}
