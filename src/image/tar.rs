//! Reads the headers of a tar archive's entries: V7, ustar, GNU and PAX.
//!
//! `tar-core` decodes the headers' fields and PAX's records. Its `Parser` is not used, because it
//! refuses archives that GNU tar writes and Docker reads: those with an xattr name that is not
//! UTF-8, a sparse file with 8 GiB of data, or a bad number in a field that nobody needs.

use std::io::{BufRead, Read};
use std::ops::Range;

use anyhow::{Result, ensure};
use tar_core::{EntryType, GnuHeader, GnuSparseHeader, HEADER_SIZE, Header, PaxExtensions};

use super::layer::limits::HEADER_BYTES;

const BLOCK: u64 = HEADER_SIZE as u64;
/// The two empty blocks that end an archive.
pub(super) const END: &[u8] = &[0; 2 * HEADER_SIZE];

#[derive(Debug, thiserror::Error)]
#[error("not a valid tar archive: {0}")]
pub struct Malformed(&'static str);

pub const TRUNCATED: Malformed = Malformed("it is cut short");
const BAD_NUMBER: Malformed = Malformed("a header has a bad number");
const BAD_MAP: Malformed = Malformed("a sparse file has a bad map");
pub const UNKNOWN_TYPE: Malformed = Malformed("an entry has an unknown type");
const BAD_PAX: Malformed = Malformed("a bad PAX header");

pub struct TarEntry {
    pub path: Vec<u8>,
    pub kind: Kind,
    pub attributes: Attributes,
}

#[derive(Debug, PartialEq, Eq)]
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
    /// A type that no layer may have, such as a directory listing of GNU tar's backups.
    Unknown {
        size: u64,
    },
}

/// A part of a file that is not a hole.
pub type Extent = Range<u64>;

#[derive(Clone, Debug, Default)]
pub struct Attributes {
    pub mode: u32,
    /// Seconds and nanoseconds.
    pub mtime: (i64, u32),
    pub xattrs: Vec<(Vec<u8>, Vec<u8>)>,
}

impl TarEntry {
    /// The bytes of content that follow the entry's headers. As in Docker, a directory, a link or
    /// a special file has none, whatever size its header states.
    pub fn stored_size(&self) -> u64 {
        match &self.kind {
            Kind::File { extents, .. } => extents.iter().map(|part| part.end - part.start).sum(),
            Kind::Unknown { size } => *size,
            _ => 0,
        }
    }

    /// The bytes between the content and the next header.
    pub fn padding(&self) -> u64 {
        padding(self.stored_size()).len() as u64
    }
}

/// The zeros that fill the last block of `size` bytes of content.
pub(super) fn padding(size: u64) -> &'static [u8] {
    &END[..(size.wrapping_neg() % BLOCK) as usize]
}

/// Reads one entry's headers, and leaves `stream` at its content. Returns `None` at the end of the
/// archive.
pub fn read_entry(stream: &mut impl BufRead) -> Result<Option<TarEntry>> {
    let (mut extensions, mut budget) = (Extensions::default(), HEADER_BYTES);
    while let Some(header) = read_header(stream)? {
        let kind = header.entry_type().as_byte();
        if !b"LKxg".contains(&kind) {
            return entry(stream, &header, extensions).map(Some);
        }
        let size = header.entry_size().or(Err(BAD_NUMBER))?;
        spend(&mut budget, size.saturating_add(BLOCK))?;
        let blocks = read_up_to(stream, size.next_multiple_of(BLOCK))?;
        let text = blocks.get(..size as usize).ok_or(TRUNCATED)?;
        let until_nul = || text.split(|&byte| byte == 0).next().map(Vec::from);
        match kind {
            b'L' => extensions.path = until_nul(),
            b'K' => extensions.target = until_nul(),
            b'x' => extensions.read_pax(text).ok_or(BAD_PAX)?,
            // Docker ignores global headers too.
            _ => {}
        }
    }
    Ok(None)
}

/// One block of zeros ends the archive. Some builders omit it, and Docker accepts that.
fn read_header(stream: &mut impl BufRead) -> Result<Option<Header>> {
    let block = read_up_to(stream, BLOCK)?;
    if block.iter().all(|&byte| byte == 0) {
        return Ok(None);
    }
    let header = *Header::from_bytes(&block.try_into().or(Err(TRUNCATED))?);
    let wrong_checksum = Malformed("a header has a wrong checksum");
    header.verify_checksum().or(Err(wrong_checksum))?;
    Ok(Some(header))
}

