//! glibc's `/etc/ld.so.cache`: a header, entries sorted by name, and a tail that they point into.
//!
//! Adding to a cache keeps its tail as it is, so the work does not depend on what an image put there.

use std::cmp::Ordering;
use std::collections::HashSet;

use super::elf::number;

const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const HEADER_SIZE: usize = 48;
const ENTRY_SIZE: usize = 24;
const LITTLE_ENDIAN: u32 = 2;

/// Before glibc 2.32 a table in an older format comes first.
const OLD_MAGIC: &[u8] = b"ld.so-1.7.0";
const OLD_HEADER_SIZE: usize = 16;
const OLD_ENTRY_SIZE: usize = 12;

/// The extension that names the `glibc-hwcaps` directories.
const HWCAPS_TAG: usize = 1;

#[derive(Default)]
pub struct Cache {
    entries: Vec<CacheEntry>,
    /// Strings and extensions. All offsets held in memory count from its start.
    tail: Vec<u8>,
    extensions: Option<usize>,
    /// The offsets that the extensions hold: where each is, and where it points.
    pointers: Vec<(usize, usize)>,
}

struct CacheEntry {
    flags: u32,
    name: usize,
    path: usize,
    /// The kernel and processor that the library needs.
    needs: [u8; 12],
}

fn field(bytes: &[u8], at: usize) -> Option<usize> {
    number(bytes, at, 4).map(|n| n as usize)
}

impl Cache {
    /// Returns `None` for a file that the loader could not use either.
    pub fn parse(file: &[u8]) -> Option<Self> {
        let mut header = 0;
        if file.starts_with(OLD_MAGIC) {
            let end = OLD_HEADER_SIZE + field(file, 12)? * OLD_ENTRY_SIZE;
            header = end.next_multiple_of(8);
            if !file.get(header..)?.starts_with(MAGIC) {
                let table = file[OLD_HEADER_SIZE..end].chunks(OLD_ENTRY_SIZE);
                return Some(Self::new(table, &file[end..], 0));
            }
        }
        let body = file.get(header..).filter(|body| body.starts_with(MAGIC))?;
        let end = HEADER_SIZE + field(body, 20)? * ENTRY_SIZE;
        let table = body.get(HEADER_SIZE..end)?.chunks(ENTRY_SIZE);
        let mut cache = Self::new(table, &body[end..], end);
        let extensions = field(body, 32)?.checked_sub(header + end);
        cache.extensions = extensions.filter(|&at| cache.note_pointers(at, header, end).is_some());
        Some(cache)
    }

    /// `start` is the offset by which the entries know the first byte of `tail`.
    fn new<'a>(table: impl Iterator<Item = &'a [u8]>, tail: &[u8], start: usize) -> Self {
        let entry = |bytes: &[u8]| {
            let string = |at| (field(bytes, at)?.checked_sub(start)).filter(|&n| n < tail.len());
            Some(CacheEntry {
                flags: field(bytes, 0)? as u32,
                name: string(4)?,
                path: string(8)?,
                needs: bytes[12..].try_into().unwrap_or_default(),
            })
        };
        Self {
            entries: table.filter_map(entry).collect(),
            tail: tail.to_owned(),
            ..Self::default()
        }
    }

    /// A section's offset counts from the start of the file, and a string's from the header.
    fn note_pointers(&mut self, extensions: usize, header: usize, start: usize) -> Option<()> {
        let tail = &self.tail;
        let mut pointers = Vec::new();
        let mut hwcaps = 0..0;
        for index in 0..field(tail, extensions + 4)? {
            let section = extensions + 8 + 16 * index;
            let content = field(tail, section + 8)?.checked_sub(header + start)?;
            pointers.push((section + 8, content));
            if field(tail, section)? == HWCAPS_TAG {
                hwcaps = content..content + field(tail, section + 12)?;
            }
        }
        for at in hwcaps.step_by(4) {
            pointers.push((at, field(tail, at)?.checked_sub(start)?));
        }
        self.pointers = pointers;
        Some(())
    }

    fn string(&self, offset: usize) -> &[u8] {
        let mut pieces = self.tail[offset..].split(|&byte| byte == 0);
        pieces.next().unwrap_or_default()
    }

    /// Where the entries for `name` start, or would.
    fn position(&self, name: &str) -> usize {
        let is_earlier =
            |entry: &CacheEntry| compare(self.string(entry.name), name.as_bytes()).is_gt();
        self.entries.partition_point(is_earlier)
    }

    /// The path that the loader tries for `name`.
    pub fn find(&self, name: &str, flags: u32) -> Option<&[u8]> {
        const MAX_NAMESAKES: usize = 64;
        let entry = (self.entries[self.position(name)..].iter())
            .take(MAX_NAMESAKES)
            .take_while(|entry| self.string(entry.name) == name.as_bytes())
            .find(|entry| entry.flags == flags)?;
        Some(self.string(entry.path))
    }

    /// Makes `path` the loader's first choice for `name`. Returns false if it was already.
    pub fn prefer(&mut self, name: &str, flags: u32, path: &[u8]) -> bool {
        if self.find(name, flags) == Some(path) {
            return false;
        }
        let position = self.position(name);
        let [name, path] = [name.as_bytes(), path].map(|text| {
            let offset = self.tail.len();
            self.tail.extend(text.iter().chain(&[0]));
            offset
        });
        let entry = CacheEntry {
            flags,
            name,
            path,
            needs: [0; 12],
        };
        self.entries.insert(position, entry);
        true
    }

    /// Removes the entries with such a path, and blanks their strings. Returns whether there were any.
    pub fn remove(&mut self, is_due: impl Fn(&[u8]) -> bool) -> bool {
        let all = std::mem::take(&mut self.entries).into_iter();
        let (removed, kept): (Vec<_>, Vec<_>) =
            all.partition(|entry| is_due(self.string(entry.path)));
        // A name may be the end of another entry's string.
        let strings = |entries: &[CacheEntry]| {
            let starts = entries.iter().flat_map(|entry| [entry.name, entry.path]);
            HashSet::<usize>::from_iter(starts.flat_map(|at| at..at + self.string(at).len()))
        };
        for &at in strings(&removed).difference(&strings(&kept)) {
            self.tail[at] = 0;
        }
        self.entries = kept;
        !removed.is_empty()
    }

    /// The cache in the format that every glibc since 2.2 reads.
    pub fn to_bytes(&self) -> Vec<u8> {
        let start = HEADER_SIZE + self.entries.len() * ENTRY_SIZE;
        let offset = |in_tail: usize| (start + in_tail) as u32;
        let (count, size) = (self.entries.len() as u32, self.tail.len() as u32);
        let extensions = self.extensions.map_or(0, offset);
        let mut file = Vec::with_capacity(start + self.tail.len());
        file.extend_from_slice(MAGIC);
        for value in [count, size, LITTLE_ENDIAN, extensions, 0, 0, 0] {
            file.extend_from_slice(&value.to_le_bytes());
        }
        for entry in &self.entries {
            for value in [entry.flags, offset(entry.name), offset(entry.path)] {
                file.extend_from_slice(&value.to_le_bytes());
            }
            file.extend_from_slice(&entry.needs);
        }
        file.extend_from_slice(&self.tail);
        for &(at, target) in &self.pointers {
            file[start + at..][..4].copy_from_slice(&offset(target).to_le_bytes());
        }
        file
    }
}

