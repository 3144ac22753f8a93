//! The kinds of compression that Docker reads, for a layer or an archive.

use std::io::{self, BufRead, Read};

use bzip2::bufread::MultiBzDecoder;
use flate2::bufread::MultiGzDecoder;
use lzma_rust2::XzReader;

/// The most memory that an xz stream may ask for. `xz -9` needs 65 MiB.
const XZ_KIB: u32 = 256 << 10;

#[derive(Clone, Copy)]
pub enum Compression {
    Gzip,
    Zstd,
    Xz,
    Bzip2,
}

pub enum Decoder<R: BufRead> {
    Gzip(Box<MultiGzDecoder<R>>),
    Zstd(zstd::Decoder<'static, R>),
    Xz(Box<XzReader<R>>),
    Bzip2(MultiBzDecoder<R>),
}

impl Compression {
    /// Goes by the first bytes, because media types and file names are often wrong.
    pub fn of(start: &[u8]) -> Option<Self> {
        match start {
            [0x1f, 0x8b, 8, ..] => Some(Self::Gzip),
            // The second is a skippable frame.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Self::Xz),
            [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => Some(Self::Bzip2),
            _ => None,
        }
    }

    pub fn decoder<R: BufRead>(self, source: R) -> io::Result<Decoder<R>> {
        Ok(match self {
            Self::Gzip => Decoder::Gzip(Box::new(MultiGzDecoder::new(source))),
            Self::Zstd => Decoder::Zstd(zstd::Decoder::with_buffer(source)?),
            Self::Xz => Decoder::Xz(Box::new(XzReader::new_mem_limit(source, true, XZ_KIB))),
            Self::Bzip2 => Decoder::Bzip2(MultiBzDecoder::new(source)),
        })
    }
}

impl<R: BufRead> Read for Decoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (outcome, source) = match self {
            Self::Gzip(decoder) => (decoder.read(buffer), decoder.get_mut()),
            Self::Zstd(decoder) => (decoder.read(buffer), decoder.get_mut()),
            Self::Xz(decoder) => (decoder.read(buffer), decoder.inner_mut()),
            Self::Bzip2(decoder) => (decoder.read(buffer), decoder.get_mut()),
        };
        // If the source has a wrong digest, which shows at its end, that is the cause to report.
        match outcome {
            Ok(0) if buffer.is_empty() => outcome,
            Ok(1..) => outcome,
            Ok(0) | Err(_) => io::copy(source, &mut io::sink()).and(outcome),
        }
    }
}