fn entry(stream: &mut impl BufRead, header: &Header, mut given: Extensions) -> Result<TarEntry> {
    let path = given.sparse_path.take().or(given.path.take());
    let path = path.unwrap_or_else(|| match header.prefix() {
        Some(prefix @ [_, ..]) => [prefix, b"/", header.path_bytes()].concat(),
        _ => header.path_bytes().into(),
    });
    let target = (given.target.take()).unwrap_or_else(|| header.link_name_bytes().into());
    // GNU tar writes a time before 1970 in two's complement, which the cast restores.
    let seconds = header.mtime().unwrap_or(0) as i64;
    let attributes = Attributes {
        mode: header.mode().unwrap_or(0),
        mtime: given.mtime.unwrap_or((seconds, 0)),
        xattrs: std::mem::take(&mut given.xattrs),
    };
    let size = given.size.or(header.entry_size().ok()).ok_or(BAD_NUMBER);
    let kind = match header.entry_type() {
        EntryType::Regular if path.ends_with(b"/") => Kind::Directory,
        EntryType::Regular | EntryType::Continuous | EntryType::GnuSparse => {
            file(stream, header, size?, given)?
        }
        EntryType::Directory => Kind::Directory,
        EntryType::Symlink => Kind::Symlink(target),
        EntryType::Link => Kind::HardLink(target),
        EntryType::Fifo => Kind::Fifo,
        EntryType::Char | EntryType::Block => Kind::Device,
        _ => Kind::Unknown { size: size? },
    };
    Ok(TarEntry {
        path,
        kind,
        attributes,
    })
}

/// Checks that the extents are in order, inside the file, and as long together as the content.
fn file(
    stream: &mut impl BufRead,
    header: &Header,
    stored: u64,
    given: Extensions,
) -> Result<Kind> {
    let (mut size, mut map) = (given.sparse_size, given.sparse_map);
    if header.is_gnu() && header.entry_type().is_gnu_sparse() {
        size = Some(header.as_gnu().real_size().or(Err(BAD_NUMBER))?);
        map = read_gnu_sparse_map(stream, header.as_gnu())?;
    }
    let mut content = stream.take(stored);
    if given.map_is_in_content {
        map = read_pax_sparse_map(&mut content)?;
    }
    let (size, map) = size.map_or((stored, vec![0, stored]), |size| (size, map));
    let (mut extents, mut end, mut total) = (Vec::new(), 0, 0);
    for &[offset, length] in map.as_chunks().0 {
        let extent = offset..offset.checked_add(length).ok_or(BAD_NUMBER)?;
        ensure!(end <= extent.start && extent.end <= size, BAD_NUMBER);
        (end, total) = (extent.end, total + length);
        extents.push(extent);
    }
    ensure!(total == content.limit(), BAD_NUMBER);
    Ok(Kind::File { size, extents })
}

/// The map starts in the header, and may go on in blocks that each end with a flag for one more.
fn read_gnu_sparse_map(stream: &mut impl BufRead, header: &GnuHeader) -> Result<Vec<u64>> {
    let (mut parts, mut has_more) = (header.sparse.to_vec(), header.is_extended());
    let mut budget = HEADER_BYTES;
    while has_more {
        let block = read_map_block(stream, &mut budget)?;
        let (fields, flag) = block.as_chunks();
        let part = |&[offset, numbytes]: &[_; 2]| GnuSparseHeader { offset, numbytes };
        parts.extend(fields.as_chunks().0.iter().map(part));
        has_more = flag[0] == 1;
    }
    let used = parts.iter().filter(|part| !part.is_empty());
    let numbers = used.flat_map(|part| [part.offset(), part.length()]);
    Ok(numbers.collect::<Result<_, _>>().or(Err(BAD_MAP))?)
}

/// The map is whole blocks of decimal lines: the number of extents, then their offsets and lengths.
fn read_pax_sparse_map(stream: &mut impl BufRead) -> Result<Vec<u64>> {
    let (mut numbers, mut line) = (Vec::<u64>::new(), Vec::new());
    let mut budget = HEADER_BYTES;
    loop {
        for byte in read_map_block(stream, &mut budget)? {
            if byte != b'\n' {
                line.push(byte);
                continue;
            }
            numbers.push(decimal(&std::mem::take(&mut line)).ok_or(BAD_MAP)?);
            if numbers.len() as u64 > numbers[0].saturating_mul(2) {
                return Ok(numbers.split_off(1));
            }
        }
    }
}

