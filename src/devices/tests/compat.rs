//! An image's `libcuda` for forward compatibility.

use testbed::gpus::{cdi, elf};

use super::cdi::with_specs;
use super::driver::host_library;
use super::*;

const COMPAT: &str = "/usr/local/cuda/compat";
const NGC: &str = "/usr/local/cuda/compat/lib.real";

fn image_with(directory: &str, versions: &[&str], library: &[u8]) -> Tree {
    let directory = directory.replace("/cuda/", "/cuda-12/");
    let image = Tree::new().link("/usr/local/cuda", "/usr/local/cuda-12");
    versions.iter().fold(image, |image, version| {
        image.file(&format!("{directory}/libcuda.so.{version}"), library)
    })
}

fn suitable() -> Vec<u8> {
    elf::compat_library("", "12.9", &[535, 550, 575])
}

#[test]
fn an_images_libcuda_is_used_only_if_it_suits_the_module() {
    let plain = elf::library("libcuda.so.1", "");
    let noted = |note| elf::library_with_note("libcuda.so.1", "", note);
    let listing = |cuda, branches| elf::compat_library("", cuda, branches);
    // The last field is the CUDA that the container gets from the image, if the library is used.
    let cases: [(&[&str], Vec<u8>, Option<&str>); 10] = [
        (&["575.57.08"], plain.clone(), Some("12.9")),
        (&["535.104.05"], plain.clone(), None),
        (&["550.144.03"], plain.clone(), None),
        (&["570.86.10", "575.57.08"], plain, None),
        (&["550.144.03"], listing("12.4", &[535, 550]), Some("12.4")),
        (&["550.54.15"], listing("12.4", &[535, 550]), None),
        (&["595.45.04"], listing("13.2", &[535, 570, 595]), None),
        (&["999.1"], listing("17.1", &[550]), Some("17.1")),
        (&["575.57.08"], noted(r#"{"Driver": [550]}"#), Some("12.9")),
        (&["575.57.08"], noted(r#"{"modules": [550]}"#), None),
    ];
    for (case, (versions, library, cuda)) in cases.into_iter().enumerate() {
        for directory in [COMPAT, NGC] {
            let image = image_with(directory, versions, &library);
            let fixture = Fixture::new(&nvidia_machine(), &image, &[0]);
            let plan = fixture.plan(&[]);
            let expected = match cuda {
                Some(_) => Some(format!("{directory}/libcuda.so.{}", versions[0])),
                None => host_library(Layout::Ubuntu, "libcuda"),
            };
            for name in ["libcuda.so.1", "libcuda.so"] {
                assert_eq!(fixture.loaded(&plan, name), expected, "case {case}");
            }
            for (operator, holds) in [(">=", true), (">", false)] {
                let requirement = format!("cuda{operator}{}", cuda.unwrap_or("12.4"));
                let plan = fixture.try_plan(&[("NVIDIA_REQUIRE_CUDA", &requirement)]);
                assert_eq!(plan.is_ok(), holds, "case {case}: {requirement}");
            }
        }
    }
}

#[test]
fn a_consumer_gpu_keeps_the_hosts_libcuda() {
    for model in ["NVIDIA GeForce RTX 4090", "NVIDIA TITAN V"] {
        let information = format!("Model: \t\t {model}\nDevice Minor: \t 2\n");
        let path = "/proc/driver/nvidia/gpus/0000:07:00.0/information";
        let machine = nvidia_machine().file(path, information);
        let image = image_with(NGC, &["575.57.08"], &suitable());
        for (gpu, is_hosts) in [(0, true), (1, false)] {
            let fixture = Fixture::new(&machine, &image, &[gpu]);
            let loaded = fixture.loaded(&fixture.plan(&[]), "libcuda.so.1").unwrap();
            assert_eq!(loaded.starts_with("host:"), is_hosts, "{model}");
        }
    }
}

#[test]
fn every_name_leads_to_the_images_libcuda_under_a_spec() {
    let spec = cdi::nvidia(Layout::Rhel);
    let older = spec.replace("enable-cuda-compat", "chmod");
    let machine = Tree::new().nvidia_gpus().nvidia_driver(Layout::Rhel);
    for (spec, directory, is_used) in [
        (&spec, COMPAT, true),
        (&older, COMPAT, false),
        // NGC's images do not wait for a hook.
        (&older, NGC, true),
    ] {
        let fixture = with_specs(machine.clone(), &[0], &[("/etc/cdi/n.yaml", spec.clone())]);
        image_with(directory, &["575.57.08"], &suitable()).write_to(&fixture.image());
        let plan = fixture.plan(&[]);
        let expected = match is_used {
            true => Some(format!("{directory}/libcuda.so.575.57.08")),
            false => host_library(Layout::Rhel, "libcuda"),
        };
        for name in ["libcuda.so.1", "libcuda.so"] {
            assert_eq!(fixture.loaded(&plan, name), expected);
            for directory in ["/usr/lib", "/usr/lib64"] {
                let origin = fixture.origin(&plan, format!("{directory}/{name}"));
                assert_eq!(Some(origin), expected, "{directory}/{name}");
            }
        }
    }
}
