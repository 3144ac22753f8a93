//! Reads the headers of a tar archive's entries, which `tar-core` parses: ustar, GNU and PAX.

use std::io::BufRead;
use std::ops::Range;

use anyhow::{Error, Result, anyhow, ensure};
use tar_core::parse::{Limits, ParseError, ParseEvent, ParsedEntry, Parser};
use tar_core::{EntryType, HEADER_SIZE, HeaderError, PaxExtensions, SparseEntry};

use super::layer::limits::HEADER_BYTES;

/// An entry's extended headers and its sparse map may each take `HEADER_BYTES`.
const MAX_BUFFERED: usize = 2 * HEADER_BYTES as usize;

#[derive(Debug, thiserror::Error)]
#[error("not a valid tar archive: {0}")]
pub struct Malformed(&'static str);

pub const TRUNCATED: Malformed = Malformed("it is cut short");
const BAD_NUMBER: Malformed = Malformed("a header has a bad number");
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
    /// The bytes of content that follow the entry's headers. Like Docker, this gives only a file
    /// any, whatever size the header of another entry states.
    pub fn stored_size(&self) -> u64 {
        match &self.kind {
            Kind::File { extents, .. } => extents.iter().map(|part| part.end - part.start).sum(),
            _ => 0,
        }
    }

    /// The bytes between the content and the next header.
    pub fn padding(&self) -> u64 {
        self.stored_size().wrapping_neg() % HEADER_SIZE as u64
    }
}

/// Reads one entry's headers, and leaves `stream` at its content. Returns `None` at the end of the
/// archive. Some builders omit the end marker, and Docker accepts that.
pub fn read_entry(stream: &mut impl BufRead) -> Result<Option<TarEntry>> {
    let mut parser = parser();
    let (mut headers, mut wanted) = (Vec::new(), HEADER_SIZE);
    loop {
        let available = stream.fill_buf()?;
        if available.is_empty() {
            ensure!(headers.iter().all(|&byte| byte == 0), TRUNCATED);
            return Ok(None);
        }
        let taken = headers.len();
        headers.extend(&available[..available.len().min(wanted - taken)]);
        let (consumed, entry) = match parser.parse(&headers).map_err(explain)? {
            ParseEvent::NeedData { min_bytes } => {
                ensure!(headers.len() <= MAX_BUFFERED, headers_too_large());
                stream.consume(headers.len() - taken);
                // The parser starts over each time, so the input doubles to keep the work linear.
                wanted = min_bytes.max(2 * headers.len());
                continue;
            }
            ParseEvent::GlobalExtensions { consumed, .. } => {
                stream.consume(consumed - taken);
                (headers, wanted) = (Vec::new(), HEADER_SIZE);
                continue;
            }
            ParseEvent::End { consumed } => (consumed, None),
            ParseEvent::Entry { consumed, entry } => {
                // A file that is one hole may come without a map.
                let hole = pax_number(&entry, "GNU.sparse.size")?;
                let sparse = hole.map(|size| (size, Vec::new()));
                (consumed, Some(convert(entry, sparse)?))
            }
            ParseEvent::SparseEntry {
                consumed,
                entry,
                sparse_map,
                real_size,
            } => (
                consumed,
                Some(convert(entry, Some((real_size, sparse_map)))?),
            ),
        };
        stream.consume(consumed - taken);
        return Ok(entry);
    }
}

fn parser() -> Parser {
    let mut parser = Parser::new(Limits {
        max_metadata_size: HEADER_BYTES as u32,
        // `MAX_BUFFERED` bounds the map.
        max_sparse_entries: usize::MAX,
        ..Limits::default()
    });
    parser.set_allow_empty_path(true);
    // The parser would refuse a time before 1970. `convert` checks the values that matter here.
    parser.set_ignore_pax_errors(true);
    parser
}

/// The parser's own messages quote the archive's bytes, at any length.
fn explain(error: ParseError) -> Error {
    match error {
        ParseError::MetadataTooLarge { .. } => headers_too_large(),
        ParseError::Header(HeaderError::ChecksumMismatch { .. }) => {
            Malformed("a header has a wrong checksum").into()
        }
        ParseError::Header(_) | ParseError::InvalidSize(_) => BAD_NUMBER.into(),
        ParseError::InvalidPaxSparseMap(_) | ParseError::SparseNotGnu => {
            Malformed("a sparse file has a bad map").into()
        }
        _ => Malformed("an entry has bad extended headers").into(),
    }
}

