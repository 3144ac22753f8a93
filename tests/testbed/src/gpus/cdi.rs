//! CDI specs in the shape that the vendors' tools write.

use serde_json::{Value, json};

use super::nvidia::ADDRESSES;
use super::{DRIVER_VERSION, Layout, Tree};

fn nvidia_hook(indent: &str, arguments: &[&str]) -> String {
    let mut lines = vec![
        "- hookName: createContainer".to_owned(),
        "  path: /usr/bin/nvidia-cdi-hook".to_owned(),
        "  args:".to_owned(),
        "  - nvidia-cdi-hook".to_owned(),
    ];
    lines.extend(arguments.iter().map(|argument| format!("  - {argument}")));
    lines.iter().map(|l| format!("{indent}{l}\n")).collect()
}

fn nvidia_device(name: &str, minors: &[usize]) -> String {
    let mut text = format!("- name: \"{name}\"\n  containerEdits:\n    deviceNodes:\n");
    let mut hooks = String::new();
    for &minor in minors {
        let (card, render) = (minor + 1, minor + 128);
        text += &format!(
            "    - path: /dev/nvidia{minor}\n    - path: /dev/dri/card{card}\n    \
             - path: /dev/dri/renderD{render}\n"
        );
        let link = format!(
            "../card{card}::/dev/dri/by-path/pci-{}-card",
            ADDRESSES[minor]
        );
        hooks += &nvidia_hook("    ", &["create-symlinks", "--link", &link]);
    }
    format!("{text}    hooks:\n{hooks}")
}

/// YAML for [`Tree::nvidia_gpus`], with every hook. Devices are numbered in PCI order, not by
/// minor. The libraries of `layout` are at their own paths, and `nvidia-smi` is in `/usr/bin`.
pub fn nvidia(layout: Layout) -> String {
    let lib = layout.library_directory();
    let mut text = String::from("---\ncdiVersion: 0.5.0\nkind: nvidia.com/gpu\ndevices:\n");
    text += &nvidia_device("all", &[0, 1, 2, 3]);
    for (index, minor) in [2, 3, 0, 1].into_iter().enumerate() {
        text += &nvidia_device(&index.to_string(), &[minor]);
        text += &nvidia_device(&Tree::nvidia_uuid(minor), &[minor]);
    }
    text += &format!(
        "containerEdits:\n  env:\n  - NVIDIA_CTK_LIBCUDA_DIR={lib}\n  \
         - NVIDIA_VISIBLE_DEVICES=void\n  deviceNodes:\n"
    );
    for node in [
        "nvidia-modeset",
        "nvidia-uvm",
        "nvidia-uvm-tools",
        "nvidiactl",
    ] {
        text += &format!("  - path: /dev/{node}\n");
    }
    text += "  hooks:\n";
    let link = format!("libcuda.so.1::{lib}/libcuda.so");
    let version = format!("--host-driver-version={DRIVER_VERSION}");
    let hooks: [&[&str]; 6] = [
        &["create-symlinks", "--link", &link],
        &["enable-cuda-compat", &version],
        &["update-ldcache", "--folder", &lib],
        &["disable-device-node-modification"],
        &["update-application-profile"],
        &["chmod", "--mode", "\"755\"", "--path", "/dev/dri"],
    ];
    text.extend(hooks.map(|arguments| nvidia_hook("  ", arguments)));
    text += "  mounts:\n";
    let program = format!("{}/nvidia-smi", layout.program_directory());
    let libraries = Tree::nvidia_library_paths(layout).into_iter();
    let mounts = libraries.map(|path| (path.clone(), path));
    // The daemons' files were there when the spec was written.
    let daemons = ["/run/nvidia-persistenced/socket", "/tmp/nvidia-mps"];
    let mounts = mounts.chain(daemons.map(|path| (path.to_owned(), path.to_owned())));
    for (source, target) in mounts.chain([(program, "/usr/bin/nvidia-smi".to_owned())]) {
        text += &format!(
            "  - hostPath: {source}\n    containerPath: {target}\n    options:\n    - ro\n    \
             - nosuid\n    - nodev\n    - rbind\n    - rprivate\n"
        );
    }
    text
}

/// JSON for the first `count` render nodes of [`Tree::amd_gpus`]. Each device N sets `AMD_DEVICE_N`.
pub fn amd(count: u32) -> String {
    let device = |name: String, numbers: std::ops::Range<u32>| {
        let paths = numbers.flat_map(|n| [format!("card{}", n + 1), format!("renderD{}", n + 128)]);
        let paths = paths
            .map(|name| format!("dri/{name}"))
            .chain(["kfd".into()]);
        let nodes: Vec<Value> = paths
            .map(|path| json!({"path": format!("/dev/{path}"), "type": "c", "permissions": "rw"}))
            .collect();
        let env = [format!("AMD_DEVICE_{name}=yes")];
        json!({"name": name, "containerEdits": {"deviceNodes": nodes, "env": env}})
    };
    let mut devices = vec![device("all".to_owned(), 0..count)];
    devices.extend((0..count).map(|n| device(n.to_string(), n..n + 1)));
    json!({"cdiVersion": "0.6.0", "kind": "amd.com/gpu", "devices": devices}).to_string()
}
