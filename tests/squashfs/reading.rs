//! Images from `mksquashfs`, through our server and our unpacker.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, SeekFrom, XattrFlags};

use crate::listing::{Listing, paths};
use crate::mount::OWNER;
use crate::random::Random;
use crate::sandbox::{Sandbox, snapshot};

#[test]
fn random_trees_read_the_same_under_every_option() {
    let options = [
        "-comp lzo -noD",
        "-comp lzo -Xalgorithm lzo1x_1 -b 1M",
        "-comp lzo -b 4K -always-use-fragments",
        "-comp gzip -b 8K -no-fragments",
        "-comp gzip -Xwindow-size 9 -Xcompression-level 1 -no-sparse -no-duplicates",
        "-comp lz4 -Xhc -b 1M -always-use-fragments",
        "-comp lz4 -noI -noD -noF -noX -nopad",
        "-comp xz -b 1M -Xdict-size 50%",
        "-comp xz -b 32K -Xbcj x86,arm",
        "-comp zstd -Xcompression-level 3 -no-exports",
        "-comp zstd -b 1M",
    ];
    for (case, options) in options.into_iter().enumerate() {
        let sandbox = Sandbox::new();
        let tree = sandbox.tree(&mut Random::new(case), 100);
        sandbox.assert_we_read(&sandbox.mksquashfs(&tree, options), &Listing::of(&tree));
    }
}

#[test]
fn reads_at_any_offset_on_many_threads_agree_with_the_file() {
    let (sandbox, mut random) = (Sandbox::new(), Random::new(0));
    let (tree, content) = (sandbox.directory(), random.bytes(9_000_123));
    fs::write(tree.join("file"), &content).unwrap();
    for options in ["-b 4K -always-use-fragments", "-b 1M", "-noD"] {
        let mount = sandbox.serve(&sandbox.mksquashfs(&tree, &format!("-comp lz4 {options}")));
        let file = File::open(mount.path.join("file")).unwrap();
        let read = |mut rng: fastrand::Rng| {
            for _ in 0..40 {
                let (offset, mut buffer) =
                    (rng.usize(..content.len()), vec![0; rng.usize(..70_000)]);
                let length = file.read_at(&mut buffer, offset as u64).unwrap();
                let end = content.len().min(offset + buffer.len());
                assert!(buffer[..length] == content[offset..end], "at {offset}");
            }
        };
        std::thread::scope(|scope| {
            for rng in [(); 8].map(|()| random.0.fork()) {
                scope.spawn(move || read(rng));
            }
        });
    }
}

#[test]
fn a_file_is_no_terminal() {
    let sandbox = Sandbox::new();
    let tree = sandbox.directory();
    fs::write(tree.join("file"), "").unwrap();
    let mount = sandbox.serve(&sandbox.mksquashfs(&tree, ""));
    let file = File::open(mount.path.join("file")).unwrap();
    assert_eq!(
        rustix::termios::tcgetwinsize(file).err(),
        Some(rustix::io::Errno::NOTTY)
    );
}

#[test]
fn a_huge_directory_is_listed_and_searched() {
    let sandbox = Sandbox::new();
    let tree = sandbox.directory();
    let name = |n: usize| format!("{n:06}{}", "x".repeat(n % 40));
    for number in (0..40_000).step_by(2) {
        // Links are made fastest. Runs of a listing also end where inodes are far apart.
        match number % 50 {
            0 => fs::write(tree.join(name(number)), name(number)).unwrap(),
            rest => fs::hard_link(tree.join(name(number - rest)), tree.join(name(number))).unwrap(),
        }
    }
    let theirs = sandbox.mksquashfs(&tree, "-comp lz4");
    let ours = sandbox.save(&snapshot(&[&tree]), "", None).unwrap();
    for mount in [
        sandbox.serve(&theirs),
        sandbox.serve(&ours),
        sandbox.kernel_mount(&ours),
    ] {
        // The lookups come before the listing, which would tell the kernel all names.
        for number in (0..40_002).step_by(77) {
            let expected = (number % 2 == 0).then(|| name(number - number % 50));
            assert_eq!(
                fs::read_to_string(mount.path.join(name(number))).ok(),
                expected
            );
        }
        assert!(paths(&mount.path) == paths(&tree));
    }
}

#[test]
fn a_file_over_4_gib_keeps_its_data_and_its_holes() {
    const SIZE: u64 = (4 << 30) + (3 << 20) + 5;
    const MARKS: [u64; 4] = [0, (2 << 30) - 4, (4 << 30) - 4, SIZE - 8];
    let sandbox = Sandbox::new();
    let tree = sandbox.directory();
    let file = File::create(tree.join("large")).unwrap();
    for offset in MARKS {
        file.write_all_at(&(!offset).to_le_bytes(), offset).unwrap();
    }
    let check = |root: &Path| {
        let file = File::open(root.join("large")).unwrap();
        let found = file.metadata().unwrap();
        assert_eq!(found.len(), SIZE);
        assert!(found.blocks() * 512 < 16 << 20, "{root:?} has no holes");
        let marks = MARKS.map(|offset| (offset, !offset));
        for (offset, expected) in marks.into_iter().chain([(8, 0), (3 << 30, 0)]) {
            let mut bytes = [1; 8];
            file.read_exact_at(&mut bytes, offset).unwrap();
            assert_eq!(u64::from_le_bytes(bytes), expected, "{offset} in {root:?}");
        }
    };
    let theirs = sandbox.mksquashfs(&tree, "-comp lz4 -b 1M");
    let mount = sandbox.serve(&theirs);
    check(&mount.path);
    check(&sandbox.unpack(&theirs).unwrap());
    let served = File::open(mount.path.join("large")).unwrap();
    let seek = |to| rustix::fs::seek(&served, to).unwrap();
    assert_eq!(seek(SeekFrom::Hole(0)), 1 << 20);
    assert_eq!(seek(SeekFrom::Data(3 << 30)), (4 << 30) - (1 << 20));

    for (layer, settings) in [(&tree, ""), (&theirs, ""), (&theirs, "compressor = 'lz4'")] {
        let ours = sandbox.save(&snapshot(&[layer]), settings, None).unwrap();
        check(&sandbox.kernel_mount(&ours).path);
        check(&sandbox.serve(&ours).path);
        check(&sandbox.unsquashfs(&ours));
    }
}

#[test]
fn files_belong_to_the_user_and_hide_an_overlays_attributes() {
    let sandbox = Sandbox::new();
    let tree = sandbox.directory();
    fs::create_dir(tree.join("opaque")).unwrap();
    let opaque = rustix::fs::setxattr(
        tree.join("opaque"),
        "user.overlay.opaque",
        b"y",
        XattrFlags::empty(),
    );
    opaque.unwrap();
    let whiteout = tree.join("whiteout");
    rustix::fs::mknodat(CWD, whiteout, FileType::CharacterDevice, Mode::RUSR, 0).unwrap();
    let image = sandbox.mksquashfs(&tree, "");

    let mut expected = Listing::of(&tree);
    expected.0.remove(Path::new("whiteout"));
    sandbox.assert_we_read(&image, &expected);
    let found = sandbox
        .serve(&image)
        .path
        .join("opaque")
        .metadata()
        .unwrap();
    assert_eq!((found.uid(), found.gid()), (OWNER.uid, OWNER.gid));
}
