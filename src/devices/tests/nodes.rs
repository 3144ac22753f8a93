//! Device nodes, and the variables that select among them.

use super::*;

const SHARED: &str = "nvidia-uvm nvidia-uvm-tools";

#[test]
fn a_machine_without_gpus_adds_nothing() {
    let nodeless = nvidia_machine().without("/dev");
    for machine in [Tree::new(), nodeless] {
        let mut fixture = Fixture::new(&machine, &Tree::new(), &[]);
        fixture.allocation = Allocation::everything_on(&fixture.host, &fixture.settings);
        let plan = fixture.plan(&[(NVIDIA_DEVICES, "all"), ("NVIDIA_REQUIRE_X", "cuda>99")]);
        assert_eq!(plan.operations, []);
        let own = variables(&[("CUDA_VISIBLE_DEVICES", "1")]);
        assert_eq!(plan.visible.task_changes(&own, &Binding::default()), []);
    }
}

#[test]
fn the_selection_narrows_and_never_widens() {
    // In PCI order, the step's GPUs are the minors 3 and 1.
    let fixture = Fixture::new(&nvidia_machine(), &Tree::new(), &[1, 3]);
    for (selection, gpus) in [
        ("all", "nvidia1 nvidia3 "),
        ("1,3", "nvidia1 nvidia3 "),
        ("0", "nvidia3 "),
        ("1,2", "nvidia1 "),
        (&Tree::nvidia_uuid(1), "nvidia1 "),
        ("00000000:3B:00.0", "nvidia3 "),
        (&Tree::nvidia_uuid(0), ""),
        ("none", ""),
    ] {
        let nodes = fixture.plan(&[(NVIDIA_DEVICES, selection)]).nodes();
        assert_eq!(nodes, format!("{SHARED} {gpus}nvidiactl"), "{selection}");
    }
    assert_eq!(fixture.plan(&[(NVIDIA_DEVICES, "void")]).operations, []);
}

#[test]
fn rendering_brings_the_gpus_own_drm_nodes() {
    let fixture = Fixture::new(&nvidia_machine(), &Tree::new(), &[0]);
    let plan = fixture.plan(&[(NVIDIA_CAPABILITIES, "graphics")]);
    let expected = format!("dri/card3 dri/renderD130 nvidia-modeset {SHARED} nvidia2 nvidiactl");
    assert_eq!(plan.nodes(), expected);
    let link = fixture.origin(&plan, "/dev/dri/by-path/pci-0000:07:00.0-card");
    assert_eq!(link, "/dev/dri/by-path/../card3");
}

#[test]
fn a_mig_instance_gets_its_own_capabilities() {
    let machine = nvidia_machine().mig().imex_channels(3);
    let fixture = Fixture::new(&machine, &Tree::new(), &[4]);
    let plan = fixture.plan(&[("NVIDIA_IMEX_CHANNELS", "2,9")]);
    let expected = format!(
        "nvidia-caps/nvidia-cap156 nvidia-caps/nvidia-cap157 nvidia-caps-imex-channels/channel2 \
         {SHARED} nvidia1 nvidiactl"
    );
    assert_eq!(plan.nodes(), expected);
    for (instance, is_shown) in [("gi1", false), ("gi2", true)] {
        let access = format!("/proc/driver/nvidia/capabilities/gpu1/mig/{instance}/ci0/access");
        assert_eq!(fixture.origin(&plan, access).starts_with("host:"), is_shown);
    }
}

#[test]
fn unused_partitions_are_no_gpus() {
    let fixture = Fixture::new(&Tree::new().amd_gpus(2, 2), &Tree::new(), &[1, 2]);
    assert_eq!(fixture.allocation.listed.len(), 4);
    let expected = "dri/card2 dri/card9 dri/renderD129 dri/renderD136 kfd";
    assert_eq!(fixture.plan(&[]).nodes(), expected);
}

#[test]
fn an_intel_gpu_needs_no_shared_node() {
    let machine = (Tree::new().amd_gpus(1, 1)).pci_gpu("0000:29:00.0", "0x8086", 20, 150);
    let fixture = Fixture::new(&machine, &Tree::new(), &[1]);
    assert_eq!(fixture.plan(&[]).nodes(), "dri/card20 dri/renderD150");
}

/// The value of each of `names` in a task that Slurm bound to the GPUs `bound`.
fn selections(fixture: &Fixture, names: [&str; 2], bound: &str, denied: &[usize]) -> [String; 2] {
    let mut task = Environment::from_iter(names.map(|name| (name, bound)));
    let binding = Binding {
        indexes: parse_indexes(bound),
        all_denied_warning: None,
    };
    let is_denied = |gpu: &Gpu| denied.iter().any(|&i| fixture.allocation.listed[i] == *gpu);
    let visible = fixture.plan(&[]).visible;
    task.apply(&visible.changes(&fixture.host, &task, &binding, is_denied));
    names.map(|name| task.text(name).unwrap_or("unset").to_owned())
}

