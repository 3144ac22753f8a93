//! A node's GPUs and other devices, in the order in which slurmd numbers them.

use std::path::{Path, PathBuf};

use anyhow::Result;
use pyxis_spank::conf::{Line, last};
use pyxis_spank::slurm_conf::GresFiles;

use super::autodetect::Method;
use super::hostlist;
use super::share::Share;
use crate::devices::{Gpu, Host};

const GPU: &str = "gpu";
/// These hand out parts of the GPUs, under the GPUs' own numbers.
const SHARED: [&str; 2] = ["mps", "shard"];

/// What Slurm's files say of one node's gres.
#[derive(Default)]
pub(crate) struct Inventory {
    /// Whether Slurm sets and clears the variables that name a step's GPUs.
    pub manages_gpus: bool,
    /// Those of the gres `gpu`.
    pub gpus: Vec<Gpu>,
    /// Whether slurm.conf counts GPUs on the node, with files or without.
    pub counts_gpus: bool,
    /// Whether the GPUs are `no_consume`, so that no step is given particular ones.
    pub is_no_consume: bool,
    /// Whether `mps` or `shard` is among the gres.
    pub has_shared_gres: bool,
    /// Whether slurmd has tried each way to detect GPUs, with an outcome that depends on its build.
    pub order_is_guessed: bool,
    /// Whether Slurm selects some of the GPUs by UUID.
    pub uses_uuids: bool,
    /// Whether Slurm sets `CUDA_VISIBLE_DEVICES` or its kin.
    pub sets_vendor_variables: bool,
    /// The devices of each other gres that has files.
    pub others: Vec<(String, Vec<Gpu>)>,
    pub is_constrained: bool,
}

/// A device that gres.conf names, and its type.
type Named = (Gpu, Option<String>);

/// None if the node has no GPU that Slurm knows a file for.
pub fn gpus(host: &Host, slurm_conf: &Path, node: &str) -> Result<Option<Vec<Gpu>>> {
    let gpus = Inventory::read(host, slurm_conf, node)?.gpus;
    Ok(Some(gpus).filter(|gpus| !gpus.is_empty()))
}

impl Inventory {
    pub fn read(host: &Host, slurm_conf: &Path, node: &str) -> Result<Self> {
        Ok(Self::of(host, GresFiles::read(slurm_conf)?, node))
    }

    pub fn of(host: &Host, files: GresFiles, node: &str) -> Self {
        let GresFiles {
            slurm,
            mut gres,
            cgroup,
        } = files;
        let types = slurm.iter().filter_map(|line| line.get("GresTypes"));
        let names = types.flat_map(|list| list.split(','));
        let names: Vec<String> = names.map(str::to_lowercase).collect();
        if names.is_empty() {
            return Self::default();
        }
        gres.retain(|line| {
            line.get("NodeName")
                .is_none_or(|list| hostlist::contains(list, node))
        });
        let mut inventory = Self {
            is_constrained: constrains_devices(&slurm, &cgroup),
            ..Self::default()
        };
        let entries = entries(&slurm, node);
        for name in names {
            let shares = entries.map(|entries| Share::all(entries, &name));
            let lines: Vec<&Line> = gres.iter().filter(|line| is_of(line, &name)).collect();
            let devices = configured(named(host, &lines), shares.as_deref());
            if name == GPU {
                // A dynamic node that is told nothing of its GPUs looks for them.
                let unasked = (entries.is_none() && lines.is_empty()).then_some(Method::Full);
                let method = Method::chosen_in(&gres).or(unasked);
                inventory.gpus = devices;
                inventory.describe_gpus(host, method, &gres, shares.as_deref());
            } else if SHARED.contains(&&*name) {
                inventory.has_shared_gres = true;
            } else if !devices.is_empty() {
                inventory.others.push((name, devices));
            }
        }
        inventory
    }