fn headers_too_large() -> Error {
    anyhow!("an entry's headers are larger than the limit of {HEADER_BYTES} bytes")
}

/// `sparse` is the size and the map of a sparse file.
fn convert(entry: ParsedEntry, sparse: Option<(u64, Vec<SparseEntry>)>) -> Result<TarEntry> {
    pax_number(&entry, "size")?;
    let path = without_padding(&entry.path);
    let target = || without_padding(entry.link_target.as_deref().unwrap_or_default());
    let kind = match entry.entry_type {
        EntryType::Regular if path.ends_with(b"/") => Kind::Directory,
        EntryType::Regular | EntryType::Continuous | EntryType::GnuSparse => {
            file(entry.size, sparse)?
        }
        EntryType::Directory => Kind::Directory,
        EntryType::Symlink => Kind::Symlink(target()),
        EntryType::Link => Kind::HardLink(target()),
        EntryType::Fifo => Kind::Fifo,
        EntryType::Char | EntryType::Block => Kind::Device,
        _ => return Err(Malformed("an entry has an unknown type").into()),
    };
    // The parser drops the fraction of a second.
    let mtime = match pax_value(&entry, "mtime") {
        Some(text) => parse_time(text).ok_or(BAD_PAX)?,
        None => (entry.mtime as i64, 0),
    };
    let xattrs = entry.xattrs.iter();
    let attributes = Attributes {
        mode: entry.mode,
        mtime,
        xattrs: xattrs.map(|(n, v)| (n.to_vec(), v.to_vec())).collect(),
    };
    Ok(TarEntry {
        path,
        kind,
        attributes,
    })
}

/// Checks that the extents are in order, inside the file, and `stored` bytes long together.
fn file(stored: u64, sparse: Option<(u64, Vec<SparseEntry>)>) -> Result<Kind> {
    let (offset, length) = (0, stored);
    let (size, map) = sparse.unwrap_or_else(|| (stored, vec![SparseEntry { offset, length }]));
    let (mut extents, mut end, mut total) = (Vec::new(), 0, 0);
    for SparseEntry { offset, length } in map {
        let extent = offset..offset.checked_add(length).ok_or(BAD_NUMBER)?;
        ensure!(end <= extent.start && extent.end <= size, BAD_NUMBER);
        (end, total) = (extent.end, total + length);
        extents.push(extent);
    }
    ensure!(total == stored, BAD_NUMBER);
    Ok(Kind::File { size, extents })
}

/// Some writers fill a long name's record with NULs.
fn without_padding(name: &[u8]) -> Vec<u8> {
    let last = name.iter().rposition(|&byte| byte != 0);
    name[..last.map_or(0, |last| last + 1)].to_vec()
}

/// An empty value counts as none.
fn pax_value<'a>(entry: &ParsedEntry<'a>, key: &str) -> Option<&'a str> {
    let value = PaxExtensions::new(entry.pax?).get(key);
    value.filter(|value| !value.is_empty())
}

fn pax_number(entry: &ParsedEntry, key: &str) -> Result<Option<u64>, Malformed> {
    let number = pax_value(entry, key).map(str::parse).transpose();
    number.or(Err(BAD_PAX))
}

/// Reads `SECONDS[.FRACTION]` as seconds and nanoseconds.
fn parse_time(text: &str) -> Option<(i64, u32)> {
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    let nanoseconds = format!("{fraction:0<9.9}").parse().ok()?;
    Some((seconds.parse().ok()?, nanoseconds))
}

#[cfg(test)]
mod tests {
    use std::io::{BufReader, Read};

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
                with("GNU.sparse.map", "2,3,0,1"),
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
            (
                special(Type::new(b'Z'), b""),
                "an entry has an unknown type",
            ),
            (
                special(Type::XHeader, b"99 a=b\n").file("f", ""),
                "an entry has bad extended headers",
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

    #[test]
    fn an_archive_may_lack_its_end_marker_but_no_part_of_a_header() {
        let whole = pax(&[("path", "p")]).file("f", "").into_bytes();
        let mut damaged = whole.clone();
        damaged[0] ^= 1;
        for (archive, expected) in [
            (&[][..], "end"),
            (&[0; 600], "end"),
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
                let block = &mut archive[start..][..HEADER_SIZE];
                let mut header = ::tar::Header::from_byte_slice(block).clone();
                header.set_cksum();
                block.copy_from_slice(header.as_bytes());
            }
            first(&archive);
        }
    }
}
