//! This machine's GPUs, their driver, and what Slurm knows of them.

use super::report::{Finding, Topic::Gpus};
use super::slurm::Slurm;
use crate::config::devices::{DeviceSettings, GpuPolicy};
use crate::devices::{Capabilities, Driver, Gpu, Host, UVM_NODE, Vendor};
use crate::plugin::gres::node::Inventory;

pub fn check(settings: &DeviceSettings, slurm: Option<&Slurm>) -> Vec<Finding> {
    let (host, mut findings, mut detected) = (Host::this_machine(), Vec::new(), 0);
    for vendor in Vendor::KNOWN {
        let count = vendor.detect(&host).len();
        if count > 0 {
            findings.push(Gpus.ok(format!("{count} from {vendor}")));
        }
        if count > 0 && vendor == Vendor::Nvidia {
            findings.extend(nvidia_driver(&host, settings));
        }
        detected += count;
    }
    if let Some(slurm) = slurm.filter(|_| settings.gpus == GpuPolicy::Allocated) {
        findings.extend(allocation(&host, slurm, detected));
    }
    if findings.is_empty() {
        findings.push(Gpus.ok("none"));
    }
    findings
}

fn nvidia_driver(host: &Host, settings: &DeviceSettings) -> Vec<Finding> {
    let driver = Driver::find(host, &settings.driver_root, Capabilities::CUDA);
    let mut findings = vec![match driver {
        Ok(driver) => Gpus.ok(format!("NVIDIA's driver {} is installed", driver.version)),
        Err(error) => Gpus.warning(
            "containers get NVIDIA's driver only if a CDI spec names its files",
            error.to_string(),
        ),
    }];
    if !host.has(UVM_NODE) {
        findings.push(Gpus.fault(
            format!("CUDA needs {UVM_NODE}, which a container cannot create"),
            "run `nvidia-modprobe -u -c 0` at each boot, before slurmd starts",
        ));
    }
    findings
}

fn allocation(host: &Host, slurm: &Slurm, detected: usize) -> Vec<Finding> {
    let node = &slurm.node;
    let inventory = match Inventory::read(host, &slurm.conf, node) {
        Ok(inventory) => inventory,
        Err(error) => return vec![Gpus.fault(format!("{error:#}"), "mend gres.conf")],
    };
    let others = inventory.others.iter().flat_map(|(_, devices)| devices);
    let others: Vec<&Gpu> = others.filter(|device| device.is_known_kind()).collect();
    let listed: Vec<&Gpu> = inventory.gpus.iter().chain(others.clone()).collect();
    if listed.is_empty() {
        let unlisted = Gpus.warning(
            format!("Slurm knows no GPU's file on {node}, so no job's container gets one"),
            "give the node Gres=gpu:N in slurm.conf and each GPU its File in gres.conf; or, if \
             jobs get whole nodes, set gpus = \"all\" under [devices] in pyxis.toml",
        );
        return Vec::from_iter((detected > 0).then_some(unlisted));
    }
    let mut nodes = listed.iter().flat_map(|gpu| &gpu.nodes);
    let files = match nodes.find(|file| !host.has(file)) {
        None => Gpus.ok(format!("Slurm hands out {} on {node}", listed.len())),
        Some(file) => Gpus.fault(
            format!("gres.conf names {}, which {node} lacks", file.display()),
            "load the GPU's driver, or correct gres.conf",
        ),
    };
    let fix = "set ConstrainDevices=yes in cgroup.conf and TaskPlugin=task/cgroup in slurm.conf";
    let constraint = if inventory.is_constrained {
        Gpus.ok("Slurm's device cgroup keeps jobs from each other's GPUs")
    } else if !others.is_empty() || inventory.is_no_consume {
        let state = "Slurm does not tell a step which GPUs of another gres than gpu, or of \
                     gpu:no_consume, are its own, so no container gets one of those";
        Gpus.fault(state, fix)
    } else {
        let mut state = "a container has only its step's GPUs, but nothing stops a user who \
                         mounts the host's /dev or runs without a container"
            .to_owned();
        if inventory.renumbered(host).is_some() {
            state += "; and jobs count the GPUs in another order than gres.conf's";
        }
        Gpus.warning(state, fix)
    };
    vec![files, constraint]
}
