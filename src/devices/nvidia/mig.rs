//! The capabilities that monitor and configure all MIG instances of the container's GPUs.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::Access;
use tracing::warn;

use super::paths::CAPABILITY_NODE;
use super::procfs;
use crate::devices::host::Host;
use crate::devices::injection::Injection;
use crate::devices::request::Request;
use crate::runtime::plan::Mount;

const MONITOR: &str = "NVIDIA_MIG_MONITOR_DEVICES";
const CONFIG: &str = "NVIDIA_MIG_CONFIG_DEVICES";

/// Adds those that the variables ask for and that the user has on the host. Call it after the
/// container's view of the driver's directory has been added.
pub fn add_management(injection: &mut Injection, host: &Host, request: &Request) {
    let directory = Path::new(procfs::DIRECTORY).join("capabilities");
    let mut has_any = false;
    for (variable, name) in [(MONITOR, "monitor"), (CONFIG, "config")] {
        let value = request.variable(variable).unwrap_or_default();
        if matches!(value, "" | "none" | "void") {
            continue;
        }
        match node(host, &directory.join("mig").join(name), value) {
            Ok(mut node) => {
                // Instances that are made in the container get new nodes in this directory.
                if variable == CONFIG {
                    node.pop();
                }
                injection.nodes.insert(node);
                has_any = true;
            }
            Err(error) => warn!("ignoring {variable}: {error:#}"),
        }
    }
    if has_any {
        let mount = Mount::bind(host.path(&directory), directory);
        injection.operations.push(mount.read_only().into());
    }
}

/// The node that grants the capability which the file `capability` describes.
fn node(host: &Host, capability: &Path, value: &str) -> Result<PathBuf> {
    ensure!(value == "all", "its only value is `all`, not {value:?}");
    let text = host.read(capability).unwrap_or_default();
    let minor = procfs::field(&text, "DeviceFileMinor");
    let minor = minor.with_context(|| format!("this node has no {}", capability.display()))?;
    let node = PathBuf::from(format!("{CAPABILITY_NODE}{minor}"));
    rustix::fs::access(host.path(&node), Access::READ_OK)
        .with_context(|| format!("you may not read {}", node.display()))?;
    Ok(node)
}
