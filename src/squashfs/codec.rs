//! The compressors, one block at a time.

use std::cell::RefCell;
use std::io::{Read, Write};

use anyhow::{Result, anyhow};
use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress, Status};
use lzma_rust2::{CheckType, XzOptions, XzReader, XzWriter};
use zstd::zstd_safe::DCtx;

use super::format::{METADATA_BLOCK, corrupt};
use crate::config::save::{BlockSize, Compressor, Uncompressed};

/// A dictionary is at most as large as a block.
const XZ_MEMORY_KIB: u32 = 4096;

thread_local! {
    static ZSTD: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
    static ZLIB: RefCell<Decompress> = RefCell::new(Decompress::new(true));
}

/// Returns the length of the result, which must fit into `out`.
pub fn decompress(compressor: Compressor, block: &[u8], out: &mut [u8]) -> Result<usize> {
    let length = match compressor {
        Compressor::Gzip => ZLIB.with_borrow_mut(|zlib| {
            zlib.reset(true);
            let status = zlib.decompress(block, out, FlushDecompress::Finish);
            matches!(status, Ok(Status::StreamEnd)).then(|| zlib.total_out() as usize)
        }),
        Compressor::Lz4 => lz4_flex::block::decompress_into(block, out).ok(),
        Compressor::Lzo => lzokay::decompress::decompress(block, out).ok(),
        Compressor::Xz => decompress_xz(block, out),
        Compressor::Zstd => ZSTD.with_borrow_mut(|zstd| zstd.decompress(out, block).ok()),
    };
    length.ok_or_else(|| corrupt(format_args!("a block is not valid {compressor}")))
}

fn decompress_xz(block: &[u8], out: &mut [u8]) -> Option<usize> {
    let mut reader = XzReader::new_mem_limit(block, false, XZ_MEMORY_KIB);
    let mut length = 0;
    while length < out.len() {
        match reader.read(&mut out[length..]).ok()? {
            0 => return Some(length),
            count => length += count,
        }
    }
    // The checksum is only compared at the end of the stream.
    (reader.read(&mut [0]).ok()? == 0).then_some(length)
}

/// How an image is to be compressed.
#[derive(Clone, Copy, Debug)]
pub struct Codec {
    pub compressor: Compressor,
    pub level: Option<u8>,
    pub block_size: BlockSize,
    pub uncompressed: Uncompressed,
}

impl Codec {
    fn level(&self) -> u8 {
        let zstd = self.compressor == Compressor::Zstd;
        self.level.unwrap_or(if zstd { 3 } else { 6 })
    }

    /// Roughly the bytes that one [`Encoder`] takes.
    pub fn memory(&self) -> usize {
        let blocks = match self.compressor {
            Compressor::Xz => 12,
            Compressor::Zstd if self.level() > 4 => 18,
            _ => 2,
        };
        blocks * self.block_size.bytes() as usize + (768 << 10)
    }

    pub fn encoder(&self) -> Result<Encoder> {
        let level = self.level();
        let state = match self.compressor {
            Compressor::Gzip => State::Gzip(Compress::new(Compression::new(level.into()), true)),
            Compressor::Lz4 => State::Lz4,
            Compressor::Lzo => State::Lzo(lzokay::compress::Dict::new()),
            Compressor::Xz => {
                // The kernel takes no other checksum, and no larger dictionary.
                let mut options = XzOptions::with_preset(level.into());
                options.check_type = CheckType::Crc32;
                options.lzma_options.dict_size = self.block_size.bytes().max(METADATA_BLOCK as u32);
                State::Xz(options)
            }
            // zstd's checksum stays off: the kernel fails a block whose data is complete before the
            // last of its pages has been read.
            Compressor::Zstd => State::Zstd(zstd::bulk::Compressor::new(level.into())?),
        };
        let buffer = Vec::new();
        Ok(Encoder {
            state,
            buffer,
            uncompressed: self.uncompressed,
        })
    }
}

pub struct Encoder {
    state: State,
    buffer: Vec<u8>,
    uncompressed: Uncompressed,
}

enum State {
    Gzip(Compress),
    Lz4,
    Lzo(Box<lzokay::compress::Dict>),
    Xz(XzOptions),
    Zstd(zstd::bulk::Compressor<'static>),
}

impl Encoder {
    /// Returns nothing if `part` of the image stays uncompressed, or `block` would not get smaller.
    pub fn compress(&mut self, part: Uncompressed, block: &[u8]) -> Result<Option<&[u8]>> {
        if self.uncompressed.contains(part) {
            return Ok(None);
        }
        let worst_case = block.len() + block.len() / 8 + 1024;
        if self.buffer.len() < worst_case {
            self.buffer.resize(worst_case, 0);
        }
        let out = &mut self.buffer[..];
        let length = match &mut self.state {
            State::Gzip(zlib) => {
                zlib.reset();
                match zlib.compress(block, out, FlushCompress::Finish)? {
                    Status::StreamEnd => zlib.total_out() as usize,
                    _ => return Ok(None),
                }
            }
            State::Lz4 => lz4_flex::block::compress_into(block, out)?,
            State::Lzo(dictionary) => {
                lzokay::compress::compress_no_alloc(block, out, dictionary)
                    .map_err(|error| anyhow!("cannot compress with lzo: {error}"))?
            }
            State::Xz(options) => {
                let room = out.len();
                let mut writer = XzWriter::new(out, options.clone())?;
                writer.write_all(block)?;
                room - writer.finish()?.len()
            }
            State::Zstd(zstd) => zstd.compress_to_buffer(block, out)?,
        };
        Ok((length < block.len()).then(|| &self.buffer[..length]))
    }
}
