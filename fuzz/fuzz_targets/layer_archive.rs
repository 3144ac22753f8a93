//! Extracts any bytes as a layer's archive.

#![no_main]

use pyxis_fuzz::confined;
use spank_pyxis::image::layer::{WhiteoutFormat, extract_tar};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // Hardly any changed header would get past its checksum.
    let mut archive = bytes.to_vec();
    for block in archive.as_chunks_mut::<512>().0 {
        if block[257..].starts_with(b"ustar") {
            let mut header = tar::Header::from_byte_slice(block).clone();
            header.set_cksum();
            *block = *header.as_bytes();
        }
    }
    confined(|directory| {
        drop(extract_tar(
            &archive[..],
            &directory.join("root"),
            WhiteoutFormat::Overlay,
        ))
    });
});
