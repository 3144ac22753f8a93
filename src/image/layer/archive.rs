//! A streaming reader of tar headers: ustar, GNU and PAX.
//!
//! The `tar` crate decodes the fields. Its own reader buffers extended headers without a bound,
//! and knows neither PAX's sparse files nor values with line breaks.

use std::io::{BufRead, Take};

use anyhow::{Result, ensure};
use tar::{EntryType, GnuExtSparseHeader, GnuSparseHeader, Header};

use super::limits::HEADER_BYTES;
use super::pipe::fill;
use super::tree::{Attributes, Extent};

const BLOCK: u64 = 512;

#[derive(Debug, thiserror::Error)]
#[error("not a valid tar archive: {0}")]
pub struct Malformed(pub &'static str);

const TRUNCATED: Malformed = Malformed("it is cut short");
const BAD_NUMBER: Malformed = Malformed("a header has a bad number");

pub struct Entry {
    pub path: Vec<u8>,
    pub kind: Kind,
    pub attributes: Attributes,
}

pub enum Kind {
    /// The archive holds the bytes of the extents, one after another.
    File {
        size: u64,
        extents: Vec<Extent>,
    },
    Directory,
    Symlink(Vec<u8>),
    HardLink(Vec<u8>),
    Fifo,
    Device,
}

/// What extended headers say about the entry after them.
#[derive(Default)]
struct Overrides {
    path: Option<Vec<u8>>,
    link: Option<Vec<u8>>,
    size: Option<u64>,
    mtime: Option<(i64, u32)>,
    xattrs: Vec<(Vec<u8>, Vec<u8>)>,
    sparse_path: Option<Vec<u8>>,
    sparse_size: Option<u64>,
    /// Offsets and lengths in turn.
    sparse_map: Vec<u64>,
    map_is_in_content: bool,
}

pub struct Archive<R> {
    /// Limited to the content of the current entry.
    stream: Take<R>,
    padding: u64,
}

impl<R: BufRead> Archive<R> {
    pub fn new(stream: R) -> Self {
        let stream = stream.take(0);
        Self { stream, padding: 0 }
    }

    pub fn content(&mut self) -> &mut impl BufRead {
        &mut self.stream
    }

    pub fn next_entry(&mut self) -> Result<Option<Entry>> {
        let mut overrides = Overrides::default();
        let mut allowance = HEADER_BYTES;
        while let Some(header) = self.next_header()? {
            let kind = header.entry_type().as_byte();
            if !b"LKxg".contains(&kind) {
                return self.entry(&header, overrides).map(Some);
            }
            let size = header.entry_size().or(Err(BAD_NUMBER))?;
            spend(&mut allowance, size.saturating_add(BLOCK))?;
            self.start_content(size);
            let mut text = vec![0; size as usize];
            self.read_all(&mut text)?;
            let until_nul = || text.split(|&b| b == 0).next().map(<[u8]>::to_vec);
            match kind {
                b'L' => overrides.path = until_nul(),
                b'K' => overrides.link = until_nul(),
                b'x' => overrides
                    .read_pax(&text)
                    .ok_or(Malformed("a bad PAX header"))?,
                _ => {}
            }
        }
        Ok(None)
    }

    /// Some builders omit the end marker and the last padding, and Docker accepts that.
    fn next_header(&mut self) -> Result<Option<Header>> {
        super::pipe::drain(&mut self.stream)?;
        ensure!(self.stream.limit() == 0, TRUNCATED);
        let mut header = Header::new_old();
        let block = header.as_mut_bytes();
        fill(self.stream.get_mut(), &mut block[..self.padding as usize])?;
        self.padding = 0;
        let length = fill(self.stream.get_mut(), block)?;
        if block[..length].iter().all(|&b| b == 0) {
            return Ok(None);
        }
        ensure!(length == block.len(), TRUNCATED);
        let sum = |bytes: &[u8]| bytes.iter().map(|&b| u32::from(b)).sum::<u32>();
        let checksum = sum(&block[..148]) + sum(&[b' '; 8]) + sum(&block[156..]);
        let is_intact = header.cksum().is_ok_and(|stated| stated == checksum);
        ensure!(is_intact, Malformed("a header has a wrong checksum"));
        Ok(Some(header))
    }

    fn start_content(&mut self, size: u64) {
        self.stream.set_limit(size);
        self.padding = size.wrapping_neg() % BLOCK;
    }

    fn read_all(&mut self, buffer: &mut [u8]) -> Result<()> {
        ensure!(fill(&mut self.stream, buffer)? == buffer.len(), TRUNCATED);
        Ok(())
    }

    fn entry(&mut self, header: &Header, mut overrides: Overrides) -> Result<Entry> {
        let path = overrides.sparse_path.take().or(overrides.path.take());
        let path = path.unwrap_or_else(|| header.path_bytes().into_owned());
        let link = overrides.link.take();
        let link = link.unwrap_or_else(|| header.link_name_bytes().unwrap_or_default().into());
        let seconds = header.mtime().unwrap_or(0) as i64;
        let attributes = Attributes {
            mode: header.mode().unwrap_or(0),
            mtime: overrides.mtime.unwrap_or((seconds, 0)),
            xattrs: std::mem::take(&mut overrides.xattrs),
        };
        let kind = match header.entry_type() {
            EntryType::Regular if path.ends_with(b"/") => Kind::Directory,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                self.file(header, overrides)?
            }
            EntryType::Directory => Kind::Directory,
            EntryType::Symlink => Kind::Symlink(link),
            EntryType::Link => Kind::HardLink(link),
            EntryType::Fifo => Kind::Fifo,
            EntryType::Char | EntryType::Block => Kind::Device,
            _ => return Err(Malformed("an entry has an unknown type").into()),
        };
        Ok(Entry {
            path,
            kind,
            attributes,
        })
    }

    fn file(&mut self, header: &Header, overrides: Overrides) -> Result<Kind> {
        let stored = overrides
            .size
            .or(header.entry_size().ok())
            .ok_or(BAD_NUMBER)?;
        let (mut size, mut map) = (overrides.sparse_size, overrides.sparse_map);
        if let Some(gnu) = header
            .as_gnu()
            .filter(|_| header.entry_type().is_gnu_sparse())
        {
            size = Some(gnu.real_size().or(Err(BAD_NUMBER))?);
            map = self.gnu_sparse_map(gnu)?;
        }
        self.start_content(stored);
        if overrides.map_is_in_content {
            map = self.pax_sparse_map()?;
        }
        let Some(size) = size else {
            let (size, extents) = (stored, std::iter::once(0..stored).collect());
            return Ok(Kind::File { size, extents });
        };
        let (mut extents, mut end, mut total) = (Vec::new(), 0, 0);
        for pair in map.chunks_exact(2) {
            let extent = pair[0]..pair[0].saturating_add(pair[1]);
            ensure!(end <= extent.start && extent.end <= size, BAD_NUMBER);
            (end, total) = (extent.end, total + (extent.end - extent.start));
            extents.push(extent);
        }
        ensure!(total == self.stream.limit(), BAD_NUMBER);
        Ok(Kind::File { size, extents })
    }

    /// The map starts in the header and may go on in blocks after it.
    fn gnu_sparse_map(&mut self, header: &tar::GnuHeader) -> Result<Vec<u64>> {
        let mut map = Vec::new();
        let mut add = |parts: &[GnuSparseHeader]| -> std::io::Result<()> {
            for part in parts.iter().filter(|part| !part.is_empty()) {
                map.extend([part.offset()?, part.length()?]);
            }
            Ok(())
        };
        add(&header.sparse).or(Err(BAD_NUMBER))?;
        let (mut more, mut allowance) = (header.is_extended(), HEADER_BYTES);
        while more {
            spend(&mut allowance, BLOCK)?;
            let mut block = GnuExtSparseHeader::new();
            self.start_content(BLOCK);
            self.read_all(block.as_mut_bytes())?;
            add(block.sparse()).or(Err(BAD_NUMBER))?;
            more = block.is_extended();
        }
        Ok(map)
    }

    /// Whole blocks of decimal lines: the number of extents, then each one's offset and length.
    fn pax_sparse_map(&mut self) -> Result<Vec<u64>> {
        let (mut numbers, mut line) = (Vec::<u64>::new(), Vec::new());
        let mut allowance = HEADER_BYTES;
        loop {
            spend(&mut allowance, BLOCK)?;
            let mut block = [0; BLOCK as usize];
            self.read_all(&mut block)?;
            for byte in block {
                if byte != b'\n' {
                    line.push(byte);
                    continue;
                }
                numbers.push(number(&std::mem::take(&mut line)).ok_or(BAD_NUMBER)?);
                if numbers.len() as u64 > numbers[0].saturating_mul(2) {
                    return Ok(numbers.split_off(1));
                }
            }
        }
    }
}

