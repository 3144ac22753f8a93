//! NVIDIA's real libraries and programs in containers. No kernel module is behind the GPUs' nodes,
//! so they load and answer what needs no GPU.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use testbed::gpus::{DRIVER_VERSION, Layout, RealDriver, Tree};
use testbed::{Cluster, Compression, Image, Layer, check, downloads, fixtures};

use crate::acceptance::{accept, cluster_of, labels};

const COMPAT: &str = "/usr/local/cuda/compat";
/// Prints the CUDA version of the `libcuda` that a program gets, and loads the driver's compiler.
const CUDA_VERSION: &str = r#"python3 -c 'import ctypes as c
version = c.c_int()
c.CDLL("libcuda.so.1").cuDriverGetVersion(c.byref(version))
c.CDLL("libnvidia-ptxjitcompiler.so.1")
maps = open("/proc/self/maps").read().split()
print(version.value, *{m.split(".so.")[1] for m in maps if "/libcuda" in m or "/libnvidia" in m})'"#;
const NO_MODULE: &str = "couldn't communicate with the NVIDIA driver";

fn start(driver: &RealDriver) -> Cluster {
    let builder = driver.machine().install(Cluster::builder().nodes(1));
    builder
        .gres("gpu:4", "Name=gpu File=/dev/nvidia[0-3]")
        .start()
}

fn debian_with(files: &Tree) -> Image {
    let tar = files.tar().into_bytes();
    fixtures::debian().layer(Layer::from_tar(&tar, Compression::Plain))
}

fn push(cluster: &Cluster, name: &str, image: &Image) -> String {
    cluster.registry().push(&format!("library/{name}"), image);
    format!("srun --gres=gpu:1 --container-image={name}")
}

/// A line for each library under `top` that is not a link: its path and soname, without `version`.
fn libraries(top: &Path, version: &str) -> BTreeSet<String> {
    let list = r#"find usr -type f -name 'lib*.so.*' | while read -r file; do
        echo "/$file" $(readelf -d "$file" | sed -n 's/.*soname: \[\(.*\)\]/\1/p'); done"#;
    let listing = check(Command::new("sh").args(["-c", list]).current_dir(top));
    listing
        .lines()
        .map(|l| l.replace(version, "VERSION"))
        .collect()
}

#[test]
#[ignore = "downloads NVIDIA's driver: `make test-heavy` runs it"]
fn heavy_the_fake_driver_has_the_real_ones_paths_and_sonames() {
    let (driver, fake) = (RealDriver::r550(), tempfile::tempdir().unwrap());
    Tree::new()
        .nvidia_driver(Layout::Debian)
        .write_to(fake.path());
    let real = libraries(&driver.directory, &driver.version);
    assert!(real.len() > 20, "{real:?}");
    let fake = libraries(fake.path(), DRIVER_VERSION);
    assert_eq!(Vec::from_iter(real.difference(&fake)), [""; 0]);
}

#[test]
#[ignore = "downloads NVIDIA's driver: `make test-heavy` runs it"]
fn heavy_the_real_driver_loads_with_each_capability() {
    for (driver, cuda) in [(RealDriver::r535(), 12020), (RealDriver::r550(), 12040)] {
        let (cluster, version) = (start(&driver), &driver.version);
        let (alice, lib) = (cluster.user("alice"), Layout::Ubuntu.library_directory());
        let saved = debian_with(&Tree::new().nvidia_mount_points(&lib, version));
        let saved = push(
            &cluster,
            "saved",
            &saved.env(&format!("LD_LIBRARY_PATH={lib}")),
        );
        let plain = push(&cluster, "plain", &fixtures::debian());
        for srun in [&plain, &saved] {
            let output = alice.run(&format!("{srun} {CUDA_VERSION}"));
            assert_eq!(output.success(), format!("{cuda} {version}"));
            let output = alice.run(&format!("{srun} nvidia-smi"));
            assert!(output.stdout.contains(NO_MODULE), "{output}");
        }

        let mut injected = BTreeSet::new();
        for capability in ["compute", "utility", "video", "graphics", "ngx"] {
            let user = alice.env("NVIDIA_DRIVER_CAPABILITIES", capability);
            let output = user.run(&format!(
                "{plain} sh -c 'cd /.pyxis/nvidia/lib; ldd * 2>/dev/null; true'"
            ));
            let lines = output.lines();
            let is_drivers = |line: &&String| line.contains("libnv") || line.contains("libcuda");
            let missing = lines
                .iter()
                .filter(is_drivers)
                .find(|l| l.contains("not found"));
            assert_eq!(missing, None, "{capability}");
            injected.extend(
                lines
                    .iter()
                    .filter_map(|l| l.strip_suffix(':').map(str::to_owned)),
            );
        }
        for library in libraries(&driver.directory, version) {
            // One of them has no soname, and goes by its file's name.
            let soname = library.rsplit([' ', '/']).next().unwrap();
            let soname = soname.replace("VERSION", version);
            assert!(injected.contains(&soname), "no capability brings {soname}");
        }
    }
}

