//! NVIDIA's driver in a container, from a fake tree of real ELF libraries.

use testbed::gpus::{DRIVER_VERSION, Distribution, Layout, Tree, cdi, elf};
use testbed::{Cluster, ClusterBuilder};

use crate::common::*;

const LOAD: &str = "env -i /bin/load libcuda.so.1 libnvidia-ml.so.1";

fn loaded() -> [String; 2] {
    ["libcuda", "libnvidia-ml"].map(|stem| format!("{stem} {DRIVER_VERSION}"))
}

fn with_driver(tree: Tree, layout: Layout) -> ClusterBuilder {
    let builder = tree
        .nvidia_gpus()
        .nvidia_driver(layout)
        .install(Cluster::builder().nodes(1));
    builder.gres("gpu:4", "Name=gpu File=/dev/nvidia[0-3]")
}

fn push(cluster: &Cluster, name: &str, image: &testbed::Image) -> String {
    cluster.registry().push(&format!("library/{name}"), image);
    format!("srun --container-image={name}")
}

#[test]
fn the_driver_loads_in_every_layout_and_is_never_saved() {
    let cluster = with_driver(Tree::new(), Layout::Ubuntu).start();
    let alice = cluster.user("alice");
    for (name, distribution) in [
        ("debian", Distribution::Debian),
        ("rhel", Distribution::Rhel),
        ("bare", Distribution::Bare),
    ] {
        let srun = push(&cluster, name, &distribution.image(&Tree::new()));
        assert_eq!(
            alice
                .run(&format!("{srun} --gres=gpu:1 --container-readonly {LOAD}"))
                .lines(),
            loaded(),
            "{name}"
        );
        assert_eq!(alice.run(&format!("{srun} {LOAD}")).lines(), ["absent"; 2]);
        alice.run(&format!("{srun} --container-save=without.sqsh true; {srun} --gres=gpu:1 --container-save=with.sqsh nvidia-smi libcuda.so.1")).success();
        let list = |file| {
            alice
                .run(&format!(
                    "unsquashfs -lls {file} | grep -v ^d; unsquashfs -l {file}"
                ))
                .success()
        };
        assert_eq!(list("with.sqsh"), list("without.sqsh"));
    }

    let named = "srun --container-image=debian --container-name=box --container-remap-root";
    assert_eq!(
        alice
            .run(&format!(
                "{named} --gres=gpu:1 sh -c '/sbin/ldconfig; {LOAD}'"
            ))
            .lines(),
        loaded()
    );
    let first = hold(&alice, named, "! which nvidia-smi", "");
    assert_eq!(
        alice.run(&format!("{named} --gres=gpu:1 {LOAD}")).lines(),
        loaded()
    );
    first.wait().success();
    let _first = hold(&alice, &format!("{named} --gres=gpu:1"), "", "");
    assert_eq!(alice.run(&format!("{named} {LOAD}")).lines(), loaded());
    let nodes = format!("{named} sh -c 'nvidia-smi libcuda.so.1; ! ls /dev | grep nvidia'");
    assert_eq!(alice.run(&nodes).lines(), loaded()[..1]);
}

#[test]
fn variables_choose_libraries_narrow_gpus_and_state_requirements() {
    let cluster = with_driver(Tree::new(), Layout::Prefix("/opt/driver"))
        .settings("[devices]\ndriver_root = \"/opt/driver\"\n")
        .start();
    let (alice, image) = (
        cluster.user("alice"),
        Distribution::Debian.image(&Tree::new()),
    );
    let srun = push(&cluster, "plain", &image) + " --gres=gpu:2";
    let video = format!("{srun} /bin/load libnvcuvid.so.1");
    assert_eq!(alice.run(&video).success(), "absent");
    let with_video = alice.env("NVIDIA_DRIVER_CAPABILITIES", "compute,video");
    assert_eq!(
        with_video.run(&video).success(),
        format!("libnvcuvid {DRIVER_VERSION}")
    );
    let narrowed = alice.env("NVIDIA_VISIBLE_DEVICES", &Tree::nvidia_uuid(1));
    assert_eq!(
        narrowed
            .run(&format!(
                "{srun} sh -c 'echo /dev/nvidia? $CUDA_VISIBLE_DEVICES'"
            ))
            .success(),
        "/dev/nvidia1 0"
    );

    let srun = push(
        &cluster,
        "new",
        &image.clone().env("NVIDIA_REQUIRE_CUDA=cuda>=13.0"),
    );
    alice
        .run(&format!("{srun} --gres=gpu:1 true"))
        .says("cuda>=13.0")
        .says(DRIVER_VERSION);
    let srun = push(
        &cluster,
        "odd",
        &image.env("NVIDIA_REQUIRE_CUDA=colour=blue"),
    );
    alice.run(&format!("{srun} --gres=gpu:1 true")).success();
}