#[test]
fn hip_counts_among_what_rocr_leaves() {
    let names = ["ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"];
    // ROCm counts the cards in reverse.
    let fixture = Fixture::new(&Tree::new().amd_gpus(4, 1), &Tree::new(), &[1, 2, 3]);
    assert_eq!(
        selections(&fixture, names, "1,2,3", &[]),
        ["0,1,2", "0,1,2"]
    );
    assert_eq!(selections(&fixture, names, "1", &[]), ["2", "0"]);
    assert_eq!(selections(&fixture, names, "1,2", &[]), ["1,2", "0,1"]);
    assert_eq!(selections(&fixture, names, "1", &[1, 2]), ["0", "0"]);
    let without = Fixture::new(&Tree::new().amd_gpus(4, 1), &Tree::new(), &[]);
    assert_eq!(selections(&without, names, "0", &[]), ["unset", "unset"]);
}

#[test]
fn a_tasks_list_counts_within_the_step_or_the_node() {
    let names = ["CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"];
    let mut fixture = Fixture::new(&nvidia_machine(), &Tree::new(), &[1, 2]);
    // Only "1" can be read both ways.
    for (within_step, expected) in [(false, ["0", "0", "1"]), (true, ["0", "1", "1"])] {
        fixture.allocation.grant.counts_within_step = within_step;
        let chosen = |list| selections(&fixture, names, list, &[])[0].clone();
        assert_eq!(["0", "1", "2"].map(chosen), expected);
        assert_eq!(["0,1", "1,2", "0,3"].map(chosen), ["0,1"; 3]);
    }
}

#[test]
fn libraries_count_gpus_of_one_model_in_their_own_order() {
    let counted = |machine: &Tree, listed: &[&str]| {
        let fixture = Fixture::new(machine, &Tree::new(), &[]);
        let listed = Vec::from_iter(listed.iter().map(|name| Gpu::new([format!("/dev/{name}")])));
        let gpus = Gpu::as_libraries_count(&fixture.host, &listed)?;
        let nodes = gpus.iter().map(|gpu| gpu.nodes[0].display().to_string());
        Some(Vec::from_iter(nodes).join(" ").replace("/dev/", ""))
    };
    let (nvidia, two) = (Tree::new().nvidia_gpus(), ["nvidia0", "nvidia1"]);
    assert_eq!(counted(&nvidia, &two).unwrap(), "nvidia2 nvidia3");
    assert_eq!(counted(&nvidia.clone().mig(), &["nvidia0"]), None);
    let display = "/proc/driver/nvidia/gpus/0000:07:00.0/information";
    let mixed = nvidia.file(display, "Model: T400\nDevice Minor: 2\n");
    assert_eq!(counted(&mixed, &two).unwrap(), "nvidia3 nvidia0");
    assert_eq!(counted(&mixed, &["nvidia0", "nvidia2"]), None);
    let amd = counted(&Tree::new().amd_gpus(2, 1), &["dri/card1", "dri/card9"]);
    assert_eq!(amd.unwrap(), "dri/card9 dri/card1");
}

#[test]
fn fabrics_come_without_gpus_and_can_be_narrowed() {
    let machine = (Tree::new().fabrics().node("/dev/odd1", 1, 1)).node("/dev/other", 1, 2);
    let mut fixture = Fixture::new(&machine, &Tree::new(), &[]);
    for (selection, adapters) in [
        ("all", "infiniband"),
        (
            "0",
            "infiniband/rdma_cm infiniband/uverbs1 infiniband/uverbs2",
        ),
        (
            "mlx5_1,7",
            "infiniband/rdma_cm infiniband/uverbs0 infiniband/uverbs2",
        ),
        ("none", "infiniband"),
        ("void", "infiniband"),
    ] {
        let nodes = fixture.plan(&[(MELLANOX_DEVICES, selection)]).nodes();
        assert_eq!(nodes, format!("cxi0 gdrdrv {adapters}"));
    }
    fixture.settings.fabrics = false;
    fixture.settings.nodes = vec!["/dev/odd*".into(), "/dev/absent".into()];
    assert_eq!(fixture.plan(&[]).nodes(), "odd1");
}

#[test]
fn the_nodes_of_gpudirect_tcpxo_are_a_fabric() {
    let machine = (Tree::new().node("/dev/dmabuf_import_helper", 504, 0))
        .file("/dev/aperture_devices/0000:06:00.1/resource0_wc", "");
    let nodes = Fixture::new(&machine, &Tree::new(), &[]).plan(&[]).nodes();
    assert_eq!(nodes, "aperture_devices dmabuf_import_helper");
}