fn read_map_block(stream: &mut impl BufRead, budget: &mut u64) -> Result<[u8; HEADER_SIZE]> {
    spend(budget, BLOCK)?;
    Ok(read_up_to(stream, BLOCK)?.try_into().or(Err(TRUNCATED))?)
}

fn read_up_to(stream: &mut impl BufRead, length: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(length as usize);
    stream.take(length).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn spend(budget: &mut u64, bytes: u64) -> Result<()> {
    ensure!(
        bytes <= *budget,
        "an entry's headers are larger than the limit of {HEADER_BYTES} bytes"
    );
    *budget -= bytes;
    Ok(())
}

/// What extended headers say about the entry after them. A later value replaces an earlier one.
#[derive(Default)]
struct Extensions {
    path: Option<Vec<u8>>,
    target: Option<Vec<u8>>,
    size: Option<u64>,
    mtime: Option<(i64, u32)>,
    xattrs: Vec<(Vec<u8>, Vec<u8>)>,
    sparse_path: Option<Vec<u8>>,
    sparse_size: Option<u64>,
    /// Offsets and lengths in turn.
    sparse_map: Vec<u64>,
    map_is_in_content: bool,
}

impl Extensions {
    fn read_pax(&mut self, text: &[u8]) -> Option<()> {
        let mut end = text.as_ptr();
        for record in PaxExtensions::new(text) {
            let record = record.ok()?;
            self.set(record.key_bytes(), record.value_bytes())?;
            end = record.value_bytes().as_ptr_range().end.wrapping_add(1);
        }
        // The iterator stops without an error at a record that does not start with a length.
        (end == text.as_ptr_range().end).then_some(())
    }

    fn set(&mut self, key: &[u8], value: &[u8]) -> Option<()> {
        if let Some(name) = key.strip_prefix(b"SCHILY.xattr.") {
            self.xattrs.push((name.into(), value.into()));
        }
        match key {
            _ if value.is_empty() => {}
            b"path" => self.path = Some(value.into()),
            b"linkpath" => self.target = Some(value.into()),
            b"size" => self.size = Some(decimal(value)?),
            b"mtime" => self.mtime = Some(parse_time(str::from_utf8(value).ok()?)?),
            b"GNU.sparse.name" => self.sparse_path = Some(value.into()),
            b"GNU.sparse.size" | b"GNU.sparse.realsize" => self.sparse_size = Some(decimal(value)?),
            b"GNU.sparse.major" => self.map_is_in_content = value == b"1",
            b"GNU.sparse.map" | b"GNU.sparse.offset" | b"GNU.sparse.numbytes" => {
                for number in value.split(|&byte| byte == b',') {
                    self.sparse_map.push(decimal(number)?);
                }
            }
            _ => {}
        }
        Some(())
    }
}

fn decimal(text: &[u8]) -> Option<u64> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// Reads `SECONDS[.FRACTION]` as seconds and nanoseconds.
fn parse_time(text: &str) -> Option<(i64, u32)> {
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    let nanoseconds = format!("{fraction:0<9.9}").parse().ok()?;
    Some((seconds.parse().ok()?, nanoseconds))
}

#[cfg(test)]
mod tests {
    use std::io::BufReader;

    use ::tar::EntryType as Type;
    use testbed::Tar;

    use super::*;

    fn pax(records: &[(&str, &str)]) -> Tar {
        let record = |(key, value): &(&str, &str)| {
            format!("{:08} {key}={value}\n", key.len() + value.len() + 11)
        };
        let text: String = records.iter().map(record).collect();
        Tar::new().entry(Type::XHeader, "pax", 0o644, "", text.as_bytes())
    }

    /// A file in PAX's sparse format 1.0, whose map precedes its data.
    fn sparse(map: &str, data: &str) -> Tar {
        let mut content = map.as_bytes().to_vec();
        content.resize(content.len().next_multiple_of(HEADER_SIZE), 0);
        content.extend(data.as_bytes());
        let version = [("GNU.sparse.major", "1"), ("GNU.sparse.minor", "0")];
        pax(&[version[0], version[1], ("GNU.sparse.realsize", "9000")]).file("f", content)
    }

    /// The first entry's path, time and content, or the error. No size of buffer changes that.
    fn first(archive: &[u8]) -> String {
        let outcomes = [1, 700, 1 << 22].map(|capacity| {
            let mut stream = BufReader::with_capacity(capacity.max(archive.len() >> 8), archive);
            match read_entry(&mut stream) {
                Ok(Some(entry)) => {
                    let mut content = Vec::new();
                    let mut stream = stream.take(entry.stored_size());
                    stream.read_to_end(&mut content).unwrap();
                    let (path, mtime) = (entry.path.escape_ascii(), entry.attributes.mtime);
                    format!("{path} {mtime:?} {}", content.escape_ascii())
                }
                Ok(None) => "end".into(),
                Err(error) => error.to_string().replace("not a valid tar archive: ", ""),
            }
        });
        assert!(outcomes.iter().all(|o| *o == outcomes[0]), "{outcomes:?}");
        outcomes[0].clone()
    }

    #[test]
    fn headers_give_an_entry_or_one_short_error() {
        let with = |key, value| pax(&[(key, value)]).file("f", "abc");
        let special = |kind, content: &[u8]| Tar::new().entry(kind, "x", 0o644, "", content);
        let many: String = (0..2000).map(|n| format!("{}\n1\n", 2 * n)).collect();
        let ones = "1".repeat(2000);
        let too_large = "an entry's headers are larger than the limit of 1048576 bytes";
        for (archive, expected) in [
            (Tar::new(), "end"),
            (with("path", "a\nb"), r"a\nb (1700000000, 0) abc"),
            (with("mtime", "12.5"), "f (12, 500000000) abc"),
            (with("mtime", "1.0000000019"), "f (1, 1) abc"),
            (with("mtime", "-7"), "f (-7, 0) abc"),
            (with("mtime", ""), "f (1700000000, 0) abc"),
            (with("mtime", "noon"), "a bad PAX header"),
            (with("size", "2"), "f (1700000000, 0) ab"),
            (with("size", "two"), "a bad PAX header"),
            (with("uid", "-1"), "f (1700000000, 0) abc"),
            (
                pax(&[("GNU.sparse.size", "9"), ("GNU.sparse.map", "2,2,0,1")]).file("f", "abc"),
                "a header has a bad number",
            ),
            (
                special(Type::XGlobalHeader, b"13 comment=x\n").file("f", "abc"),
                "f (1700000000, 0) abc",
            ),
            (
                special(Type::GNULongName, b"long\0\0\0").file("f", "abc"),
                "long (1700000000, 0) abc",
            ),
            (special(Type::Directory, b"abc"), "x (1700000000, 0) "),
            (special(Type::new(b'D'), b"abc"), "x (1700000000, 0) abc"),
            (
                special(Type::XHeader, b"junk").file("f", ""),
                "a bad PAX header",
            ),
            (
                special(Type::XHeader, b"99 a=b\n").file("f", ""),
                "a bad PAX header",
            ),
            (sparse("1\n8999\n1\n", "z"), "f (1700000000, 0) z"),
            (
                sparse(&format!("2000\n{many}"), &ones),
                &format!("f (1700000000, 0) {ones}"),
            ),
            (sparse("1\n9000\n1\n", "z"), "a header has a bad number"),
            (sparse("1\n0\n2\n", "z"), "a header has a bad number"),
            (sparse("1\nx\n", ""), "a sparse file has a bad map"),
            (sparse(&"0".repeat(5 << 20), ""), too_large),
        ] {
            assert_eq!(first(&archive.into_bytes()), expected);
        }
    }

    /// Writes `bytes` at `offset` of `archive`, and corrects the checksum of the header there.
    fn overwrite(archive: &mut [u8], offset: usize, bytes: &[u8]) {
        archive[offset..][..bytes.len()].copy_from_slice(bytes);
        let block = &mut archive.as_chunks_mut().0[offset / HEADER_SIZE];
        let mut header = *Header::from_bytes(block);
        header.set_checksum();
        *block = *header.as_bytes();
    }

    #[test]
    fn only_the_size_must_be_a_number() {
        let (mode, uid, gid, size, mtime, major, minor) = (100, 108, 116, 124, 136, 329, 337);
        let usual = "f (1700000000, 0) abc";
        for (offset, bytes, expected) in [
            (mode, &b"z"[..], usual),
            (uid, b"z", usual),
            (gid, b"        ", usual),
            (major, b"z", usual),
            (minor, b"\x80\0\0\0\0\0\0\x01", usual),
            (mtime, b"z", "f (0, 0) abc"),
            (mtime, &[0xff; 12], "f (-1, 0) abc"),
            (
                size,
                b"\x80\0\0\0\0\0\0\0\0\0\0\x02",
                "f (1700000000, 0) ab",
            ),
            (size, b"z", "a header has a bad number"),
        ] {
            let mut archive = Tar::new().file("f", "abc").into_bytes();
            overwrite(&mut archive, offset, bytes);
            assert_eq!(first(&archive), expected, "{offset}");
        }
    }

    #[test]
    fn extended_headers_add_up_and_the_last_value_holds() {
        let (x, long) = (Type::XHeader, Type::GNULongName);
        for (headers, expected) in [
            (&[(x, "9 path=a\n"), (x, "9 path=b\n")][..], "b"),
            (&[(x, "9 path=a\n9 path=b\n")], "b"),
            (&[(x, "9 path=a\n"), (Type::XGlobalHeader, "6 a=b\n")], "a"),
            (&[(x, "9 path=a\n"), (long, "b")], "b"),
            (&[(long, "a"), (long, "b\0junk")], "b"),
            (&[(x, "8 path=\n")], "f"),
        ] {
            let add = |tar: Tar, &(kind, text): &(Type, &str)| {
                tar.entry(kind, "x", 0o644, "", text.as_bytes())
            };
            let archive = headers.iter().fold(Tar::new(), add);
            let mut archive = archive.file("f", "abc").into_bytes();
            let expected = format!("{expected} (1700000000, 0) abc");
            assert_eq!(first(&archive), expected);
            // An extended header counts without the magic of ustar or GNU too.
            overwrite(&mut archive, 257, &[0; 8]);
            assert_eq!(first(&archive), expected);
        }
    }

    #[test]
    fn an_xattr_name_need_not_be_utf8() {
        let record = b"23 SCHILY.xattr.caf\xe9=v\n";
        let archive = Tar::new().entry(Type::XHeader, "x", 0o644, "", record);
        let archive = archive.file("f", "").into_bytes();
        let entry = read_entry(&mut &archive[..]).unwrap().unwrap();
        assert_eq!(entry.attributes.xattrs, [(b"caf\xe9".into(), b"v".into())]);
    }

    #[test]
    fn a_sparse_file_may_hold_more_data_than_a_header_can_state() {
        let headers = pax(&[
            ("GNU.sparse.major", "1"),
            ("GNU.sparse.minor", "0"),
            ("GNU.sparse.realsize", "9000000001"),
            ("size", "9000000512"),
        ]);
        let mut archive = headers.file("f", "1\n1\n9000000000\n").into_bytes();
        overwrite(&mut archive, 1024 + 124, b"00000000000");
        let entry = read_entry(&mut &archive[..]).unwrap().unwrap();
        let size = 9_000_000_001;
        let extents = Vec::from_iter(Some(1..size));
        assert_eq!(entry.kind, Kind::File { size, extents });
    }

    #[test]
    fn an_archive_may_lack_its_end_marker_but_no_part_of_a_header() {
        let whole = pax(&[("path", "p")]).file("f", "").into_bytes();
        let mut damaged = whole.clone();
        damaged[0] ^= 1;
        for (archive, expected) in [
            (&[][..], "end"),
            (&[0; 600], "end"),
            (&[[0; 512], [b'x'; 512]].concat(), "end"),
            (&whole[..1024], "end"),
            (&whole[..1536], "p (1700000000, 0) "),
            (&whole[..1535], "it is cut short"),
            (&whole[..100], "it is cut short"),
            (&damaged, "a header has a wrong checksum"),
        ] {
            assert_eq!(first(archive), expected);
        }
    }

    proptest::proptest! {
        #[test]
        fn damaged_headers_read_the_same_through_any_buffer(
            changes in proptest::collection::vec((0..3072usize, "[0-9 \n=xgSL\\x00]"), 1..6)
        ) {
            let mut archive = sparse("2\n0\n1\n9\n2\n", "abc").file("g", "").into_bytes();
            for (at, text) in changes {
                archive[at] = text.as_bytes()[0];
            }
            for start in [0, 1024] {
                overwrite(&mut archive, start, &[]);
            }
            first(&archive);
        }
    }
}