impl Overrides {
    /// Each record reads `LENGTH KEY=VALUE\n`, and the length counts all of it.
    fn read_pax(&mut self, mut text: &[u8]) -> Option<()> {
        while !text.is_empty() {
            let space = text.iter().position(|&b| b == b' ')?;
            let (record, rest) = text.split_at_checked(number(&text[..space])?)?;
            let record = record.get(space + 1..)?.strip_suffix(b"\n")?;
            let equals = record.iter().position(|&b| b == b'=')?;
            self.set(&record[..equals], &record[equals + 1..])?;
            text = rest;
        }
        Some(())
    }

    fn set(&mut self, key: &[u8], value: &[u8]) -> Option<()> {
        if let Some(name) = key.strip_prefix(b"SCHILY.xattr.") {
            self.xattrs.push((name.to_vec(), value.to_vec()));
        }
        match key {
            _ if value.is_empty() => {}
            b"path" => self.path = Some(value.to_vec()),
            b"linkpath" => self.link = Some(value.to_vec()),
            b"size" => self.size = Some(number(value)?),
            b"mtime" => {
                let mut parts = value.splitn(2, |&b| b == b'.');
                let seconds = number(parts.next()?)?;
                let digits = parts.flatten().chain(&[b'0'; 9]).take(9);
                self.mtime = Some((seconds, number(&digits.copied().collect::<Vec<_>>())?));
            }
            b"GNU.sparse.name" => self.sparse_path = Some(value.to_vec()),
            b"GNU.sparse.size" | b"GNU.sparse.realsize" => self.sparse_size = Some(number(value)?),
            b"GNU.sparse.major" => self.map_is_in_content = value == b"1",
            b"GNU.sparse.map" | b"GNU.sparse.offset" | b"GNU.sparse.numbytes" => {
                for part in value.split(|&b| b == b',') {
                    self.sparse_map.push(number(part)?);
                }
            }
            _ => {}
        }
        Some(())
    }
}

fn number<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    std::str::from_utf8(text).ok()?.parse().ok()
}

fn spend(allowance: &mut u64, bytes: u64) -> Result<()> {
    ensure!(
        bytes <= *allowance,
        "an entry's headers are larger than the limit of {HEADER_BYTES} bytes"
    );
    *allowance -= bytes;
    Ok(())
}
