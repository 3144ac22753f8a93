//! The machine's `/dev`, `/proc` and `/sys`, as far as devices go.

use std::io::Read;
use std::path::{Path, PathBuf};

use rustix::fs::Access;
use rustix::io::Errno;
use rustix::mount::MountFlags;

use crate::runtime::plan::{Mount, Operation};
use crate::symlinks;

/// The host's file tree. Methods take absolute paths within it.
#[derive(Clone, Debug)]
pub struct Host {
    top: PathBuf,
}

/// The reason why this process may not open a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    Cgroup,
    FileMode,
}

impl Host {
    pub fn at(top: impl Into<PathBuf>) -> Self {
        Self { top: top.into() }
    }

    pub fn this_machine() -> Self {
        Self::at("/")
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        self.top.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// `path` without its links, or as it is if it leads nowhere. An absolute link stays inside
    /// this tree, whether its target is written from the tree's top or from the machine's root.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        let from_top = |target: PathBuf| match target.strip_prefix(&self.top) {
            Ok(rest) => Path::new("/").join(rest),
            Err(_) => target,
        };
        let read_link =
            |path: &Path| std::io::Result::Ok(self.path(path).read_link().ok().map(from_top));
        let real = symlinks::resolve(path, read_link).ok();
        Path::new("/").join(real.as_deref().filter(|p| self.has(p)).unwrap_or(path))
    }

    pub fn has(&self, path: impl AsRef<Path>) -> bool {
        self.path(path).exists()
    }

    pub fn read(&self, path: impl AsRef<Path>) -> std::io::Result<String> {
        // Files in procfs have no size, and some do their work anew for every small read.
        let mut text = String::with_capacity(4096);
        std::fs::File::open(self.path(path))?.read_to_string(&mut text)?;
        Ok(text)
    }

    /// The names in a directory, unsorted; none if it cannot be read.
    pub fn names(&self, directory: impl AsRef<Path>) -> impl Iterator<Item = String> {
        let entries = std::fs::read_dir(self.path(directory)).into_iter();
        entries
            .flatten()
            .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
    }

    /// The numbers N, ascending, of the names `<prefix>N` in a directory.
    pub fn numbered(&self, directory: impl AsRef<Path>, prefix: &str) -> Vec<u32> {
        let mut numbers: Vec<u32> = self
            .names(directory)
            .filter_map(|name| number_after(&name, prefix))
            .collect();
        numbers.sort_unstable();
        numbers
    }

    /// Tells what denies access to the node. It does not open the node, which would wake an idle
    /// GPU.
    pub fn obstacle(&self, node: &Path) -> Option<Obstacle> {
        // The kernel looks at the mode first, and nobody may write to MIG's capability nodes.
        let refusal = |access| match rustix::fs::access(self.path(node), access) {
            Err(Errno::PERM) => Some(Obstacle::Cgroup),
            Err(Errno::ACCESS) => Some(Obstacle::FileMode),
            _ => None,
        };
        refusal(Access::READ_OK).or_else(|| refusal(Access::WRITE_OK))
    }

    /// Whether the node is there, and both its mode and this process's cgroup let it be read.
    pub(super) fn can_open(&self, node: &Path) -> bool {
        rustix::fs::access(self.path(node), Access::READ_OK).is_ok()
    }

    /// Puts a device node at its usual path in the container.
    pub fn share_node(&self, node: impl AsRef<Path>) -> Operation {
        let mount = Mount::bind(self.path(&node), node.as_ref());
        mount.with(MountFlags::NOSUID | MountFlags::NOEXEC).into()
    }
}

/// The N of a name `<prefix>N`.
pub fn number_after(name: &str, prefix: &str) -> Option<u32> {
    let digits = name.strip_prefix(prefix)?;
    let is_number = digits.bytes().all(|b| b.is_ascii_digit());
    digits.parse().ok().filter(|_| is_number)
}

/// A PCI address, ordered as the vendors' tools number GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PciAddress([u32; 4]);

impl PciAddress {
    /// Reads `domain:bus:device.function`, with a domain of any width.
    pub fn parse(text: &str) -> Option<Self> {
        let parts = text.split([':', '.']);
        let numbers = parts.map(|part| u32::from_str_radix(part, 16).ok());
        Some(Self(numbers.collect::<Option<Vec<_>>>()?.try_into().ok()?))
    }

    /// The address of the device that a `device` link in sysfs names.
    pub fn of_link(host: &Host, link: impl AsRef<Path>) -> Option<Self> {
        let target = std::fs::read_link(host.path(link)).ok()?;
        Self::parse(target.file_name()?.to_str()?)
    }
}

impl std::fmt::Display for PciAddress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [domain, bus, device, function] = self.0;
        write!(f, "{domain:04x}:{bus:02x}:{device:02x}.{function:x}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_resolve_inside_the_tree() {
        let top = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(top.path().join("opt/lib")).unwrap();
        for (link, target) in [
            ("absolute", "/opt/lib"),
            ("with-top", top.path().join("opt/lib").to_str().unwrap()),
            ("relative", "opt"),
            ("dangling", "x"),
        ] {
            std::os::unix::fs::symlink(target, top.path().join(link)).unwrap();
        }
        for (path, expected) in [
            ("/absolute", "/opt/lib"),
            ("/with-top", "/opt/lib"),
            ("/relative/lib", "/opt/lib"),
            ("/dangling", "/dangling"),
        ] {
            let resolved = Host::at(top.path()).resolve(path.as_ref());
            assert_eq!(resolved, Path::new(expected));
        }
    }
}