/// The loader's order, in which entries descend: runs of digits compare as numbers, and a digit
/// outranks any other byte.
fn compare(left: &[u8], right: &[u8]) -> Ordering {
    fn tokens(name: &[u8]) -> impl Iterator<Item = (bool, u64)> {
        let runs = name.chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
        let append = |n: u64, digit: &u8| n.wrapping_mul(10).wrapping_add((digit - b'0').into());
        runs.map(move |run| match run[0].is_ascii_digit() {
            true => (true, run.iter().fold(0, append)),
            false => (false, run[0].into()),
        })
    }
    tokens(left).cmp(tokens(right))
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::sync::LazyLock;

    use proptest::prelude::*;
    use testbed::gpus::{Tree, elf, ldconfig};

    use super::super::Machine;
    use super::*;

    const FLAGS: u32 = 0x0303;

    /// What glibc's own ldconfig writes, with a library built for newer processors among the rest.
    fn real_cache(format: &str) -> Vec<u8> {
        let root = tempfile::tempdir().unwrap();
        let mut tree = Tree::new().file("/etc/ld.so.conf", "/opt\n");
        for name in [
            "liba.so.2",
            "liba.so.10",
            "lib9.so",
            "libcuda.so.1",
            "libz.so.1",
        ] {
            tree = tree.file(&format!("/opt/{name}"), elf::library(name, ""));
        }
        if format == "new" {
            let library = elf::library("libz.so.1", "");
            tree = tree.file("/opt/glibc-hwcaps/fast/libz.so.1", library);
        }
        tree.write_to(root.path());
        ldconfig(root.path(), &["-c", format]);
        std::fs::read(root.path().join("etc/ld.so.cache")).unwrap()
    }

    /// The entries as ldconfig lists them.
    fn listing(cache: &[u8]) -> Vec<String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, cache).unwrap();
        let text = ldconfig(Path::new("/"), &["-p", "-C", file.path().to_str().unwrap()]);
        text.lines().skip(1).map(str::to_owned).collect()
    }

    #[test]
    fn additions_rank_first_and_the_rest_stays_in_every_format() {
        let flags = Machine::NATIVE.cache_flags();
        for format in ["new", "compat", "old"] {
            let original = real_cache(format);
            let mut cache = Cache::parse(&original).unwrap();
            for name in ["liba.so.9", "libcuda.so.1", "libzz.so"] {
                let path = format!("/added/{name}");
                assert!(cache.prefer(name, flags, path.as_bytes()));
                assert!(!cache.prefer(name, flags, path.as_bytes()));
            }
            let mut lines = listing(&cache.to_bytes());
            let paths = lines.iter().filter_map(|line| line.split(" => ").nth(1));
            assert_eq!(
                paths.filter(|p| !p.contains("hwcaps")).collect::<Vec<_>>(),
                [
                    "/opt/lib9.so",
                    "/added/libzz.so",
                    "/opt/libz.so.1",
                    "/added/libcuda.so.1",
                    "/opt/libcuda.so.1",
                    "/opt/liba.so.10",
                    "/added/liba.so.9",
                    "/opt/liba.so.2",
                ],
                "{format}"
            );
            lines.retain(|line| !line.contains("/added/"));
            assert_eq!(lines, listing(&original), "{format}");
            let names_the_variant = lines.concat().contains("hwcap: \"fast\"");
            assert_eq!(names_the_variant, format == "new");
        }
    }

    proptest! {
        #[test]
        fn a_damaged_cache_grows_only_by_what_is_added(
            damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 0..8),
        ) {
            static ORIGINAL: LazyLock<Vec<u8>> = LazyLock::new(|| real_cache("new"));
            let mut file = ORIGINAL.clone();
            for (place, value) in damage {
                *place.get_mut(&mut file) = value;
            }
            let mut cache = Cache::parse(&file).unwrap_or_default();
            cache.prefer("libx.so", FLAGS, b"/x");
            prop_assert!(cache.to_bytes().len() <= file.len() + ENTRY_SIZE + 11);
        }
    }
}
