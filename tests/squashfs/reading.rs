//! Images from `mksquashfs`, through our server and our unpacker.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, SeekFrom, XattrFlags};

use crate::listing::{Listing, paths};
use crate::mount::OWNER;
use crate::random::Random;
use crate::workshop::{Workshop, snapshot};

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
        let shop = Workshop::new();
        let tree = shop.tree(&mut Random::new(case), 100);
        shop.assert_we_read(&shop.mksquashfs(&tree, options), &Listing::of(&tree));
    }
}

#[test]
fn reads_at_any_offset_on_many_threads_agree_with_the_file() {
    let (shop, mut random) = (Workshop::new(), Random::new(0));
    let (tree, content) = (shop.directory(), random.bytes(9_000_123));
    fs::write(tree.join("file"), &content).unwrap();
    for options in ["-b 4K -always-use-fragments", "-b 1M", "-noD"] {
        let mount = shop.serve(&shop.mksquashfs(&tree, &format!("-comp lz4 {options}")));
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
    let shop = Workshop::new();
    let tree = shop.directory();
    fs::write(tree.join("file"), "").unwrap();
    let mount = shop.serve(&shop.mksquashfs(&tree, ""));
    let file = File::open(mount.path.join("file")).unwrap();
    assert_eq!(
        rustix::termios::tcgetwinsize(file).err(),
        Some(rustix::io::Errno::NOTTY)
    );
}

#[test]
fn a_huge_directory_is_listed_and_searched() {
    let shop = Workshop::new();
    let tree = shop.directory();
    let name = |n: usize| format!("{n:06}{}", "x".repeat(n % 40));
    for number in (0..40_000).step_by(2) {
        // Links are made fastest. Runs of a listing also end where inodes are far apart.
        match number % 50 {
            0 => fs::write(tree.join(name(number)), name(number)).unwrap(),
            rest => fs::hard_link(tree.join(name(number - rest)), tree.join(name(number))).unwrap(),
        }
    }
    let theirs = shop.mksquashfs(&tree, "-comp lz4");
    let ours = shop.save(&snapshot(&[&tree]), "", None).unwrap();
    for mount in [
        shop.serve(&theirs),
        shop.serve(&ours),
        shop.kernel_mount(&ours),
    ] {
        // Before the listing, which would tell the kernel all names.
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
    let shop = Workshop::new();
    let tree = shop.directory();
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
    let theirs = shop.mksquashfs(&tree, "-comp lz4 -b 1M");
    let mount = shop.serve(&theirs);
    check(&mount.path);
    check(&shop.unpack(&theirs).unwrap());
    let served = File::open(mount.path.join("large")).unwrap();
    let seek = |to| rustix::fs::seek(&served, to).unwrap();
    assert_eq!(seek(SeekFrom::Hole(0)), 1 << 20);
    assert_eq!(seek(SeekFrom::Data(3 << 30)), (4 << 30) - (1 << 20));

    for (layer, settings) in [(&tree, ""), (&theirs, ""), (&theirs, "compressor = 'lz4'")] {
        let ours = shop.save(&snapshot(&[layer]), settings, None).unwrap();
        check(&shop.kernel_mount(&ours).path);
        check(&shop.serve(&ours).path);
        check(&shop.unsquashfs(&ours));
    }
}

#[test]
fn files_belong_to_the_user_and_give_an_overlay_no_orders() {
    let shop = Workshop::new();
    let tree = shop.directory();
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
    let image = shop.mksquashfs(&tree, "");

    let mut expected = Listing::of(&tree);
    expected.0.remove(Path::new("whiteout"));
    shop.assert_we_read(&image, &expected);
    let found = shop.serve(&image).path.join("opaque").metadata().unwrap();
    assert_eq!((found.uid(), found.gid()), (OWNER.uid, OWNER.gid));
}
