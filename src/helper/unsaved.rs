//! The keeper's warning that files which look like results end with their container.

use std::collections::{BTreeMap, VecDeque};
use std::fs::DirEntry;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use indicatif::HumanBytes;
use tracing::warn;

use crate::messages::UnsavedCheck;
use crate::store::Base;
use crate::store::container::Container;

/// slurmstepd gives the daemons one second to end.
const TIME_LIMIT: Duration = Duration::from_millis(400);
/// Outside the watched directories, the files under one top directory count from this size on.
const LARGE: u64 = 100 << 20;
/// The times of files come from a clock that lags by up to one tick.
const TICK: Duration = Duration::from_millis(10);
/// The clock is read after so many entries, so a small container is searched whole on a busy node too.
const ENTRIES_PER_CHECK: u64 = 1000;
const PLACES_SHOWN: usize = 3;

/// Package managers and the system write here.
const SYSTEM: &str = "/bin /boot /etc /lib /lib32 /lib64 /nix /run /sbin /tmp /usr /var/cache /var/lib/apt \
    /var/lib/dnf /var/lib/dpkg /var/lib/rpm /var/log /var/tmp";
/// Packages and results both live here, so a working directory of `/` does not cover these.
const MIXED: [&str; 2] = ["/opt", "/var"];
const PACKAGE_DIRECTORIES: [&str; 3] = ["site-packages", "dist-packages", "node_modules"];
/// A directory that has one of these is a cache or an installation.
const MARKERS: [&str; 3] = ["CACHEDIR.TAG", "pyvenv.cfg", "conda-meta"];

#[derive(Debug, PartialEq, Eq)]
struct Place {
    /// The deepest directory that has all of its files.
    directory: PathBuf,
    files: u64,
    bytes: u64,
    is_watched: bool,
}

struct Scan<'a> {
    /// The container's own files, on the host.
    files: &'a Path,
    watched: &'a [PathBuf],
    since: SystemTime,
    only_watched: bool,
    /// By watched directory, or else by top directory.
    places: BTreeMap<PathBuf, Place>,
}

impl UnsavedCheck {
    pub(super) fn warn(&self, container: &Container) {
        // A private copy has all of the image's files, which would take long to go through.
        let is_copy = container
            .base()
            .is_ok_and(|base| matches!(base, Base::None));
        if let Some(loss) = self.describe(&container.files(), is_copy, Instant::now() + TIME_LIMIT)
        {
            warn!(
                "lost with the container on {}: {loss}; to keep such files, mount their directory with \
                 --container-mounts or add --container-save=FILE.sqsh (--no-container-warn-unsaved hides this line)",
                self.node
            );
        }
    }

    /// How much, and where.
    fn describe(&self, files: &Path, only_watched: bool, deadline: Instant) -> Option<String> {
        let mut scan = Scan {
            files,
            watched: &[self.home.clone(), self.workdir.clone()],
            since: self.since - TICK,
            only_watched,
            places: BTreeMap::new(),
        };
        let is_whole = scan.run(deadline);
        let bound = if is_whole { "" } else { "at least " };
        let mut places = Vec::from_iter(scan.places.into_values());
        places.retain(|place| place.is_watched || place.bytes >= LARGE || !is_whole);
        places.sort_by_key(|place| std::cmp::Reverse(place.bytes));
        let bytes = HumanBytes(places.iter().map(|place| place.bytes).sum());
        let count = match places.iter().map(|place| place.files).sum() {
            0 => return None,
            1 => "1 file".to_owned(),
            count => format!("{count} files"),
        };
        let name = |place: &Place| place.directory.to_string_lossy().escape_debug().to_string();
        let mut names = Vec::from_iter(places.iter().take(PLACES_SHOWN).map(name));
        names.extend((places.len() > PLACES_SHOWN).then(|| "others".into()));
        Some(format!(
            "{bound}{bytes} in {count} under {}",
            names.join(" and ")
        ))
    }
}

