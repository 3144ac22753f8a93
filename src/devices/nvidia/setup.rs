//! Adds NVIDIA's nodes and driver to one container.

use std::path::{Path, PathBuf};

use anyhow::Result;
use tracing::warn;

use super::capabilities::Capabilities;
use super::compat::{self, Compat};
use super::driver::{Driver, loaded_version};
use super::paths::{CAPABILITY_NODE, IMEX_CHANNELS, UVM_NODE, minor};
use super::procfs::{self, Card};
use super::requirements::Versions;
use super::version::Version;
use super::{links, mig, selection};
use crate::devices::drm;
use crate::devices::gpu::{Gpu, StepGpu, Vendor};
use crate::devices::host::{Host, Obstacle, number_after};
use crate::devices::injection::{DATA_ONLY, Injection};
use crate::devices::request::Request;
use crate::devices::variables::{NVIDIA_CAPABILITIES, NVIDIA_DEVICES};
use crate::runtime::plan::Mount;

const MPS_DIRECTORY: &str = "/tmp/nvidia-mps";
const EGL_PROFILE: &str = "/etc/nvidia/nvidia-application-profiles-rc.d/10-container.conf";

/// Where the driver's files come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DriverFiles {
    Search,
    /// A CDI spec has added them, and says whether to look for CUDA's compatibility libraries.
    Spec {
        compat: bool,
    },
}

/// What a container asks of NVIDIA's driver.
pub struct Nvidia<'a> {
    host: &'a Host,
    request: &'a Request<'a>,
    cards: Vec<Card>,
    capabilities: Capabilities,
}

impl<'a> Nvidia<'a> {
    /// Narrows the NVIDIA GPUs among `members`. None if the container is to have no driver.
    pub(in crate::devices) fn select(
        host: &'a Host,
        request: &'a Request,
        members: &mut [StepGpu],
    ) -> Result<Option<Self>> {
        if !members.iter().any(|m| m.vendor == Vendor::Nvidia) {
            return Ok(None);
        }
        let cards = Card::all(host);
        let selection = request.variable(NVIDIA_DEVICES).unwrap_or("all");
        selection::narrow(members, &cards, selection);
        if matches!(selection, "" | "void" | "none") {
            warn!(
                "the container gets no NVIDIA GPU, because {NVIDIA_DEVICES} is {selection:?} in the \
                 job or the image: export {NVIDIA_DEVICES}=all to have them"
            );
        }
        if matches!(selection, "" | "void") {
            return Ok(None);
        }
        Ok(Some(Self {
            host,
            request,
            cards,
            capabilities: Capabilities::parse(request.variable(NVIDIA_CAPABILITIES))?,
        }))
    }

    /// A GPU's nodes in `/dev/dri`. Those of a divided card are no instance's own.
    pub fn drm_nodes(&self, gpu: &Gpu) -> Vec<PathBuf> {
        let is_whole = gpu.node_numbers(CAPABILITY_NODE).next().is_none();
        let card = Card::of(&self.cards, gpu).filter(|_| is_whole);
        let device = card.map(|card| format!("/sys/bus/pci/devices/{}", card.address));
        device.map_or_else(Vec::new, |path| drm::nodes_of(self.host, path.as_ref()))
    }

    /// Adds what `gpus` need besides their own nodes.
    pub fn add(&self, injection: &mut Injection, gpus: &[&Gpu], files: DriverFiles) -> Result<()> {
        let (host, capabilities) = (self.host, self.capabilities);
        injection.nodes.extend(shared_nodes(host, capabilities));
        if capabilities.intersects(Capabilities::CUDA) {
            let channels = self.request.variable("NVIDIA_IMEX_CHANNELS");
            injection.nodes.extend(imex_channels(host, channels));
            self.add_mps_directory(injection);
        }
        let renders = capabilities.intersects(Capabilities::RENDERING);
        if renders {
            let nodes = gpus.iter().flat_map(|gpu| self.drm_nodes(gpu));
            injection.nodes.extend(nodes);
        }
        if renders || files != DriverFiles::Search {
            injection.provide(EGL_PROFILE.as_ref(), egl_profile(gpus));
        }
        let view = procfs::view(host, &self.cards, gpus);
        injection.operations.extend(view);
        mig::add_management(injection, host, self.request);
        self.add_driver(injection, gpus, files)
    }

