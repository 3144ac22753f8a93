//! Extracts and stacks well-formed layers, whose few names meet in links and whiteouts.

#![no_main]

use std::path::Path;

use anyhow::Result;
use arbitrary::Arbitrary;
use pyxis_fuzz::confined;
use spank_pyxis::image::layer::{Stack, WhiteoutFormat, extract_tar};
use tar::{Builder, EntryType, Header};

const NAMES: [&str; 12] = [
    "a",
    "b",
    "etc",
    "rc",
    "..",
    ".",
    "",
    "outside",
    "file",
    ".wh.a",
    ".wh.etc",
    ".wh..wh..opq",
];
const KINDS: [EntryType; 5] = [
    EntryType::Regular,
    EntryType::Directory,
    EntryType::Symlink,
    EntryType::Link,
    EntryType::Fifo,
];

#[derive(Arbitrary, Debug)]
struct LayerItem {
    kind: u8,
    mode: u16,
    path: Vec<u8>,
    target: Vec<u8>,
}

libfuzzer_sys::fuzz_target!(|input: (bool, [Vec<LayerItem>; 3])| {
    let form = if input.0 {
        WhiteoutFormat::Overlay
    } else {
        WhiteoutFormat::Markers
    };
    confined(|directory| drop(stack(directory, form, &input.1)));
});

fn stack(directory: &Path, form: WhiteoutFormat, layers: &[Vec<LayerItem>]) -> Result<()> {
    let mut stack = Stack::new(directory, form);
    for (number, entries) in layers.iter().enumerate() {
        let root = directory.join(number.to_string());
        let extracted = extract_tar(&archive(entries)[..], &root, form)?;
        stack.push(&root, form, &extracted.notes)?;
    }
    stack.finish(&[("etc/rc", b"rc".to_vec(), 0o644)]).map(drop)
}

fn archive(entries: &[LayerItem]) -> Vec<u8> {
    let mut builder = Builder::new(Vec::new());
    for entry in entries {
        let mut header = Header::new_gnu();
        let fields = header.as_old_mut();
        for (field, numbers) in [
            (&mut fields.name, &entry.path),
            (&mut fields.linkname, &entry.target),
        ] {
            let name = |number: &u8| NAMES[usize::from(*number) % NAMES.len()];
            let path = Vec::from_iter(numbers.iter().take(6).map(name)).join("/");
            field[..path.len()].copy_from_slice(path.as_bytes());
        }
        header.set_entry_type(KINDS[usize::from(entry.kind) % KINDS.len()]);
        header.set_mode(entry.mode.into());
        header.set_size(0);
        header.set_cksum();
        builder.append(&header, &[][..]).unwrap();
    }
    builder.into_inner().unwrap()
}
