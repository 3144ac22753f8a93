//! Asks of an image all that the FUSE server can.

#![no_main]

use std::ops::ControlFlow::{Break, Continue};

use anyhow::Result;
use pyxis_fuzz::{memory_file, open_image};
use spank_pyxis::squashfs::{Body, Image, InodeRef};

/// A directory may hold itself.
const MAX_VISITS: usize = 200;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(image) = open_image(memory_file(bytes)) else {
        return;
    };
    let mut pending = vec![image.root()];
    for _ in 0..MAX_VISITS {
        let Some(next) = pending.pop() else { break };
        let _ = visit(&image, next, &mut pending);
    }
});

fn visit(image: &Image, reference: InodeRef, pending: &mut Vec<InodeRef>) -> Result<()> {
    let inode = image.inode(reference)?;
    let _ = image.xattrs(&inode);
    match inode.body {
        Body::Directory(_) => image.list(reference, 0, |entry| {
            pending.push(entry.inode);
            let name = entry.name.as_encoded_bytes();
            assert!(!name.contains(&b'/') && name != b".." && !name.is_empty());
            let _ = image.lookup(reference, entry.name);
            let _ = image.list(reference, entry.end, |next| {
                assert!(next.end > entry.end, "a listing must move on");
                Ok(Break(()))
            });
            Ok(if pending.len() < MAX_VISITS {
                Continue(())
            } else {
                Break(())
            })
        }),
        Body::File(_) => read(image, reference),
        Body::Symlink(_) | Body::Special { .. } => Ok(()),
    }
}

fn read(image: &Image, reference: InodeRef) -> Result<()> {
    let file = image.file(reference)?;
    let size = file.size();
    for offset in [0, size / 2, size.saturating_sub(9), size + 1] {
        // A byte that a read does not set stays different.
        let mut buffers = [[0; 9000], [1; 9000]];
        let expected = size.saturating_sub(offset).min(9000) as usize;
        for buffer in &mut buffers {
            assert_eq!(file.read_at(buffer, offset)?, expected);
        }
        assert!(buffers[0][..expected] == buffers[1][..expected]);
        if offset < size {
            assert!((offset..=size).contains(&file.next_hole(offset)?));
            assert!(
                file.next_data(offset)?
                    .is_none_or(|at| (offset..size).contains(&at))
            );
        }
    }
    Ok(())
}