    /// A missing driver does not end the step: its image or its mounts may bring one.
    fn add_driver(
        &self,
        injection: &mut Injection,
        gpus: &[&Gpu],
        files: DriverFiles,
    ) -> Result<()> {
        let (host, capabilities) = (self.host, self.capabilities);
        let found = match files {
            DriverFiles::Search => {
                Driver::find(host, &self.request.settings.driver_root, capabilities)
                    .map(|driver| (driver.version.clone(), Some(driver)))
            }
            DriverFiles::Spec { .. } => loaded_version(host).map(|version| (version, None)),
        };
        let (version, driver) = match found {
            Ok(found) => found,
            Err(error) => {
                warn!("cannot find the driver for this container's NVIDIA GPUs: {error}");
                return Ok(());
            }
        };
        let wants_cuda = capabilities.intersects(Capabilities::CUDA);
        if wants_cuda && !host.has(UVM_NODE) {
            warn!("CUDA needs {UVM_NODE}, which this node lacks: run `nvidia-modprobe -u -c 0`");
        }
        if let Some(driver) = driver {
            driver.add_to(injection, host, capabilities);
        }
        // A spec brings `libcuda` whatever the capabilities are.
        let compat = match files {
            DriverFiles::Search if !wants_cuda => None,
            DriverFiles::Search => Compat::find(injection.root, &version, true),
            DriverFiles::Spec { compat } => Compat::find(injection.root, &version, compat),
        };
        self.choose_libcuda(injection, gpus, &version, compat)?;
        compat::correct_ngc_link(injection);
        links::add(injection, capabilities);
        Ok(())
    }

    /// Takes the image's `libcuda` if it works here, and checks what the image requires of the
    /// choice.
    fn choose_libcuda(
        &self,
        injection: &mut Injection,
        gpus: &[&Gpu],
        driver: &Version,
        compat: Option<Compat>,
    ) -> Result<()> {
        let check = |cuda| Versions { driver, cuda }.check(self.request.container);
        let Some(compat) = compat else {
            return check(driver.cuda());
        };
        let cards = gpus.iter().filter_map(|gpu| Card::of(&self.cards, gpu));
        let models: Vec<&str> = cards.map(|card| card.model.as_str()).collect();
        if let Err(reason) = compat.check(driver, &models) {
            check(driver.cuda())?;
            warn!("using this node's older libcuda, with which the image may fail: {reason}");
            return Ok(());
        }
        compat.prefer(injection);
        check(compat.cuda())
    }

    /// Only the job may name the directory, since an image never chooses a path of the host.
    fn add_mps_directory(&self, injection: &mut Injection) {
        let chosen = self.request.job.path("CUDA_MPS_PIPE_DIRECTORY");
        let path = chosen.unwrap_or(MPS_DIRECTORY.as_ref());
        if self.host.has(path.join("control")) {
            let mount = Mount::bind(self.host.path(path), path).with(DATA_ONLY);
            injection.operations.push(mount.optional().into());
        }
    }
}

/// Keeps EGL and Vulkan from listing other GPUs than `gpus`.
fn egl_profile(gpus: &[&Gpu]) -> String {
    let bits = gpus.iter().filter_map(|gpu| 1_u64.checked_shl(minor(gpu)?));
    let mask = bits.fold(0, |mask, bit| mask | bit);
    let settings = format!(r#"["EGLVisibleDGPUDevices", {mask:#x}]"#);
    let profile = format!(r#"{{"name": "_container_", "settings": {settings}}}"#);
    let rule = r#"{"pattern": [], "profile": "_container_"}"#;
    format!("{{\"profiles\": [{profile}], \"rules\": [{rule}]}}\n")
}

/// The driver's nodes that belong to no one GPU.
fn shared_nodes(host: &Host, capabilities: Capabilities) -> Vec<PathBuf> {
    let is_wanted = |name: &String| match name.as_str() {
        "nvidiactl" | "nvidia-uvm" | "nvidia-uvm-tools" => true,
        "nvidia-modeset" => capabilities.intersects(Capabilities::RENDERING),
        // GPUDirect Storage.
        name => number_after(name, "nvidia-fs").is_some(),
    };
    let names = host.names("/dev").filter(is_wanted);
    names.map(|name| Path::new("/dev").join(name)).collect()
}

/// The channels for NVLink between nodes. Slurm may keep each to one job by its cgroup.
fn imex_channels(host: &Host, list: Option<&str>) -> Vec<PathBuf> {
    let is_chosen = |number: &u32| match list {
        None | Some("all") => true,
        Some(list) => list.split(',').any(|n| n.trim().parse() == Ok(*number)),
    };
    let numbers = host.numbered(IMEX_CHANNELS, "channel").into_iter();
    numbers
        .filter(is_chosen)
        .map(|number| PathBuf::from(format!("{IMEX_CHANNELS}/channel{number}")))
        .filter(|node| host.obstacle(node) != Some(Obstacle::Cgroup))
        .collect()
}