#[test]
#[ignore = "downloads NVIDIA's driver: `make test-heavy` runs it"]
fn heavy_real_compat_libraries_are_used_on_the_branches_that_they_list() {
    let package = debian_with(&Tree::new().real_compat("575.57.08", COMPAT));
    let ngc = debian_with(&Tree::new().real_compat("595.45.04", &format!("{COMPAT}/lib.real")));
    let ngc = ngc.env(&format!("LD_LIBRARY_PATH={COMPAT}/lib"));
    for (driver, is_listed_by_595) in [(RealDriver::r535(), true), (RealDriver::r550(), false)] {
        let cluster = start(&driver);
        let alice = cluster.user("alice");
        let command = format!("{} {CUDA_VERSION}", push(&cluster, "package", &package));
        let demanding = alice.env("NVIDIA_REQUIRE_CUDA", "cuda>=12.9");
        assert_eq!(demanding.run(&command).success(), "12090 575.57.08");

        let command = format!("{} {CUDA_VERSION}", push(&cluster, "ngc", &ngc));
        let output = alice.env("NVIDIA_REQUIRE_CUDA", "cuda>=13.2").run(&command);
        if is_listed_by_595 {
            assert_eq!(output.success(), "13020 595.45.04");
        } else {
            output
                .fails_with("asks for cuda>=13.2")
                .says("with CUDA 12.4");
            let output = alice.run(&command);
            output.says("only with the branches [535, 570, 580, 590, 595]");
            assert_eq!(output.success(), format!("12040 {}", driver.version));
        }
    }
}

#[test]
#[ignore = "downloads NVIDIA's driver: `make test-heavy` runs it"]
fn heavy_the_acceptance_run_reaches_the_real_driver_and_fails_for_lack_of_a_gpu() {
    for (driver, cuda) in [(RealDriver::r535(), "12.2"), (RealDriver::r550(), "12.4")] {
        // Only the machine's own list comes from this. Containers get the real program.
        let list = format!("#!/bin/sh\necho {}, 00000000:07:00.0", Tree::nvidia_uuid(2));
        let cluster = cluster_of(driver.machine().executable("/opt/list/nvidia-smi", list));
        let output = accept(&cluster, "alice", "");
        assert!(
            output.code == 1 && output.stdout.contains(NO_MODULE),
            "{output}"
        );
        assert!(labels(&output, "FAILED: ")[0].starts_with("this machine has no GPU"));

        let output = accept(&cluster, "alice", "PATH=/opt/list:$PATH");
        let failed = [
            "nvidia-smi lists every GPU",
            "00000000:07:00.0: the only GPU for nvidia-smi",
            "00000000:07:00.0: a CUDA kernel runs there alone",
            "hidden: no GPU for nvidia-smi",
        ];
        assert_eq!(labels(&output, "FAILED: "), failed, "{output}");
        assert_eq!(output.stdout.matches(NO_MODULE).count(), 3, "{output}");
        let loaded = format!("libcuda supports CUDA {cuda}");
        assert_eq!(output.stdout.matches(&loaded).count(), 3, "{output}");
    }
}

#[test]
#[ignore = "downloads NVIDIA's assembler: `make test-heavy` runs it"]
fn heavy_the_acceptance_runs_kernel_assembles_for_each_generation() {
    let cluster = Cluster::builder().nodes(1).start();
    let alice = cluster.user("alice");
    alice.write(
        "squares.ptx",
        include_str!("../../src/sys/cuda/squares.ptx"),
    );
    for (version, gpus) in [("12.1.105", "60 70 80 90"), ("13.2.51", "75 90 100 120")] {
        let assembler = downloads::conda_forge("cuda-nvcc-tools", version).join("bin/ptxas");
        alice.write("ptxas", std::fs::read(assembler).unwrap());
        let each = "./ptxas --warning-as-error -arch sm_$gpu squares.ptx -o out; nm out | grep -c 'T squares'";
        let output = alice.run(&format!(
            "chmod +x ptxas; for gpu in {gpus}; do {each}; done"
        ));
        assert_eq!(output.lines(), ["1"; 4]);
    }
}
