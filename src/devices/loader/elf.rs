//! The little of ELF that it takes to register a library. The file may be an image's, so every
//! read is bounded and anything unexpected gives `None`.

use std::ffi::CStr;
use std::fs::File;
use std::os::unix::fs::FileExt;

const MAX_READ: u64 = 1 << 16;
const MAX_NAME: usize = 256;

const PT_LOAD: u64 = 1;
const PT_DYNAMIC: u64 = 2;
const DT_STRTAB: u64 = 5;
const DT_SONAME: u64 = 14;

/// The kinds of program that a GPU driver is built for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Machine {
    X86,
    X86_64,
    Aarch64,
    Power64,
}

impl Machine {
    pub const NATIVE: Self = if cfg!(target_arch = "aarch64") {
        Self::Aarch64
    } else if cfg!(target_arch = "powerpc64") {
        Self::Power64
    } else {
        Self::X86_64
    };

    /// Its name in Debian's library directories and in musl's files.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86 => "i386",
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
            Self::Power64 => "powerpc64le",
        }
    }

    /// How the loader's cache marks its libraries.
    pub fn cache_flags(self) -> u32 {
        match self {
            Self::X86 => 0x0003,
            Self::X86_64 => 0x0303,
            Self::Aarch64 => 0x0a03,
            Self::Power64 => 0x0503,
        }
    }
}

/// A little-endian shared object.
pub struct Elf {
    file: File,
    header: [u8; 64],
    /// The size of an address. The places of most fields follow from it.
    word: usize,
    pub machine: Machine,
}

struct Segment {
    kind: u64,
    offset: u64,
    address: u64,
    size: u64,
}

impl Elf {
    pub fn open(file: File) -> Option<Self> {
        let mut header = [0; 64];
        file.read_exact_at(&mut header, 0).ok()?;
        let (word, machine) = match (&header[..6], number(&header, 18, 2)?) {
            (b"\x7fELF\x01\x01", 3) => (4, Machine::X86),
            (b"\x7fELF\x02\x01", 21) => (8, Machine::Power64),
            (b"\x7fELF\x02\x01", 62) => (8, Machine::X86_64),
            (b"\x7fELF\x02\x01", 183) => (8, Machine::Aarch64),
            _ => return None,
        };
        Some(Self {
            file,
            header,
            word,
            machine,
        })
    }

    /// The name that programs ask for it by, if that is a plain file name.
    pub fn soname(&self) -> Option<String> {
        let word = self.word;
        let segment = |entry: &Vec<u8>| {
            Some(Segment {
                kind: number(entry, 0, 4)?,
                offset: number(entry, word, word)?,
                address: number(entry, 2 * word, word)?,
                size: number(entry, 4 * word, word)?,
            })
        };
        let table = self.table(24 + word, 30 + 3 * word)?;
        let segments: Vec<Segment> = table.iter().filter_map(segment).collect();
        let dynamic = segments.iter().find(|s| s.kind == PT_DYNAMIC)?;
        let dynamic = self.read(dynamic.offset, dynamic.size)?;
        let value = |tag| {
            let mut entries = dynamic.chunks_exact(2 * word);
            let entry = entries.find(|entry| number(entry, 0, word) == Some(tag))?;
            number(entry, word, word)
        };
        let address = value(DT_STRTAB)?.checked_add(value(DT_SONAME)?)?;
        let mut loaded = segments.iter().filter(|s| s.kind == PT_LOAD);
        let offset = loaded.find_map(|segment| {
            let within = address.checked_sub(segment.address)?;
            (segment.offset.checked_add(within)).filter(|_| within < segment.size)
        })?;
        let mut name = [0xff; MAX_NAME];
        self.file.read_at(&mut name, offset).ok()?;
        let name = CStr::from_bytes_until_nul(&name).ok()?.to_str().ok()?;
        (name.contains(".so") && !name.contains('/')).then(|| name.to_owned())
    }

    /// The content of the note that starts the section `name`.
    pub fn note(&self, name: &str) -> Option<Vec<u8>> {
        let word = self.word;
        let sections = self.table(24 + 2 * word, 34 + 3 * word)?;
        let content = |section: &[u8]| {
            let offset = number(section, 8 + 2 * word, word)?;
            self.read(offset, number(section, 8 + 3 * word, word)?)
        };
        let names = content(sections.get(number(&self.header, 38 + 3 * word, 2)? as usize)?)?;
        let name_of = |section: &[u8]| {
            let name = names.get(number(section, 0, 4)? as usize..)?;
            CStr::from_bytes_until_nul(name).ok()?.to_str().ok()
        };
        let note = content(sections.iter().find(|s| name_of(s) == Some(name))?)?;
        let owner_size = number(&note, 0, 4)? as usize;
        let rest = note.get(12 + owner_size.next_multiple_of(4)..)?;
        rest.get(..number(&note, 4, 4)? as usize).map(Vec::from)
    }

    /// The entries of a table, given where the header has its offset, and its entry size and count.
    fn table(&self, offset_at: usize, size_at: usize) -> Option<Vec<Vec<u8>>> {
        let offset = number(&self.header, offset_at, self.word)?;
        let size = number(&self.header, size_at, 2).filter(|&size| size >= 32)?;
        let bytes = self.read(offset, size * number(&self.header, size_at + 2, 2)?)?;
        Some(bytes.chunks(size as usize).map(Vec::from).collect())
    }

    fn read(&self, offset: u64, size: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; (size <= MAX_READ).then_some(size as usize)?];
        self.file.read_exact_at(&mut bytes, offset).ok()?;
        Some(bytes)
    }
}

/// The little-endian number of `size` bytes at `at`.
pub fn number(bytes: &[u8], at: usize, size: usize) -> Option<u64> {
    let field = bytes.get(at..)?.get(..size)?;
    Some(field.iter().rfold(0, |n, &byte| n << 8 | u64::from(byte)))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;
    use testbed::gpus::elf;

    use super::*;

    const NOTE: &str = ".note.cuda.fwd_compatibility";

    fn open(bytes: &[u8]) -> Option<Elf> {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes).unwrap();
        Elf::open(file)
    }

    #[test]
    fn names_and_notes_are_read() {
        let plain = open(&elf::library("libnvidia-nvvm.so.4", "")).unwrap();
        assert_eq!(plain.machine, Machine::NATIVE);
        assert_eq!(plain.soname().as_deref(), Some("libnvidia-nvvm.so.4"));
        assert_eq!(plain.note(NOTE), None);
        let noted = open(&elf::library_with_note("libcuda.so.1", "", "{}")).unwrap();
        assert_eq!(noted.note(NOTE).unwrap()[..3], *b"{}\0");
        assert_eq!(open(&elf::library("../x.so", "")).unwrap().soname(), None);
        assert!(open(b"INPUT(libcuda.so.1)").is_none());
    }

    proptest! {
        #[test]
        fn a_damaged_file_gives_a_plain_name_or_none(
            damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..200),
        ) {
            let mut bytes = elf::library_with_note("libcuda.so.1", "", "{}");
            for (place, value) in damage {
                *place.get_mut(&mut bytes[6..]) = value;
            }
            if let Some(elf) = open(&bytes) {
                prop_assert!(elf.soname().is_none_or(|name| !name.contains('/')));
                prop_assert!(elf.note(NOTE).is_none_or(|note| note.len() < bytes.len()));
            }
        }
    }
}