#[test]
fn a_missing_driver_is_reported_with_where_it_was_looked_for() {
    let builder = Tree::new()
        .nvidia_gpus()
        .install(Cluster::builder().nodes(1));
    let cluster = start(builder.gres("gpu:4", "Name=gpu File=/dev/nvidia[0-3]"));
    let output = cluster
        .user("alice")
        .run(&format!("{BUSYBOX} --gres=gpu:1 true"));
    output
        .says(&format!("libcuda.so.{DRIVER_VERSION}"))
        .says("/usr/lib64")
        .says("driver_root");
}

#[test]
fn a_mig_instance_comes_with_its_own_capabilities_alone() {
    let instance = |first: u32| {
        format!(
            "Name=gpu MultipleFiles=/dev/nvidia1,/dev/nvidia-caps/nvidia-cap{first},/dev/nvidia-caps/nvidia-cap{}\n",
            first + 1
        )
    };
    let builder = with_driver(Tree::new().mig(), Layout::Rhel)
        .gres("gpu:2", &(instance(147) + &instance(156)));
    let cluster = builder.constrain_devices(false).start();
    let (alice, srun) = (
        cluster.user("alice"),
        push(&cluster, "plain", &Distribution::Debian.image(&Tree::new())),
    );
    let _other = hold(&cluster.user("bob"), "srun --gres=gpu:1", "", "");
    let output = alice
        .run(&format!(
            "{srun} --gres=gpu:1 sh -c 'echo /dev/nvidia? $(ls /dev/nvidia-caps); {LOAD}'"
        ))
        .lines();
    assert_eq!(output[0], "/dev/nvidia1 nvidia-cap156 nvidia-cap157");
    assert_eq!(output[1..], loaded());
}

#[test]
fn a_cdi_spec_is_matched_by_node_path() {
    let layout = Layout::Prefix("/opt/driver");
    let cluster = with_driver(Tree::new(), layout)
        .file("/etc/cdi/nvidia.yaml", cdi::nvidia(layout))
        .start();
    let (alice, srun) = (
        cluster.user("alice"),
        push(&cluster, "plain", &Distribution::Debian.image(&Tree::new())),
    );
    let task =
        format!("sh -c 'echo /dev/nvidia? /dev/dri/render* $NVIDIA_CTK_LIBCUDA_DIR; {LOAD}'");
    let output = alice
        .run(&format!("{srun} --gres=gpu:1 --container-readonly {task}"))
        .lines();
    assert_eq!(
        output[0],
        "/dev/nvidia0 /dev/dri/renderD128 /opt/driver/lib64"
    );
    assert_eq!(output[1..], loaded());
}

#[test]
fn outside_slurm_every_gpu_is_visible_unless_restricted() {
    let cluster = with_driver(Tree::new(), Layout::Debian).start();
    push(&cluster, "plain", &Distribution::Debian.image(&Tree::new()));
    let alice = cluster.node(1).user("alice");
    let start = "pyxis start docker://plain sh -c 'ls /dev | grep -c nvidia[0-9]; /bin/load libcuda.so.1 libnvidia-ml.so.1'";
    assert_eq!(
        alice.run(start).lines(),
        [&["4".to_owned()][..], &loaded()].concat()
    );
    assert!(
        alice
            .env("ENROOT_RESTRICT_DEV", "y")
            .run(start)
            .stdout
            .starts_with("0\n")
    );
}

#[test]
fn an_ngc_image_gets_the_libcuda_that_suits_the_node_without_a_shell() {
    let cluster = with_driver(Tree::new(), Layout::Ubuntu).start();
    let (alice, compat) = (cluster.user("alice"), "/usr/local/cuda/compat");
    let host = format!("libcuda {DRIVER_VERSION}");
    for (name, version, branch, was_saved, expected) in [
        ("newer", "575.57.08", 550, false, "compat"),
        ("unlisted", "595.45.04", 535, false, &host),
        // The image's own script has run on a node with an older driver, and left its link.
        ("saved", "545.23.08", 535, true, &host),
    ] {
        let (file, real) = (
            format!("libcuda.so.{version}"),
            format!("{compat}/lib.real"),
        );
        let library = elf::compat_library("compat", "13.2", &[branch]);
        let mut files = (Tree::new().file(&format!("{real}/{file}"), library))
            .link(&format!("{real}/libcuda.so.1"), &file);
        if was_saved {
            files = files.link(&format!("{compat}/lib"), &real);
        }
        let image = Distribution::Debian.image(&files);
        let image = image.env(&format!("LD_LIBRARY_PATH={compat}/lib"));
        let srun = push(&cluster, name, &image) + " --gres=gpu:1 --container-readonly";
        let output = alice.run(&format!("{srun} /bin/load libcuda.so.1 libcuda.so"));
        assert_eq!(output.lines(), [expected; 2], "{name}");
        let warning = "CUDA 13.2 does not work with driver 550.127.05";
        assert_eq!(
            output.stderr.contains(warning),
            name == "unlisted",
            "{output}"
        );
    }
}

