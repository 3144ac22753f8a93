//! Our images, through the kernel and `unsquashfs`.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};
use testbed::check;

use crate::listing::{Listing, paths};
use crate::random::Random;
use crate::sandbox::{Sandbox, snapshot};

#[test]
fn random_trees_are_written_under_every_setting() {
    let settings = [
        ("", "zstd", 131_072),
        ("level = 9\nblock_size = '1M'", "zstd", 1_048_576),
        ("block_size = '4K'", "zstd", 4096),
        ("compressor = 'gzip'\nblock_size = '16K'", "gzip", 16_384),
        ("compressor = 'lz4'", "lz4", 131_072),
        ("compressor = 'lzo'", "lzo", 131_072),
        ("compressor = 'xz'\nlevel = 1", "xz", 131_072),
        ("compressor = 'xz'\nblock_size = '4K'", "xz", 4096),
    ];
    for (case, (settings, compressor, block_size)) in settings.into_iter().enumerate() {
        let sandbox = Sandbox::new();
        let tree = sandbox.tree(&mut Random::new(case), 100);
        let image = sandbox.save(&snapshot(&[&tree]), settings, None).unwrap();
        sandbox.assert_all_read(&image, &Listing::of(&tree).with_user_xattrs());
        let summary = check(Command::new("unsquashfs").arg("-s").arg(&image));
        assert!(
            summary.contains(&format!("Compression {compressor}\n")),
            "{summary}"
        );
        assert!(
            summary.contains(&format!("Block size {block_size}\n")),
            "{summary}"
        );
    }
}

#[test]
fn trees_with_no_file_or_with_thousands_are_written() {
    let (sandbox, mut random) = (Sandbox::new(), Random::new(0));
    let (empty, full) = (sandbox.directory(), sandbox.directory());
    // Each table takes several blocks: also those of fragments and of attributes.
    for number in 0..1200 {
        let (path, flags) = (
            full.join(number.to_string()),
            rustix::fs::XattrFlags::empty(),
        );
        fs::write(&path, random.noise(2100)).unwrap();
        rustix::fs::setxattr(&path, "user.own", &random.noise(20), flags).unwrap();
    }
    for tree in [empty, full] {
        let image = sandbox.save(&snapshot(&[&tree]), "block_size = '4K'", None);
        sandbox.assert_all_read(&image.unwrap(), &Listing::of(&tree));
    }
}

/// The kernel hands a block to its decompressor a page at a time, and fails a zstd block whose
/// checksum alone is in the last page.
#[test]
fn the_kernel_reads_blocks_that_end_anywhere_in_a_page() {
    let (sandbox, mut random) = (Sandbox::new(), Random::new(0));
    let tree = sandbox.directory();
    let mut content = vec![1; 5000 * 4096];
    for block in content.chunks_mut(4096) {
        let length = random.0.usize(..100);
        random.0.fill(&mut block[..length]);
    }
    fs::write(tree.join("file"), &content).unwrap();
    for compressor in ["zstd", "gzip", "lz4"] {
        let settings = format!("compressor = '{compressor}'\nblock_size = '4K'");
        let image = sandbox.save(&snapshot(&[&tree]), &settings, None).unwrap();
        assert!(fs::read(sandbox.kernel_mount(&image).path.join("file")).unwrap() == content);
    }
}

#[test]
fn root_owns_every_file() {
    let sandbox = Sandbox::new();
    let tree = sandbox.tree(&mut Random::new(0), 30);
    check(Command::new("chown").args(["-hR", "5:6"]).arg(&tree));
    let mount = sandbox.kernel_mount(&sandbox.save(&snapshot(&[&tree]), "", None).unwrap());
    for path in paths(&tree) {
        let found = mount.path.join(path).symlink_metadata().unwrap();
        assert_eq!((found.uid(), found.gid()), (0, 0));
    }
}

#[test]
fn source_date_epoch_gives_equal_bytes_for_equal_trees() {
    const EPOCH: i64 = 1 << 30;
    let sandbox = Sandbox::new();
    let (tree, twin) = (sandbox.tree(&mut Random::new(0), 150), sandbox.path());
    // The twin has other inode numbers, other holes, and other times after the epoch.
    check(
        Command::new("cp")
            .args(["-a", "--sparse=always"])
            .arg(&tree)
            .arg(&twin),
    );
    let later = [
        "-newermt",
        &format!("@{EPOCH}"),
        "-exec",
        "touch",
        "-h",
        "{}",
        "+",
    ];
    check(Command::new("find").arg(&twin).args(later));
    let save = |tree: &Path| sandbox.save(&snapshot(&[tree]), "", Some(EPOCH)).unwrap();
    let first = save(&tree);

    let mut expected = Listing::of(&tree).with_user_xattrs();
    for entry in expected.0.values_mut() {
        entry.mtime = entry.mtime.min(EPOCH);
    }
    Listing::of(&sandbox.kernel_mount(&first).path).assert_is(&expected, "the image");
    let made = check(Command::new("unsquashfs").arg("-mkfs-time").arg(&first));
    assert_eq!(made, EPOCH.to_string());

    let mut one_core = CpuSet::new();
    one_core.set(sched_getcpu());
    sched_setaffinity(None, &one_core).unwrap();
    assert!(fs::read(first).unwrap() == fs::read(save(&twin)).unwrap());
}

#[test]
fn a_file_that_changes_during_a_save_leaves_a_valid_image() {
    let sandbox = Sandbox::new();
    let tree = sandbox.tree(&mut Random::new(0), 30);
    let (expected, busy) = (Listing::of(&tree).with_user_xattrs(), sandbox.directory());
    let finished = std::sync::atomic::AtomicBool::new(false);
    let churn = || {
        let mut rng = fastrand::Rng::with_seed(0);
        while !finished.load(std::sync::atomic::Ordering::Relaxed) {
            let path = busy.join(format!("busy{}", rng.u8(..8)));
            fs::write(&path, vec![7; rng.usize(..600_000)]).unwrap();
            if rng.bool() {
                fs::remove_file(path).unwrap();
            }
        }
    };
    let images = std::thread::scope(|scope| {
        scope.spawn(churn);
        let images = [(); 8].map(|()| sandbox.save(&snapshot(&[&busy, &tree]), "", None));
        finished.store(true, std::sync::atomic::Ordering::Relaxed);
        images
    });
    for image in images {
        let mount = sandbox.kernel_mount(&image.unwrap());
        let mut found = Listing::of(&mount.path);
        for name in (0..8).map(|number| format!("busy{number}")) {
            if found.0.remove(Path::new(&name)).is_some() {
                let content = fs::read(mount.path.join(name)).unwrap();
                assert!(content == vec![7; content.len()]);
            }
        }
        found.assert_is(&expected, "the image");
    }
}

#[test]
#[ignore = "writes 20 GiB"]
fn heavy_an_image_over_4_gib_is_written_and_read() {
    let (sandbox, mut random) = (Sandbox::new(), Random::new(0));
    let tree = sandbox.tree(&mut random, 100);
    // It sorts first, so all else lies beyond it.
    let (mut file, noise) = (
        File::create(tree.join("\t")).unwrap(),
        random.noise(1_000_003),
    );
    (0..4400).for_each(|_| file.write_all(&noise).unwrap());
    let image = sandbox.save(&snapshot(&[&tree]), "", None).unwrap();
    assert!(image.metadata().unwrap().len() > 4 << 30);
    let again = sandbox.save(&snapshot(&[&image]), "", None).unwrap();
    sandbox.assert_all_read(&again, &Listing::of(&tree).with_user_xattrs());
}