impl Scan<'_> {
    /// Returns false if time ran out. The watched directories come first.
    fn run(&mut self, deadline: Instant) -> bool {
        let mut queue = VecDeque::from([PathBuf::from("/")]);
        let mut entries = 0;
        while let Some(directory) = queue.pop_front() {
            let on_host = self
                .files
                .join(directory.strip_prefix("/").unwrap_or(&directory));
            let is_marked = || MARKERS.iter().any(|name| on_host.join(name).exists());
            if !self.leads_to_watched(&directory) && is_marked() {
                continue;
            }
            for entry in on_host.read_dir().into_iter().flatten().flatten() {
                let path = directory.join(entry.file_name());
                let is_directory = entry.file_type().is_ok_and(|kind| kind.is_dir());
                if is_directory && self.leads_to_watched(&path) {
                    queue.push_front(path);
                } else if !self.is_left_out(&path, is_directory) {
                    if !is_directory {
                        self.add(&directory, &entry);
                    } else if self.watcher_of(&path).is_some() {
                        queue.push_front(path);
                    } else if !self.only_watched || self.is_watched(&path) {
                        queue.push_back(path);
                    }
                }
                entries += 1;
                if entries % ENTRIES_PER_CHECK == 0 && Instant::now() > deadline {
                    return false;
                }
            }
        }
        true
    }

    fn leads_to_watched(&self, path: &Path) -> bool {
        self.watched.iter().any(|watched| watched.starts_with(path))
    }

    /// The outermost watched directory other than `/` that has `path`.
    fn watcher_of(&self, path: &Path) -> Option<&PathBuf> {
        let watchers = self.watched.iter().filter(|one| one.parent().is_some());
        watchers.filter(|one| path.starts_with(one)).min()
    }

    fn is_watched(&self, directory: &Path) -> bool {
        let has_root = self.watched.iter().any(|one| one.parent().is_none());
        self.watcher_of(directory).is_some()
            || (has_root && !MIXED.iter().any(|top| directory.starts_with(top)))
    }

    fn is_left_out(&self, path: &Path, is_directory: bool) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_system = SYSTEM.split_whitespace().any(|top| path.starts_with(top));
        let holds_no_results = || {
            name.to_lowercase().contains("cache")
                || name.ends_with(".egg-info")
                || PACKAGE_DIRECTORIES.contains(&&*name)
        };
        name.starts_with('.')
            || (is_directory && holds_no_results())
            || (is_system && self.watcher_of(path).is_none())
    }

    /// The image's files, those of the start, and those that packages or archives bring are older.
    fn add(&mut self, directory: &Path, entry: &DirEntry) {
        let is_new = |time| time > self.since;
        let Some(found) = (entry.metadata().ok()).filter(|found| {
            found.is_file() && found.len() > 0 && found.modified().is_ok_and(is_new)
        }) else {
            return;
        };
        let watcher = self.watcher_of(directory).cloned();
        let is_watched = self.is_watched(directory);
        let group = watcher.unwrap_or_else(|| directory.components().take(2).collect());
        let place = self.places.entry(group).or_insert_with(|| Place {
            directory: directory.to_owned(),
            files: 0,
            bytes: 0,
            is_watched,
        });
        while !directory.starts_with(&place.directory) {
            place.directory.pop();
        }
        place.files += 1;
        place.bytes += found.len();
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};

    use super::*;

    /// Each word of `files` is a path, perhaps with `=MiB` or `=old` after it.
    fn describe(workdir: &str, files: &str, time: Duration) -> Option<String> {
        let (upper, since) = (tempfile::tempdir().unwrap(), SystemTime::now());
        for word in files.split_terminator(' ') {
            let (path, note) = word.split_once('=').unwrap_or((word, ""));
            let path = upper.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            let file = File::create(path).unwrap();
            let size = note.parse().map_or(2, |size: u64| size << 20);
            file.set_len(size).unwrap();
            let age = Duration::from_secs(if note == "old" { 2 } else { 0 });
            file.set_modified(since - age).unwrap();
        }
        let check = UnsavedCheck {
            home: "/home/a".into(),
            workdir: workdir.into(),
            since,
            node: "node".into(),
        };
        check.describe(upper.path(), false, Instant::now() + time)
    }

    #[test]
    #[rustfmt::skip]
    fn only_what_looks_like_results_counts() {
        for (workdir, files, expected) in [
            ("/w", "", ""),
            ("/w", "home/a/ckpt/model.pt", "2 B in 1 file under /home/a/ckpt"),
            ("/w", "w/run/1/a w/run/2/b home/a/c=1", "1.00 MiB in 3 files under /home/a and /w/run"),
            ("/home/a/w", "home/a/w/x home/a/y", "4 B in 2 files under /home/a"),
            ("/w", "w/empty=0 w/shipped=old home/b/other data/small=99", ""),
            ("/w", "data/a/x=60 data/a/y=40", "100.00 MiB in 2 files under /data/a"),
            ("/w", "opt/ml/model=200 usr/lib/x.so=200 var/cache/x=200", "200.00 MiB in 1 file under /opt/ml"),
            ("/w", "home/a/.cache/x=200 home/a/.bash_history w/__pycache__/x w/HF_CACHE/x w/p.egg-info/x", ""),
            ("/w", "w/venv/pyvenv.cfg w/venv/bin/x opt/conda/conda-meta/x opt/conda/y=200 w/node_modules/x", ""),
            ("/w", "w/cache.pt", "2 B in 1 file under /w"),
            // A watched directory counts wherever it is.
            ("/usr/src/.app", "usr/src/.app/x usr/src/y usr/z", "2 B in 1 file under /usr/src/.app"),
            ("/", "etc/x opt/x var/lib/x/y usr/bin/x", ""),
            ("/", "out.txt results/a=1", "1.00 MiB in 2 files under /results and /"),
            ("/", "a/x=4 b/x=3 c/x=2 d/x=1", "10.00 MiB in 4 files under /a and /b and /c and others"),
            ("/w", "w/a\nb/x", "2 B in 1 file under /w/a\\nb"),
        ] {
            let described = describe(workdir, files, Duration::from_secs(3600));
            assert_eq!(described.unwrap_or_default(), expected, "{files}");
        }
    }

    #[test]
    fn entries_that_are_left_out_count_towards_the_time() {
        let hidden = String::from_iter((0..1500).map(|number| format!("data/.{number} ")));
        let described = describe("/w", &format!("{hidden}w/x"), Duration::ZERO);
        assert_eq!(described.unwrap(), "at least 2 B in 1 file under /w");
    }

    #[test]
    fn a_scan_that_runs_out_of_time_gives_a_lower_bound() {
        let files = Vec::from_iter((0..1500).map(|number| format!("data/{number}")));
        let described = describe("/w", &files.join(" "), Duration::ZERO);
        assert_eq!(
            described.unwrap(),
            "at least 1.95 KiB in 999 files under /data"
        );
    }
}
