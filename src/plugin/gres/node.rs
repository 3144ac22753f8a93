//! A node's GPUs, in the order in which slurmd numbers them.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::conf::{Line, Reader};
use super::hostlist;
use crate::devices::{Detected, Gpu, Host, Vendor};

/// One `gpu` entry of a node's `Gres=` in slurm.conf.
struct Share {
    kind: Option<String>,
    count: usize,
}

/// A GPU that gres.conf names, and its type.
type Named = (Gpu, Option<String>);

/// None if the node has no GPU that Slurm knows a file for.
pub fn gpus(host: &Host, slurm_conf: &Path, node: &str) -> Result<Option<Vec<Gpu>>> {
    let directory = slurm_conf.parent().unwrap_or(Path::new("/"));
    let mut reader = Reader::new(directory);
    let slurm = reader.read(slurm_conf)?;
    let types = slurm.iter().filter_map(|line| line.get("GresTypes"));
    let is_managed = types.flat_map(|list| list.split(',')).any(is_gpu);
    let gres_conf = directory.join("gres.conf");
    if !is_managed || !gres_conf.exists() {
        return Ok(None);
    }
    let mut gres = reader.read(&gres_conf)?;
    gres.retain(|line| {
        line.get("NodeName")
            .is_none_or(|list| hostlist::contains(list, node))
    });

    let shares = shares(&slurm, node);
    let mut gpus = configured(named(host, &gres), shares.as_deref());
    match detect(host, &gres) {
        Some(detected) => complete(&mut gpus, &detected, shares.as_deref()),
        None if gpus.is_empty() => return Ok(None),
        None => {}
    }
    Ok(Some(gpus).filter(|_| shares.is_none_or(|shares| !shares.is_empty())))
}

fn is_gpu(name: &str) -> bool {
    name.eq_ignore_ascii_case("gpu")
}

/// None for a dynamic node, which slurm.conf does not define.
fn shares(slurm: &[Line], node: &str) -> Option<Vec<Share>> {
    let mut default = None;
    for line in slurm {
        match line.get("NodeName") {
            Some(list) if list.eq_ignore_ascii_case("DEFAULT") => {
                default = line.get("Gres").or(default)
            }
            Some(list) if hostlist::contains(list, node) => {
                let entries = line.get("Gres").or(default).unwrap_or_default().split(',');
                return Some(entries.filter_map(Share::parse).collect());
            }
            _ => {}
        }
    }
    None
}

impl Share {
    /// Reads `gpu[:TYPE][:no_consume][:COUNT][(S:SOCKETS)]`.
    fn parse(entry: &str) -> Option<Self> {
        let mut fields: Vec<&str> = entry.split('(').next()?.split(':').collect();
        fields.retain(|field| *field != "no_consume");
        let count = fields.last()?.parse().ok();
        fields.truncate(fields.len() - usize::from(count.is_some()));
        is_gpu(fields.first()?).then(|| Self {
            kind: fields.get(1).map(|kind| kind.to_lowercase()),
            count: count.unwrap_or(1),
        })
    }
}

fn named(host: &Host, gres: &[Line]) -> Vec<Named> {
    let nodes = |list: &str| -> Vec<PathBuf> {
        let names = hostlist::expand(list).into_iter();
        names.map(|name| host.resolve(name.as_ref())).collect()
    };
    let mut named = Vec::new();
    for line in gres.iter().filter(|l| l.get("Name").is_some_and(is_gpu)) {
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

/// What `AutoDetect` finds, in its order; none if it is off.
fn detect(host: &Host, gres: &[Line]) -> Option<Vec<Detected>> {
    let settings = gres.iter().filter(|line| line.get("AutoDetect").is_some());
    let setting = settings.max_by_key(|line| line.get("NodeName").is_some())?;
    let method = setting.get("AutoDetect")?.to_lowercase();
    Some(match method.as_str() {
        "off" => return None,
        "nvml" => Vendor::Nvidia.detect(host),
        "rsmi" => Vendor::Amd.detect(host),
        "oneapi" => Vendor::Intel.detect(host),
        // This one knows of no MIG instances, and of no links to sort by.
        "nvidia" => {
            let mut cards = Vendor::Nvidia.detect(host);
            cards.iter_mut().for_each(|card| card.gpu.nodes.truncate(1));
            cards.dedup();
            cards.sort_by_key(|card| file_order(&card.gpu));
            cards
        }
        _ => Vendor::KNOWN.iter().flat_map(|v| v.detect(host)).collect(),
    })
}

/// Sorts names that differ only in a final number by that number.
fn file_order(gpu: &Gpu) -> Vec<(usize, PathBuf)> {
    let nodes = gpu.nodes.iter();
    nodes.map(|n| (n.as_os_str().len(), n.clone())).collect()
}

/// Makes up slurm.conf's count from the detected GPUs, and puts all in their order.
fn complete(gpus: &mut Vec<Gpu>, detected: &[Detected], shares: Option<&[Share]>) {
    let count = shares.map_or(usize::MAX, |s| s.iter().map(|share| share.count).sum());
    let has_wanted_type = |found: &Detected| {
        let model = found.model.as_deref().unwrap_or_default();
        let model = model.to_lowercase().replace(' ', "_");
        let mut kinds = shares.into_iter().flatten().filter_map(|s| s.kind.as_ref());
        kinds.any(|kind| model.contains(kind))
    };
    let mut spare: Vec<&Detected> = detected.iter().filter(|d| !gpus.contains(&d.gpu)).collect();
    spare.sort_by_cached_key(|found| (!has_wanted_type(found), file_order(&found.gpu)));
    spare.truncate(count.saturating_sub(gpus.len()));
    gpus.extend(spare.into_iter().map(|found| found.gpu.clone()));
    gpus.sort_by_key(|gpu| detected.iter().position(|found| found.gpu == *gpu));
}
