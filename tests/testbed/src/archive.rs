//! Tar archives, entry by entry.

use tar::{EntryType, Header};

use crate::{Compression, Layer};

/// A layer's archive. Names go in as given, so that a test can write `../x` or `/x`.
#[derive(Clone, Default)]
pub struct Tar(Vec<u8>);

impl Tar {
    /// The time of every entry.
    pub const MTIME: u64 = 1_700_000_000;

    pub fn new() -> Self {
        Self::default()
    }

    pub fn file(self, path: &str, content: impl AsRef<[u8]>) -> Self {
        self.file_with_mode(path, 0o644, content)
    }

    pub fn executable(self, path: &str, content: impl AsRef<[u8]>) -> Self {
        self.file_with_mode(path, 0o755, content)
    }

    pub fn file_with_mode(self, path: &str, mode: u32, content: impl AsRef<[u8]>) -> Self {
        self.entry(EntryType::Regular, path, mode, "", content.as_ref())
    }

    pub fn directory(self, path: &str) -> Self {
        self.directory_with_mode(path, 0o755)
    }

    pub fn directory_with_mode(self, path: &str, mode: u32) -> Self {
        self.entry(EntryType::Directory, path, mode, "", &[])
    }

    pub fn symlink(self, path: &str, target: &str) -> Self {
        self.entry(EntryType::Symlink, path, 0o777, target, &[])
    }

    pub fn hard_link(self, path: &str, target: &str) -> Self {
        self.entry(EntryType::Link, path, 0o644, target, &[])
    }

    /// Deletes `path` of the lower layers.
    pub fn whiteout(self, path: &str) -> Self {
        let (directory, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
        self.file(&format!("{directory}.wh.{name}"), "")
    }

    /// Hides what the lower layers have in `directory`.
    pub fn opaque(self, directory: &str) -> Self {
        self.file(&format!("{directory}/.wh..wh..opq"), "")
    }

    /// Any entry. `target` is for links.
    pub fn entry(
        mut self,
        kind: EntryType,
        path: &str,
        mode: u32,
        target: &str,
        content: &[u8],
    ) -> Self {
        let mut header = Header::new_gnu();
        let fields = header.as_old_mut();
        for (field, text, long) in [
            (&mut fields.name, path, EntryType::GNULongName),
            (&mut fields.linkname, target, EntryType::GNULongLink),
        ] {
            if text.len() > field.len() {
                self = self.entry(
                    long,
                    "././@LongLink",
                    0o644,
                    "",
                    format!("{text}\0").as_bytes(),
                );
            }
            let length = text.len().min(field.len());
            field[..length].copy_from_slice(&text.as_bytes()[..length]);
        }
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(Self::MTIME);
        header.set_size(content.len() as u64);
        header.set_cksum();
        self.0.extend_from_slice(header.as_bytes());
        self.0.extend_from_slice(content);
        self.0.resize(self.0.len().next_multiple_of(512), 0);
        self
    }

    pub fn into_bytes(mut self) -> Vec<u8> {
        self.0.extend_from_slice(&[0; 1024]);
        self.0
    }

    pub fn layer(self, compression: Compression) -> Layer {
        Layer::from_tar(&self.into_bytes(), compression)
    }

    pub fn gzip(self) -> Layer {
        self.layer(Compression::Gzip)
    }
}
