//! What a command writes about the host's driver, unasked, when it runs with a GPU.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::devices::{LOADER_CACHE, remove_driver_from_loader_cache};
use crate::runtime::plan::Operation;
use crate::runtime::root::Root;

/// It lists the libraries that `ldconfig` has seen, and only makes its next run faster.
const LDCONFIG_CACHE: &str = "/var/cache/ldconfig/aux-cache";
/// As bash starts in NGC's images, a script tries these libraries with the driver. It then makes the
/// link `lib` here, and a file `.DRIVER.HOST.checked` here or in the home.
const NGC_COMPAT: &str = "/usr/local/cuda/compat";
/// The driver keeps the kernels that it has compiled in this directory of the home.
const DRIVER_CACHE: &str = ".nv";

/// Use it after `pivot_root`.
pub struct DriverTraces<'a> {
    root: &'a Root,
    home: &'a Path,
    cache_times: [Option<SystemTime>; 2],
    /// The traces that the image has had.
    old: Vec<PathBuf>,
}

impl<'a> DriverTraces<'a> {
    pub fn before_command(root: &'a Root, home: &'a Path) -> Self {
        Self {
            root,
            home,
            cache_times: cache_times(),
            old: find(root, home),
        }
    }

    /// `operations` are those that have added the GPUs.
    pub fn remove(self, operations: &[Operation]) -> io::Result<()> {
        let [loader, ldconfig] = cache_times();
        if loader != self.cache_times[0]
            && let Some(content) = remove_driver_from_loader_cache(self.root, operations)
        {
            fs::write(LOADER_CACHE, content)?;
        }
        let mut new = find(self.root, self.home);
        new.retain(|path| !self.old.contains(path));
        new.extend((ldconfig != self.cache_times[1]).then(|| LDCONFIG_CACHE.into()));
        for path in new {
            // It may be gone, or be on a mount.
            let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
        }
        Ok(())
    }
}

fn cache_times() -> [Option<SystemTime>; 2] {
    [LOADER_CACHE, LDCONFIG_CACHE]
        .map(|path| fs::metadata(path).and_then(|found| found.modified()).ok())
}

fn find(root: &Root, home: &Path) -> Vec<PathBuf> {
    let is_marker = |name: &str| name.starts_with('.') && name.ends_with(".checked");
    let mut traces = Vec::new();
    for (directory, known) in [(home, DRIVER_CACHE), (NGC_COMPAT.as_ref(), "lib")] {
        let names = root.list(directory).unwrap_or_default().into_iter();
        let names = names.filter(|name| name == known || name.to_str().is_some_and(is_marker));
        traces.extend(names.map(|name| directory.join(name)));
    }
    traces.retain(|path| !path.ends_with("lib") || path.is_symlink());
    traces
}