    fn describe_gpus(
        &mut self,
        host: &Host,
        method: Option<Method>,
        gres: &[Line],
        shares: Option<&[Share]>,
    ) {
        let has_flag = |flag: &str| {
            let mut lists = gres.iter().filter_map(|line| line.get("Flags"));
            lists.any(|list| list.to_lowercase().contains(flag))
        };
        let mut counted = shares.into_iter().flatten();
        self.manages_gpus = true;
        self.counts_gpus = counted.clone().any(|share| share.count > 0);
        self.is_no_consume = counted.any(|share| share.is_no_consume);
        self.sets_vendor_variables = !has_flag("no_gpu_env");
        let may_have_gpus = self.counts_gpus || shares.is_none();
        if let Some(method) = method.filter(|&method| may_have_gpus && method != Method::Off) {
            method.complete(host, &mut self.gpus, shares);
            self.order_is_guessed = method == Method::Full;
            self.uses_uuids = has_flag("env_uuid") || self.gpus.iter().any(Gpu::is_mig_instance);
        }
    }

    /// The GPUs that a job outside a container uses under each of Slurm's numbers, where those are
    /// not the ones in [`Self::gpus`]. With no cgroup, the number is all that steers such a job, and
    /// its GPU library counts in an order of its own.
    pub fn renumbered(&self, host: &Host) -> Option<Vec<Gpu>> {
        let is_by_number = self.sets_vendor_variables && !self.uses_uuids && !self.is_constrained;
        let counted = is_by_number.then(|| Gpu::as_libraries_count(host, &self.gpus));
        counted.flatten().filter(|counted| *counted != self.gpus)
    }
}

/// Whether the device cgroup keeps a job from other jobs' devices.
fn constrains_devices(slurm: &[Line], cgroup: &[Line]) -> bool {
    let switch = last(cgroup, "ConstrainDevices").unwrap_or_default();
    ["yes", "true", "up", "1"].contains(&&*switch.to_lowercase())
        && last(cgroup, "CgroupPlugin") != Some("disabled")
        && last(slurm, "TaskPlugin").is_some_and(|plugins| plugins.contains("cgroup"))
}

fn is_of(line: &Line, gres: &str) -> bool {
    line.get("Name")
        .is_some_and(|name| name.eq_ignore_ascii_case(gres))
}

/// The node's `Gres=`. None for a dynamic node, which slurm.conf does not define.
fn entries<'a>(slurm: &'a [Line], node: &str) -> Option<&'a str> {
    let mut default = None;
    for line in slurm {
        match line.get("NodeName") {
            Some(list) if list.eq_ignore_ascii_case("DEFAULT") => {
                default = line.get("Gres").or(default)
            }
            Some(list) if hostlist::contains(list, node) => {
                return Some(line.get("Gres").or(default).unwrap_or_default());
            }
            _ => {}
        }
    }
    None
}

fn named(host: &Host, lines: &[&Line]) -> Vec<Named> {
    let nodes = |list: &str| -> Vec<PathBuf> {
        let names = hostlist::expand(list).into_iter();
        names.map(|name| host.resolve(name.as_ref())).collect()
    };
    let mut named = Vec::new();
    for line in lines {
        let kind = line.get("Type").map(str::to_lowercase);
        if let Some(list) = line.get("MultipleFiles") {
            named.push((Gpu::new(nodes(list)), kind));
        } else if let Some(list) = line.get("File").or(line.get("Files")) {
            named.extend(
                nodes(list)
                    .into_iter()
                    .map(|n| (Gpu::new([n]), kind.clone())),
            );
        }
    }
    named
}

/// Types come in slurm.conf's order, and each is cut to its count there.
fn configured(mut named: Vec<Named>, shares: Option<&[Share]>) -> Vec<Gpu> {
    let Some(shares) = shares else {
        return named.into_iter().map(|(gpu, _)| gpu).collect();
    };
    let mut gpus = Vec::new();
    for share in shares {
        let fitting = named.extract_if(.., |(_, kind)| share.kind.is_none() || share.kind == *kind);
        gpus.extend(fitting.take(share.count).map(|(gpu, _)| gpu));
    }
    gpus
}
