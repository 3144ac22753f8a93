//! Seeded random trees, and random changes to them.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use fastrand::Rng;
use rustix::fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps, XattrFlags};

use crate::listing::paths;

pub struct Random(pub Rng);

impl Random {
    pub fn new(case: usize) -> Self {
        let seed: u64 = std::env::var("PYXIS_SEED").map_or(0, |text| text.parse().unwrap());
        println!("case {case} of PYXIS_SEED={seed}");
        Self(Rng::with_seed(seed << 16 | case as u64))
    }

    /// Adds `count` entries of all kinds below `root`.
    pub fn fill(&mut self, root: &Path, count: usize) {
        let (mut directories, mut others) = (vec![root.to_owned()], Vec::<PathBuf>::new());
        for _ in 0..count {
            let path = self.0.choice(&directories).unwrap().join(self.name());
            if path.symlink_metadata().is_ok() || path.as_os_str().len() > 1500 {
                continue;
            }
            match self.0.u8(..20) {
                0..3 => {
                    fs::create_dir(&path).unwrap();
                    directories.push(path);
                    continue;
                }
                3..5 if !others.is_empty() => {
                    fs::hard_link(self.0.choice(&others).unwrap(), &path).unwrap();
                }
                5 => symlink(self.name(), &path).unwrap(),
                6 => self.special(&path),
                7 => fs::write(&path, "one content in many files\n".repeat(6000)).unwrap(),
                8 => self.sparse_file(&path),
                _ => {
                    let size = self.size();
                    fs::write(&path, self.bytes(size)).unwrap();
                }
            }
            others.push(path);
        }
        for path in others.iter().chain(&directories) {
            self.set_attributes(path);
        }
    }

    /// Does to a tree what a job might.
    pub fn change(&mut self, root: &Path, count: usize) {
        for _ in 0..count {
            let Some(path) = self
                .0
                .choice(Vec::from_iter(paths(root).iter().skip(1).cloned()))
            else {
                return self.fill(root, 20);
            };
            let path = root.join(path);
            let kind = path.symlink_metadata().unwrap().file_type();
            let remove = || match kind.is_dir() {
                true => fs::remove_dir_all(&path).unwrap(),
                false => fs::remove_file(&path).unwrap(),
            };
            match self.0.u8(..7) {
                0 => remove(),
                1 => {
                    remove();
                    fs::create_dir(&path).unwrap();
                    self.fill(&path, 4);
                }
                2 => {
                    remove();
                    fs::write(&path, self.bytes(100)).unwrap();
                }
                _ if kind.is_dir() => self.fill(&path, 4),
                3 if kind.is_file() => {
                    let (file, offset) = (File::options().write(true).open(&path), self.size());
                    let written = file.unwrap().write_all_at(&self.bytes(999), offset as u64);
                    written.unwrap();
                }
                4 if kind.is_file() => {
                    fs::rename(&path, path.with_file_name("moved file")).unwrap()
                }
                _ if kind.is_file() => self.set_attributes(&path),
                _ => remove(),
            }
        }
    }

    /// Stretches of noise, text and zeros, so that blocks take all forms.
    pub fn bytes(&mut self, size: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        while bytes.len() < size {
            let length = self.0.usize(1..300_000).min(size - bytes.len());
            let period = match self.0.u8(..4) {
                0 => vec![0],
                1 => self.noise(length),
                _ => self.noise(1 + length % 200),
            };
            bytes.extend(&period.repeat(length / period.len() + 1)[..length]);
        }
        bytes
    }

    pub fn noise(&mut self, size: usize) -> Vec<u8> {
        let mut bytes = vec![0; size];
        self.0.fill(&mut bytes);
        bytes
    }

    /// Often at the edge of a block.
    fn size(&mut self) -> usize {
        match self.0.u8(..40) {
            0 => (1 << 20) + self.0.usize(..3) - 1,
            1..4 => 0,
            4..12 => (4096 << self.0.u8(..7)) + self.0.usize(..3) - 1,
            12..16 => self.0.usize(..400_000),
            _ => self.0.usize(..6000),
        }
    }

    fn name(&mut self) -> OsString {
        let length = match self.0.u8(..20) {
            0 => 255,
            _ => self.0.usize(1..12),
        };
        let letter = |_| *self.0.choice(b"abcXYZ019 -_\n*\\\xc3\xa9\xff").unwrap();
        OsString::from_vec((0..length).map(letter).collect())
    }

    fn sparse_file(&mut self, path: &Path) {
        let (file, size) = (File::create(path).unwrap(), self.0.u64(1..3 << 20));
        for _ in 0..self.0.u8(..4) {
            let offset = self.0.u64(..size);
            file.write_all_at(&self.noise(5000), offset).unwrap();
        }
        file.set_len(size).unwrap();
    }

    fn special(&mut self, path: &Path) {
        use FileType::{BlockDevice, CharacterDevice, Fifo, Socket};
        let kind = self.0.choice([BlockDevice, CharacterDevice, Fifo, Socket]);
        let device = rustix::fs::makedev(self.0.u32(1..4096), self.0.u32(..1 << 20));
        rustix::fs::mknodat(CWD, path, kind.unwrap(), Mode::RUSR, device).unwrap();
    }

    fn set_attributes(&mut self, path: &Path) {
        let kind = path.symlink_metadata().unwrap().file_type();
        if kind.is_file() || kind.is_dir() {
            for name in ["user.a", "user.comment", "trusted.b"] {
                if self.0.u8(..8) == 0 {
                    // An image stores a repeated long value once.
                    let length = self.0.choice([0, 3, 600]).unwrap();
                    let value = vec![self.0.u8(..3); length];
                    rustix::fs::lsetxattr(path, name, &value, XattrFlags::empty()).unwrap();
                }
            }
        }
        if !kind.is_symlink() {
            fs::set_permissions(path, Permissions::from_mode(self.0.u32(..0o10000))).unwrap();
        }
        let time = Timespec {
            tv_sec: self.0.i64(..).rem_euclid(1 << 31),
            tv_nsec: 0,
        };
        let times = Timestamps {
            // Reading must not change it, or mksquashfs takes two names for two files.
            last_access: Timespec {
                tv_sec: 1 << 32,
                ..time
            },
            last_modification: time,
        };
        rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW).unwrap();
    }
}