#[test]
fn the_empty_driver_files_of_a_saved_image_do_not_outrank_the_driver() {
    let lib = Distribution::Debian.library_directory();
    let files = Tree::new().nvidia_mount_points(&lib, DRIVER_VERSION);
    let image = Distribution::Debian.image(&files);
    let image = image.env(&format!("LD_LIBRARY_PATH={lib}"));
    let names = [
        "libcuda.so.1",
        "libnvidia-ptxjitcompiler.so.1",
        &format!("libnvidia-gpucomp.so.{DRIVER_VERSION}"),
    ];
    let stems = names.map(|name| name.split('.').next().unwrap());
    let expected = stems.map(|stem| format!("{stem} {DRIVER_VERSION}"));
    let cluster = with_driver(Tree::new(), Layout::Rhel).start();
    let srun = push(&cluster, "saved", &image) + " --gres=gpu:1";
    let command = format!("{srun} nvidia-smi {}", names.join(" "));
    assert_eq!(cluster.user("alice").run(&command).lines(), expected);

    let spec = cdi::nvidia(Layout::Rhel);
    cluster.node(1).write("/etc/cdi/nvidia.yaml", spec, 0o644);
    let output = cluster.user("alice").run(&command);
    assert_eq!(output.lines(), expected);
    assert!(!output.stderr.contains("warning"), "{output}");
}

#[test]
fn a_variable_that_takes_all_gpus_away_or_is_refused_gets_a_warning() {
    let cluster = with_driver(Tree::new().mig(), Layout::Ubuntu)
        .node_setup("chmod 400 /dev/nvidia-caps/nvidia-cap1")
        .start();
    let (alice, image) = (
        cluster.user("alice"),
        Distribution::Debian.image(&Tree::new()),
    );
    for value in ["void", "none", ""] {
        let setting = format!("NVIDIA_VISIBLE_DEVICES={value}");
        let srun = push(&cluster, &format!("x{value}"), &image.clone().env(&setting));
        let count = format!("{srun} --gres=gpu:2 find /dev -name 'nvidia[0-9]'");
        let output = alice.run(&count);
        assert_eq!(output.says("gets no NVIDIA GPU").success(), "");
        let output = alice.env("NVIDIA_VISIBLE_DEVICES", "all").run(&count);
        assert_eq!(output.lines().len(), 2);
        assert!(!output.stderr.contains("warning"), "{output}");
    }

    let list = "sh -c 'ls /dev/nvidia-caps; ls /proc/driver/nvidia/capabilities/mig'";
    let list = format!("{} --gres=gpu:1 {list}", push(&cluster, "plain", &image));
    let both = alice.env("NVIDIA_MIG_MONITOR_DEVICES", "all");
    let output = both.env("NVIDIA_MIG_CONFIG_DEVICES", "all").run(&list);
    output.says("ignoring NVIDIA_MIG_CONFIG_DEVICES: you may not read");
    assert_eq!(output.lines(), ["nvidia-cap2", "config", "monitor"]);
}

#[test]
fn a_library_that_the_user_has_mounted_stays_for_a_step_that_joins() {
    let cluster = with_driver(Tree::new(), Layout::Ubuntu).start();
    let (alice, name) = (cluster.user("alice"), "libnvidia-nvvm.so.4");
    alice.write(&format!("own/{name}"), elf::library(name, "mounted"));
    let srun = push(&cluster, "plain", &Distribution::Debian.image(&Tree::new()));
    let file = format!("{}/{name}", Distribution::Debian.library_directory());
    let mounts = format!("--container-mounts=./own/{name}:{file},./own:/usr/lib64");
    let _first = hold(
        &alice,
        &format!("{srun} --container-name=box {mounts}"),
        "",
        "",
    );
    let load = format!("/bin/load {file} /usr/lib64/{name} libcuda.so.1");
    let output = alice.run(&format!("srun --container-name=box --gres=gpu:1 {load}"));
    assert_eq!(output.lines(), ["mounted", "mounted", &loaded()[0]]);
}
